/* Average pooling of bytes. A vector of window.h holds two channels in each lane, as sums of 16 bits. */
#include "vector.h"
#define NV 1
#define PREFETCH 0
#include "tile.h"
#include "dot.h"

#define COLUMN_LANES (2 * LANES)
typedef SUM_TYPE shorts __attribute__((vector_size(4 * LANES)));
typedef SUM_TYPE some_shorts __attribute__((vector_size(2 * LANES)));

HELPER vec load_shorts(const BYTE *from, idx step) {
    if (step == 1) return (vec)widen_bytes(from, (BYTE)-1 < 0);
    shorts values = {0};
    for (int l = 0; l < COLUMN_LANES; l++) values[l] = from[l * step];
    return (vec)values;
}

HELPER vec half_of(vec sums, const int which) {
    const union { vec whole; some_shorts halves[2]; } both = {sums};
    mask wide;
#if defined(__AVX2__)
    if ((BYTE)-1 < 0) WIDEN(wide, both.halves + which, "sxwd");
    else WIDEN(wide, both.halves + which, "zxwd");
#else
    wide = __builtin_convertvector(both.halves[which], mask);
#endif
    return __builtin_convertvector(wide, vec);
}

#define COMBINE(sum, value, weight) (vec)((shorts)(sum) + (shorts)(value))
#define MEAN(i) END(half_of(sums[(i) / 2], (i) % 2), oy, ox + (i) / 2)
#define STORE_SUMS STORE_SEVERAL(2 * MR, MEAN, p, column, 2, LANES)
#include "../common/pool.h"
#include "../common/window.h"
#include "slide.h"
