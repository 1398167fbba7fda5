/* Resizing, with vectors along the channels. Each output row and column has TAPS input offsets and weights in the
 * tables, the rows' entries first, so every convention for coordinates is the same code. */
#include "columns.h"

HELPER void item(ARGUMENTS, idx p, idx c) {
    idx row = (unsigned)p / OW % OH * TAPS, column = (OH + (unsigned)p % OW) * TAPS;
    idx at = (unsigned)p / (OH * OW) * X_N + c * X_STEP;
    vec sum = ZERO;
    UNROLL for (int i = 0; i < TAPS; i++) {
        vec line = ZERO;
        UNROLL for (int j = 0; j < TAPS; j++) {
            vec value = READ_X(at + offsets[row + i] + offsets[column + j], USED);
            line = TAPS == 1 ? value : j ? line + value * weights[column + j] : value * weights[column + j];
        }
        sum = TAPS == 1 ? line : i ? sum + line * weights[row + i] : line * weights[row + i];
    }
    STORE(sum, p, c, USED);
}
