# The tunables of product.h.
compiled:
  math: [single, half]
  lanes: [4, 1, 8, 16]
  mr: [1, 2, 3, 4, 6, 7, 8]  # pixels per work-item
  nv: [1, 2, 3, 4]  # vectors of output channels per work-item
  merge: [1, 2, 4, 8]  # groups computed as one, to fill a vector
  kv: [1, 4]  # input channels per load
  input: [buffer, image]
  weights: [steps, panels, image]  # adjacent in memory: the work-items' vectors of one step, or one work-item's steps
  split_k: [1, 4, 16]  # work-items that share a sum
  stage: [0, 16]  # steps of weights copied to local memory at a time
  order: [channels, pixels]  # what the first dimension of the grid follows
launched:
  group_columns: [1, 2, 4, 8, 16, 32]
  group_rows: [1, 2, 4, 8, 16, 32]
include: [_group]
roles: {tile_height: [mr], lossy: [math]}
constraints:
  - math == "single" or half_math and lanes > 1 and stage <= 64
  - math == "single" or half_math
  - mr <= pixels
  - (nv - 1) * lanes < outputs * merge and (lanes < 2 * outputs * merge or lanes <= 4)
  - groups % merge == 0 and (merge == 1 or outputs * merge <= lanes)
  - lanes > 1 or nv in [1, 4]
  - kv == 1 or kv == 4 and adjacent and inputs * merge % 4 == 0
  - input == "buffer" or kv == 4 and image_floats > 0
  - weights != "image" or lanes >= 4 and taps * inputs * groups * (outputs * merge + nv * lanes) <= image_floats
  # Work-items cooperate only on a GPU's kind of tile.
  - split_k == 1 or stage == 0 and mr * nv * lanes <= 32 and inputs * merge >= 4 * split_k * kv and pixels <= 1024
  - stage == 0 or stage % kv == 0 and mr * nv * lanes <= 64 and weights == "steps" and inputs * merge >= stage
  - stage == 0 or group_rows >= 4
  - group_columns < 2 * groups // merge * ceil_div(outputs * merge, nv * lanes)
  - group_rows < 2 * ceil_div(pixels, mr) or stage > 0 and group_rows == 4
  - split_k <= max_depth and split_k * group_columns * group_rows <= min(max_group, 256)
  - (stage + (split_k - 1) * group_rows * mr) * group_columns * nv * lanes <= local_floats
