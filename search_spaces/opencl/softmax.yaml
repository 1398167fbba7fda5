include: [_items, _folds]
compiled:
  along: [kept, folded]  # the kind of axis that vectors follow
constraints:
  - split_k == 1 or block == 1
  - subgroup == 0 or along == "folded"
