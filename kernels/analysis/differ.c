/* Sets found[0] if two tables of COUNT words differ anywhere. */
#include "widest.h"

typedef int words __attribute__((vector_size(4 * LANES), aligned(1)));

HELPER void run(ARGUMENTS, int piece, int pieces) {
    idx at = share(COUNT, piece, pieces), end = share(COUNT, piece + 1, pieces);
    words changed = {0};
    UNROLL_FEW for (; at + LANES <= end; at += LANES) changed |= *(const words *)(kept + at) ^ *(const words *)(given + at);
    for (; at < end; at++) changed[0] |= kept[at] ^ given[at];
    for (int l = 0; l < LANES; l++)
        if (changed[l]) __atomic_store_n(found, 1, __ATOMIC_RELAXED);
}
