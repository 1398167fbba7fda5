include: [_lanes, _split]
compiled:
  lanes: [native_lanes]
  expand: [panel, registers]  # where the weights become floats
  mr: [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14]  # rows of a tile
  nv: [1, 2, 3, 4, 6, 8]  # its vectors of outputs
launched:
  block_kib: [64, 256, 1024, 4096]  # of the input, for each expansion of the weights
roles: {tile_height: [mr]}
constraints:
  - mr <= pixels and (nv - 1) * lanes < outputs
  - mr * nv >= min(4, min(pixels, 4) * ceil_div(outputs, lanes))
  - expand != "panel" or pixels > 1 and mr * nv + nv + 1 <= registers
  - expand != "registers" or pixels <= 16 and mr * nv + mr + 2 <= registers and block_kib == 256
