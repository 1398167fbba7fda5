# The tile and the cache blocks of blocks.h.
include: [_lanes, _split]
compiled:
  mr: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14]  # pixels
  nv: [1, 2, 3, 4, 5, 6, 8]  # vectors of output channels
  merge: [1, 2, 4, 8, 16]  # groups computed as one, to fill a vector
  prefetch: [0, 1]
launched:
  order: [pixels, channels]  # which of them the innermost loop walks
  block_kib: [16, 64, 256, 1024]  # how much of that operand it walks before the other advances
roles: {tile_height: [mr]}
constraints:
  - mr <= pixels
  - mr * nv >= min(6, min(pixels, 4) * ceil_div(outputs, lanes))  # enough sums to hide the latency of an FMA
  - groups % merge == 0 and (merge == 1 or outputs * merge <= native_lanes)
  - (nv - 1) * lanes < outputs * merge
  - lanes == native_lanes or outputs * merge <= lanes or outputs % native_lanes != 0 and outputs % lanes == 0
  - prefetch == 0 or inputs * outputs * groups >= 1024 and prefetch == 1
