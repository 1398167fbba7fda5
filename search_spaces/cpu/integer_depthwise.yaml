include: [_window]
compiled:
  dot: [bytes, words, pairs]  # the instruction, as dot.h lists them
  nv: [1, 2, 4]  # vectors of channels
constraints:
  - (dot == "pairs") != has_vnni
  - dot == "pairs" or (dot == "bytes") == weights_are_bytes
  - nv == 1 or nv * lanes <= channels
