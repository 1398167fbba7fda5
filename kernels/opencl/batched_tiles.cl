/* Products of two computed operands, in the tiles of product.h: each matrix is a group, and z its weights. */
#include "vector.h"

#define BATCHED 1

HELPER idx locate(ARGUMENTS, idx p, int m, unsigned tap, idx batch) { return X_AT(batch) + (p + m) * X_M; }

#include "product.h"

HELPER void run(ARGUMENTS) { product(FORWARD); }
