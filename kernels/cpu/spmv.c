/* y = a @ b, for a sparse a of ROWS rows and a vector b of COLUMNS values.
 *
 * SUMS_LOOP runs a loop for each row. Where short rows differ in length, that ends at a branch which nothing predicts.
 * SUMS_MASKED puts a block's products in a buffer with no regard for rows, and then sums LANES rows under masks.
 *
 * `indices` may be the caller's own, unchecked and in any order. One that is out of range sets strays[0], and the
 * function that meets it returns 0.
 */
#include "compressed.h"

#define BLOCK 2048 /* entries: their indices and products take half of the smallest L1 cache */

typedef unsigned columns __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define NUMBER(l) (l)
#define EVEN(l) (2 * (l))
#define ODD(l) (2 * (l) + 1)
#define AT(entry) b[(unsigned)indices[entry] * step]

HELPER int any_stray(const int *indices, idx first, idx end, unsigned limit) {
    mask found = {0};
    UNROLL_FEW for (; first + LANES <= end; first += LANES) found |= *(const columns *)(indices + first) >= limit;
    int any = 0;
    for (; first < end; first++) any |= (unsigned)indices[first] >= limit;
    UNROLL for (int l = 0; l < LANES; l++) any |= found[l];
    return any;
}

/* The loops wait for loads, so the check of each index is free. */
HELPER int sum_in_loops(ARGUMENTS, idx row, idx last, idx step) {
#define ADD(sum, entry)                                                       \
    if (__builtin_expect((unsigned)indices[entry] >= COLUMNS, 0)) return 0; \
    else sum += a[entry] * AT(entry)
    for (idx entry = starts[row]; row < last; row++) {
        float sums[4] = {0};
        idx end = starts[row + 1];
        for (; entry + 4 <= end; entry += 4) UNROLL for (int i = 0; i < 4; i++) ADD(sums[i], entry + i);
        float sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        for (; entry < end; entry++) ADD(sum, entry);
        y[row * Y_ROW] = sum;
    }
    return 1;
}

/* Its lanes add up to the sum of `count` products. It reads up to a vector past them. */
HELPER vec partial_sums(const float *products, int count) {
    vec sums = ZERO;
    for (; count > LANES; count -= LANES, products += LANES) sums += load(products, 1, LANES);
    return sums + (vec)((mask)load(products, 1, LANES) & ((mask){EACH_LANE(NUMBER)} < count));
}

/* For whole vectors of rows, with no more than BLOCK entries. */
HELPER int sum_under_masks(ARGUMENTS, idx row, idx last) {
    float products[BLOCK + LANES] __attribute__((aligned(4 * LANES)));
    idx first = starts[row], entry = first, end = starts[last], step = 1;
    if (any_stray(indices, first, end, COLUMNS)) return 0;
#define GATHER(l) AT(entry + (l))
    for (; entry + LANES <= end; entry += LANES)
        store(products + (entry - first), 1, load(a + entry, 1, LANES) * (vec){EACH_LANE(GATHER)}, LANES);
    for (; entry < end; entry++) products[entry - first] = a[entry] * AT(entry);
    for (; row < last; row += LANES) {
        vec sums[LANES];
        UNROLL for (int r = 0; r < LANES; r++)
            sums[r] = partial_sums(products + (starts[row + r] - first), starts[row + r + 1] - starts[row + r]);
        UNROLL for (int left = LANES / 2; left; left /= 2) /* each step halves the lanes that a row has */
            UNROLL for (int r = 0; r < left; r++)
                sums[r] = PICK(sums[2 * r], sums[2 * r + 1], EVEN) + PICK(sums[2 * r], sums[2 * r + 1], ODD);
        store(y + row * Y_ROW, GREATER(Y_ROW, 1), sums[0], LANES);
    }
    return 1;
}

/* Not inlined, so that the compiler has every register for its loops. */
OUTLINED int sum_rows(ARGUMENTS, idx row, idx last) {
    if (B_ROW > 1) return sum_in_loops(FORWARD, row, last, B_ROW);
    return sum_in_loops(FORWARD, row, last, 1);
}

HELPER void run(ARGUMENTS, int piece, int pieces) {
    idx last = even_share(starts, ROWS, piece + 1, pieces);
    for (idx row = even_share(starts, ROWS, piece, pieces), end; row < last; row = end) {
        int masks = SUMS_MASKED && B_ROW <= 1;
        for (end = row; masks && end + LANES <= last && starts[end + LANES] - starts[row] <= BLOCK;) end += LANES;
        int is_block = end > row;
        if (!is_block) end = masks ? LESSER(row + LANES, last) : last;
        if (!(is_block ? sum_under_masks(FORWARD, row, end) : sum_rows(FORWARD, row, end))) strays[0] = 1;
    }
}
