/* (x - mean) / sqrt(variance + EPSILON) in three passes; without CENTRED the mean is taken as 0. The variance is summed
 * around the mean, so values far from zero lose nothing to cancellation. The mean is summed around the first value, so
 * that of a constant row is exact, and a tiny EPSILON has no rounding error to magnify. */
#include "reduction.h"

#define VALUE READ_X(X_AT(p) + TERM_AT(r) + at * X_STEP, n)
#define RESTART 256

/* The mean of the distances from `centre`, or of their squares. Restarting the sum keeps a long one accurate. */
HELPER vec moment(ARGUMENTS, idx p, idx c, vec centre, const int squared) {
    vec total = ZERO;
    for (idx first = 0; first < TERMS; first += RESTART) {
        vec sum = ZERO;
        for (idx r = first; r < LESSER(first + RESTART, TERMS); r++) {
            EACH_VECTOR({
                vec distance = first_lanes(VALUE - centre, n, 0.0f);
                sum += squared ? distance * distance : distance;
                if (ALONG_FOLDED && WIDTH > RESTART * LANES && at % (RESTART * LANES) == 0) { total += sum; sum = ZERO; }
            })
        }
        total += sum;
    }
    FOLD_LANES(op_add, total)
    return total * (1.0f / ((float)TERMS * WIDTH));
}

HELPER void item(ARGUMENTS, idx p, idx c) {
    vec first = READ_X(X_AT(p) + (ALONG_FOLDED ? 0 : c * X_STEP), ALONG_FOLDED ? 1 : USED);
    if (ALONG_FOLDED) first = splat(lane(first, 0));
    vec mean = CENTRED ? first + moment(FORWARD, p, c, first, 0) : ZERO;
    vec scale = 1.0f / vsqrt(moment(FORWARD, p, c, mean, 1) + EPSILON);
    for (idx r = 0; r < TERMS; r++) {
        EACH_VECTOR(STORE((VALUE - mean) * scale, p * TERMS + r, at, n))
    }
}
