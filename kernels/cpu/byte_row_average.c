/* Average pooling of bytes with few channels. Vectors follow a row of the result.
 *
 * A window's rows are first added into one line of `scratch`, between its padding. A pixel of that line has PIXEL values:
 * all its channels where they lie side by side, and else one, with a line for each channel in turn.
 */
#include "vector.h"
#include "../common/columns.h"

#define VALUES (W * PIXEL)
#define AFTER GREATER((COLUMNS - 1) * SW + KW - LEFT - W, 0)

HELPER void add_rows(ARGUMENTS, idx row, idx c) {
    const idx step = PIXEL > 1 ? 1 : X_W, top = (idx)((unsigned)row % OH) * SH - TOP, n = LESSER(VALUES, LANES);
    for (idx next = 0; next < VALUES; next += LANES) {
        const idx at = LESSER(next, VALUES - n);
        vec sum = ZERO;
        UNROLL_FEW for (int ky = 0; ky < KH; ky++)
            if ((unsigned long)(top + ky) < H)
                sum += LOAD_BYTES(x + (unsigned)row / OH * X_N + c * X_STEP + (top + ky) * X_H + at * step, step, n);
        store(scratch + LEFT * PIXEL + at, 1, sum, n);
    }
}

HELPER void run(ARGUMENTS, int piece, int pieces) {
    for (idx at = 0; at < (LEFT + W + AFTER) * PIXEL; at++) scratch[at] = 0;
    for (idx row = share(ROWS, piece, pieces); row < share(ROWS, piece + 1, pieces); row++)
        ROLLED for (idx c = 0; c < CHANNELS; c++) {
            if (c % PIXEL == 0) add_rows(FORWARD, row, c);
            const idx p = ((unsigned)row / OH * CHANNELS + c) * OH + (unsigned)row % OH;
            for (idx vector = 0; vector < VECTORS; vector++) {
                const idx ox = COLUMN_OF(vector);
                vec sum = ZERO;
                UNROLL_FEW for (int kx = 0; kx < KW; kx++) sum += load(scratch + (ox * SW + kx) * PIXEL + c % PIXEL, SW * PIXEL, USED);
                STORE(vdiv(sum, splat(KH * KW)), p, ox, USED);
            }
        }
}
