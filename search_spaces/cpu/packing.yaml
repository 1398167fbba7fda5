include: [_lanes, _threads]
compiled:
  mr: [4, 5, 6, 7, 8, 9, 10, 12, 14]  # rows of a tile
  nv: [1, 2, 3, 4]  # its vectors of columns
roles: {tile_height: [mr]}
constraints:
  - mr <= rows and (nv - 1) * lanes < columns
  - mr * nv + nv + 1 <= registers
  - lanes == native_lanes or columns <= lanes
