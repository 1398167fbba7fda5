# As _patches.yaml, for windows and strides as a patch sees them: where phases are stacked, its strides are 1.
include: [_lanes, _split]
compiled:
  ah: [1, 4, 5, 6, 7, 8, 9, 11]  # points down the rows; a patch gives (ah - kh) / sh + 1 rows of output
  aw: [1, 4, 5, 6, 7, 8, 9, 11]
  lanes: [native_lanes]
  mr: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]  # patches in a register tile
  nv: [1, 2, 3, 4]  # vectors of output channels
  terms: [plain, paired]  # how each point multiplies
  prefetch: [0, 1]
launched:
  tiles: [1, 2, 4, 8, 16]  # register tiles per pass over the weights
roles: {tile_height: [mr], variant: [ah, aw, terms]}
constraints:
  - ah == kh == 1 or ah > kh > 1 and (ah - kh) % sh == 0 and ah <= 11 and (sh > 1 or ah in [4, 6, 8])
  - aw == kw == 1 or aw > kw > 1 and (aw - kw) % sw == 0 and aw <= 11 and (sw > 1 or aw in [4, 6, 8])
  - (ah - kh) // sh <= max(height, 2) and (aw - kw) // sw <= max(width, 2)
  - mr * nv + nv + 1 <= registers
  - mr * nv >= min(8, min(height * width // 16, 4) * ceil_div(outputs, lanes))
  - (nv - 1) * lanes < outputs
  - terms == "plain" or can_pair and lanes == 16 and prefetch == 1 and nv in [2, 3] and 14 <= mr * nv <= 22
  - terms == "plain" or 32 * ah * aw <= kh * kw * inputs  # or the points' scales and sums would add a tenth to a bundle
  - mr <= batch * ceil_div(height, max(ah - kh, 0) // sh + 1) * ceil_div(width, max(aw - kw, 0) // sw + 1)
  - (tiles - 1) * mr < 2 * batch * ceil_div(height, max(ah - kh, 0) // sh + 1) * ceil_div(width, max(aw - kw, 0) // sw + 1)
