/* Depthwise convolution of bytes, with exact sums in int32. A tile is MR pixels by NV vectors, which are summed one
 * after another and stored together. DOT is the instruction (dot.h).
 *
 * A lane is a channel, and holds a word of STEP_TERMS taps, which is put together in registers. Its taps lie one above
 * the other, so that a word serves each pixel that sees its column. A row that is left over has them side by side.
 * There PHASES neighbouring pixels share their words, each with the weights moved along by one more tap.
 *
 * The weights are [branch][vector][word][lane]. The padding is read from a line of zero points in `scratch`, and the
 * zero point is taken off afterwards, as its product with `totals`, the sum of each channel's weights.
 */
#include "vector.h"
#define PREFETCH 0
#include "tile.h"
#include "dot.h"
#define COLUMN_LANES NR
#include "../common/columns.h"
#ifdef ROUNDS_BRANCHES
#include "../common/rounded_branch.h"
#endif

#define FILLED LESSER(COLUMNS, LANES)
#define TILES CEIL_DIV(OW, MR)
#define TILE_START(tile) LESSER((tile) * MR, OW - MR)
#define REACH ((MR - 1) * SW + (KW - 1) * WIDEST_DW)
#define OWN_REACH ((MR - 1) * SW + (KW - 1) * DW(b))
#define ABREAST CEIL_DIV(KW, STEP_TERMS)
#define WORDS (KH / STEP_TERMS * KW + (KH % STEP_TERMS > 1) * KW + (KH % STEP_TERMS == 1) * PHASES * ABREAST)
#define PADDING ((unsigned char *)scratch + GREATER(-REACH * X_W, 0) + GREATER(-LANES * X_STEP, 0))

HELPER mask word_of(ARGUMENTS, const unsigned char *const taps[STEP_TERMS], const int terms) {
    mask word = {0};
#if defined(__AVX2__) && LANES == 8 && STEP_TERMS == 2
    /* Broadcasts need no arithmetic unit, so this is two operations in place of four. */
#define PAIRED(l) (int)(0x80088000 + (l) * 0x10001)
    if (terms == 2 && X_STEP == 1 && FILLED == LANES) {
        mask both[2];
        UNROLL for (int t = 0; t < 2; t++) __asm__("vpbroadcastq %1, %0" : "=x"(both[t]) : "m"(*(const char(*)[8])taps[t]));
        __asm__("vpblendd $0xCC, %2, %1, %0" : "=x"(word) : "x"(both[0]), "x"(both[1]));
        __asm__("vpshufb %2, %1, %0" : "=x"(word) : "x"(word), "x"((mask){EACH_LANE(PAIRED)}));
    } else
#endif
    UNROLL for (int t = 0; t < STEP_TERMS; t++)
        if (t < terms) word |= WIDENED(unsigned char, "zxbd", taps[t], X_STEP, FILLED) << t * 32 / STEP_TERMS;
    return word ^ (int)(FLIP * (STEP_TERMS == 2 ? 0x10001u : 0x1010101u));
}

/* `dot` for a sum that is still zero. */
HELPER mask first_dot(mask word, mask weights) {
#if defined(__AVX2__) && STEP_TERMS == 2
    __asm__("vpmaddwd %2, %1, %0" : "=v"(word) : "v"(word), "v"(weights));
    return word;
#else
    return dot((mask){0}, word, weights);
#endif
}

#define LINE(iy) ((unsigned long)(iy) < H ? image + (iy) * X_H + left * X_W : PADDING)
#define TAP(line, j) (at_border && (unsigned long)(left + (j)) >= W ? PADDING : (line) + (j) * X_W)
#define ROW_ARGUMENTS \
    ARGUMENTS, mask sums[MR], const words *weights, const unsigned char *image, idx iy, idx left, const int at_border, const int b

HELPER void add_rows(ROW_ARGUMENTS, const int rows, const int begins) {
    const unsigned char *lines[STEP_TERMS], *taps[STEP_TERMS];
    UNROLL for (int t = 0; t < rows; t++) {
        lines[t] = LINE(iy + t * DH(b));
        OPAQUE(lines[t]);
    }
    UNROLL for (int j = 0; j <= REACH; j++) {
        if (j > OWN_REACH) continue;
        UNROLL for (int t = 0; t < rows; t++) taps[t] = TAP(lines[t], j);
        const mask word = word_of(FORWARD, taps, rows);
        UNROLL for (int kx = 0; kx < KW; kx++) {
            const int shift = j - kx * DW(b), m = shift / SW;
            if (shift >= 0 && shift % SW == 0 && m < MR)
                sums[m] = begins && !kx ? first_dot(word, weights[0]) : dot(sums[m], word, weights[kx]);
        }
    }
}

HELPER void add_last_row(ROW_ARGUMENTS) {
    const unsigned char *line = LINE(iy), *taps[STEP_TERMS];
    OPAQUE(line);
    UNROLL for (int j = 0; j <= REACH; j++) {
        if (j > OWN_REACH) continue;
        const int terms = LESSER(STEP_TERMS, (OWN_REACH - j) / DW(b) + 1);
        UNROLL for (int t = 0; t < STEP_TERMS; t++) taps[t] = TAP(line, j + t * DW(b));
        const mask word = word_of(FORWARD, taps, terms);
        UNROLL for (int k = 0; k < PHASES * ABREAST; k++) {
            const int phase = k / ABREAST, shift = j - (k % ABREAST * STEP_TERMS - phase) * DW(b), m = shift / SW;
            if (shift >= 0 && shift % SW == 0 && m < MR && m / DW(b) % PHASES == phase)
                sums[m] = dot(sums[m], word, weights[k]);
        }
    }
}

HELPER void sum_vector(ARGUMENTS, mask sums[MR], const int b, idx row, idx ox, idx c, idx v, const int at_border) {
    const idx vector = (b * VECTORS + CEIL_DIV((unsigned long)c, NR)) * NV + v, left = ox * SW - LEFT(b);
    const unsigned char *image = (const unsigned char *)x + (unsigned)row / OH * X_N + (c + v * LANES) * X_STEP;
    const words *weights = (const words *)w + vector * WORDS;
    idx iy = (idx)((unsigned)row % OH) * SH - TOP(b);
    UNROLL for (int m = 0; m < MR; m++) sums[m] = ((const words *)totals)[vector] * -(ZERO_POINT + FLIP);
    UNROLL_FEW for (int ky = 0; ky < KH / STEP_TERMS; ky++, iy += STEP_TERMS * DH(b), weights += KW)
        add_rows(FORWARD, sums, weights, image, iy, left, at_border, b, STEP_TERMS, !HAS_ZERO && !ky);
    if (KH % STEP_TERMS > 1) add_rows(FORWARD, sums, weights, image, iy, left, at_border, b, KH % STEP_TERMS, 0);
    if (KH % STEP_TERMS == 1) add_last_row(FORWARD, sums, weights, image, iy, left, at_border, b);
}

/* A tail that ends in bytes is best applied to each vector's pixels, which share its constants. */
#if defined(STORE_BYTES) && WRITES_WHOLE_VECTORS
#define FINISHES_EARLY 1
#else
#define FINISHES_EARLY 0
#endif

/* `values` holds the results of the branch before, and then its own. */
HELPER void branch(ARGUMENTS, vec values[NV][MR], const int b, idx row, idx ox, idx c, const int at_border) {
    idx p = row * OW + ox, column = b * COLUMNS + c;
    vec finished[MR * NV];
    MOVE_TO(p, column);
    ROLLED for (int v = 0; v < NV; v++) {
        mask sums[MR];
        sum_vector(FORWARD, sums, b, row, ox, c, v, at_border);
#if KEEPS_SUMS
        UNROLL for (int m = 0; m < MR; m++)
            for (int l = 0; l < FILLED; l++) y[Y_AT(p + m) + (v * LANES + l) * Y_STEP] = sums[m][l];
#else
        vec own[MR];
        UNROLL for (int m = 0; m < MR; m++) own[m] = __builtin_convertvector(sums[m], vec);
#ifdef ROUNDS_BRANCHES
        round_branch(FORWARD, own, values[v], b, c + v * LANES);
#endif
        UNROLL for (int m = 0; m < MR; m++) values[v][m] = own[m];
#if FINISHES_EARLY
        FINISH_EACH(UNROLL for (int m = 0; m < MR; m++), own[m], p + m, column + v * LANES, LANES)
        UNROLL for (int m = 0; m < MR; m++) finished[m * NV + v] = own[m];
#endif
#endif
    }
#if FINISHES_EARLY
#define VALUE(i) finished[i]
#define AS_IT_IS(...)
    STORE_BYTES(AS_IT_IS, MR * NV, VALUE, p, column, NV)
#elif !KEEPS_SUMS
#define VALUE(i) values[(i) % NV][first + (i) / NV]
    const int pixels = NV == 4 ? 1 : MR; /* four vectors fill a store */
    ROLLED for (idx first = 0; first < MR; first += pixels) { STORE_SEVERAL(pixels * NV, VALUE, p + first, column, NV, FILLED); }
#endif
}

HELPER void tile(ARGUMENTS, idx row, idx ox, idx c, const int at_border) {
    vec values[NV][MR];
    UNROLL for (int b = 0; b < BRANCHES; b++) branch(FORWARD, values, b, row, ox, c, at_border);
}

HELPER void pad(ARGUMENTS) {
    for (idx j = 0; j <= REACH; j++)
        if (X_STEP == 1) __builtin_memset(PADDING + j * X_W, ZERO_POINT, LANES);
        else for (idx l = 0; l < LANES; l++) PADDING[j * X_W + l * X_STEP] = ZERO_POINT;
}

#define BEGIN_PIECE pad(FORWARD)
#include "slide.h"
