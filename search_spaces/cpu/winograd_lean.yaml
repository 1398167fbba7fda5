include: [_patches]
constraints:
  - aw * mr + kw + 1 <= registers
