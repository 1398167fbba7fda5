include: [_patches]
compiled:
  dot: [words, pairs, smlal]  # the instruction, as dot.h lists them
  nv: [1, 2, 3, 4, 6]  # vectors of output channels
  prefetch: [0, 1]
  lean: [0, 1]  # transform the weights each time that they are used
constraints:
  - lean == 1 or lean == 0 and ah * aw * inputs * outputs <= 600000  # or a quantised model would not stay small
  - max(ah, aw) < 8 or min(ah, aw) == 1  # or the sums would have few bits left
  - dot in ["words", "pairs", "smlal"]
  - dot != "words" or has_vnni and mr * nv + nv + 1 <= registers
  - dot != "pairs" or not has_vnni and not is_neon and mr * nv + nv + 2 <= registers
  - dot != "smlal" or is_neon and mr * nv + nv + mr <= registers
  - mr * nv >= min(8, min(height * width // 16, 4) * ceil_div(outputs, lanes))
  - (nv - 1) * lanes < outputs
  - prefetch <= 1
