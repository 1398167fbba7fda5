include: [_split]
compiled:
  lanes: [native_lanes, 8, 4]
  terms: [plain, paired]  # how the seven products multiply
  mr: [5, 4, 6, 7, 9, 10, 11, 14, 1]  # rows of a register tile
  nv: [2, 3, 4]  # vectors of columns
launched:
  block_kib: [256, 512, 1024, 2048]  # of the rows' sums, for one pass over the weights
roles: {tile_height: [mr], variant: [terms]}
constraints:
  - lanes == native_lanes
  - terms == "plain" or lanes >= 8 and mr * nv + (2 + lanes // 16) * nv + 2 <= registers
  - mr * nv + nv + 1 + 2 * (lanes == 4) <= registers
  - mr <= pixels and (2 * mr * nv > registers or pixels < 16)
