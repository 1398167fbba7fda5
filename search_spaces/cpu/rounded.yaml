include: [_blocks]
compiled:
  # The instruction, as dot.h and dot_floats.h list them.
  dot: [words, pairs, smlal, bytes, fours, amx, sdot, usmmla, halves, fmla16, bfloats, dpbf16, amx_bf16, bfmmla]
  mr: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 28, 32]
  copies: [patches, lines]  # what is rounded with one scale: a pixel's patch, or a band of the input's lines
  splits: [0, 1]  # each factor into two terms of bf16
roles: {variant: [dot, copies]}
constraints:
  - splits == in_bf16x3
  - dot not in ["words", "pairs", "smlal"] or in_int16 or in_int8 and (depth > 65536 or native_lanes < 8 and not has_dotprod)
  - dot not in ["bytes", "fours", "amx", "sdot", "usmmla"] or in_int8 and depth * merge <= 65536  # or a sum could wrap
  - dot not in ["halves", "fmla16"] or in_fp16
  - dot not in ["bfloats", "dpbf16", "amx_bf16", "bfmmla"] or in_bf16 or in_bf16x3
  - copies == "patches" or mr <= line_pixels
  - copies == "patches" or dot not in ["words", "pairs", "smlal"] or depth <= 256  # or they would keep too few digits
  - dot in ["amx", "amx_bf16"] or mr <= 14 and mr * nv + nv + 1 <= registers
  - dot not in ["amx", "amx_bf16"] or lanes == 16 and nv <= 2 and mr in [14, 16, 28, 32]
  - dot not in ["bytes", "words"] or has_vnni
  - dot != "pairs" or not has_vnni and not is_neon and mr * nv + nv + 2 <= registers
  - dot != "fours" or not has_vnni and native_lanes >= 8 and (mr * nv + 2 * nv + 4 <= registers or mr == 1)
  - dot != "amx" or has_amx and has_vnni
  - dot != "smlal" or is_neon and mr * nv + nv + mr <= registers
  - dot != "sdot" or has_dotprod and mr * nv + nv + mr + 1 <= registers
  - dot != "usmmla" or has_i8mm
  - dot not in ["usmmla", "bfmmla"] or mr % 2 == 0 and mr * nv + mr // 2 + 3 <= registers
  - dot != "fmla16" or has_fp16
  - dot != "dpbf16" or has_bf16 and not is_neon
  - dot != "bfmmla" or has_bf16 and is_neon
  - dot != "amx_bf16" or has_amx_bf16
