include: [_group]
compiled:
  mr: [1, 2, 4]  # queries of a work-item
  kr: [4, 1, 2, 8]  # keys that they meet at once
  nv: [1, 2, 4, 8, 16, 32]  # its vectors of the result: with fewer than a row has, several items compute its scores
  split_k: [1, 4, 16, 64]  # work-items that share a query's keys
roles: {tile_height: [mr]}
constraints:
  - mr <= length and (nv == 1 or nv * lanes < 2 * width) and (lanes <= 4 or lanes <= depth)
  - mr * (nv + kr) * lanes <= 256 and mr * kr * nv <= 128
  - group_columns < 2 * ceil_div(width, nv * lanes)
  - split_k <= max_depth and split_k * group_columns * group_rows <= min(max_group, 256)
  - split_k == 1 or mr == 1 and split_k <= count and split_k * group_columns * group_rows * (nv * lanes + 2) <= local_floats
