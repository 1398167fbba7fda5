include: [_patches]
compiled:
  nv: [1, 2, 3, 4, 6]  # vectors of output channels
  prefetch: [0, 1, 2, 3]  # nothing, the weights, a line's next pixels, or both
constraints:
  - mr * nv + nv + 1 <= registers
  - mr * nv >= min(8, min(height * width // 16, 4) * ceil_div(outputs, lanes))
  - (nv - 1) * lanes < outputs
  - prefetch <= 1 or is_line and prefetch <= 3
