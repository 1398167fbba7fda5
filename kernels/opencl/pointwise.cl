/* 1x1 convolution, grouped or not, and matmul. product.h lists the tunables. */
#include "vector.h"

HELPER idx locate(ARGUMENTS, idx p, int m, unsigned tap, idx group) { return X_AT(p + m) + group * K * X_STEP; }

#include "product.h"

HELPER void run(ARGUMENTS) { product(FORWARD); }
