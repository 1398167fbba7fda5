include: [_items]
compiled:
  along: [kept, folded]  # the kind of axis that vectors follow
