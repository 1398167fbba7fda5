include: [_lanes, _threads]
compiled:
  mr: [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16]  # pixels of one row
  nv: [1, 2, 3, 4]  # vectors of output channels
launched:
  band: [1, 2, 4, 8, 16]  # output rows per copy
roles: {tile_height: [mr]}
constraints:
  - mr <= width
  - mr * nv + nv + 1 <= registers
  - mr * nv >= min(6, min(width, 4) * ceil_div(outputs, lanes))
  - (nv - 1) * lanes < outputs
  - lanes == native_lanes or outputs <= lanes or outputs % native_lanes != 0 and outputs % lanes == 0
  - band < 2 * height
