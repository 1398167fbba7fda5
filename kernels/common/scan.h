/* Operators that walk an axis in order, in any type. Each row and column is one line along that axis, and an item walks
 * up to LANES of them side by side. Unlike other items they never overlap, since one may read what it has written.
 *
 *   X_OF(p, c, at), Z_OF, U_OF   the operands, `at` values on from the start of a line; Y_OF is the result so far
 *   SAVE(p, c, at, value)        writes the result
 *   X_ALONG and so on            the distance between the values of a line, of which x has LENGTH
 *   COMBINED(a, b)               a sum, or what a scatter leaves where b meets a
 */
#include "arithmetic.h"

#define VECTORS CEIL_DIV(COLUMNS, LANES)
#define COLUMN_OF(vector) ((vector) * LANES)
#define EACH_LINE for (idx c = first; c < first + LESSER(COLUMNS - first, LANES); c++)

HELPER void item(ARGUMENTS, idx p, idx first) {
#if SUMS
    VALUE totals[LANES] = {0};
    for (idx step = 0; step < LENGTH; step++) {
        const idx r = REVERSE ? LENGTH - 1 - step : step;
        EACH_LINE {
            const VALUE before = totals[c - first], term = X_OF(p, c, r * X_ALONG);
            totals[c - first] = COMBINED(before, term);
            SAVE(p, c, r * Y_ALONG, EXCLUSIVE ? before : totals[c - first]);
        }
    }
#elif SCATTERS
    for (idx r = 0; r < LENGTH; r++) EACH_LINE SAVE(p, c, r * Y_ALONG, X_OF(p, c, r * X_ALONG));
    for (idx r = 0; r < (LENGTH ? UPDATES : 0); r++) EACH_LINE {
        const long index = Z_OF(p, c, r * Z_ALONG);
        const idx at = (idx)PLACE_IN(index, LENGTH) * Y_ALONG;
        const VALUE before = Y_OF(p, c, at), term = U_OF(p, c, r * U_ALONG);
        SAVE(p, c, at, COMBINED(before, term));
    }
#else
    /* The whole tensor is one line. The result has a row for each axis, Y_ROW apart, and COUNT columns. */
    const idx extents[] = {SIZE0, SIZE1, SIZE2, SIZE3, SIZE4, SIZE5, SIZE6, SIZE7};
    for (idx found = 0, r = 0; found < COUNT; found++, r++) {
        while (r < LENGTH && X_OF(p, first, TERM_AT(r)) == 0) r++;
        idx rest = r < LENGTH ? r : 0;
        for (int axis = RANK - 1; axis >= 0; axis--) {
            const idx size = rest ? extents[axis] : 1;
            SAVE(p, first, axis * Y_ROW + found * Y_ALONG, rest % size);
            rest /= size;
        }
    }
#endif
}
