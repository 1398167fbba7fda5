/* Solves a @ y = alpha * b for a sparse triangle a, a level at a time: the rows of one need only those of earlier ones.
 *
 * A pass takes the levels FROM up to TO. That is one wide level, over as many work-groups as it fills; or a run of thin
 * ones in a single group for each stretch of columns, where a barrier costs far less than a launch would.
 */
#include "row_sums.h"

HELPER void run(ARGUMENTS) {
    idx c = COLUMN_ID * LANES, n = WIDTH - c;
    for (idx level = FROM; level < TO; level++) {
        for (idx at = level_starts[level] + ROW_ID; n > 0 && at < level_starts[level + 1]; at += get_global_size(1)) {
            idx row = order[at];
            vec sum = row_sum(a, indices, firsts[row], ends[row], 1, y + c, Y_ROW, n);
            store(y + row * Y_ROW + c, 1, (scales[0] * load(b + row * B_ROW + c, 1, n) - sum) / (UNIT ? 1.0f : a[diagonal[row]]), n);
        }
        barrier(CLK_GLOBAL_MEM_FENCE);
    }
}
