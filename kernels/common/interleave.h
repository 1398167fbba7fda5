/* y[p][2c] = x[p][c] and y[p][2c + 1] = z[p][c]. */
#include "columns.h"

HELPER void item(ARGUMENTS, idx p, idx c) {
    vec even = READ_X(X_AT(p) + c * X_STEP, USED), odd = READ_Z(Z_AT(p) + c * Z_STEP, USED);
    STORE(zip_low(even, odd), p, 2 * c, LESSER(2 * USED, LANES));
    if (2 * USED > LANES) STORE(zip_high(even, odd), p, 2 * c + LANES, 2 * USED - LANES);
}
