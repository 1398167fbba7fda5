/* Solves a @ y = alpha * b by substitution, for a sparse triangle a and WIDTH right-hand sides.
 *
 * SCHEDULE_SERIAL walks the rows in their own order, and threads share the right-hand sides. SCHEDULE_LEVELS takes the
 * rows FROM up to TO of `order` in one pass: either one level, whose rows threads share, or a run of thin ones alone.
 */
#include "row_sums.h"

#define COLUMN_UNIT GREATER(16, NV * LANES) /* threads take whole cache lines */

/* Each row may wait for the one before, so that wait is kept short: the nearest unknown is subtracted last, and the
 * division is done beforehand. It is not where the reciprocal would leave the range of floats. */
OUTLINED void solve_column(ARGUMENTS, idx from, idx to) {
    const float alpha = scales[0];
    for (idx at = from; at < to; at++) {
        idx row = SCHEDULE_LEVELS ? order[at] : LOWER ? at : TO - 1 - at;
        idx step = LOWER ? 1 : -1, entry = LOWER ? firsts[row] : ends[row] - 1, left = ends[row] - firsts[row];
        float rest = alpha * b[row * B_ROW], other = 0, pivot = UNIT ? 1.0f : a[diagonal[row]];
#define TERM(at) a[at] * y[(idx)indices[at] * Y_ROW]
        for (; left > 2; left -= 2, entry += 2 * step) rest -= TERM(entry), other -= TERM(entry + step);
        if (left == 2) other -= TERM(entry), entry += step;
        rest += other;
        if (left) rest -= TERM(entry);
        float size = __builtin_fabsf(pivot);
        y[row * Y_ROW] = __builtin_expect(size > 1e-30f && size < 1e30f, 1) ? rest * (1 / pivot) : rest / pivot;
    }
}

HELPER void run(ARGUMENTS, int piece, int pieces) {
    terms t = {a, y, indices, Y_ROW, ENTRIES - 1};
    idx from = FROM, to = TO, left = 0, right = WIDTH;
    if (SCHEDULE_LEVELS) from = FROM + share(TO - FROM, piece, pieces), to = FROM + share(TO - FROM, piece + 1, pieces);
    else {
        left = COLUMN_UNIT * share(CEIL_DIV(right, COLUMN_UNIT), piece, pieces);
        right = LESSER(right, COLUMN_UNIT * share(CEIL_DIV(right, COLUMN_UNIT), piece + 1, pieces));
    }
    if (left >= right) return;
    if (WIDTH == 1) return solve_column(FORWARD, from, to);
    const float alpha = scales[0];
    for (idx at = from; at < to; at++) {
        idx row = SCHEDULE_LEVELS ? order[at] : LOWER ? at : TO - 1 - at;
        const float pivot = UNIT ? 1.0f : a[diagonal[row]], *given = b + row * B_ROW;
        float *solved = y + row * Y_ROW;
#define SOLVE(sum, c, n) store(solved + c, 1, (alpha * (n == LANES ? load(given + c, 1, n) : load_some(given + c, n)) - sum) / pivot, n)
        EACH_SUM(t, firsts[row], ends[row], left, right, SOLVE);
    }
}
