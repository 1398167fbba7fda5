include: [_items]
