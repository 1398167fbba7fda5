include: [_group]
compiled:
  block: [16, 4, 64, 256]  # vectors for each work-item
  adjacent: [0, 1]  # whether an item's own vectors are neighbours, or those of a group's items
launched:
  group_columns: [64, 1, 4, 16, 32, 128, 256]
  group_rows: [1]
constraints:
  - group_rows == 1 and group_columns in [1, 2, 4, 8, 16, 32, 64, 128, 256] and block > 1
  - group_columns * lanes <= local_floats
