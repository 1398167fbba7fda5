include: [_lanes, _threads]
compiled:
  along: [kept, folded]  # the kind of axis that vectors follow
