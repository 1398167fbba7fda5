include: [_blocks]
compiled:
  dot: [words, pairs, smlal, bytes, fours, amx, sdot, usmmla]  # the instruction, as dot.h lists them
  mr: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 16, 28, 32]
roles: {variant: [dot]}
constraints:
  - dot in ["words", "pairs", "smlal"] or in_int8 and depth * merge <= 65536  # or a sum of bytes could wrap
  - dot not in ["bytes", "words"] or has_vnni and mr * nv + nv + 1 <= registers and mr <= 14
  - dot != "pairs" or not has_vnni and not is_neon and mr * nv + nv + 2 <= registers and mr <= 14
  - dot != "fours" or not has_vnni and native_lanes >= 8 and mr * nv + 2 * nv + 4 <= registers and mr <= 14
  - dot != "amx" or has_amx and has_vnni and lanes == 16 and nv <= 2 and mr in [14, 16, 28, 32]
  - dot != "smlal" or is_neon and mr * nv + nv + mr <= registers
  - dot != "sdot" or has_dotprod and mr * nv + nv + mr + 1 <= registers
  - dot != "usmmla" or has_i8mm and mr % 2 == 0 and mr * nv + mr // 2 + 3 <= registers and mr <= 14
