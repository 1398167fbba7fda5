include: [_group]
compiled:
  split_k: [1, 2, 4, 8, 16]  # work-items that share a sum
launched:
  group_columns: [1, 4, 16, 32, 64, 128, 256]  # work-items that share a sequence's hidden units
  group_rows: [1]
constraints:
  - group_rows == 1
  - group_columns < 2 * ceil_div(hidden, lanes)
  - 4 * ceil_div(hidden, lanes) * lanes <= local_floats
  - split_k <= max_depth and split_k * group_columns <= min(max_group, 1024)
  - split_k == 1 or split_k <= hidden and (4 + split_k * gates) * (hidden + lanes) <= local_floats
