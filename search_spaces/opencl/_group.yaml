# The vector width and the work-group. Included by every OpenCL family.
compiled:
  lanes: [4, 1, 2, 8, 16]
launched:
  group_columns: [1, 2, 4, 8, 16, 32, 64]  # work-items along the channels
  group_rows: [1, 2, 4, 8, 16, 32, 64]  # and along the pixels
roles: {lanes: [lanes]}
constraints:
  - lanes in [1, 2, 4, 8, 16]
  - max(group_columns, group_rows) <= max_side
  - group_columns * group_rows <= min(max_group, 256)
