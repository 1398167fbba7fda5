/* y[p][c] = tail(x[p][c]). Any operand may be broadcast or strided, so this is also copy and transpose. */
#include "columns.h"

HELPER void item(ARGUMENTS, idx p, idx c) { STORE(READ_X(X_AT(p) + c * X_STEP, USED), p, c, USED); }
