include: [_lanes, _threads]
compiled:
  lanes: [native_lanes]
  nv: [1, 2, 4]  # vectors of hidden units in a tile, each with all its gates
constraints:
  - gates * nv + 2 <= registers
  - (nv - 1) * lanes < hidden
  - threads * grain <= sequences
