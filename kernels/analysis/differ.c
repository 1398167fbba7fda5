/* Sets found[0] if two tables of COUNT words differ anywhere. */
#include "../cpu/vector.h"

#if defined(__AVX512F__)
enum { WIDE = 16 };
#elif defined(__AVX2__)
enum { WIDE = 8 };
#else
enum { WIDE = 4 };
#endif
typedef int words __attribute__((vector_size(4 * WIDE), aligned(1)));

HELPER void run(ARGUMENTS, int piece, int pieces) {
    idx at = share(COUNT, piece, pieces), end = share(COUNT, piece + 1, pieces);
    words changed = {0};
    UNROLL_FEW for (; at + WIDE <= end; at += WIDE) changed |= *(const words *)(kept + at) ^ *(const words *)(given + at);
    for (; at < end; at++) changed[0] |= kept[at] ^ given[at];
    for (int l = 0; l < WIDE; l++)
        if (changed[l]) __atomic_store_n(found, 1, __ATOMIC_RELAXED);
}
