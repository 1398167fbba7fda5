/* COUNT halves as floats, by integer steps that any processor has. It makes no denormal, since a run flushes those. */
#include "widest.h"

typedef unsigned short halves __attribute__((vector_size(2 * LANES), aligned(1), may_alias));

HELPER vec widened(halves given) {
    mask bits = __builtin_convertvector(given, mask), size = (bits & 0x7fff) << 13, exponent = size & 0x0f800000;
    vec normal = (vec)(size + (112 << 23) + ((exponent == 0x0f800000) & 112 << 23));
    vec small = (vec)(size + (113 << 23)) - 0x1p-14f;
    return (vec)((mask)choose(exponent == 0, small, normal) | (bits > 0x7fff) & (int)0x80000000);
}

/* The last vector overlaps the one before it, so a piece needs at least LANES values. */
HELPER void run(ARGUMENTS, int piece, int pieces) {
    idx end = share(COUNT, piece + 1, pieces);
    for (idx at = share(COUNT, piece, pieces); at < end; at += LANES) {
        idx first = LESSER(at, end - LANES);
        store((float *)wide + first, 1, widened(*(const halves *)((const short *)given + first)), LANES);
    }
}
