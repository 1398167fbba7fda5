/* Max pooling of bytes. A vector of window.h holds four channels in each lane, whose bits pass through as a float's. */
#include "vector.h"

#define BYTE_LANES (4 * LANES)
typedef BYTE bytes __attribute__((vector_size(BYTE_LANES), aligned(1), may_alias));

HELPER vec load_bytes(const BYTE *from, idx step, idx count) {
    bytes values = {0};
    if (step == 1 && count >= BYTE_LANES) values = *(const bytes *)from;
    else if (step == 1) {
        typedef unsigned long longs __attribute__((vector_size(BYTE_LANES)));
        longs parts = {0};
        UNROLL for (int l = 0; l < LANES / 2; l++) parts[l] = few_bytes(from, 8 * l, count);
        values = (bytes)parts;
    } else for (idx l = 0; l < count; l++) values[l] = from[l * step];
    return (vec)values;
}

HELPER void store_bytes(BYTE *to, idx step, vec packed, idx count) {
    const bytes values = (bytes)packed;
    if (step == 1) __builtin_memcpy(to, &values, count);
    else for (idx l = 0; l < count; l++) to[l * step] = values[l];
}

HELPER vec larger_bytes(vec a, vec b) {
#if defined(__AVX2__)
    __asm__(LARGER_ON_X86 " %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    return a;
#else
    return choose((mask)((bytes)a > (bytes)b), a, b);
#endif
}

#define COLUMN_LANES BYTE_LANES
#define WEIGHT(tap, c) ZERO
#define BEGIN(p, c) (vec)((bytes){0} + (BYTE)LEAST)
#define COMBINE(sum, value, weight) larger_bytes(sum, value)
#define END(sum, oy, ox) (sum)
#include "../common/window.h"
#include "slide.h"
