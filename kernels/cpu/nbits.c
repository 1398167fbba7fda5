/* Floats times packed weights: y[p][n] = sum over k of x[p][k] w[n][k], with w as nbits.h describes.
 *
 *   EXPAND    panel: a panel of weights becomes floats in scratch, once for a block of rows, and tile.h multiplies it
 *             registers: each tile converts the codes as it reads them, for so few rows that they would not repay that
 *   MR, NV    the register tile, in rows and vectors
 *   MC        the tiles in a block of rows
 *   KC        the blocks of the depth that are expanded at once. Between such slices the sums wait in scratch
 */
#include "vector.h"
#define GROUPS 1
#define PREFETCH 0
#include "tile.h"
#include "../common/nbits.h"

#define AHEAD_BYTES 2048

typedef unsigned words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define WORDS(panel, word, v) (*(const words *)(w + ((panel) * BLOCKS * BLOCK_WORDS + (word)) * NR + (v) * LANES))
#define AS_FLOATS(codes) __builtin_convertvector((mask)(codes), vec)
#define BLOCK_AT(panel, b, v) (((panel) * BLOCKS + (b)) * NR + (v) * LANES)

#if EXPAND_PANEL
#define BEGIN_BLOCK(first, end)

/* Apart, or its constants would stay in the registers that the tile needs. */
OUTLINED void expand(ARGUMENTS, idx panel, idx first, idx end, int vectors) {
    for (idx b = first; b < end; b++)
        for (int v = 0; v < vectors; v++) {
            vec scale = READ_SCALES(BLOCK_AT(panel, b, v), LANES), zero = ZERO_POINTS(BLOCK_AT(panel, b, v));
            float *to = scratch + (b - first) * SPAN * NR + v * LANES;
            ROLLED for (idx word = b * BLOCK_WORDS; word < (b + 1) * BLOCK_WORDS; word++) {
                words codes = WORDS(panel, word, v);
                __builtin_prefetch((const char *)&WORDS(panel, word, v) + AHEAD_BYTES);
                UNROLL for (int f = 0; f < FIELDS; f++, to += NR)
                    store(to, 1, (AS_FLOATS(codes >> f * BITS & LARGEST_CODE) - zero) * scale, LANES);
            }
        }
}

HELPER void tiles(ARGUMENTS, idx first, idx end, idx panel, const int vectors, const int channels) {
    for (idx b = 0; b < BLOCKS; b += KC) {
        expand(FORWARD, panel, b, LESSER(b + KC, BLOCKS), vectors);
        float *waiting = scratch + KC * SPAN * NR;
        for (idx row = first; row < end; row += MR, waiting += MR * NR) {
            idx p = LESSER(row, end - MR);
            const float *inputs[MR], *corner = x + X_AT(p) + b * SPAN * X_STEP;
            OPAQUE(corner);
            UNROLL for (int m = 0; m < MR; m++) inputs[m] = corner + X_AT(m);
            vec sums[MR][NV];
            if (b) EACH_SUM sums[m][v] = load(waiting + m * NR + v * LANES, 1, LANES);
            else begin_tile(FORWARD, sums, p, panel * NR, vectors, channels);
            multiply(sums, vectors, inputs, X_STEP, scratch, LESSER(KC * SPAN, K - b * SPAN), (lookahead *)0);
            if (b + KC < BLOCKS) EACH_SUM store(waiting + m * NR + v * LANES, 1, sums[m][v], LANES);
            else store_tile(FORWARD, sums, p, panel * NR, vectors, channels);
        }
    }
}
#else
/* A code is masked where it lies in its word, and the input is divided by that place's value instead. The last code is
 * shifted down, since its top bit would be a sign. A row of scratch is such inputs, and then each block's plain sum. */
#define PLACE(f) ((f) % FIELDS == FIELDS - 1 ? 0 : (f) % FIELDS * BITS)
#define SUM_OF(row, b) (row)[BLOCKS * SPAN + (b)]
#define BEGIN_BLOCK(first, end) for (idx p = first; p < end; p++) prepare(FORWARD, p, scratch + (p - first) * SCRATCH_ROW)

HELPER void prepare(ARGUMENTS, idx p, float *row) {
    for (idx b = 0; b < BLOCKS; b++) {
        vec total = ZERO;
        ROLLED for (idx k = b * SPAN; k < (b + 1) * SPAN; k += 16)
            UNROLL for (int first = 0; first < 16; first += LANES) {
#define SHARE(l) 1.0f / (1u << PLACE(first + (l)))
#define INSIDE(l) k + first + (l) < K ? X_VALUE(X_AT(p) + (k + first + (l)) * X_STEP) : 0.0f
                vec value = k + 16 <= K ? READ_X(X_AT(p) + (k + first) * X_STEP, LANES) : (vec){EACH_LANE(INSIDE)};
                store(row + k + first, 1, value * (vec){EACH_LANE(SHARE)}, LANES);
                total += value;
            }
        float sum = 0;
        UNROLL for (int l = 0; l < LANES; l++) sum += total[l];
        SUM_OF(row, b) = sum;
    }
}

HELPER void tile(ARGUMENTS, const float *rows, idx p, idx panel, const int vectors, const int channels) {
    vec sums[MR][NV], parts[MR][NV];
    begin_tile(FORWARD, sums, p, panel * NR, vectors, channels);
    for (idx b = 0; b < BLOCKS; b++) {
        EACH_SUM parts[m][v] = ZERO_POINTS(BLOCK_AT(panel, b, v)) * -SUM_OF(rows + m * SCRATCH_ROW, b);
        ROLLED for (idx word = b * BLOCK_WORDS; word < (b + 1) * BLOCK_WORDS; word++) {
            const char *from = (const char *)&WORDS(panel, word, 0);
            UNROLL for (int line = 0; line < 4 * NR; line += 64) __builtin_prefetch(from + AHEAD_BYTES + line);
            UNROLL for (int f = 0; f < FIELDS; f++) {
                OPAQUE(from); /* or the words would be held in the registers that the sums need */
                UNROLL for (int v = 0; v < vectors; v++) {
                    words codes = ((const words *)from)[v];
                    vec value = f == FIELDS - 1 ? AS_FLOATS(codes >> f * BITS) : AS_FLOATS(codes & LARGEST_CODE << f * BITS);
                    UNROLL for (int m = 0; m < MR; m++) parts[m][v] += rows[m * SCRATCH_ROW + word * FIELDS + f] * value;
#ifdef __aarch64__ /* or gcc converts many fields first, and spills */
                    if (v == vectors - 1) PINNED(parts[MR - 1][v]);
#endif
                }
            }
        }
        EACH_SUM sums[m][v] += parts[m][v] * READ_SCALES(BLOCK_AT(panel, b, v), LANES);
    }
    store_tile(FORWARD, sums, p, panel * NR, vectors, channels);
}

HELPER void tiles(ARGUMENTS, idx first, idx end, idx panel, const int vectors, const int channels) {
    for (idx row = first; row < end; row += MR) {
        idx p = LESSER(row, end - MR);
        tile(FORWARD, scratch + (p - first) * SCRATCH_ROW, p, panel, vectors, channels);
    }
}
#endif

/* Pieces share whole tiles of rows. The last tile moves back to overlap its neighbour. */
HELPER void run(ARGUMENTS, int piece, int pieces) {
    int parts = channel_parts(CHANNEL_PARTS, pieces), row_parts = pieces / parts;
    idx last = share(CEIL_DIV(PIXELS, MR), piece / parts + 1, row_parts);
    for (idx block = share(CEIL_DIV(PIXELS, MR), piece / parts, row_parts); block < last; block += MC) {
        idx end = LESSER(LESSER(block + MC, last) * MR, PIXELS), first = LESSER(block * MR, end - MR);
        BEGIN_BLOCK(first, end);
        for (idx panel = share(PANELS, piece % parts, parts); panel < share(PANELS, piece % parts + 1, parts); panel++)
            if (IS_NARROW(panel)) tiles(FORWARD, first, end, panel, NARROW_VECTORS, N % NR);
            else tiles(FORWARD, first, end, panel, NV, NR);
    }
}
