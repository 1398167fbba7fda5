/* 1x1 convolution of relu(x * scale + shift), activated as it is loaded. product.h lists the tunables. */
#include "vector.h"

#define TAPS 1
#define PADDED 0
#define ACTIVATE(value, k) fmax((value) * scale[k] + shift[k], 0.0f)
#define ACTIVATE4(value, k) fmax((value) * vload4(0, scale + (k)) + vload4(0, shift + (k)), 0.0f)

HELPER idx locate(ARGUMENTS, idx p, int tap, idx group) { return X_AT(p); }

#include "product.h"
