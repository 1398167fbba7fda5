include: [_threads]
compiled:
  lanes: [native_lanes]
  accumulator: [dense, hash, merge]
  split: [work, rows]  # threads take rows with equally many entries of the result, or equally many rows
  ahead: [0, 4, 8]  # entries of a by which prefetching leads
roles: {sharing: [split], variant: [split]}
constraints:
  - lanes == native_lanes
  - threads > 1 or split == "work"
