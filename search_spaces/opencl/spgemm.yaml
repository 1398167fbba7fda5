include: [_group]  # a group's columns share one row
compiled:
  lanes: [1]
constraints:
  - lanes == 1
