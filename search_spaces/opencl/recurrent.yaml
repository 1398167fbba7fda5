include: [_group]
launched:
  group_columns: [1, 4, 16, 32, 64, 128, 256]  # work-items that share a sequence's hidden units
  group_rows: [1]
constraints:
  - group_rows == 1
  - group_columns < 2 * ceil_div(hidden, lanes)
  - 4 * (hidden + lanes) <= local_floats
