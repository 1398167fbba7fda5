# A sparse matrix times one vector.
include: [_lanes, _threads]
compiled:
  sums: [loop, masked]  # a loop for each row, or a vector of rows at once with no branch on their lengths
roles: {variant: [sums]}
constraints:
  - sums == "masked" or lanes == 4
