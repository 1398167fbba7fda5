/* y[p][c] = x[p][c] moved along the gathered axis by indices[p][c]. Both operands are seen in the result's shape, with
 * a stride of 0 along the axes that they do not have. Where one index serves a whole row, vectors are read whole. */
#include "columns.h"

/* Whatever the value, NaN included, the offset is inside the axis. */
#ifdef WHOLE_INDICES
HELPER idx offset_of(ARGUMENTS, long value) { return (idx)PLACE_IN(value, SIZE) * STRIDE; }
#else
HELPER idx offset_of(ARGUMENTS, float value) {
    float low = value > (float)-SIZE ? value : (float)-SIZE;
    idx index = (idx)(low < (float)(SIZE - 1) ? low : (float)(SIZE - 1));
    return (index < 0 ? index + SIZE : index) * STRIDE;
}
#endif

HELPER void item(ARGUMENTS, idx p, idx c) {
    idx at = X_AT(p) + c * X_STEP, first = INDICES_AT(p) + c * INDICES_STEP;
    vec value;
    if (INDICES_STEP == 0) {
        value = X_LANES(at + offset_of(FORWARD, INDICES_VALUE(first)), USED);
    } else {
        float lanes[LANES];
        for (int l = 0; l < LANES; l++)
            lanes[l] = l < USED ? X_VALUE(at + l * X_STEP + offset_of(FORWARD, INDICES_VALUE(first + l * INDICES_STEP))) : 0.0f;
        value = LOAD_PRIVATE(lanes);
    }
    STORE(value, p, c, USED);
}
