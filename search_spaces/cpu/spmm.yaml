include: [_row_sums]
compiled:
  split: [work, rows, nonzeros]  # threads take whole rows of equal work, equally many rows, or equally many entries
roles: {sharing: [split], variant: [split]}
constraints:
  - threads > 1 or split == "work"
