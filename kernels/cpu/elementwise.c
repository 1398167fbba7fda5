/* Activations, broadcast arithmetic, copies and transposes. ALONG: the axis that vectors follow. */
#include "vector.h"

#ifdef SEVERAL /* vectors in an item, which leave as one vector of bytes */
#define COLUMN_LANES (SEVERAL * LANES)
#include "../common/columns.h"
#define NTH(v) READ_X(X_AT(p) + (c + (v) * LANES) * X_STEP, LANES)
HELPER void item(ARGUMENTS, idx p, idx c) {
    if (MOVES_BYTES) __builtin_memcpy(y + Y_AT(p) + c, x + X_AT(p) + c, COLUMN_LANES);
    else { STORE_SEVERAL(SEVERAL, NTH, p, c, SEVERAL, LANES); }
}
#else
#include "../common/elementwise.h"
#endif

#ifndef OPEN_SIZES
#if Y_STEP == 1 && X_STEP > 2 && ROWS >= LANES && COLUMNS >= LANES && ROWS * COLUMNS >= 16384
/* A transpose that outgrows the L1 cache, where a gather would use one value of each line. The first of LANES rows
 * does them all: if they are adjacent in `x`, they are read as vectors and turned in registers. */
HELPER void square(ARGUMENTS, idx row, idx c) {
    if (row % LANES) return;
    idx p = LESSER(row, ROWS - LANES);
    int adjacent = 1;
    UNROLL for (int l = 1; l < LANES; l++) adjacent &= X_AT(p + l) == X_AT(p) + l;
    if (!adjacent) {
        for (int l = 0; l < LANES; l++) item(FORWARD, p + l, c);
        return;
    }
    vec lines[LANES];
#ifdef LOAD_BYTES
    UNROLL for (int l = 0; l < LANES; l++) lines[l] = LOAD_BYTES(x + X_AT(p) + (c + l) * X_STEP, 1, LANES);
#else
    UNROLL for (int l = 0; l < LANES; l++) lines[l] = load(x + X_AT(p) + (c + l) * X_STEP, 1, LANES);
#endif
    transpose(lines);
    UNROLL_FEW for (int l = 0; l < LANES; l++) STORE(lines[l], p + l, c, LANES);
}
#define item square
#endif
#endif

#include "items.h"
