include: [_group]
compiled:
  pack: [1, 0]  # whether b's columns are first stored as rows
constraints:
  - pack <= 1 and (pack == 0 or not transposed)
  - lanes == 1 or lanes < 2 * width
  - group_columns == 1 or group_columns * lanes < 2 * width  # these share one dot product
  - group_columns == 1 or group_columns * group_rows * lanes <= local_floats
