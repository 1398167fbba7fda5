/* A sparse row times a dense matrix, which is the inner loop of both a product and a triangular solve.
 *
 *   NV     vectors of the dense row that one walk over the entries sums; what is left goes a vector at a time
 *   AHEAD  how many entries early a dense row is prefetched; 0 for never
 */
#include "compressed.h"

typedef struct {
    const float *values, *dense;
    const int *indices;
    idx row_floats, last_entry;
} terms;

HELPER const float *dense_row(terms t, idx entry) { return t.dense + t.indices[entry] * t.row_floats; }

HELPER void prefetch(terms t, idx entry, idx c, int vectors) {
    if (!AHEAD) return;
    const float *row = dense_row(t, LESSER(entry + AHEAD, t.last_entry)) + c;
    UNROLL for (int line = 0; line < CEIL_DIV(vectors * LANES, 16); line++) __builtin_prefetch(row + 16 * line);
    __builtin_prefetch(row + vectors * LANES - 1);
}

HELPER void sum_tile(terms t, idx first, idx end, idx c, vec sums[NV]) {
    UNROLL for (int v = 0; v < NV; v++) sums[v] = ZERO;
    for (idx entry = first; entry < end; entry++) {
        const float *row = dense_row(t, entry) + c;
        prefetch(t, entry, c, NV);
        UNROLL for (int v = 0; v < NV; v++) sums[v] += t.values[entry] * load(row + v * LANES, 1, LANES);
    }
}

/* Two chains, since one would wait four cycles for each sum. */
HELPER vec sum_vector(terms t, idx first, idx end, idx c, int n) {
    vec even = ZERO, odd = ZERO;
    idx entry = first;
    for (; entry + 1 < end; entry += 2) {
        prefetch(t, entry, c, 1), prefetch(t, entry + 1, c, 1);
        even += t.values[entry] * load_some(dense_row(t, entry) + c, n);
        odd += t.values[entry + 1] * load_some(dense_row(t, entry + 1) + c, n);
    }
    if (entry < end) even += t.values[entry] * load_some(dense_row(t, entry) + c, n);
    return even + odd;
}

HELPER float sum_column(terms t, idx first, idx end) {
    float sums[4] = {0};
    idx entry = first;
    for (; entry + 4 <= end; entry += 4)
        UNROLL for (int i = 0; i < 4; i++) sums[i] += t.values[entry + i] * *dense_row(t, entry + i);
    for (; entry < end; entry++) sums[0] += t.values[entry] * *dense_row(t, entry);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* Runs FINISH(sum, c, n) for each vector of the columns from `left` up to `right`. */
#define EACH_SUM(t, first, end, left, right, FINISH)                                         \
    do {                                                                                     \
        idx c = left;                                                                        \
        for (; NV > 1 && c + NV * LANES <= right; c += NV * LANES) {                         \
            vec sums[NV];                                                                    \
            sum_tile(t, first, end, c, sums);                                                \
            UNROLL for (int v = 0; v < NV; v++) FINISH(sums[v], c + v * LANES, LANES);       \
        }                                                                                    \
        for (; c + LANES <= right; c += LANES) FINISH(sum_vector(t, first, end, c, LANES), c, LANES); \
        int rest = (right - c) & (LANES - 1);                                                \
        if (c < right) FINISH(sum_vector(t, first, end, c, rest), c, rest);                  \
    } while (0)
