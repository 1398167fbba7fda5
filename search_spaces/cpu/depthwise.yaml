include: [_window]
