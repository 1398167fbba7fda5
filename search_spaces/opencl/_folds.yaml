# How work-items share a row, as group_folds.h describes.
compiled:
  split_k: [1, 4, 16, 32, 64, 256]  # work-items that share one result
  subgroup: [0, 1]  # they fold it by the operations of their subgroups
constraints:
  - split_k in [1, 2, 4, 8, 16, 32, 64, 128, 256]
  - split_k <= max_depth and split_k * group_columns * group_rows <= min(max_group, 256)
  - split_k == 1 or split_k * group_columns * group_rows * lanes <= local_floats
  - subgroup == 0 or subgroups and split_k >= 16 and group_columns * group_rows == 1
