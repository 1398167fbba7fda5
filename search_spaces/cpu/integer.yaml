include: [_product]
compiled:
  dot: [bytes, words, pairs]  # the instruction, as dot.h lists them
roles: {variant: [dot]}
constraints:
  - dot == "pairs" or has_vnni
  - dot != "bytes" or weights_are_bytes
  - dot != "pairs" or not has_vnni and mr * nv + nv + 2 <= registers
  - dot != "words" or not weights_are_bytes
