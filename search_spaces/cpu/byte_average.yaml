include: [_window]
constraints:
  - lanes <= channels
