include: [_group]
compiled:
  along: [kept, folded]  # the kind of axis that vectors follow
  split_k: [1, 4, 16, 64, 256]  # work-items that share one result
constraints:
  - split_k <= max_depth and split_k * group_columns * group_rows <= min(max_group, 256)
  - split_k == 1 or split_k * group_columns * group_rows * lanes <= local_floats
