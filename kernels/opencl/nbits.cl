/* Floats times packed weights, which are one panel of WIDTH outputs. A work-item sums MR rows by one vector of outputs,
 * BLOCK times. SPLIT_K of them take turns at the blocks of the depth, since one row has too few outputs to fill a GPU. */
#include "vector.h"
#include "../common/columns.h"
#include "../common/nbits.h"
#include "shared_sum.h"

HELPER void tile(ARGUMENTS, idx vector) {
    int is_spare = ROW_ID >= ROWS || vector >= VECTORS;
    idx p = LESSER(ROW_ID * MR, PIXELS - MR), c = COLUMN_OF(LESSER(vector, VECTORS - 1));
    idx part = SPLIT_K > 1 ? (idx)get_local_id(2) : 0;
    vec sums[MR];
    UNROLL for (int m = 0; m < MR; m++) sums[m] = ZERO;
    for (idx b = part; b < BLOCKS && !is_spare; b += SPLIT_K) {
        vec scale = READ_SCALES(b * WIDTH + c, LANES), zero = ZERO_POINTS(b * WIDTH + c);
        for (idx word = b * BLOCK_WORDS; word < (b + 1) * BLOCK_WORDS; word++) {
            OF_LANES(uint) codes = VLOAD(w + word * WIDTH + c);
            for (idx k = word * FIELDS; k < LESSER((word + 1) * FIELDS, K); k++, codes >>= BITS) {
                vec value = (OF_LANES(convert_float)(codes & LARGEST_CODE) - zero) * scale;
                UNROLL for (int m = 0; m < MR; m++) sums[m] += X_VALUE(X_AT(p + m) + k * X_STEP) * value;
            }
        }
    }
#if SPLIT_K > 1
#define PART_ITEMS (GROUP_COLUMNS * GROUP_ROWS)
    UNROLL for (int m = 0; m < MR; m++) sums[m] = shared_sum(scratch + m * SPLIT_K * PART_ITEMS * LANES, sums[m], SPLIT_K, PART_ITEMS);
#endif
    if (!is_spare && !part) UNROLL for (int m = 0; m < MR; m++) STORE(sums[m], p + m, c, USED);
}

HELPER void run(ARGUMENTS) {
    UNROLL for (int i = 0; i < BLOCK; i++) tile(FORWARD, COLUMN_ID * BLOCK + i);
}
