compiled:
  math: [single]
  merge: [1]
  weights: [steps]
include: [_product]
constraints:
  - merge == 1
