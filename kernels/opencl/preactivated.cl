/* 1x1 convolution of relu(x * scale + shift), activated as it is loaded. product.h lists the tunables. */
#include "vector.h"

#define TAPS 1
#define PADDED 0
#ifdef ACTIVATES_BYTES /* x is read less the zero point, which belongs to the activated values */
#define ACTIVATED(value, STEP, k) \
    (fmax(nearest_uint8(nearest_uint8(((value) + *zero) * STEP(0, k) + STEP(1, k)) * STEP(2, k) + STEP(3, k)) - *zero, 0.0f))
#define ONE_STEP(row, k) activation[(row) * K + (k)]
#define FOUR_STEPS(row, k) vload4(0, activation + (row) * K + (k))
#define ACTIVATE(value, k) ACTIVATED(value, ONE_STEP, k)
#define ACTIVATE4(value, k) ACTIVATED(value, FOUR_STEPS, k)
#else
#define ACTIVATE(value, k) rectified((value) * scale[k] + shift[k])
#define ACTIVATE4(value, k) rectified4((value) * vload4(0, scale + (k)) + vload4(0, shift + (k)))
#endif

/* fmax would drop a NaN. */
HELPER float rectified(float x) { return x < 0.0f ? 0.0f : x; }
HELPER float4 rectified4(float4 x) { return x < 0.0f ? (float4)(0.0f) : x; }

HELPER idx locate(ARGUMENTS, idx p, int tap, idx group) { return X_AT(p); }

#include "product.h"
