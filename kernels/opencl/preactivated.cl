/* 1x1 convolution of relu(x * scale + shift), activated as it is loaded. product.h lists the tunables. */
#if KV == 4
#define FACTORS(table, k) vload4(0, table + (k))
#else
#define FACTORS(table, k) table[k]
#endif

#ifdef ACTIVATES_BYTES /* x is read less the zero point, which belongs to the activated values */
#define FACTOR(row, k) FACTORS(activation, (row) * K + (k))
#define ACTIVATE(value, k) \
    (fmax(nearest_uint8(nearest_uint8(((value) + (float)*zero) * FACTOR(0, k) + FACTOR(1, k)) * FACTOR(2, k) + FACTOR(3, k)) - (float)*zero, 0.0f))
#else
#define RECTIFIED(value) ((value) < 0.0f ? 0.0f : (value)) /* fmax would drop a NaN */
#define ACTIVATE(value, k) RECTIFIED((value) * FACTORS(scale, k) + FACTORS(shift, k))
#endif

#include "pointwise.cl"
