compiled:
  ah: [1, 4, 6, 8]  # points down the rows; a patch gives ah - kh + 1 rows of output
  aw: [1, 4, 6, 8]
  transform: [row, patch]  # what a work-item makes in the two transforms
  lanes: [4, 8, 16]
  mr: [1, 2, 3, 4, 6, 7, 8]  # patches per work-item
  input: [buffer, plane]
  weights: [steps, panels, plane]
  split_k: [1, 4]
include: [_tile]
roles: {variant: [ah, aw]}
constraints:
  - ah in [1, 4, 6, 8] and (ah == kh == 1 or ah > kh > 1) and ah - kh <= max(height, 2)
  - aw in [1, 4, 6, 8] and (aw == kw == 1 or aw > kw > 1) and aw - kw <= max(width, 2)
  - ah == aw or kh != kw or height <= 2 or width <= 2
  - math == "single" or ah * aw <= 36 and max(ah, aw) <= 6 or min(ah, aw) == 1
  - mr <= batch * ceil_div(height, ah - kh + 1) * ceil_div(width, aw - kw + 1)
  - (nv - 1) * lanes < outputs and lanes < 2 * outputs
  # A GPU's registers hold one row of narrow vectors, and a processor gains nothing from slices.
  - transform == "row" and lanes == 4 and kv == 4 or transform == "patch" and kv == 1 and weights == "panels"
  - transform == "row" and lanes == 4 or transform == "patch"
  - transform == "row" or split_k == 1
  - weights != "plane" or max(inputs * nv, ah * aw * ceil_div(outputs, nv * lanes)) <= image_side
  - split_k == 1 or inputs >= split_k * kv
  - stage == 0 or inputs >= stage * split_k
  - group_columns < 2 * ceil_div(outputs, nv * lanes)
  - group_rows < 2 * ceil_div(batch * ceil_div(height, ah - kh + 1) * ceil_div(width, aw - kw + 1), mr)
