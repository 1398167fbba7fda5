/* Each value by itself, in its own type: y[p][c] = STEPS(the operator's own result).
 *
 *   X_OF(p, c, at), Z_OF   the first and the second operand, `at` values on from what row p and column c read first
 *   GATHERS                z holds indices into an axis of x that has SIZE places, STRIDE apart
 *   DRAWS                  the result is a random number for the seed x, STREAM and the value's place in the tensor
 *   FIRST_POSITION         the result counts up along the columns, from x and this
 *   FOLDS                  the result is TOTAL, after FOLD has put each of TERMS values TERM into `total`
 *   STEPS                  statements that make v1 of v0, v2 of v1 and so on, by the operators of arithmetic.h
 *   FINISH                 stores the last of them; with ENDS_IN_FP32 in `lanes`, which STORE takes through the rest
 *   COPIES                 there is nothing to do
 *   WIDENS                 all that there is to do before that is C's own conversion of x
 */
#include "arithmetic.h"
#include "columns.h"

/* The term of a check. */
#define IS_INSIDE(x) ((x) >= FIRST && (x) <= LAST)

HELPER VALUE own_result(ARGUMENTS, idx p, idx c) {
#if GATHERS
    const long index = Z_OF(p, c, 0);
    return X_OF(p, c, (idx)PLACE_IN(index, SIZE) * STRIDE);
#elif DRAWS
    WORD bits = ((WORD)X_OF(p, c, 0) + ((WORD)STREAM << 32) + PLACE_AT(p) + PLACE_OF(c)) * 0x9E3779B97F4A7C15ul;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ul;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBul;
    return ((float)(int)(bits >> 41) + 0.5f) * 0x1p-23f;
#elif defined(FIRST_POSITION)
    return X_OF(p, c, 0) + FIRST_POSITION + c;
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
#ifdef __OPENCL_C_VERSION__ /* where an array with an initialiser does not stay in registers */
    float lanes[LANES];
    UNROLL for (int l = 0; l < LANES; l++) lanes[l] = 0.0f;
#else
    float lanes[LANES] = {0};
#endif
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
