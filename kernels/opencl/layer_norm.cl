/* Layer, instance, group and RMS normalisation. ALONG: whether vectors follow a kept axis or a folded one. */
#include "vector.h"
#if SPLIT_K == 1
#include "../common/layer_norm.h"
#include "items.h"
#else
#include "../common/reduction.h"
#define ROUNDS TERMS
#define ROUND_AT(r) TERM_AT(r)
#include "group_folds.h"

/* In the same three passes as common/layer_norm.h, for the same reasons. */
HELPER void run(ARGUMENTS) {
    const idx p = OWN_ROW, c = OWN_COLUMN;
    const float share = 1.0f / ((float)TERMS * WIDTH);
    vec mean = ZERO, sum = ZERO, squares = ZERO;
    READ_ALL
    if (CENTRED) {
        const vec first = ALONG_FOLDED ? splat(X_VALUE(X_AT(p))) : READ_X(X_AT(p) + c * X_STEP, USED);
        SUM_STEPS(sum, STEP_VALUE - first)
        mean = first + group_fold(FORWARD, sum, BY_SUM) * share;
    }
    SUM_STEPS(squares, (STEP_VALUE - mean) * (STEP_VALUE - mean))
    const vec scale = 1.0f / vsqrt(group_fold(FORWARD, squares, BY_SUM) * share + EPSILON);
    if (IS_INSIDE) EACH_STEP(STORE_STEP((STEP_VALUE - mean) * scale))
}
#endif
