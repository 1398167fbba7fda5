/* Padding with a constant, by reflection, with the edge or by wrapping. */
#include "vector.h"
#include "../common/pad.h"

/* The input's last values from column c on, and then FILL. */
HELPER vec last_values(ARGUMENTS, idx row, idx c) {
    if (c >= INNER_END) return splat(FILL);
#define LANE_NUMBER(l) (l)
    int count = (int)(INNER_END - c);
    return choose((mask){EACH_LANE(LANE_NUMBER)} < count, X_LANES(row + (c - INNER_FIRST) * X_STEP, count), splat(FILL));
}

/* More channels of zeros, as a residual block adds. At most two vectors hold both kinds of column: the one in which the
 * input ends, and the last, which moves back. Naming them makes their counts constants. */
HELPER void item_with_filling(ARGUMENTS, idx p, idx c) {
    idx row = row_offsets[p], ending = INNER_END / LANES * LANES, last = COLUMNS - USED;
    if (row < 0 || c < INNER_FIRST || c + USED <= INNER_END || column_offsets[COLUMNS - 1] >= 0) {
        item(FORWARD, p, c);
        return;
    }
    vec value = c == last ? last_values(FORWARD, row, last) : c == ending ? last_values(FORWARD, row, ending) : splat(FILL);
    STORE(value, p, c, USED);
}
#define item item_with_filling

#include "items.h"
