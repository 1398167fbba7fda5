/* Matmul and convolution by Winograd's inner product, for processors that add beside their multipliers:
 *
 *   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
 *
 * The last two products are summed once for a row and once for a column, so a pair of terms costs two additions and one
 * multiply-add. Of each eight terms, 0 and 1 are such a pair and so are 4 and 5, which keeps both kinds of unit busy.
 * The second pair has its weights negated and is subtracted, so that inputs of one sign do not pile up in a sum.
 *
 * The additions lose the smaller operand's digits, so rows and columns are scaled to a mean size near 1, by powers of
 * two. Before that each input takes the size of its weights, as a gain that follows the last panel. A pair's weights
 * are packed as the differences between neighbouring vectors, and need no further registers.
 * Tunables are as in pointwise.c. With ACTIVATES the input is relu(x * scale + shift).
 */
#include "vector.h"
#include "tile.h"
#include "pairs.h"

/* A panel's rows: -1 if its weights are to be multiplied plainly, the scales, the sums of b0 b1, and then the weights. */
#define IS_PLAIN 0
#define COLUMN_SCALES 1
#define COLUMN_PAIRS 2
#define HEADER 4
#define TERMS (CEIL_DIV(K, 8) * 8)
#define DEPTH (HEADER + TERMS)
#define GAINS (w + PANELS * DEPTH * NR)
/* After a row come its scale and its sum of -a0 a1. */
#define RUN 32
#define ROW_SCALE (CEIL_DIV(K, RUN) * RUN)
#define ROW_PAIRS (ROW_SCALE + 1)
#define TILE_AT(rows) (scratch + CEIL_DIV((unsigned)(rows), MR) * MR * (idx)(ROW_SCALE + 16))
#define BEGIN_BLOCK(first, end)           \
    for (idx p = first; p < end; p += MR) \
        ROLLED for (int m = 0; m < MR; m++) scale_row(FORWARD, LESSER(p, end - MR) + m, TILE_AT(p - first) + AT(m, 0))

#define EACH_IN_RUN UNROLL for (int i = 0; i < RUN / LANES; i++)

HELPER void scale_row(ARGUMENTS, idx p, float *row) {
    union { vec vectors[RUN / LANES]; float values[RUN]; } pairs;
    vec totals[RUN / LANES];
#define OF_RUN (*(vec *)(row + k * MR + AT(0, i * LANES)))
    EACH_IN_RUN totals[i] = ZERO;
    for (idx k = 0; k + RUN <= K; k += RUN)
        EACH_IN_RUN totals[i] += vabs(OF_RUN = inputs_at(FORWARD, p, k + i * LANES, LANES, GAINS));
    float size = 0.0f;
    for (idx k = K / RUN * RUN; k < ROW_SCALE; k++) size += __builtin_fabsf(row[AT(0, k)] = k < K ? inputs_at(FORWARD, p, k, 1, GAINS)[0] : 0.0f);
    EACH_IN_RUN if (i) totals[0] += totals[i];
    UNROLL for (int l = 0; l < LANES; l++) size += totals[0][l];
    const mask power = power_of_two(FORWARD, size);
    EACH_IN_RUN totals[i] = ZERO;
    for (idx k = 0; k < ROW_SCALE; k += RUN)
        EACH_IN_RUN {
            vec value = OF_RUN *= (vec)(0x7f000000 - power);
            totals[i] += value * PICK(value, value, NEIGHBOUR);
        }
    EACH_IN_RUN pairs.vectors[i] = totals[i];
    row[AT(0, ROW_SCALE)] = size == 0.0f ? 0.0f : ((vec)power)[0], row[AT(0, ROW_PAIRS)] = 0.0f;
    UNROLL for (int k = 0; k < RUN; k += 8) row[AT(0, ROW_PAIRS)] -= pairs.values[k] - pairs.values[k + 4];
}

HELPER void tile(ARGUMENTS, idx p, idx origin, idx panel, const int vectors, const int channels, lookahead *ahead) {
    const float *rows = TILE_AT(p - origin), *header = w + panel * DEPTH * NR, *weights = header + HEADER * NR;
#define OF_COLUMNS(what) load(header + (what) * NR + v * LANES, 1, LANES)
    vec sums[MR][NV];
    if (__builtin_expect(header[IS_PLAIN * NR] < 0.0f, 0)) {
        EACH_SUM sums[m][v] = ZERO;
        ROLLED for (unsigned long first = 0; first < K; first++) EACH_SUM sums[m][v] += rows[AT(m, first)] * WEIGHT(0);
    } else {
        EACH_SUM sums[m][v] = rows[AT(m, ROW_PAIRS)] - OF_COLUMNS(COLUMN_PAIRS);
        multiply_in_pairs(sums, vectors, rows, weights, TERMS, ahead);
    }
    OPAQUE(rows);
    EACH_SUM sums[m][v] = sums[m][v] * OF_COLUMNS(COLUMN_SCALES) * rows[AT(m, ROW_SCALE)];
    finish_tile(FORWARD, sums, p, panel * NR, vectors, channels);
}

#include "blocks.h"
