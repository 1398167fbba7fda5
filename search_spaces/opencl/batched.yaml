include: [_items]
compiled:
  mr: [1, 2, 4, 6, 8, 12]  # rows of a tile
roles: {tile_height: [mr]}
constraints:
  - mr <= rows
