/* y[p][c] = x[row_offsets[p] + column_offsets[c]], or FILL where either offset is negative.
 * Columns INNER_FIRST to INNER_END are the input's own, and are read as vectors. */
#include "columns.h"

HELPER void item(ARGUMENTS, idx p, idx c) {
    idx row = row_offsets[p];
    vec value = splat(FILL);
    if (row >= 0 && c >= INNER_FIRST && c + USED <= INNER_END) {
        value = X_LANES(row + (c - INNER_FIRST) * X_STEP, USED);
    } else if (row >= 0) {
        float lanes[LANES];
        for (int l = 0; l < LANES; l++)
            lanes[l] = l < USED && column_offsets[c + l] >= 0 ? X_VALUE(row + column_offsets[c + l]) : FILL;
        value = LOAD_PRIVATE(lanes);
    }
    STORE(value, p, c, USED);
}
