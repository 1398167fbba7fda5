# A convolution or a matmul as one product.
compiled:
  merge: [1, 2, 4, 8]  # groups computed as one, to fill a vector
include: [_tile]
constraints:
  - mr <= pixels
  - (nv - 1) * lanes < outputs * merge and (lanes < 2 * outputs * merge or lanes <= 4)
  - groups % merge == 0 and (merge == 1 or outputs * merge <= lanes)
  - merge == 1 or outputs * merge <= 16 and groups % merge == 0
  - kv == 1 or inputs * merge >= 4
  - weights != "image" or taps * inputs * groups * (outputs * merge + nv * lanes) <= image_floats
  - weights != "plane" or max(taps * inputs * merge * nv, groups * ceil_div(outputs, nv * lanes)) <= image_side
  - split_k == 1 or inputs * merge >= split_k * kv and pixels <= 4096
  - stage == 0 or taps * inputs * merge >= stage * split_k
  - group_columns < 2 * groups // merge * ceil_div(outputs * merge, nv * lanes)
  - group_rows < 2 * ceil_div(pixels, mr)
