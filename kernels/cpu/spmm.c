/* y = a @ b, for a sparse a of ROWS rows and a dense b of WIDTH columns.
 *
 * SPLIT_ROWS gives each of PARTS parts as many rows, and SPLIT_WORK whole rows of equal work. SPLIT_NONZEROS cuts
 * inside rows too, for matrices with a few very long ones: a part leaves the sum for the row that it does not end in
 * `carries`, and the LAST pass adds those.
 */
#include "row_sums.h"

/* Not inlined, so that the compiler has every register for its loops. */
OUTLINED void sum_rows(terms t, const int *starts, idx rows, idx width, float *restrict y, idx y_row) {
    if (width == 1 && t.row_floats == 1) {
        t.row_floats = 1;
        for (idx row = 0; row < rows; row++) y[row * y_row] = sum_column(t, starts[row], starts[row + 1]);
        return;
    }
#define WRITE(sum, c, n) store(y + c, 1, sum, n)
#define EACH_ROW(width) \
    for (idx row = 0; row < rows; row++, y += y_row) EACH_SUM(t, starts[row], starts[row + 1], 0, width, WRITE)
    if (width == NV * LANES && t.row_floats == width) { /* with short rows, the loops over columns cost as much as the sums */
        t.row_floats = NV * LANES;
        EACH_ROW(NV * LANES);
    } else EACH_ROW(width);
}

typedef struct {
    int row, entry;
} place;

HELPER place cut(ARGUMENTS, int part) {
    idx row = SPLIT_ROWS ? share(ROWS, part, PARTS) : even_share(starts, ROWS, part, PARTS);
    idx entry = share((idx)ROWS + starts[ROWS], part, PARTS) - (row - 1);
    return SPLIT_NONZEROS && row && entry <= starts[row] ? (place){row - 1, entry} : (place){row, starts[row]};
}

HELPER void run(ARGUMENTS, int piece, int pieces) {
    terms t = {a, b, indices, GREATER(B_ROW, 1), starts[ROWS] - 1};
    for (idx part = share(PARTS, piece, pieces); part < share(PARTS, piece + 1, pieces); part++) {
        place from = cut(FORWARD, part), to = cut(FORWARD, part + 1);
        float *carry = carries + part * WIDTH;
        if (LAST) {
            for (idx c = 0; to.row < ROWS && c < WIDTH; c++) y[(idx)to.row * Y_ROW + c] += carry[c];
            continue;
        }
        if (SPLIT_NONZEROS) {
            int tail[] = {GREATER(from.entry, starts[to.row]), to.entry};
            sum_rows(t, tail, 1, WIDTH, carry, 0);
            if (from.row == to.row) continue;
            int head[] = {from.entry, starts[from.row + 1]};
            sum_rows(t, head, 1, WIDTH, y + (idx)from.row++ * Y_ROW, 0);
        }
        sum_rows(t, starts + from.row, to.row - from.row, WIDTH, y + (idx)from.row * Y_ROW, Y_ROW);
    }
}
