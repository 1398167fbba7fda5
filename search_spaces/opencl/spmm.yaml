include: [_group]
compiled:
  split_k: [1, 4, 16]  # work-items that share the entries of a row
constraints:
  - lanes == 1 or lanes < 2 * width
  - group_columns == 1 or group_columns * lanes < 2 * width
  - split_k <= max_depth and split_k * group_columns * group_rows <= min(max_group, 256)
  - split_k == 1 or split_k * group_columns * group_rows * lanes <= local_floats
