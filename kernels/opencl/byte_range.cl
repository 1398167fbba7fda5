/* The range of a dynamic quantisation. */
#include "vector.h"
#include "../common/byte_range.h"
#if SPLIT_K == 1
#include "items.h"
#else
#define ROUNDS TERMS
#define ROUND_AT(r) TERM_AT(r)
#include "group_folds.h"

HELPER void run(ARGUMENTS) {
    const idx p = OWN_ROW, c = 0;
    vec low = ZERO, high = ZERO;
    EACH_STEP(const vec value = STEP_VALUE; low = op_min(low, value); high = op_max(high, value))
    low = group_fold(FORWARD, low, BY_MINIMUM), high = group_fold(FORWARD, high, BY_MAXIMUM);
    const vec step = vdiv(high - low, splat(255)), scale = step + op_equal(step, ZERO);
    if (PART || !IS_INSIDE) return;
    STORE(APART ? low : scale, p, 0, 1);
    STORE(APART ? high : vdiv(vabs(low), scale), p, 1, 1);
}
#endif
