# The tunables of product.h, and what any product needs of them.
compiled:
  math: [single, half]
  lanes: [4, 1, 8, 16]
  mr: [1, 2, 3, 4, 6, 7, 8]  # pixels per work-item
  nv: [1, 2, 3, 4]  # vectors of output channels per work-item
  kv: [1, 4]  # input channels per load
  input: [buffer, image, plane]  # an image is a row of texels over the buffer, and a plane a 2D image
  weights: [steps, panels, image, plane]  # adjacent in memory: the work-items' vectors of one step, or one work-item's steps
  split_k: [1, 4, 16]  # work-items that share a sum
  stage: [0, 16]  # steps of both factors copied to local memory at a time
  broadcast: [0, 1]  # a subgroup shares its loads of the input
  prefetch: [0, 1]  # the next panel of weights
  order: [channels, pixels]  # what the first dimension of the grid follows
launched:
  group_columns: [1, 2, 4, 8, 16, 32]
  group_rows: [1, 2, 4, 8, 16, 32]
include: [_group]
roles: {tile_height: [mr], lossy: [math]}
constraints:
  - math == "single" or half_math and lanes > 1 and stage <= 64
  - math == "single" or half_math
  - lanes > 1 or nv in [1, 4]
  - kv == 1 or kv == 4 and adjacent
  - input == "buffer" or kv == 4 and image_floats > 0
  - input != "plane" or image_side > 0
  - weights in ["steps", "panels"] or lanes >= 4
  # Images, and work-items that cooperate, are for a GPU's kind of tile.
  - input == "buffer" and weights in ["steps", "panels"] or mr * nv * lanes <= 64
  - input != "plane" and weights != "plane" or lanes == 4
  - split_k == 1 or mr * nv * lanes <= 32
  - stage == 0 or stage in [4, 8, 16, 32, 64] and mr * nv * lanes <= 64 and weights == "steps" and input == "buffer"
  - stage == 0 or lanes == 4 and order == "channels" and split_k <= 4
  - stage == 0 or min(group_columns, group_rows) >= 4
  - broadcast == 0 or broadcast == 1 and subgroups and math == "single" and lanes == 4 and input == "buffer"
  - prefetch == 0 or prefetch == 1 and is_pocl and weights == "panels" and kv == 1 and stage == 0 and split_k == 1
  - broadcast == 0 or stage == 0 and split_k == 1
  - broadcast == 0 or group_rows == 1 and group_columns >= 8
  - split_k <= max_depth and split_k * group_columns * group_rows <= min(max_group, 256)
  - split_k == 1 or split_k * group_columns * group_rows * mr * nv * lanes <= local_floats
  - stage == 0 or split_k * (stage * (group_columns * nv * lanes + group_rows * mr) + 4 * group_rows + 16) <= local_floats
