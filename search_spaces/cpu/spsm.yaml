include: [_row_sums]
compiled:
  schedule: [serial, levels]  # threads share the right-hand sides, or the rows of each level
launched:
  least: [256, 16, 64, 1024, 4096]  # rows in a level that is worth sharing
constraints:
  - least == 256 or (schedule == "levels" and threads > 1)
  - schedule == "levels" or threads == 1 or threads * grain * max(16, nv * lanes) <= width
