conv2d:
  shape: 1x64x56x56
  out_channels: 128
  kernel: [3, 3]
  stride: [1, 1]
  padding: [1, 1, 1, 1]
  dilation: [1, 1]
  groups: 1
max_pool2d:
  shape: 1x64x56x56
  kernel: [3, 3]
  stride: [2, 2]
  padding: [1, 1, 1, 1]
  dilation: [1, 1]
  ceil_mode: false
avg_pool2d:
  shape: 1x64x56x56
  kernel: [3, 3]
  stride: [2, 2]
  padding: [1, 1, 1, 1]
  dilation: [1, 1]
  ceil_mode: false
  count_include_pad: true
depthwise_branches:
  shape: 1x32x28x28
  kernel: [3, 3]
  stride: [1, 1]
  dilations: [1, 2, 3, 4]
  cumulative: true
preact_conv2d: {shape: 1x256x14x14, out_channels: 128}
selected_conv2d:
  shape: 1x116x28x28
  out_channels: 58
  runs: [0, 29, 87, 29]
interleave: {shape: 1x58x28x28}
depth_to_space:
  shape: 1x64x4x4
  block: [2, 2]
  start: [0, 0]
  size: [8, 8]
  channels_first: false
matmul: {shape: 67x512x8691}
dense: {shape: 67x512x8691}
lstm: {shape: 67x1x512, hidden: 256, direction: bidirectional, cells: false}
gru: {shape: 67x1x512, hidden: 256, direction: bidirectional, linear_before_reset: true}
rnn: {shape: 67x1x512, hidden: 256, direction: bidirectional, activation: tanh}
lstm_steps: {shape: 67x1x2048, hidden: 256, direction: bidirectional, cells: false}
gru_steps: {shape: 67x1x1536, hidden: 256, direction: bidirectional, linear_before_reset: true}
rnn_steps: {shape: 67x1x512, hidden: 256, direction: bidirectional, activation: tanh}
batch_norm: {shape: 1x64x56x56, epsilon: 9.999999747378752e-06}
reshape:
  shape: 1x64x7x7
  to: [1, 3136]
expand:
  shape: 1x64x1x1
  to: [1, 64, 7, 7]
transpose:
  shape: 1x64x56x56
  axes: [0, 2, 3, 1]
slice: {shape: 1x116x28x28, axis: 1, start: 58, size: 58, step: 1}
concat: {shape: 1x32x56x56 1x64x56x56, axis: 1}
shuffle: {shape: 1x116x28x28, groups: 2}
pad:
  shape: 1x64x56x56
  before: [0, 0, 1, 1]
  after: [0, 0, 1, 1]
  mode: constant
  value: 0.0
gather: {shape: 1000x384 1x128, axis: 0, elements: false}
resize:
  shape: 1x64x28x28
  size: [56, 56]
  mode: linear
  coordinates: align_corners
  rounding: floor
  scales: []
  antialias: false
  cubic_a: -0.75
  exclude_outside: false
  region: []
reduce:
  shape: 1x512x7x7
  axes: [2, 3]
  kind: mean
softmax: {shape: 1x1000, axis: 1}
layer_norm:
  shape: 1x197x384
  axes: [2]
  epsilon: 9.999999747378752e-06
  centred: true
copy: {shape: 1x64x56x56}
relu: {shape: 1x64x56x56}
leaky_relu: {shape: 1x64x56x56, alpha: 0.009999999776482582}
clip: {shape: 1x64x56x56, min: -.inf, max: .inf}
elu: {shape: 1x64x56x56, alpha: 1.0}
sigmoid: {shape: 1x64x56x56}
silu: {shape: 1x64x56x56}
hardsigmoid: {shape: 1x64x56x56, alpha: 0.1666666716337204, beta: 0.5}
hardswish: {shape: 1x64x56x56}
gelu: {shape: 1x64x56x56}
gelu_tanh: {shape: 1x64x56x56}
mish: {shape: 1x64x56x56}
softplus: {shape: 1x64x56x56}
tanh: {shape: 1x64x56x56}
erf: {shape: 1x64x56x56}
exp: {shape: 1x64x56x56}
log: {shape: 1x64x56x56}
sqrt: {shape: 1x64x56x56}
abs: {shape: 1x64x56x56}
neg: {shape: 1x64x56x56}
reciprocal: {shape: 1x64x56x56}
sin: {shape: 1x64x56x56}
cos: {shape: 1x64x56x56}
sign: {shape: 1x64x56x56}
round: {shape: 1x64x56x56}
floor: {shape: 1x64x56x56}
ceil: {shape: 1x64x56x56}
trunc: {shape: 1x64x56x56}
add: {shape: 1x64x56x56}
sub: {shape: 1x64x56x56}
rsub: {shape: 1x64x56x56}
mul: {shape: 1x64x56x56}
div: {shape: 1x64x56x56}
rdiv: {shape: 1x64x56x56}
max: {shape: 1x64x56x56}
min: {shape: 1x64x56x56}
prelu: {shape: 1x64x56x56}
pow: {shape: 1x64x56x56}
rpow: {shape: 1x64x56x56}
equal: {shape: 1x64x56x56}
less: {shape: 1x64x56x56}
less_equal: {shape: 1x64x56x56}
greater: {shape: 1x64x56x56}
greater_equal: {shape: 1x64x56x56}
keep_if: {shape: 1x64x56x56}
keep_unless: {shape: 1x64x56x56}
dist: {shape: 1000x1000, p: 2.0}
spmm: {shape: 4096x4096x64, nnz: 65536, skew: 1, band: 0}
sddmm: {shape: 4096x64x4096, nnz: 65536, skew: 1, band: 0, transposed: false}
spgemm: {shape: 4096x4096x4096, nnz: 32768, skew: 1, band: 0, b_nnz: 0, c_nnz: 0}
spsm: {shape: 4096x8, nnz: 32768, skew: 1, band: 0, levels: 64}
