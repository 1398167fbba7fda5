/* The ends of a row's span, which includes 0, or without APART the scale and the zero point of bytes that cover it.
 * The last vectors of a run overlap those before. */
#define ALONG_FOLDED 1
#include "reduction.h"

#define CHAINS 4
#define FILLED LESSER(WIDTH, LANES)

HELPER void item(ARGUMENTS, idx p, idx c) {
    vec lows[CHAINS], highs[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) lows[i] = highs[i] = ZERO;
    for (idx r = 0; r < TERMS; r++)
        for (idx next = 0; next < WIDTH; next += CHAINS * LANES) {
            const idx at = X_AT(p) + TERM_AT(r) + LESSER(next, GREATER(WIDTH - CHAINS * LANES, 0)) * X_STEP;
            UNROLL for (int i = 0; i < CHAINS; i++) {
                const vec value = READ_X(at + LESSER(i * LANES, WIDTH - FILLED) * X_STEP, FILLED);
                lows[i] = vmin(value, lows[i]), highs[i] = op_max(highs[i], value);
            }
        }
    vec low = lows[0], high = highs[0];
    UNROLL for (int i = 1; i < CHAINS; i++) low = vmin(lows[i], low), high = op_max(high, highs[i]);
    FOLD_LANES(vmin, low)
    FOLD_LANES(op_max, high)
    low = choose(high != high, high, low); /* one chain has kept NaN for both */
    const vec step = vdiv(high - low, splat(255)), scale = step + op_equal(step, ZERO);
    STORE(APART ? low : scale, p, 0, 1);
    STORE(APART ? high : vdiv(vabs(low), scale), p, 1, 1);
}
