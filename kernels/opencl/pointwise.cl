/* 1x1 convolution, grouped or not, and matmul. product.h lists the tunables. */
#include "vector.h"

#define TAPS 1
#define PADDED 0

HELPER idx locate(ARGUMENTS, idx p, int tap, idx group) { return X_AT(p) + group; }

#include "product.h"
