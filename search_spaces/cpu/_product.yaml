# Blocks of the register tile of tile.h.
include: [_blocks]
constraints:
  - mr * nv + nv + 1 <= registers or mr == 1 and nv < registers
generic:
  mr: [6, 1]
  nv: [2]
  constraints: [mr <= pixels]
