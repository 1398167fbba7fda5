/* Winograd convolution (patches.h) with the weights transformed ahead: [panel][point][K][NR]. */
#include "vector.h"
#include "tile.h"

HELPER void multiply_point(ARGUMENTS, const float *v, const float *weights, float *products, lookahead *ahead) {
    const int vectors = NV;
    vec sums[MR][NV];
    const float *inputs[MR];
    OPAQUE(v);
    UNROLL for (int m = 0; m < MR; m++) inputs[m] = v + m * V_ROW;
    EACH_SUM sums[m][v] = ZERO;
    multiply(sums, NV, inputs, 1, weights, K, ahead);
    EACH_SUM store(products + m * NR + v * LANES, 1, sums[m][v], LANES);
}

HELPER void multiply_panel(ARGUMENTS, idx panel, idx count, const float *v, idx v_point, float *m, idx m_point) {
    idx stride = LESSER(64, 4 * NR / (unsigned)CEIL_DIV(count, MR) + 1);
    for (idx point = 0; point < AH * AW; point++, v += v_point, m += m_point) {
        const float *weights = w + (panel * AH * AW + point) * K * NR;
        lookahead ahead = {(const char *)(weights + K * NR), stride};
        for (idx i = 0; i < count; i += MR) multiply_point(FORWARD, v + i * V_ROW, weights, m + i * NR, &ahead);
    }
}

#include "patch_floats.h"
