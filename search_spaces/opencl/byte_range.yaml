include: [_group]
launched:
  group_columns: [1]
