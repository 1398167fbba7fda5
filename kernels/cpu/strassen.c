/* Matmul and convolution by one level of Strassen's scheme: seven products of half the size, in place of eight.
 *
 *   | C11 C12 |   | A11 A12 | | B11 B12 |     A tile is two register tiles high and two wide. Along the depth, the
 *   | C21 C22 | = | A21 A22 | | B21 B22 |     halves take turns of TURN values.
 *
 *   M1 = (A11 + A22) (B11 + B22)   M2 = (A21 + A22) B11   M3 = A11 (B12 - B22)   M4 = A22 (B21 - B11)
 *   M5 = (A11 + A12) B22           M6 = (A21 - A11) (B11 + B12)                  M7 = (A12 - A22) (B21 + B22)
 *
 * The sums of B are packed ahead, which makes the weights 7/4 as large. Those of A are made for a block of BLOCK tiles.
 * Rows meet other rows and columns other columns, so all are first scaled to one size, as in paired_tile.h.
 *
 *   MR, NV  the register tile
 *   TERMS   whether the seven products multiply plainly, or in pairs
 */
#include "vector.h"
#include "tile.h"
#include "scaled_layer.h"

#define HALF (K / 2)
#if TERMS_PLAIN
#define AT(m, k) ((m) * (HALF + 16) + (k))
#endif
#include "pairs.h"

#define TERMS (TERMS_PAIRED ? IN_PERIODS(HALF) : HALF)
#define TURN GREATER(LANES, 8)
/* The weights: the inputs' gains; a line that begins with -1 if they are to be multiplied plainly; and the panels. A panel has
 * the scales of its two halves, and for each product a row of sums of b0 b1 and TERMS rows of weights. */
#define IS_PLAIN (w[K] < 0.0f)
#define PANEL_AT(panel) (w + K + 16 + (panel) * (idx)(2 + 7 * (1 + TERMS)) * NR)
#define WEIGHTS_AT(panel, product) (PANEL_AT(panel) + (2 + (product) * (idx)(1 + TERMS)) * NR)
/* After a row of a product come its sum of -a0 a1, and in the first two products the scale of the upper or lower row. */
#define ROW_PAIRS (CEIL_DIV(TERMS, LANES) * LANES)
#define ROW_SCALE (ROW_PAIRS + 1)
#define ROW (TERMS_PAIRED ? (ROW_PAIRS / CHUNK + 1) * CHUNK : HALF + 16)
#define ROWS_AT(product, tile) (scratch + ((product) * BLOCK + (tile)) * (idx)(MR * ROW))
#define SUMS_AT(product, tile) ((vec *)ROWS_AT(7, 0) + ((tile) * 7 + (product)) * (MR * NV))

/* From an upper row to its partner. With too few rows for both halves, they overlap. */
#define LOWER LESSER(MR, PIXELS - MR)

HELPER vec inputs_at(ARGUMENTS, idx p, idx k, const int n) {
    vec values;
    read_rows(FORWARD, &values, 1, p, k, n, w);
    return values;
}

/* Gives the row's scale, and the factor that takes it off. A row that is not finite must not reach its partner, and one
 * with a few large values must not drown it: the scale follows sqrt(sum * largest), which is near the row's norm. */
HELPER float scale_of(ARGUMENTS, idx p, vec *factor, mask *is_finite) {
    vec totals[2] = {ZERO, ZERO}, peaks = ZERO;
    for (idx k = 0; k < K; k += 2 * LANES) {
        const vec first = vabs(inputs_at(FORWARD, p, k, LANES)), second = vabs(inputs_at(FORWARD, p, k + LANES, LANES));
        totals[0] += first, totals[1] += second, peaks = vmax(peaks, vmax(first, second));
    }
    if (LANES > 8) peaks = vmax(peaks, PICK(peaks, peaks, EIGHT_ON));
    if (LANES > 4) peaks = vmax(peaks, PICK(peaks, peaks, FOUR_ON));
    peaks = vmax(peaks, PICK(peaks, peaks, TWO_ON)), peaks = vmax(peaks, PICK(peaks, peaks, NEIGHBOUR));
    const float size = sum_of_lanes(totals[0] + totals[1]);
    const mask power = power_of_two(FORWARD, size > 0.0f && size < INFINITY ? size * __builtin_sqrtf(peaks[0] / size * (K / 4.0f)) : 1.0f);
    *factor = (vec)(0x7f000000 - power), *is_finite = splat(size) < INFINITY;
    return size == 0.0f ? 0.0f : size < INFINITY ? ((vec)power)[0] : size - size;
}

HELPER void sum_rows(ARGUMENTS, idx p, idx tile, int m) {
    vec factors[2], pairs[7];
    mask are_finite[2];
    UNROLL for (int i = 0; i < 2; i++) ROWS_AT(i, tile)[AT(m, ROW_SCALE)] = scale_of(FORWARD, p + i * LOWER, factors + i, are_finite + i);
    UNROLL for (int i = 0; i < 7; i++) pairs[i] = ZERO;
    for (unsigned long k = 0; k < HALF; k += LANES) {
#define A(i, j) (vec)(are_finite[i] & (mask)(factors[i] * inputs_at(FORWARD, p + i * LOWER, k + (k / TURN + j) * TURN, LANES)))
        const vec a11 = A(0, 0), a12 = A(0, 1), a21 = A(1, 0), a22 = A(1, 1);
        const vec sums[] = {a11 + a22, a21 + a22, a11, a22, a11 + a12, a21 - a11, a12 - a22};
        UNROLL for (int i = 0; i < 7; i++) {
            store(ROWS_AT(i, tile) + AT(m, k), 1, sums[i], LANES);
            pairs[i] += sums[i] * signs_of_pairs(k) * PICK(sums[i], sums[i], NEIGHBOUR);
        }
    }
#if TERMS_PAIRED
    UNROLL for (int i = 0; i < 7; i++) {
        if (TERMS > HALF) store(ROWS_AT(i, tile) + AT(m, HALF), 1, ZERO, LANES);
        ROWS_AT(i, tile)[AT(m, ROW_PAIRS)] = sum_of_lanes(pairs[i]);
    }
#endif
}

HELPER void multiply_tile(ARGUMENTS, const float *rows, const float *weights, vec *products, const int vectors, lookahead *ahead) {
    vec sums[MR][NV];
    OPAQUE(rows);
#if TERMS_PAIRED
    EACH_SUM sums[m][v] = rows[AT(m, ROW_PAIRS)] - load(weights + v * LANES, 1, LANES);
    multiply_in_pairs(FORWARD, sums, vectors, rows, weights + NR, TERMS, ahead);
#else
    const float *inputs[MR];
    UNROLL for (int m = 0; m < MR; m++) inputs[m] = rows + AT(m, 0);
    EACH_SUM sums[m][v] = ZERO;
    multiply(sums, vectors, inputs, 1, weights + NR, HALF, ahead);
#endif
    EACH_SUM products[m * NV + v] = sums[m][v];
}

/* One of C11, C12, C21 and C22. Plain weights lie as [half of the panel][K][NR]. */
HELPER void finish_quarter(ARGUMENTS, idx p, idx tile, idx panel, int i, int j, const int vectors) {
    static const char terms[2][2][4] = {{{0, 3, 6, 4}, {2, 4}}, {{1, 3}, {0, 2, 5, 1}}};
    vec sums[MR][NV];
    if (__builtin_expect(IS_PLAIN, 0)) {
        EACH_SUM sums[m][v] = ZERO;
        ROLLED for (idx k = 0; k < K; k++)
            EACH_SUM sums[m][v] += inputs_at(FORWARD, p + m, k, 1)[0] * load(PANEL_AT(panel) + (j * K + k) * NR + v * LANES, 1, LANES);
    } else {
#define TERM(n) SUMS_AT(terms[i][j][n], tile)[m * NV + v]
        EACH_SUM sums[m][v] = TERM(0) + TERM(1);
        if (i == j) EACH_SUM sums[m][v] += TERM(2) - TERM(3);
        EACH_SUM sums[m][v] = sums[m][v] * load(PANEL_AT(panel) + j * NR + v * LANES, 1, LANES) * ROWS_AT(i, tile)[AT(m, ROW_SCALE)];
    }
    finish_tile(FORWARD, sums, p, 2 * panel * NR + j * vectors * LANES, vectors, vectors * LANES);
}

/* The last tile moves back to overlap its neighbour. */
#define FIRST_ROW(tile) LESSER(first + (tile) * 2 * MR, last)

HELPER void multiply_panel(ARGUMENTS, idx first, idx last, idx tiles, idx panel, const int vectors) {
    if (!IS_PLAIN)
        ROLLED for (idx product = 0; product < 7; product++) {
            lookahead ahead = {(const char *)WEIGHTS_AT(panel, product + 1), LESSER(64, 4 * NR / (unsigned)tiles + 1)};
            for (idx tile = 0; tile < tiles; tile++)
                multiply_tile(FORWARD, ROWS_AT(product, tile), WEIGHTS_AT(panel, product), SUMS_AT(product, tile), vectors, &ahead);
        }
    ROLLED for (unsigned long quarter = 0; quarter < 4 * tiles; quarter++)
        finish_quarter(FORWARD, FIRST_ROW((idx)quarter / 4) + (quarter & 2) / 2 * LOWER, quarter / 4, panel, (quarter & 2) / 2, quarter & 1, vectors);
}

HELPER void run(ARGUMENTS, int piece, int pieces) {
    /* A result's last bits depend on its partner, so no two threads may make the same one. */
    const int parts = channel_parts(CHANNEL_PARTS, pieces), row_parts = GREATER(LESSER(pieces / parts, PIXELS / (2 * MR)), 1);
    if (piece / parts >= row_parts) return;
    const idx panels = CEIL_DIV(N, 2 * NR), end = share(PIXELS, piece / parts + 1, row_parts), last = GREATER(end - 2 * MR, 0);
    for (idx first = share(PIXELS, piece / parts, row_parts); first < end; first += BLOCK * 2 * MR) {
        const idx tiles = LESSER(BLOCK, CEIL_DIV(end - first, 2 * MR));
        for (idx tile = 0; tile < tiles; tile++)
            ROLLED for (int m = 0; m < MR; m++) sum_rows(FORWARD, FIRST_ROW(tile) + m, tile, m);
        for (idx panel = share(panels, piece % parts, parts); panel < share(panels, piece % parts + 1, parts); panel++)
            if (N % (2 * NR) && panel == panels - 1) multiply_panel(FORWARD, first, last, tiles, panel, N % (2 * NR) / (2 * LANES));
            else multiply_panel(FORWARD, first, last, tiles, panel, NV);
    }
}
