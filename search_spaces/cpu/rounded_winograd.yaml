include: [_patches]
compiled:
  dot: [words, pairs, widened, smlal]  # the instruction, as dot.h lists them
  nv: [1, 2, 3, 4, 6]  # vectors of output channels
  prefetch: [0, 1]
roles: {variant: [dot]}
constraints:
  - max(ah, aw) < 8 or min(ah, aw) == 1 and max(ah, aw) <= kh + kw + 2  # more points lose too many digits
  - dot in ["words", "pairs", "smlal"] and not in_int8 or dot == "widened" and in_int8 and max(ah, aw) <= 6
  - dot != "words" or has_vnni and mr * nv + nv + 1 <= registers
  - dot != "pairs" or not has_vnni and not is_neon
  - dot not in ["pairs", "widened"] or mr * nv + nv + 2 <= registers
  - dot != "smlal" or is_neon and mr * nv + nv + mr <= registers
  - mr * nv >= min(8, min(height * width // 16, 4) * ceil_div(outputs, lanes))
  - (nv - 1) * lanes < outputs
  - prefetch <= 1
