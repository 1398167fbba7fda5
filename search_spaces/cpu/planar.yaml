include: [_lanes, _threads]
compiled:
  mr: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14]  # output channels of a tile
  nv: [1, 2, 3, 4, 6, 8]  # its vectors of pixels
constraints:
  - mr <= outputs and (nv - 1) * lanes < pixels
  - mr * nv + nv + 1 <= registers
  - mr * nv >= min(8, min(outputs, 4) * min(ceil_div(pixels, lanes), 4))
  - lanes == native_lanes or pixels <= lanes
