/* Softmax. ALONG: whether vectors follow its axis or another. */
#include "vector.h"
#if SPLIT_K == 1
#include "../common/softmax.h"
#include "items.h"
#else
#include "../common/reduction.h"
#define ROUNDS (ALONG_FOLDED ? 1 : TERMS)
#if ALONG_FOLDED
#define ROUND_AT(r) 0
#else
#define ROUND_AT(r) TERM_AT(r)
#endif
#include "group_folds.h"

HELPER void run(ARGUMENTS) {
    const idx p = OWN_ROW, c = OWN_COLUMN;
    vec largest = splat(-INFINITY), sum = ZERO;
    READ_ALL
    EACH_STEP(largest = vmax(largest, MASKED(STEP_VALUE, -INFINITY)))
    largest = group_fold(FORWARD, largest, BY_MAXIMUM);
#if KEPT_STEPS
    EACH_STEP(kept[i] = vexp(kept[i] - largest))
#define POWER kept[i]
#else
#define POWER vexp(STEP_VALUE - largest)
#endif
    SUM_STEPS(sum, POWER)
    const vec scale = 1.0f / group_fold(FORWARD, sum, BY_SUM);
    if (IS_INSIDE) EACH_STEP(STORE_STEP(POWER * scale))
}
#endif
