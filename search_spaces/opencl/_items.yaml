include: [_group]
compiled:
  block: [1, 2, 4]  # vectors per work-item
