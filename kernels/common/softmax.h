/* Softmax in three passes: the maximum, the sum of the powers, the quotients. A NaN that the maximum drops
 * still reaches the sum. */
#include "reduction.h"

#if ALONG_FOLDED
#define ROUND_AT(r) 0
#define LANES_AT(r) (WIDTH % LANES ? LESSER(LANES, WIDTH - (r) * LANES) : LANES)
#define VALUE(r) first_lanes(READ_X(X_AT(p) + (r) * LANES * X_STEP, LANES_AT(r)), LANES_AT(r), -INFINITY)
#define FINISH(value, r) STORE(value, p, (r) * LANES, LANES_AT(r))
#else
#define ROUND_AT(r) TERM_AT(r)
#define VALUE(r) READ_X(X_AT(p) + TERM_AT(r) + c * X_STEP, USED)
#define FINISH(value, r) STORE(value, p * TERMS + (r), c, USED)
#endif

HELPER void item(ARGUMENTS, idx p, idx c) {
    vec largest = splat(-INFINITY), sum = ZERO;
#if KEPT_STEPS
    /* A short axis stays in registers, and each power is computed once. */
    vec values[KEPT_STEPS];
    UNROLL for (int r = 0; r < KEPT_STEPS; r++) largest = vmax(largest, values[r] = VALUE(r));
    FOLD_LANES(vmax, largest)
    UNROLL for (int r = 0; r < KEPT_STEPS; r++) sum += values[r] = vexp(values[r] - largest);
    FOLD_LANES(op_add, sum)
    vec scale = 1.0f / sum;
    UNROLL for (int r = 0; r < KEPT_STEPS; r++) FINISH(values[r] * scale, r);
#else
#define ROUNDS (ALONG_FOLDED ? 1 : TERMS)
#define VECTOR first_lanes(READ_X(X_AT(p) + ROUND_AT(r) + at * X_STEP, n), ALONG_FOLDED ? n : LANES, -INFINITY)
    for (idx r = 0; r < ROUNDS; r++) { EACH_VECTOR(largest = vmax(largest, VECTOR)) }
    FOLD_LANES(vmax, largest)
    for (idx r = 0; r < ROUNDS; r++) { EACH_VECTOR(sum += vexp(VECTOR - largest)) }
    FOLD_LANES(op_add, sum)
    vec scale = 1.0f / sum;
    for (idx r = 0; r < ROUNDS; r++) { EACH_VECTOR(STORE(vexp(VECTOR - largest) * scale, p * ROUNDS + r, at, n)) }
#endif
}
