/* dist in one pass over its operands, and shorter ones over what that leaves. A work-item folds BLOCK values, and a
 * work-group its items' results, into `partials` from TO on. A later pass reads COUNT of those from FROM on.
 * ADJACENT: whether an item's own vectors are neighbours, as suits a processor, or those of a group's items.
 */
#include "vector.h"
#if LANES == 1
#define BITS as_int
#else
#define BITS JOIN(as_int, LANES)
#endif
#include "../common/dist.h"

HELPER void run(ARGUMENTS) {
    idx own = get_local_id(0), group = get_group_id(0), vectors = CEIL_DIV(WIDTH, LANES);
    idx first = group * GROUP_COLUMNS * BLOCK + own * (ADJACENT ? BLOCK : 1), step = ADJACENT ? 1 : GROUP_COLUMNS;
    vec total = splat(NEUTRAL), recent = total; /* long runs of additions would round the same way each time */
    for (idx i = 0, at = first; i < BLOCK && at < COUNT; i++, at += step) {
        idx p = ROWS > 1 ? at / vectors : 0, c = (at - p * vectors) * LANES;
        vec next = FROM < 0 ? term(FORWARD, p, c, LESSER(LANES, WIDTH - c)) : VLOAD(partials + (FROM + at) * LANES);
        recent = FOLD(recent, next);
        if (i % 16 == 15) total = FOLD(total, recent), recent = splat(NEUTRAL);
    }
    __local vec *shared = (__local vec *)scratch;
    shared[own] = FOLD(total, recent);
    for (int apart = GROUP_COLUMNS / 2; apart; apart /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (own < apart) shared[own] = FOLD(shared[own], shared[own + apart]);
    }
    if (own) return;
    total = shared[0];
    if (get_num_groups(0) > 1) VSTORE(total, partials + (TO + group) * LANES);
    else {
        FOLD_LANES(FOLD, total)
        finish(FORWARD, total);
    }
}
