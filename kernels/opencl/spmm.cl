/* y = a @ b, for a sparse a. A work-item makes one vector of a row; SPLIT_K of them share the entries of a long row. */
#include "row_sums.h"
#include "shared_sum.h"

HELPER void run(ARGUMENTS) {
    idx row = LESSER(ROW_ID, ROWS - 1), c = LESSER(COLUMN_ID, (WIDTH - 1) / LANES) * LANES, part = get_local_id(2);
    vec sum = row_sum(a, indices, starts[row] + part, starts[row + 1], SPLIT_K, b + c, B_ROW, WIDTH - c);
#if SPLIT_K > 1
    sum = shared_sum(scratch, sum, SPLIT_K, GROUP_COLUMNS * GROUP_ROWS);
#endif
    if (!part && ROW_ID < ROWS && COLUMN_ID * LANES < WIDTH) store(y + row * Y_ROW + c, 1, sum, WIDTH - c);
}
