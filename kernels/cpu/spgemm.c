/* The values of y = alpha * (a @ b) + beta * c, all sparse, where y's pattern is already known. A row of y is a sum of
 * rows of b, and the accumulators differ in how each term finds its entry:
 *
 *   ACCUMULATOR_DENSE  by its column, in a row of COLUMNS floats; the fastest while that stays in the cache
 *   ACCUMULATOR_HASH   through a table of the row's own columns, four times their number
 *   ACCUMULATOR_MERGE  by a search along the row, since both are sorted; it needs no memory
 */
#include "compressed.h"

typedef struct {
    const int *columns;
    float *values;
    idx count;
    int shift;
} result_row;

HELPER unsigned slot_of(result_row r, int column) { return (unsigned)column * 2654435769u >> r.shift; }

/* A slot holds a place in the row, plus one. */
HELPER int fill_table(result_row r, int *table) {
    r.shift = __builtin_clz(LESSER(4 * r.count - 1, 0x7fffffff));
    unsigned last = ~0u >> r.shift;
    for (idx slot = 0; slot <= last; slot += LANES) {
        OPAQUE(table); /* or the loop becomes a call of memset, and kernels link to nothing */
        store((float *)table + slot, 1, ZERO, LANES);
    }
    for (idx i = 0; i < r.count; i++) {
        unsigned slot = slot_of(r, r.columns[i]);
        while (table[slot]) slot = (slot + 1) & last;
        table[slot] = i + 1;
    }
    return r.shift;
}

HELPER void add_row(result_row r, float *scratch, float scale, const float *values, const int *columns, idx first, idx end) {
    for (idx entry = first, at = 0; entry < end; entry++) {
        int column = columns[entry];
        if (ACCUMULATOR_DENSE) {
            scratch[column] += scale * values[entry];
            continue;
        }
        if (ACCUMULATOR_HASH) {
            const int *table = (const int *)scratch;
            unsigned slot = slot_of(r, column);
            while (r.columns[at = table[slot] - 1] != column) slot = (slot + 1) & ~0u >> r.shift;
        } else if (r.columns[at] != column)
            for (idx span = r.count - at - (end - 1 - entry); span > 1; span -= span / 2)
                at += r.columns[at + span / 2] <= column ? span / 2 : 0;
        r.values[at++] += scale * values[entry];
    }
}

HELPER void run(ARGUMENTS, int piece, int pieces) {
    const float alpha = scales[0], beta = scales[1];
    idx first = SPLIT_ROWS ? share(ROWS, piece, pieces) : even_share(y_starts, ROWS, piece, pieces);
    idx end = SPLIT_ROWS ? share(ROWS, piece + 1, pieces) : even_share(y_starts, ROWS, piece + 1, pieces);
    float *row_sums = scratch;
    for (idx column = 0; ACCUMULATOR_DENSE && column < COLUMNS; column += LANES) {
        OPAQUE(row_sums);
        store(row_sums + column, 1, ZERO, LANES);
    }
    for (idx row = first; row < end; row++) {
        result_row r = {y_indices + y_starts[row], y + y_starts[row], y_starts[row + 1] - y_starts[row]};
        if (!r.count) continue;
        if (ACCUMULATOR_HASH) r.shift = fill_table(r, (int *)row_sums);
        for (idx i = 0; !ACCUMULATOR_DENSE && i < r.count; i += LANES) store(r.values + i, 1, ZERO, LESSER(LANES, r.count - i));
        for (idx entry = a_starts[row]; entry < a_starts[row + 1]; entry++) {
            if (AHEAD) { /* first where a row of b starts, and later the row */
                __builtin_prefetch(b_starts + a_indices[LESSER(entry + 2 * AHEAD, ENTRIES - 1)]);
                idx later = b_starts[a_indices[LESSER(entry + AHEAD, ENTRIES - 1)]];
                __builtin_prefetch(b + later), __builtin_prefetch(b_indices + later);
                __builtin_prefetch(b + later + 12), __builtin_prefetch(b_indices + later + 12);
            }
            int k = a_indices[entry];
            add_row(r, row_sums, alpha * a[entry], b, b_indices, b_starts[k], b_starts[k + 1]);
        }
        add_row(r, row_sums, beta, c, c_indices, c_starts[row], c_starts[row + 1]);
        for (idx i = 0; ACCUMULATOR_DENSE && i < r.count; i++) r.values[i] = row_sums[r.columns[i]], row_sums[r.columns[i]] = 0;
    }
}
