# The patches of patches.h.
include: [_lanes, _split]
compiled:
  ah: [1, 4, 6, 8, 10]  # points down the rows; a patch gives ah - kh + 1 rows of output
  aw: [1, 4, 6, 8, 10]
  lanes: [native_lanes]
  mr: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]  # patches in a register tile
launched:
  tiles: [1, 2, 3, 4, 8, 16]  # register tiles per pass over the weights
roles: {tile_height: [mr], variant: [ah, aw]}
constraints:
  - ah in [1, 4, 6, 8, 10] and aw in [1, 4, 6, 8, 10]
  - ah == kh == 1 or ah > kh > 1
  - aw == kw == 1 or aw > kw > 1
  - max(ah, aw) < 10 or min(ah, aw) == 1  # ten points along both axes lose too many digits
  - not is_quantised or ah * aw <= 36 and max(ah, aw) <= 8  # or too many results would be a step off
  - ah - kh <= max(height, 2) and aw - kw <= max(width, 2)
  - mr <= batch * ceil_div(height, ah - kh + 1) * ceil_div(width, aw - kw + 1)
  - (tiles - 1) * mr < 2 * batch * ceil_div(height, ah - kh + 1) * ceil_div(width, aw - kw + 1)
