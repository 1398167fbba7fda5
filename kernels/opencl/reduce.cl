/* Reductions. SPLIT_K work-items (the third dimension of the group) share the terms of one vector of results. */
#include "vector.h"
#include "../common/reduce.h"

HELPER void run(ARGUMENTS) {
    idx p = LESSER(ROW_ID, ROWS - 1), c = COLUMN_OF(LESSER(COLUMN_ID, VECTORS - 1)), part = get_local_id(2);
    vec total = fold_terms(FORWARD, p, c, part, SPLIT_K);
#if SPLIT_K > 1
    __local vec *partials = (__local vec *)scratch + (get_local_id(1) * get_local_size(0) + get_local_id(0)) * SPLIT_K;
    partials[part] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (!part)
        for (int other = 1; other < SPLIT_K; other++) total = FOLD(total, partials[other]);
#endif
    if (!part && ROW_ID < ROWS && COLUMN_ID < VECTORS) finish(FORWARD, total, p, c);
}
