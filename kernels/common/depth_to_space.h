/* Spreads each pixel's channels over a block of BLOCK_ROWS by BLOCK_COLUMNS pixels, with vectors along the channels
 * that remain. `x` is the first sub-pixel's channels, and the others' are PHASE_STEP apart. TOP and LEFT crop. */
#include "columns.h"

HELPER void item(ARGUMENTS, idx p, idx c) {
    unsigned row = (unsigned)p / OW % OH + TOP, column = (unsigned)p % OW + LEFT;
    idx pixel = (idx)((unsigned)p / (OH * OW)) * X_N + (idx)(row / BLOCK_ROWS) * X_H + (idx)(column / BLOCK_COLUMNS) * X_W;
    idx phase = row % BLOCK_ROWS * BLOCK_COLUMNS + column % BLOCK_COLUMNS;
    STORE(READ_X(pixel + phase * PHASE_STEP + c * X_STEP, USED), p, c, USED);
}
