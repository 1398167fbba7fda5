/* A register tile by the inner product of pairs.h. The including file has defined read_rows().
 *
 * The additions lose the smaller operand's digits, so rows and columns are scaled to a mean size near 1, by powers of
 * two. Before that each input takes the size of its weights, as a gain that follows the last panel.
 */
#include "pairs.h"

/* A panel's rows: -1 if its weights are to be multiplied plainly, the scales, the sums of b0 b1, and then the weights. */
#define IS_PLAIN 0
#define COLUMN_SCALES 1
#define COLUMN_PAIRS 2
#define HEADER 4
#define DEPTH (HEADER + IN_PERIODS(K))
/* After a row, in whole vectors, come its scale and its sum of -a0 a1. */
#define ROW_SCALE (CEIL_DIV(IN_PERIODS(K), LANES) * LANES)
#define ROW_PAIRS (ROW_SCALE + 1)

/* All of a tile's rows at once: one alone would wait for memory, and then for each of its two sums. */
HELPER void scale_rows(ARGUMENTS, idx p, float *rows, const float *gains) {
#define EACH_SCALED UNROLL for (int m = 0; m < MR; m++)
#define SCALED(k) (*(vec *)(rows + AT(0, k) + AT(m, 0)))
    vec values[MR], totals[MR];
    EACH_SCALED totals[m] = ZERO;
    ROLLED for (unsigned long k = 0; k + LANES <= K; k += LANES) {
        read_rows(FORWARD, values, MR, p, k, LANES, gains);
        EACH_SCALED totals[m] += vabs(SCALED(k) = values[m]);
    }
    if (K % LANES) {
        read_rows(FORWARD, values, MR, p, K - K % LANES, K % LANES, gains);
        EACH_SCALED totals[m] += vabs(SCALED(K - K % LANES) = values[m]);
    }
    if (ROW_SCALE - K >= LANES) EACH_SCALED SCALED(ROW_SCALE - LANES) = ZERO;
    EACH_SCALED {
        const float size = sum_of_lanes(totals[m]);
        const mask power = power_of_two(FORWARD, size);
        rows[AT(m, ROW_SCALE)] = ((vec)(power & (splat(size) != 0.0f)))[0];
        values[m] = (vec)(0x7f000000 - power), totals[m] = ZERO;
    }
    ROLLED for (unsigned long k = 0; k < K; k += LANES)
        EACH_SCALED {
            const vec value = SCALED(k) *= values[m];
            totals[m] += value * signs_of_pairs(k) * PICK(value, value, NEIGHBOUR);
        }
    EACH_SCALED rows[AT(m, ROW_PAIRS)] = sum_of_lanes(totals[m]);
}

HELPER void multiply_scaled(ARGUMENTS, vec sums[MR][NV], const int vectors, const float *rows, const float *header, lookahead *ahead) {
#define OF_COLUMNS(what) load(header + (what) * NR + v * LANES, 1, LANES)
    if (__builtin_expect(header[IS_PLAIN * NR] < 0.0f, 0)) {
        EACH_SUM sums[m][v] = ZERO;
        ROLLED for (unsigned long k = 0; k < K; k++) EACH_SUM sums[m][v] += rows[AT(m, k)] * OF_COLUMNS(HEADER + k);
    } else {
        EACH_SUM sums[m][v] = rows[AT(m, ROW_PAIRS)] - OF_COLUMNS(COLUMN_PAIRS);
        multiply_in_pairs(FORWARD, sums, vectors, rows, header + HEADER * NR, IN_PERIODS(K), ahead);
    }
    OPAQUE(rows);
    EACH_SUM sums[m][v] = sums[m][v] * OF_COLUMNS(COLUMN_SCALES) * rows[AT(m, ROW_SCALE)];
}
