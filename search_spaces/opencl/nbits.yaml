include: [batched]
