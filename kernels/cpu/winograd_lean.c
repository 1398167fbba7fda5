/* Winograd convolution (patches.h) that transforms the weights in registers, each time that it uses them.
 *
 * Transformed weights are four times the size for F(4x4, 3x3). A late layer has few patches to spread their loading
 * over, and waits for memory. Here they stay [panel][K][KH][KW][LANES], and a tile is one row of points: AW points by
 * MR patches. For F(4x4, 3x3) and MR = 4, a step is 24 multiply-adds and 12 more operations for the transform.
 *
 * WEIGHTS_H and WEIGHTS_W leave out each point's constant factor, which is applied once to the sum.
 */
#define NV 1
#define PREFETCH 0
#include "vector.h"
#include "tile.h"

#define STEP_FLOATS (KH * KW * LANES)

HELPER void multiply_row(ARGUMENTS, const int i, const float *v, idx v_point, const float *weights, float *products,
                         idx m_point, lookahead *ahead) {
    const float row_factors[] = {FACTORS_H}, column_factors[] = {FACTORS_W}, *inputs[AW];
    vec sums[AW][MR];
    UNROLL for (int j = 0; j < AW; j++) {
        inputs[j] = v + (i * AW + j) * v_point;
        OPAQUE(inputs[j]);
        UNROLL for (int m = 0; m < MR; m++) sums[j][m] = ZERO;
    }
    ROLLED for (idx k = 0; k < K; k++, weights += STEP_FLOATS) {
        vec column[KH], down[AH], row[KW], across[AW];
        UNROLL for (int kx = 0; kx < KW; kx++) {
            UNROLL for (int ky = 0; ky < KH; ky++) column[ky] = load(weights + (ky * KW + kx) * LANES, 1, LANES);
            WEIGHTS_H(down, column);
            row[kx] = down[i];
        }
        WEIGHTS_W(across, row);
        UNROLL for (int line = 0; line < PREFETCHES; line++) __builtin_prefetch(ahead->next + 64 * line, 0, 2);
        ahead->next += ahead->stride;
        UNROLL for (int j = 0; j < AW; j++)
            UNROLL for (int m = 0; m < MR; m++) sums[j][m] += inputs[j][m * V_ROW + k] * across[j];
    }
    UNROLL for (int j = 0; j < AW; j++)
        UNROLL for (int m = 0; m < MR; m++)
            store(products + (i * AW + j) * m_point + m * NR, 1, sums[j][m] * (row_factors[i] * column_factors[j]), LANES);
}

HELPER void multiply_panel(ARGUMENTS, idx panel, idx count, const float *v, idx v_point, float *m, idx m_point) {
    const float *weights = w + panel * K * STEP_FLOATS;
    idx passes = AH * CEIL_DIV(count, MR);
    lookahead ahead = {(const char *)(weights + K * STEP_FLOATS), CEIL_DIV(4 * STEP_FLOATS, passes)};
    UNROLL for (int i = 0; i < AH; i++)
        for (idx first = 0; first < count; first += MR)
            multiply_row(FORWARD, i, v + first * V_ROW, v_point, weights, m + first * NR, m_point, &ahead);
}

#include "patch_floats.h"
