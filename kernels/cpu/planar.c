/* 1x1 convolution whose result is stored in planes, as a model's NCHW output is: packing.c with the weights on the left,
 * so that vectors run along the pixels. An input that has its channels last is turned as its panel is copied.
 *
 *   MR, NV  the register tile, in output channels and vectors of pixels
 */
#define TURNS_PANELS
#include "packing.c"
