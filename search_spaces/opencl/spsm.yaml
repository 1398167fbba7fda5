include: [_group]
launched:
  least: [256, 64, 1024, 4096, 65536]  # rows in a level that is worth a launch of its own
constraints:
  - lanes == 1 or lanes < 2 * width
  - group_columns == 1 or group_columns * lanes < 2 * width
