include: [_product]
compiled:
  mr: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]
  dot: [bytes, words, pairs]  # the instruction, as dot.h lists them
  copies: [patches, lines]  # what the tile reads: unfold.h or lines.h
roles: {variant: [dot, copies]}
constraints:
  - copies == "patches" or mr <= line_pixels
  - dot == "pairs" or has_vnni
  - dot != "bytes" or weights_are_bytes
  - dot != "pairs" or not has_vnni and mr * nv + nv + 2 <= registers
  - dot != "words" or not weights_are_bytes
