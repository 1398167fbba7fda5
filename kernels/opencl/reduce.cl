/* Reductions. ALONG: whether vectors follow a kept axis or a folded one. */
#include "vector.h"
#include "../common/reduce.h"
#include "group_folds.h"

HELPER void run(ARGUMENTS) {
    const idx p = OWN_ROW, c = OWN_COLUMN;
    const int by = MAXIMUM ? BY_MAXIMUM : MINIMUM ? BY_MINIMUM : BY_SUM;
    const vec total = group_fold(FORWARD, fold_terms(FORWARD, p, c, PART, SPLIT_K), by);
    if (!PART && IS_INSIDE) STORE(MEAN ? vdiv(total, splat((float)TERMS * WIDTH)) : total, p, c, USED);
}
