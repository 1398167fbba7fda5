/* 1x1 convolution of some of the input's channels: step k reads the one at `places[k]`. product.h lists the tunables. */
#define CHANNEL_AT(k) places[k]
#include "pointwise.cl"
