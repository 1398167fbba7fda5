# The tile of window.h.
include: [_group, _halves]
compiled:
  mr: [1, 2, 3, 4, 7, 8]  # neighbouring pixels per work-item
  input: [buffer, image, plane]  # an image is a row of texels over the buffer, and a plane a 2D image
  order: [channels, pixels]  # what the first dimension of the grid follows
roles: {tile_height: [mr]}
constraints:
  - mr <= width
  - lanes < 2 * channels or lanes == 1
  - group_columns < 2 * ceil_div(channels, lanes)
  - input == "buffer" or lanes >= 4 and channels % lanes == 0 and image_floats > 0
  - input != "plane" or lanes == 4 and image_side > 0
