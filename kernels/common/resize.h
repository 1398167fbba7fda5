/* Resizing, with vectors along the channels. The tables hold ROW_TAPS input offsets and weights for each output row,
 * then COLUMN_TAPS for each column, so every mode and every convention for coordinates is the same code. */
#include "columns.h"

#ifdef FINDS_TAPS
#include "resize_taps.h"

HELPER void item(ARGUMENTS, idx p, idx c) {
    idx rows[ROW_TAPS], columns[COLUMN_TAPS], at = (unsigned)p / (OH * OW) * X_N + c * X_STEP;
    float row_shares[ROW_TAPS], column_shares[COLUMN_TAPS];
    find_taps(rows, row_shares, ROW_TAPS, (unsigned)p / OW % OH, H, OH, ROW_SCALE);
    find_taps(columns, column_shares, COLUMN_TAPS, (unsigned)p % OW, W, OW, COLUMN_SCALE);
    vec sum = ZERO;
    UNROLL_FEW for (int i = 0; i < ROW_TAPS; i++) {
        vec line = ZERO;
        UNROLL_FEW for (int j = 0; j < COLUMN_TAPS; j++) {
            vec value = READ_X(at + rows[i] * X_H + columns[j] * X_W, USED);
            line = COLUMN_TAPS == 1 ? value : line + value * column_shares[j];
        }
        sum = ROW_TAPS == 1 ? line : sum + line * row_shares[i];
    }
    STORE(sum, p, c, USED);
}
#else
HELPER void item(ARGUMENTS, idx p, idx c) {
    idx row = (unsigned)p / OW % OH * ROW_TAPS, column = OH * ROW_TAPS + (unsigned)p % OW * COLUMN_TAPS;
    idx at = (unsigned)p / (OH * OW) * X_N + c * X_STEP;
    vec sum = ZERO;
    UNROLL_FEW for (int i = 0; i < ROW_TAPS; i++) {
        vec line = ZERO;
        UNROLL_FEW for (int j = 0; j < COLUMN_TAPS; j++) {
            vec value = READ_X(at + offsets[row + i] + offsets[column + j], USED);
            line = COLUMN_TAPS == 1 ? value : j ? line + value * weights[column + j] : value * weights[column + j];
        }
        sum = ROW_TAPS == 1 ? line : i ? sum + line * weights[row + i] : line * weights[row + i];
    }
    STORE(sum, p, c, USED);
}
#endif
