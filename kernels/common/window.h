/* A window that slides over each channel alone: depthwise convolution and pooling.
 *
 * A tile is MR neighbouring pixels of a row, for one vector of channels. Each input is loaded once per row of the
 * window and goes to every pixel that sees it, so a 3-wide window costs MR + 2 loads for 3 MR operations.
 *
 * BRANCHES windows of different dilations may read the same input; their results lie side by side along the channels,
 * and with CUMULATIVE each starts from the one before. The including file defines BEGIN, WEIGHT, COMBINE and END.
 */
#include "columns.h"
#ifdef ROUNDS_BRANCHES
#include "rounded_branch.h"
#endif

#if defined(OPAQUE) && defined(READS_BYTES)
#define FROM_INPUT(at) __typeof__(*x) *line = x + (at); OPAQUE(line)
#define INPUT(at, offset) X_FROM(line + (offset), USED)
#elif defined(OPAQUE)
#define FROM_INPUT(at) const float *line = x + (at); OPAQUE(line)
#define INPUT(at, offset) load(line + (offset), X_STEP, USED)
#else
#define FROM_INPUT(at)
#define INPUT(at, offset) READ_X((at) + (offset), USED)
#endif

#define TILES CEIL_DIV(OW, MR)
#define TILE_START(tile) LESSER((tile) * MR, OW - MR)

HELPER void branch(ARGUMENTS, vec *sums, const int b, idx row, idx ox, idx c, const int at_border) {
    idx oy = (unsigned)row % OH, p = row * OW + ox, left = ox * SW - LEFT(b), column = b * COLUMNS + c;
    MOVE_TO(p, column);
#ifdef ROUNDS_BRANCHES
    vec before[MR];
    UNROLL for (int m = 0; m < MR; m++) before[m] = b ? sums[m] : ZERO, sums[m] = ZERO;
#endif
    if (b == 0 || !CUMULATIVE) UNROLL for (int m = 0; m < MR; m++) sums[m] = BEGIN(p + m, column);
    ROLLED for (int ky = 0; ky < KH; ky++) {
        idx iy = oy * SH - TOP(b) + ky * DH(b), at = (unsigned)row / OH * X_N + iy * X_H + left * X_W + c * X_STEP;
        if (iy < 0 || iy >= H) continue;
        FROM_INPUT(at);
#ifdef GENERIC
        ROLLED for (int kx = 0; kx < KW; kx++) {
            vec weight = WEIGHT((b * KH + ky) * KW + kx, c);
            UNROLL for (int m = 0; m < MR; m++) {
                idx j = m * SW + kx * DW(b);
                if (!at_border || (left + j >= 0 && left + j < W)) sums[m] = COMBINE(sums[m], INPUT(at, j * X_W), weight);
            }
        }
#else
        vec weights[KW];
        UNROLL for (int kx = 0; kx < KW; kx++) weights[kx] = WEIGHT((b * KH + ky) * KW + kx, c);
        UNROLL for (int j = 0; j <= (MR - 1) * SW + (KW - 1) * WIDEST_DW; j++) {
            if (j > (MR - 1) * SW + (KW - 1) * DW(b) || (at_border && (left + j < 0 || left + j >= W))) continue;
            vec value = INPUT(at, j * X_W);
            UNROLL for (int kx = 0; kx < KW; kx++) {
                int shift = j - kx * DW(b), m = shift / SW;
                if (shift >= 0 && shift % SW == 0 && m < MR) sums[m] = COMBINE(sums[m], value, weights[kx]);
            }
        }
#endif
    }
#ifdef ROUNDS_BRANCHES
    round_branch(FORWARD, sums, before, b, c);
#endif
#ifdef STORE_SUMS
    STORE_SUMS;
#else
    UNROLL for (int m = 0; m < MR; m++) STORE(END(sums[m], oy, ox + m), p + m, column, USED);
#endif
}

HELPER void tile(ARGUMENTS, idx row, idx ox, idx c, const int at_border) {
    vec sums[MR];
    UNROLL_IF_FIXED for (int b = 0; b < BRANCHES; b++) branch(FORWARD, sums, b, row, ox, c, at_border);
}
