include: [_group, _folds]
compiled:
  along: [kept, folded]  # the kind of axis that vectors follow
constraints:
  - subgroup == 0 or along == "folded"
