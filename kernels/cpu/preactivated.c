/* 1x1 convolution of relu(x * scale + shift). Each block of pixels is activated once, into the thread's scratch, and
 * then meets every panel; the activated tensor is never made whole. Tunables are those of pointwise.c.
 */
#include "vector.h"
#include "tile.h"

#define COLUMNS K
#include "../common/columns.h"

#define DEPTH K
#define BEGIN_BLOCK(first, end) activate(FORWARD, first, end)

HELPER void activate(ARGUMENTS, idx first, idx end) {
    for (idx p = first; p < end; p++)
        for (idx vector = 0; vector < VECTORS; vector++) {
            idx c = COLUMN_OF(vector);
            vec value = READ_X(X_AT(p) + c * X_STEP, USED) * load(scale + c, 1, USED) + load(shift + c, 1, USED);
            store(scratch + (p - first) * SCRATCH_ROW + c, 1, op_relu(value), USED);
        }
}

HELPER void tile(ARGUMENTS, idx p, idx origin, idx panel, const int vectors, const int channels, lookahead *ahead) {
    vec sums[MR][NV];
    const float *inputs[MR], *first = scratch + (p - origin) * SCRATCH_ROW;
    OPAQUE(first);
    UNROLL for (int m = 0; m < MR; m++) inputs[m] = first + m * SCRATCH_ROW;
    begin_tile(FORWARD, sums, p, panel * NR, vectors, channels);
    multiply(sums, vectors, inputs, 1, w + panel * K * NR, K, ahead);
    store_tile(FORWARD, sums, p, panel * NR, vectors, channels);
}

#include "blocks.h"
