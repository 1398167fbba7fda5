/* The values of y = alpha * (a @ b) + beta * c, all sparse, where y's pattern is already known. SHARERS work-items
 * each own a stretch of one row of y, and merge into it the same columns of b's rows, so none waits for another.
 */
#include "vector.h"

/* The first place from `first` up to `end` whose column is not below this one. */
HELPER idx find(__global const int *columns, idx first, idx end, int column) {
    while (first < end) {
        idx middle = first + (end - first) / 2;
        if (columns[middle] < column) first = middle + 1;
        else end = middle;
    }
    return first;
}

HELPER void add_row(ARGUMENTS, idx at, idx stop, float scale, __global const float *values, __global const int *columns,
                    idx first, idx end) {
    int last = y_indices[stop - 1];
    for (idx entry = SHARERS > 1 ? find(columns, first, end, y_indices[at]) : first; entry < end && columns[entry] <= last; entry++) {
        if (y_indices[at] != columns[entry]) at = find(y_indices, at + 1, stop, columns[entry]);
        y[at++] += scale * values[entry];
    }
}

HELPER void run(ARGUMENTS) {
    if (ROW_ID >= ROWS || COLUMN_ID >= SHARERS) return;
    idx row = ROW_ID, count = y_starts[row + 1] - y_starts[row], each = CEIL_DIV(count, SHARERS);
    idx at = y_starts[row] + COLUMN_ID * each, stop = LESSER(at + each, y_starts[row + 1]);
    if (at >= stop) return;
    for (idx i = at; i < stop; i++) y[i] = 0;
    for (idx entry = a_starts[row]; entry < a_starts[row + 1]; entry++) {
        int k = a_indices[entry];
        add_row(FORWARD, at, stop, scales[0] * a[entry], b, b_indices, b_starts[k], b_starts[k + 1]);
    }
    add_row(FORWARD, at, stop, scales[1], c, c_indices, c_starts[row], c_starts[row + 1]);
}
