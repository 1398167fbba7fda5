/* y = alpha * (a @ b) + beta * c at the entries of a sparse c. SHARERS work-items, the group's first dimension, share
 * one dot product. A pass that TURNS first stores b's columns as rows of `turned`; without one, STRIDED reads them
 * where they are.
 */
#include "vector.h"
#include "shared_sum.h"

HELPER void run(ARGUMENTS) {
    idx entry = LESSER(ROW_ID, ENTRIES - 1), step = STRIDED ? B_ROW : 1;
    __global const float *left = a + rows[entry] * A_ROW;
    __global const float *right = PACKED ? turned + indices[entry] * DEPTH : b + indices[entry] * (STRIDED ? 1 : B_ROW);
    vec sum = ZERO;
    for (idx k = COLUMN_ID * LANES; k < DEPTH; k += SHARERS * LANES) {
        if (!TURNS) sum += load(left + k, 1, DEPTH - k) * load(right + k * step, step, DEPTH - k);
        else if (ROW_ID < COLUMNS) store(turned + ROW_ID * DEPTH + k, 1, load(b + k * B_ROW + ROW_ID, B_ROW, DEPTH - k), DEPTH - k);
    }
#if SHARERS > 1
    sum = shared_sum(scratch, sum, SHARERS, 1);
#endif
    if (TURNS || COLUMN_ID || ROW_ID >= ENTRIES) return;
    float dot = 0;
    UNROLL for (int l = 0; l < LANES; l++) dot += lane(sum, l);
    y[entry] = scales[1] != 0 ? scales[0] * dot + scales[1] * c[entry] : scales[0] * dot;
}
