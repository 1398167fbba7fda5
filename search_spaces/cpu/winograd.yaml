include: [_patches]
compiled:
  nv: [1, 2, 3, 4, 6]  # vectors of output channels
  terms: [plain, paired]  # how each point multiplies
  prefetch: [0, 1, 2, 3]  # nothing, the weights, a line's next pixels, or both
roles: {variant: [terms]}
constraints:
  - mr * nv + nv + 1 <= registers
  - mr * nv >= min(8, min(height * width // 16, 4) * ceil_div(outputs, lanes))
  - (nv - 1) * lanes < outputs
  - terms == "plain" or can_pair and lanes == 16 and prefetch == 1 and nv in [2, 3] and 14 <= mr * nv <= 22
  - terms == "plain" or 32 * ah * aw <= kh * kw * inputs  # or the points' scales and sums would add a tenth to a bundle
  - prefetch <= 1 or is_line and prefetch <= 3
