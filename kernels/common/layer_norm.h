/* (x - mean) / sqrt(variance + EPSILON) in three passes; without CENTRED the mean is taken as 0. The variance is summed
 * around the mean, so values far from zero lose nothing to cancellation. */
#include "reduction.h"

#define COUNT (TERMS * CHUNKS)
#define TERM_OF(r) ((unsigned)(r) / CHUNKS)
#define FIRST_LANE(r) (ALONG_FOLDED ? (idx)((unsigned)(r) % CHUNKS) * LANES : c)
#define LANES_AT(r) (!ALONG_FOLDED ? USED : WIDTH % LANES ? LESSER(LANES, WIDTH - FIRST_LANE(r)) : LANES)
#define VALUE(r) READ_X(X_AT(p) + TERM_AT(TERM_OF(r)) + FIRST_LANE(r) * X_STEP, LANES_AT(r))

/* The mean of the distances from `centre`, or of their squares. Restarting every 256 vectors keeps it accurate. */
HELPER vec moment(ARGUMENTS, idx p, idx c, vec centre, const int squared) {
    vec total = ZERO;
    for (idx first = 0; first < COUNT; first += 256) {
        vec sum = ZERO;
        UNROLL_FEW for (idx r = first; r < LESSER(first + 256, COUNT); r++) {
            vec distance = first_lanes(VALUE(r) - centre, LANES_AT(r), 0.0f);
            sum += squared ? distance * distance : distance;
        }
        total += sum;
    }
    FOLD_LANES(op_add, total)
    return total * (1.0f / ((float)TERMS * WIDTH));
}

HELPER void item(ARGUMENTS, idx p, idx c) {
    vec mean = CENTRED ? moment(FORWARD, p, c, ZERO, 0) : ZERO;
    vec scale = 1.0f / vsqrt(moment(FORWARD, p, c, mean, 1) + EPSILON);
    UNROLL_FEW for (idx r = 0; r < COUNT; r++)
        STORE((VALUE(r) - mean) * scale, p * TERMS + TERM_OF(r), FIRST_LANE(r), LANES_AT(r));
}
