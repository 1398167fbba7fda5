# Torch's own kernel for a layer. Nothing is compiled, so each combination counts as a kernel to try.
compiled:
  threads: [cores, 1, 2, 4, 8, 16, 32]  # on torch's CPU device
  memory_format: [channels_last, contiguous]
  # oneDNN or cuDNN; cuDNN after timing its own algorithms; torch's own code; a 1x1 convolution as a matrix product
  algorithm: [library, benchmark, native, product]
  # a kernel for each step; inside cuDNN's convolution; one kernel that CUDA compiles
  tail: [steps, cudnn, kernel]
  math: [float, tf32, half]  # half is in the format that the layer is stored in
roles: {threads: [threads], lossy: [math]}
constraints:
  - threads <= cores
  - threads == 1 or threads * 4 >= cores
  - memory_format == "channels_last" or (is_image and algorithm != "product")
  - algorithm == "library" or is_convolution
  - algorithm != "benchmark" or has_cudnn
  - algorithm != "native" or has_library
  - algorithm != "product" or is_pointwise
  - tail != "cudnn" or has_cudnn and cudnn_takes_tail and algorithm in ["library", "benchmark"]
  - tail != "kernel" or has_cudnn and fits_one_kernel
  - math != "tf32" or allows_tf32 and is_product
  - math != "half" or allows_halves and bears_halves
