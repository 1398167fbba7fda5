/* Batches of matrix products whose operands are both computed, so nothing is packed.
 * An item is MR rows of one matrix by one vector of columns. Each batch has M rows, and ROWS counts the items' rows. */
#include "columns.h"

HELPER void item(ARGUMENTS, idx row, idx c) {
    idx batch = (unsigned)row / CEIL_DIV(M, MR), p = batch * M + LESSER((unsigned)row % CEIL_DIV(M, MR) * MR, M - MR);
    idx left = X_AT(p), right = Z_AT(batch) + c * Z_STEP;
    vec sums[MR];
    UNROLL for (int m = 0; m < MR; m++) sums[m] = ZERO;
    for (idx k = 0; k < K; k++) {
        vec column = READ_Z(right + k * Z_K, USED);
        UNROLL for (int m = 0; m < MR; m++) sums[m] += X_VALUE(left + m * X_M + k * X_STEP) * column;
    }
    UNROLL for (int m = 0; m < MR; m++) STORE(sums[m], p + m, c, USED);
}
