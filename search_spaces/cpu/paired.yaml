include: [_split]
compiled:
  lanes: [native_lanes, 8, 4]
  mr: [5, 1, 2, 6, 7, 8, 9, 10, 11]  # rows
  nv: [2, 3]  # vectors of columns
launched:
  order: [pixels, channels]  # as in _blocks.yaml
  block_kib: [128, 256, 512, 1024, 2048]
roles: {tile_height: [mr]}
constraints:
  - lanes == native_lanes
  - mr * nv + (2 + lanes // 16) * nv + 2 <= registers
  - mr <= pixels and (2 * mr * nv > min(registers, 26) or pixels < 8)
