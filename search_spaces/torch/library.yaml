# Torch's own kernel for a layer. Nothing is compiled, so each combination counts as a kernel to try.
compiled:
  threads: [cores, 1, 2, 4, 8, 16, 32]  # on torch's CPU device
  memory_format: [channels_last, contiguous]
  # oneDNN or cuDNN; cuDNN after timing its own algorithms; torch's own code; a 1x1 convolution as a matrix product
  algorithm: [library, benchmark, native, product]
roles: {threads: [threads]}
constraints:
  - threads <= cores
  - threads == 1 or threads * 4 >= cores
  - memory_format == "channels_last" or (is_image and algorithm != "product")
  - algorithm == "library" or is_convolution
  - algorithm != "benchmark" or has_cudnn
  - algorithm != "native" or has_library
  - algorithm != "product" or is_pointwise
