include: [_lanes, _threads]
compiled:
  mr: [4, 6, 8]  # keys of a tile, and then columns of the values
  nv: [3, 2, 4]  # its vectors of queries
  prefetch: [1, 0]
launched:
  kc: [128, 48, 64, 96, 192, 256]  # keys between two updates of the softmax
constraints:
  - mr * nv + nv + 1 <= registers
  - lanes == native_lanes or length <= lanes and depth % native_lanes != 0
  - kc == 128 or kc < 2 * count
