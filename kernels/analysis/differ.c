/* Sets found[0] if two tables of WORDS integers differ anywhere. */
#include "../cpu/vector.h"

typedef int words __attribute__((vector_size(4 * LANES), aligned(4)));

HELPER void run(ARGUMENTS, int piece, int pieces) {
    idx at = share(WORDS, piece, pieces), end = share(WORDS, piece + 1, pieces);
    words changed = {0};
    UNROLL_FEW for (; at + LANES <= end; at += LANES) changed |= *(const words *)(kept + at) ^ *(const words *)(given + at);
    for (; at < end; at++) changed[0] |= kept[at] ^ given[at];
    for (int l = 0; l < LANES; l++)
        if (changed[l]) __atomic_store_n(found, 1, __ATOMIC_RELAXED);
}
