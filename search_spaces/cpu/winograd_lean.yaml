include: [_patches]
compiled:
  slice: [0, 32, 64, 128]  # input channels that meet every point before the next begin; 0 for all
constraints:
  - slice <= inputs
  - aw * mr + kw + 1 <= registers
