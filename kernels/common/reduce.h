/* Sum, mean, maximum or minimum. FOLD is the operator and NEUTRAL its identity. */
#include "reduction.h"

#define FOLD(a, b) (MAXIMUM ? op_max(a, b) : MINIMUM ? op_min(a, b) : op_add(a, b))
#define NEUTRAL (MAXIMUM ? -INFINITY : MINIMUM ? INFINITY : 0.0f)

HELPER vec term(ARGUMENTS, idx at, idx r) {
    if (!ALONG_FOLDED) return READ_X(at + TERM_AT(r), USED);
    idx c = (unsigned)r % CHUNKS * LANES;
    int n = WIDTH % LANES ? LESSER(LANES, WIDTH - c) : LANES;
    return first_lanes(READ_X(at + TERM_AT((unsigned)r / CHUNKS) + c * X_STEP, n), n, NEUTRAL);
}

/* Folds terms first, first + stride, and so on. Four chains hide the latency of an addition, and restarting them
 * every 1024 terms keeps long sums accurate. */
HELPER vec fold_terms(ARGUMENTS, idx p, idx c, idx first, idx stride) {
    idx at = X_AT(p) + c * X_STEP, count = TERMS * CHUNKS, r = first;
    vec total = splat(NEUTRAL);
    while (r + 3 * stride < count) {
#ifdef __OPENCL_C_VERSION__ /* where an array with an initialiser does not stay in registers */
        vec chains[4];
        UNROLL for (int i = 0; i < 4; i++) chains[i] = splat(NEUTRAL);
#else
        vec chains[4] = {splat(NEUTRAL), splat(NEUTRAL), splat(NEUTRAL), splat(NEUTRAL)};
#endif
        for (idx end = LESSER(count, r + 1024 * stride); r + 3 * stride < end; r += 4 * stride)
            UNROLL for (int i = 0; i < 4; i++) chains[i] = FOLD(chains[i], term(FORWARD, at, r + i * stride));
        total = FOLD(total, FOLD(FOLD(chains[0], chains[1]), FOLD(chains[2], chains[3])));
    }
    for (; r < count; r += stride) total = FOLD(total, term(FORWARD, at, r));
    return total;
}

HELPER void finish(ARGUMENTS, vec total, idx p, idx c) {
    FOLD_LANES(FOLD, total)
    STORE(MEAN ? vdiv(total, splat((float)TERMS * WIDTH)) : total, p, c, USED);
}
