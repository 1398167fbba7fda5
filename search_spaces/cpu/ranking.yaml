include: [_lanes, _threads]
