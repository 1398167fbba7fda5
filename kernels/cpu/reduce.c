/* Reductions. ALONG: whether vectors follow a kept axis or a folded one. */
#include "vector.h"
#include "../common/reduce.h"

HELPER void item(ARGUMENTS, idx p, idx c) { finish(FORWARD, fold_terms(FORWARD, p, c, 0, 1), p, c); }

#include "items.h"
