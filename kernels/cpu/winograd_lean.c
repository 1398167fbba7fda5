/* Winograd convolution (patches.h) that transforms the weights in registers, each time that it uses them.
 *
 * Transformed weights are four times the size for F(4x4, 3x3). A late layer has few patches to spread their loading
 * over, and waits for memory. Here they stay [panel][K][KH][KW][LANES], and a tile is one row of points: AW points by
 * MR patches. For F(4x4, 3x3) and MR = 4, a step is 24 multiply-adds and 12 more operations for the transform.
 *
 * WEIGHTS_H and WEIGHTS_W leave out each point's constant factor, which is applied to the sums.
 *
 * With SLICE_INPUTS, the weights of so many input channels stay in the L1 cache for all the rows of points. Each tap is
 * then packed times its power of the first point after 0, so that this point and its negative take only additions.
 */
#define NV 1
#define PREFETCH 0
#include "vector.h"
#include "tile.h"

#ifdef SLICE_INPUTS
#define AHEAD (2 * SLICE_INPUTS)
#else
#define SLICE_INPUTS K
#define AHEAD K
#endif
#define STEP_FLOATS (KH * KW * LANES)
#define EACH_PRODUCT UNROLL for (int j = 0; j < AW; j++) UNROLL for (int m = 0; m < MR; m++)
#define PRODUCT (*(vec *)(products + (i * AW + j) * m_point + m * NR))

HELPER void multiply_row(ARGUMENTS, const int i, idx slice, const float *v, idx v_point, const float *weights,
                         float *products, idx m_point, lookahead *ahead) {
    const float row_factors[] = {FACTORS_H}, column_factors[] = {FACTORS_W}, *inputs[AW];
    vec sums[AW][MR];
    UNROLL for (int j = 0; j < AW; j++) {
        inputs[j] = v + (i * AW + j) * v_point + slice;
        OPAQUE(inputs[j]);
    }
    EACH_PRODUCT sums[j][m] = ZERO;
    ROLLED for (idx k = 0; k < (K % SLICE_INPUTS ? LESSER(SLICE_INPUTS, K - slice) : SLICE_INPUTS); k++, weights += STEP_FLOATS) {
        vec column[KH], down[AH], row[KW], across[AW];
        UNROLL for (int kx = 0; kx < KW; kx++) {
            UNROLL for (int ky = 0; ky < KH; ky++) column[ky] = load(weights + (ky * KW + kx) * LANES, 1, LANES);
            WEIGHTS_H(down, column);
            row[kx] = down[i];
        }
        WEIGHTS_W(across, row);
        UNROLL for (int line = 0; line < PREFETCHES; line++) __builtin_prefetch(ahead->next + 64 * line, 0, 2);
        ahead->next += ahead->stride;
        EACH_PRODUCT {
            sums[j][m] += inputs[j][m * V_ROW + k] * across[j];
            IN_ORDER(sums[j][m]);
        }
    }
    if (slice) EACH_PRODUCT PRODUCT += sums[j][m] * (row_factors[i] * column_factors[j]);
    else EACH_PRODUCT PRODUCT = sums[j][m] * (row_factors[i] * column_factors[j]);
}

HELPER void multiply_panel(ARGUMENTS, idx panel, idx count, const float *v, idx v_point, float *m, idx m_point) {
    const idx stride = CEIL_DIV(4 * STEP_FLOATS, AH * CEIL_DIV(count, MR));
    ROLLED for (idx slice = 0; slice < K; slice += SLICE_INPUTS) {
        const float *weights = w + (panel * K + slice) * STEP_FLOATS;
        lookahead ahead = {(const char *)(weights + AHEAD * STEP_FLOATS), stride};
        UNROLL for (int i = 0; i < AH; i++)
            for (idx first = 0; first < count; first += MR)
                multiply_row(FORWARD, i, slice, v + first * V_ROW, v_point, weights, m + first * NR, m_point, &ahead);
    }
}

#include "patch_floats.h"
