/* Folding many values into one, for reduce, softmax and layer_norm.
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

/* Runs a statement for each vector of one term: from column `at`, with n lanes. The last vector of a
 * run has its own copy, so that the others need no masks. */
#define EACH_VECTOR(statement)                                                             \
    if (ALONG_FOLDED) {                                                                    \
        UNROLL_FEW for (idx at = 0; at + LANES <= WIDTH; at += LANES) { const int n = LANES; statement; } \
        if (WIDTH % LANES) { const idx at = WIDTH / LANES * LANES; const int n = WIDTH % LANES; statement; } \
    } else {                                                                               \
        const idx at = c; const int n = USED; statement;                                   \
    }

/* The first n lanes of a vector, and `neutral` in the others. */
HELPER vec first_lanes(vec value, int n, float neutral) {
#ifdef __OPENCL_C_VERSION__
#define FIRST_LANE(value, l, member) l < n ? value member : neutral
    return (vec)(EACH_LANE(FIRST_LANE, value));
#else
    const float numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return n >= LANES ? value : choose(LOAD_PRIVATE(numbers) < (float)n, value, splat(neutral));
#endif
}

/* Leaves the fold of all the lanes in each. With shuffles, every step pairs lanes twice as far apart. */
#ifdef PICK
#define ONE_APART(l) ((l) ^ 1)
#define TWO_APART(l) ((l) ^ 2)
#define FOUR_APART(l) (((l) ^ 4) % LANES)
#define EIGHT_APART(l) (((l) ^ 8) % LANES)
#define FOLD_LANES(fold, value)                                              \
    if (ALONG_FOLDED) {                                                      \
        value = fold(value, PICK(value, value, ONE_APART));                  \
        value = fold(value, PICK(value, value, TWO_APART));                  \
        if (LANES > 4) value = fold(value, PICK(value, value, FOUR_APART));  \
        if (LANES > 8) value = fold(value, PICK(value, value, EIGHT_APART)); \
    }
#else
#define FOLD_LANES(fold, value)                                                   \
    if (ALONG_FOLDED) {                                                           \
        vec lanes = value;                                                        \
        value = splat(lane(lanes, 0));                                            \
        UNROLL for (int l = 1; l < LANES; l++) value = fold(value, splat(lane(lanes, l))); \
    }
#endif
