/* The p-norm of a - b, as a fold of one term for each difference, and a root of the total.
 *
 * The operands are ROWS rows of WIDTH columns, after broadcasting. NORM says which kind of p this is; P_BITS holds p.
 */
#define ALONG_FOLDED 1
#include "reduction.h"

#define COUNTS (NORM == 0)
#define ABSOLUTE (NORM == 1)
#define SQUARES (NORM == 2)
#define WHOLE_POWER (NORM == 3)
#define LARGEST (NORM == 5)
#define SMALLEST (NORM == 6)
#define NEUTRAL (SMALLEST ? INFINITY : 0.0f)
/* A NaN on either side stays. */
#define FOLD(a, b) (LARGEST ? choose(a != a, a, vmax(a, b)) : SMALLEST ? choose(a != a, a, vmin(a, b)) : a + b)
#define P float_of(P_BITS)

HELPER float float_of(int bits) {
    union { int bits; float value; } both = {bits};
    return both.value;
}

HELPER vec term_of(ARGUMENTS, vec left, vec right) {
    vec difference = left - right, size = vabs(difference), power = size;
    /* By their bits, since denormals are flushed. Equal infinities differ, by NaN. */
    if (COUNTS) return TRUTH(((BITS(left) != BITS(right)) & ((BITS(left) | BITS(right)) << 1 != 0)) | (size != size));
    if (SQUARES) return difference * difference;
    if (ABSOLUTE || LARGEST || SMALLEST) return size;
    if (!WHOLE_POWER) return vexp(P * vlog(size));
    for (int times = 1; times < (int)P; times++) power *= size;
    return power;
}

HELPER vec term(ARGUMENTS, idx p, idx c, int n) {
    vec left = READ_A(A_AT(p) + c * A_STEP, n), right = READ_B(B_AT(p) + c * B_STEP, n);
    return first_lanes(term_of(FORWARD, left, right), n, NEUTRAL);
}

HELPER void finish(ARGUMENTS, vec total) {
    if (SQUARES) total = vsqrt(total);
    else if (!(COUNTS || ABSOLUTE || LARGEST || SMALLEST)) total = vpow(total, splat(1.0f / P));
    STORE(total, 0, 0, 1);
}
