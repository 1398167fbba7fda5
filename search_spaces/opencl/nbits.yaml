include: [batched]
compiled:
  split_k: [1, 4, 16]  # work-items that share a sum
constraints:
  - split_k == 1 or block == 1 and split_k <= min(blocks, max_depth)
  - split_k == 1 or split_k * group_columns * group_rows <= min(max_group, 256, local_floats // (mr * lanes))
