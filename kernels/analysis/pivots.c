/* Sets found[0] if a value at one of the COUNT places in `kept` is zero. The values come as their bits. */
#include "../cpu/vector.h"

HELPER void run(ARGUMENTS, int piece, int pieces) {
    int zero = 0;
    UNROLL_FEW for (idx at = share(COUNT, piece, pieces), end = share(COUNT, piece + 1, pieces); at < end; at++)
        zero |= !(given[kept[at]] & 0x7fffffff);
    if (zero) __atomic_store_n(found, 1, __ATOMIC_RELAXED);
}
