/* Multiply-adds and nothing else: the roof that other kernels are measured against.
 * Twelve independent sums cover two pipes of latency 4 or 5, and fit in 16 registers. */
#include "vector.h"

HELPER void run(ARGUMENTS, int piece, int pieces) {
    vec sums[SUMS], factor = splat(y[0]), term = splat(y[1]), total = ZERO;
    UNROLL for (int i = 0; i < SUMS; i++) sums[i] = splat(y[i]);
    UNROLL for (int i = 0; i < SUMS; i++) sums[i] += (float)i;
    for (idx step = 0; step < STEPS; step++)
        UNROLL for (int i = 0; i < SUMS; i++) sums[i] = sums[i] * factor + term;
    UNROLL for (int i = 0; i < SUMS; i++) total += sums[i];
    store(scratch, 1, total, LANES);
}
