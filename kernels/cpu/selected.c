/* 1x1 convolution of some of the input's channels: step k reads the one at `places[k]`. Inputs are broadcast one at a
 * time anyway, so this costs one more scalar load per step. Tunables are those of pointwise.c.
 */
#define PLACES places
#include "pointwise.c"
