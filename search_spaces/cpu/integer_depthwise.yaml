include: [_window]
compiled:
  dot: [bytes, words, pairs]  # the instruction, as dot.h lists them
constraints:
  - (dot == "pairs") != has_vnni
  - dot == "pairs" or (dot == "bytes") == weights_are_bytes
