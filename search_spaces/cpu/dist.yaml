include: [_lanes, _threads]
compiled:
  chains: [4, 2, 8]  # sums under way at once
