# A sparse row times a dense matrix.
include: [_lanes, _threads]
compiled:
  nv: [4, 1, 2, 8]  # vectors of the dense row in one walk over the entries
  ahead: [0, 4, 8, 16, 32]  # entries by which prefetching leads
constraints:
  - nv == 1 or nv * lanes <= width
  - nv <= 8
