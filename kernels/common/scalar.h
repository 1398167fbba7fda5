/* Each value by itself, in its own type: y[p][c] = STEPS(the operator's own result).
 *
 *   X_OF(p, c, at), Z_OF   the first and the second operand, `at` values on from what row p and column c read first
 *   GATHERS                z holds indices into an axis of x that has SIZE places, STRIDE apart
 *   FOLDS                  the result is TOTAL, after FOLD has put each of TERMS values TERM into `total`
 *   STEPS                  statements that make v1 of v0, v2 of v1 and so on, by the operators below
 *   FINISH                 stores the last of them; with ENDS_IN_FP32 in `lanes`, which STORE takes through the rest
 *   COPIES                 there is nothing to do
 *   WIDENS                 all that there is to do before that is C's own conversion of x
 */
#include "columns.h"

/* W is the type that sums and products are formed in: a float's own, and for integers one that wraps round. */
#define IS_REAL(W) ((W)0.5f != 0)
#define IS_MINUS_ONE(b) ((b) < 0 && (b) + 1 == 0) /* the lowest integer's quotient by it would trap */
#define HAS_QUOTIENT(b) ((b) != 0 && !IS_MINUS_ONE(b))
#define ROUNDS_UP(a, b) (HAS_QUOTIENT(b) && (a) % (b) != 0 && ((a) < 0) != ((b) < 0))
#define scalar_copy(W, a) (a)
#define scalar_relu(W, a) ((a) < 0 ? 0 : (a))
#define scalar_neg(W, a) (-(W)(a))
#define scalar_abs(W, a) ((a) <= 0 ? 0 - (W)(a) : (W)(a))
#define scalar_sign(W, a) ((a) > 0 ? (W)1 : (a) < 0 ? (W)-1 : (W)(a))
#define scalar_add(W, a, b) ((W)(a) + (W)(b))
#define scalar_sub(W, a, b) ((W)(a) - (W)(b))
#define scalar_rsub(W, a, b) ((W)(b) - (W)(a))
#define scalar_mul(W, a, b) ((W)(a) * (W)(b))
#define scalar_div(W, a, b) (IS_REAL(W) || HAS_QUOTIENT(b) ? (W)((a) / (b)) : (W)(a) * (W)(b))
#define scalar_floor_div(W, a, b) (scalar_div(W, a, b) - ROUNDS_UP(a, b))
#define scalar_fmod(W, a, b) (HAS_QUOTIENT(b) ? (a) % (b) : 0)
#define scalar_mod(W, a, b) (scalar_fmod(W, a, b) + (ROUNDS_UP(a, b) ? (b) : 0))
#define scalar_max(W, a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define scalar_min(W, a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define scalar_equal(W, a, b) ((a) == (b))
#define scalar_less(W, a, b) ((a) < (b))
#define scalar_less_equal(W, a, b) ((a) <= (b))
#define scalar_greater(W, a, b) ((a) > (b))
#define scalar_greater_equal(W, a, b) ((a) >= (b))
#define scalar_keep_if(W, a, b) ((b) != 0 ? (a) : 0)
#define scalar_keep_unless(W, a, b) ((b) != 0 ? 0 : (a))
#define scalar_bit_and(W, a, b) ((a) & (b))
#define scalar_bit_or(W, a, b) ((a) | (b))
#define scalar_bit_xor(W, a, b) ((a) ^ (b))
#define scalar_shift_left(W, a, b) ((W)(b) < 64 ? (W)(a) << (b) : 0)
#define scalar_shift_right(W, a, b) ((W)(b) < 8 * sizeof(a) ? (W)((a) >> (b)) : -(W)((a) < 0))

/* The term of a check. */
#define IS_INSIDE(x) ((x) >= FIRST && (x) <= LAST)

HELPER VALUE own_result(ARGUMENTS, idx p, idx c) {
#if GATHERS
    const long index = Z_OF(p, c, 0);
    return X_OF(p, c, (idx)PLACE_IN(index, SIZE) * STRIDE);
#elif FOLDS
    idx r = 0;
    VALUE total = TERM;
    for (r = 1; r < TERMS; r++) {
        const VALUE term = TERM;
        total = FOLD;
    }
    return TOTAL;
#else
    return X_OF(p, c, 0);
#endif
}

HELPER void item(ARGUMENTS, idx p, idx first) {
#if WIDENS && defined(PICK)
    typedef VALUE narrow __attribute__((vector_size(sizeof(VALUE) * LANES), aligned(1), may_alias));
    if (X_STEP == 1 && USED == LANES) {
        STORE(__builtin_convertvector(*(const narrow *)(x + X_AT(p) + first), vec), p, first, LANES);
        return;
    }
#endif
#if COPIES && defined(PICK)
    if (X_STEP == 1 && Y_STEP == 1 && USED == LANES) {
        __builtin_memcpy(y + Y_AT(p) + first, x + X_AT(p) + first, sizeof *y * LANES);
        return;
    }
#endif
    float lanes[LANES] = {0};
    for (int l = 0; l < USED; l++) {
        const idx c = first + l;
        const VALUE v0 = own_result(FORWARD, p, c);
        STEPS
        FINISH;
    }
#if ENDS_IN_FP32
    STORE(LOAD_PRIVATE(lanes), p, first, USED);
#endif
}
