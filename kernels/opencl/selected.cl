/* 1x1 convolution of some of the input's channels, which the table `places` lists. product.h lists the tunables. */
#include "pointwise.cl"
