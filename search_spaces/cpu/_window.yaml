# The tile of window.h.
include: [_lanes, _split]
compiled:
  mr: [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16]  # neighbouring pixels of one row
roles: {tile_height: [mr]}
constraints:
  - mr <= width and mr + 4 <= registers
  - mr >= min(width, 2)
  - lanes == native_lanes or channels <= lanes or channels % native_lanes != 0
generic:
  mr: [4, 1]
  constraints: [mr <= width]
