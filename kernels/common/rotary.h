/* Turns pairs (a, b) by their angles. A column is a pair, whose second value lies _APART after the first. */
#include "columns.h"

HELPER void item(ARGUMENTS, idx p, idx c) {
    idx at = X_AT(p) + c * X_STEP, cosine = COSINES_AT(p) + c * COSINES_STEP, sine = SINES_AT(p) + c * SINES_STEP;
    vec a = READ_X(at, USED), b = READ_X(at + X_APART, USED);
    vec first = a * READ_COSINES(cosine, USED) - b * READ_SINES(sine, USED);
    vec second = b * READ_COSINES(cosine + COSINES_APART, USED) + a * READ_SINES(sine + SINES_APART, USED);
    if (INTERLEAVED) {
        STORE(zip_low(first, second), p, 2 * c, LESSER(2 * USED, LANES));
        if (2 * USED > LANES) STORE(zip_high(first, second), p, 2 * c + LANES, 2 * USED - LANES);
    } else {
        STORE(first, p, c, USED);
        STORE(second, p, COLUMNS + c, USED);
    }
}
