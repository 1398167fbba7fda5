include: [_lanes, _threads]
compiled:
  split: [nonzeros, rows]  # dot products go by fours: any four, or four of one row
  ahead: [0, 8, 16, 32]  # entries by which prefetching leads
  pack: [1, 0]  # whether b's columns are first stored as rows
roles: {sharing: [split], variant: [split]}
constraints:
  - pack <= 1 and (pack == 0 or not transposed)
  - ahead == 0 or pack + transposed > 0
