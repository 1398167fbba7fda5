/* 1x1 convolution of relu(x * scale + shift), activated as it is loaded. product.h lists the tunables. */
#include "vector.h"

#define TAPS 1
#define PADDED 0
#define ACTIVATE(value, k) rectified((value) * scale[k] + shift[k])
#define ACTIVATE4(value, k) rectified4((value) * vload4(0, scale + (k)) + vload4(0, shift + (k)))

/* fmax would drop a NaN. */
HELPER float rectified(float x) { return x < 0.0f ? 0.0f : x; }
HELPER float4 rectified4(float4 x) { return x < 0.0f ? (float4)(0.0f) : x; }

HELPER idx locate(ARGUMENTS, idx p, int tap, idx group) { return X_AT(p); }

#include "product.h"
