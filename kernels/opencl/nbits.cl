/* Floats times packed weights, which are one panel of WIDTH outputs. An item is MR rows by one vector of outputs. */
#include "vector.h"
#include "../common/columns.h"
#include "../common/nbits.h"

HELPER void item(ARGUMENTS, idx row, idx c) {
    idx p = LESSER(row * MR, PIXELS - MR);
    vec sums[MR];
    UNROLL for (int m = 0; m < MR; m++) sums[m] = ZERO;
    for (idx b = 0; b < BLOCKS; b++) {
        vec scale = READ_SCALES(b * WIDTH + c, LANES), zero = ZERO_POINTS(b * WIDTH + c);
        for (idx word = b * BLOCK_WORDS; word < (b + 1) * BLOCK_WORDS; word++) {
            OF_LANES(uint) codes = VLOAD(w + word * WIDTH + c);
            for (idx k = word * FIELDS; k < LESSER((word + 1) * FIELDS, K); k++, codes >>= BITS) {
                vec value = (OF_LANES(convert_float)(codes & LARGEST_CODE) - zero) * scale;
                UNROLL for (int m = 0; m < MR; m++) sums[m] += X_VALUE(X_AT(p + m) + k * X_STEP) * value;
            }
        }
    }
    UNROLL for (int m = 0; m < MR; m++) STORE(sums[m], p + m, c, USED);
}

#include "items.h"
