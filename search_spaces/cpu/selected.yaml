include: [_product]
