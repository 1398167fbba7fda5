/* Floats times packed weights: y[p][n] = sum over k of x[p][k] w[n][k], with w as nbits.h describes.
 *
 *   EXPAND    panel: a panel of weights becomes floats in scratch, once for a block of rows, and tile.h multiplies it
 *             registers: each tile converts the codes as it reads them, for so few rows that they would not repay that
 *   MR, NV    the register tile, in rows and vectors
 *   MC        the tiles in a block of rows (blocks.h)
 *   PREFETCH  fetch the codes ahead of their use
 */
#include "vector.h"
#define GROUPS 1
#include "tile.h"
#include "../common/nbits.h"

#define DEPTH (BLOCKS * BLOCK_WORDS)

typedef unsigned words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define WORDS(panel, word, v) (*(const words *)(w + ((panel) * DEPTH + (word)) * NR + (v) * LANES))
#define AS_FLOATS(codes) __builtin_convertvector((mask)(codes), vec)
#define BLOCK_AT(panel, b, v) (((panel) * BLOCKS + (b)) * NR + (v) * LANES)

#if EXPAND_PANEL
#define BEGIN_BLOCK(first, end)

HELPER void expand(ARGUMENTS, idx panel, const int vectors) {
    for (idx b = 0; b < BLOCKS; b++)
        ROLLED for (int v = 0; v < vectors; v++) {
            vec scale = READ_SCALES(BLOCK_AT(panel, b, v), LANES), zero = ZERO_POINTS(BLOCK_AT(panel, b, v));
            ROLLED for (idx word = b * BLOCK_WORDS; word < (b + 1) * BLOCK_WORDS; word++) {
                words codes = WORDS(panel, word, v);
                UNROLL for (int f = 0; f < FIELDS; f++) {
                    vec value = (AS_FLOATS(codes >> f * BITS & LARGEST_CODE) - zero) * scale;
                    store(scratch + (word * FIELDS + f) * NR + v * LANES, 1, value, LANES);
                }
            }
        }
}

HELPER void tile(ARGUMENTS, idx p, idx origin, idx panel, const int vectors, const int channels, lookahead *ahead) {
    if (p == origin) expand(FORWARD, panel, vectors), ahead->stride = CEIL_DIV(ahead->stride, FIELDS);
    vec sums[MR][NV];
    const float *inputs[MR], *first = x + X_AT(p);
    OPAQUE(first);
    UNROLL for (int m = 0; m < MR; m++) inputs[m] = first + X_AT(m);
    begin_tile(FORWARD, sums, p, panel * NR, vectors, channels);
    multiply(sums, vectors, inputs, X_STEP, scratch, K, ahead);
    store_tile(FORWARD, sums, p, panel * NR, vectors, channels);
}
#else
/* A code is masked where it lies in its word, and the input is divided by that place's value instead. The last code is
 * shifted down, since its top bit would be a sign. A row of scratch is such inputs, and then each block's plain sum. */
#define PLACE(f) ((f) % FIELDS == FIELDS - 1 ? 0 : (f) % FIELDS * BITS)
#define SUM_OF(row, b) (row)[BLOCKS * SPAN + (b)]
#define BEGIN_BLOCK(first, end) for (idx p = first; p < end; p++) prepare(FORWARD, p, scratch + (p - first) * SCRATCH_ROW)
#define AHEAD_BYTES 2048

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

HELPER void tile(ARGUMENTS, idx p, idx origin, idx panel, const int vectors, const int channels, lookahead *ahead) {
    const float *rows = scratch + (p - origin) * SCRATCH_ROW;
    vec sums[MR][NV], parts[MR][NV];
    begin_tile(FORWARD, sums, p, panel * NR, vectors, channels);
    for (idx b = 0; b < BLOCKS; b++) {
        EACH_SUM parts[m][v] = ZERO_POINTS(BLOCK_AT(panel, b, v)) * -SUM_OF(rows + m * SCRATCH_ROW, b);
        ROLLED for (idx word = b * BLOCK_WORDS; word < (b + 1) * BLOCK_WORDS; word++) {
            const char *from = (const char *)&WORDS(panel, word, 0);
            UNROLL for (int line = 0; line < PREFETCH * 4 * NR; line += 64) __builtin_prefetch(from + AHEAD_BYTES + line);
            UNROLL for (int f = 0; f < FIELDS; f++) {
                OPAQUE(from); /* or the words would be held in the registers that the sums need */
                UNROLL for (int v = 0; v < vectors; v++) {
                    words codes = ((const words *)from)[v];
                    vec value = f == FIELDS - 1 ? AS_FLOATS(codes >> f * BITS) : AS_FLOATS(codes & LARGEST_CODE << f * BITS);
                    UNROLL for (int m = 0; m < MR; m++) parts[m][v] += rows[m * SCRATCH_ROW + word * FIELDS + f] * value;
                }
            }
        }
        EACH_SUM sums[m][v] += parts[m][v] * READ_SCALES(BLOCK_AT(panel, b, v), LANES);
    }
    store_tile(FORWARD, sums, p, panel * NR, vectors, channels);
}
#endif

#include "blocks.h"
