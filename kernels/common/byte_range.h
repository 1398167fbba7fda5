/* The scale and the zero point of bytes that span the values and 0. Each of PARTS parts leaves a vector of least values
 * and one of greatest in `partials`, and the LAST pass folds those. Only the greatest need keep a NaN. */
#include "columns.h"

#define CHAINS 4
#define CHUNKS CEIL_DIV(COLUMNS, CHAINS * LANES)
#define PARTIAL(part, end) (partials + (2 * (part) + (end)) * LANES)

HELPER void fold_part(ARGUMENTS, idx part) {
    const idx size = CEIL_DIV((idx)ROWS * CHUNKS, PARTS), first = part * size, end = LESSER(first + size, (idx)ROWS * CHUNKS);
    vec lows[CHAINS], highs[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) lows[i] = highs[i] = ZERO;
    for (idx p = first / CHUNKS; p * CHUNKS < end; p++)
        for (idx chunk = GREATER(first - p * CHUNKS, 0); chunk < LESSER(end - p * CHUNKS, CHUNKS); chunk++) {
            const idx c = LESSER(chunk * CHAINS * LANES, GREATER(COLUMNS - CHAINS * LANES, 0));
            UNROLL for (int i = 0; i < CHAINS; i++) {
                const vec value = READ_X(X_AT(p) + (c + LESSER(i * LANES, COLUMNS - USED)) * X_STEP, USED);
                lows[i] = vmin(value, lows[i]), highs[i] = op_max(highs[i], value);
            }
        }
    UNROLL for (int i = 1; i < CHAINS; i++) lows[0] = vmin(lows[i], lows[0]), highs[0] = op_max(highs[0], highs[i]);
    store(PARTIAL(part, 0), 1, lows[0], LANES);
    store(PARTIAL(part, 1), 1, highs[0], LANES);
}

HELPER void finish(ARGUMENTS) {
    vec lows = ZERO, highs = ZERO, low = ZERO, high = ZERO;
    for (idx part = 0; part < PARTS; part++)
        lows = vmin(load(PARTIAL(part, 0), 1, LANES), lows), highs = op_max(highs, load(PARTIAL(part, 1), 1, LANES));
    UNROLL for (int l = 0; l < LANES; l++) low = vmin(splat(lane(lows, l)), low), high = op_max(high, splat(lane(highs, l)));
    const vec step = vdiv(high - low, splat(255)), scale = step + op_equal(step, ZERO);
    STORE(scale, 0, 0, 1);
    STORE(vdiv(vabs(low), scale), 1, 0, 1);
}
