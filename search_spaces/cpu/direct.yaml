include: [_product]
constraints:
  - mr <= 10  # each pixel's pointer takes a general register
