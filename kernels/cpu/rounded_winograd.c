/* Winograd convolution (patches.h) with products of 16 bits. The transforms are in floats. Each point of each patch is
 * a row of channels with a scale of its own (rounding.h), and so is each point of each output's weights.
 *
 * The weights are [panel][point][STEPS][NR], and each point's are followed by their NR scales. DOT_WIDENED has them in 8
 * bits, for layers that wait for memory. A row of V ends in its scaling.
 */
#include "vector.h"
#include "tile.h"
#include "dot.h"
#include "rounding.h"

#define POINT_WEIGHTS (STEPS * NR + 4 * NR / sizeof(STEP_WEIGHTS))
#define SCALING(row) ((scaling *)((row) + V_ROW) - 1)

HELPER void round_points(ARGUMENTS, const float *floats, float *v, idx point_stride) {
    scaling by[AH * AW];
    ROLLED for (int point = 0; point < AH * AW; point++) by[point] = measure(floats + point * FLOAT_ROW, K);
    ROLLED for (int point = 0; point < AH * AW; point++, v += point_stride) {
        round_row((TERM *)v, K, floats + point * FLOAT_ROW, K, by[point], 0);
        *SCALING(v) = by[point];
    }
}

HELPER void multiply_point(ARGUMENTS, const float *rows, const STEP_WEIGHTS *weights, float *products, lookahead *ahead) {
    const int vectors = NV;
    mask sums[MR][NV];
    const TERM *patches[MR];
    OPAQUE(rows);
    UNROLL for (int m = 0; m < MR; m++) patches[m] = (const TERM *)(rows + m * V_ROW);
    EACH_SUM sums[m][v] = (mask){0};
    add_products(sums, NV, patches, weights, STEPS, ahead);
    const float *steps = (const float *)(weights + STEPS * NR);
    UNROLL for (int m = 0; m < MR; m++)
        UNROLL for (int v = 0; v < NV; v++)
            store(products + m * NR + v * LANES, 1, rescaled(sums[m][v], steps + v * LANES, SCALING(rows + m * V_ROW)), LANES);
}

HELPER void multiply_panel(ARGUMENTS, idx panel, idx count, const float *v, idx v_point, float *m, idx m_point) {
    const idx stride = LESSER(64, sizeof(STEP_WEIGHTS) * NR / (unsigned)CEIL_DIV(count, MR) + 1);
    BEGIN_RUN();
    ROLLED for (idx point = 0; point < AH * AW; point++, v += v_point, m += m_point) {
        const STEP_WEIGHTS *weights = w + (panel * AH * AW + point) * POINT_WEIGHTS;
        lookahead ahead = {(const char *)(weights + POINT_WEIGHTS), stride};
        ROLLED for (idx i = 0; i < count; i += MR) multiply_point(FORWARD, v + i * V_ROW, weights, m + i * NR, &ahead);
    }
    END_RUN();
}

#define ROUNDS
#include "patch_floats.h"
