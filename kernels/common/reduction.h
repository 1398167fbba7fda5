/* Folding many values into one, for reduce and softmax.
 *
 * The folded values of a row are TERMS offsets TERM_AT(r). With ALONG_KEPT a vector holds different results, and c
 * selects them. With ALONG_FOLDED it holds WIDTH neighbouring values of one result, and its lanes are folded last.
 */
#include "columns.h"

#if ALONG_FOLDED
#define CHUNKS CEIL_DIV(WIDTH, LANES)
#else
#define CHUNKS 1
#endif

/* The first n lanes of a vector, and `neutral` in the others. */
HELPER vec first_lanes(vec value, int n, float neutral) {
    const float numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return n >= LANES ? value : choose(LOAD_PRIVATE(numbers) < (float)n, value, splat(neutral));
}

#define FOLD_LANES(fold, value)                                                   \
    if (ALONG_FOLDED) {                                                           \
        vec lanes = value;                                                        \
        value = splat(lane(lanes, 0));                                            \
        for (int l = 1; l < LANES; l++) value = fold(value, splat(lane(lanes, l))); \
    }
