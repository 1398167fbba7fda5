/* Solves a @ y = alpha * b by substitution, for a sparse triangle a and WIDTH right-hand sides.
 *
 * SCHEDULE_SERIAL walks the rows in their own order, and threads share the right-hand sides. SCHEDULE_LEVELS takes the
 * rows FROM up to TO of `order` in one pass: either one level, whose rows threads share, or a run of thin ones alone.
 */
#include "row_sums.h"

#define COLUMN_UNIT GREATER(16, NV * LANES) /* threads take whole cache lines */

HELPER void run(ARGUMENTS, int piece, int pieces) {
    terms t = {a, y, indices, Y_ROW, ENTRIES - 1};
    idx from = FROM, to = TO, left = 0, right = WIDTH;
    if (SCHEDULE_LEVELS) from = FROM + share(TO - FROM, piece, pieces), to = FROM + share(TO - FROM, piece + 1, pieces);
    else {
        left = COLUMN_UNIT * share(CEIL_DIV(right, COLUMN_UNIT), piece, pieces);
        right = LESSER(right, COLUMN_UNIT * share(CEIL_DIV(right, COLUMN_UNIT), piece + 1, pieces));
    }
    const float alpha = scales[0];
    for (idx at = from; at < to && left < right; at++) {
        idx row = SCHEDULE_LEVELS ? order[at] : LOWER ? at : TO - 1 - at;
        const float pivot = UNIT ? 1.0f : a[diagonal[row]], *given = b + row * B_ROW;
        float *solved = y + row * Y_ROW;
#define SOLVE(sum, c, n) store(solved + c, 1, (alpha * (n == LANES ? load(given + c, 1, n) : load_some(given + c, n)) - sum) / pivot, n)
        if (WIDTH == 1) *solved = (alpha * *given - sum_column(t, firsts[row], ends[row])) / pivot;
        else EACH_SUM(t, firsts[row], ends[row], left, right, SOLVE);
    }
}
