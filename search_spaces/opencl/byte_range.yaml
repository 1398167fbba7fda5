include: [_items, _folds]
constraints:
  - split_k == 1 or block == 1
