include: [_product]
compiled:
  streams: [1, 2]  # places that a panel of weights is read from at once
constraints:
  - streams == 1 or is_streamed and mr == pixels and mr <= 2 and lanes >= 8 and prefetch == 0
