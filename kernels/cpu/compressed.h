/* What kernels on compressed rows share. Row i holds the entries from starts[i] up to starts[i + 1]. */
#include "vector.h"

/* Like load() and store(), for a count of lanes that is known only at run time. */
#if defined(__AVX2__) && !defined(__AVX512VL__)
#define LANE_NUMBER(l) (l)
#define BELOW(n) ((mask){EACH_LANE(LANE_NUMBER)} < (n))
#if LANES == 8
#define UNDER_MASK(name) __builtin_ia32_mask##name##ps256
#else
#define UNDER_MASK(name) __builtin_ia32_mask##name##ps
#endif
HELPER vec load_some(const float *p, int n) { return UNDER_MASK(load)((const vec *)p, BELOW(n)); }
#else
HELPER vec load_some(const float *p, int n) { return load(p, 1, n); }
#endif

/* The first row by which `work` rows and entries have been passed. An empty row costs something too. */
HELPER idx row_at(const int *starts, idx rows, idx work) {
    idx low = 0, high = rows;
    while (low < high) {
        idx middle = (low + high) / 2;
        if (starts[middle] + middle < work) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* Where the piece-th of `pieces` parts begins that have equal work, but whole rows. */
HELPER idx even_share(const int *starts, idx rows, int piece, int pieces) {
    return row_at(starts, rows, share(rows + starts[rows], piece, pieces));
}
