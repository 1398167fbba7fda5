/* Winograd convolution (patches.h) with the weights transformed ahead: [panel][point][K][NR]. */
#include "vector.h"
#include "tile.h"

#ifdef PAIRS_POINTS
/* Each point is a product of paired_tile.h, whose rows are scaled where they lie, when they first meet a panel. */
#define AT(m, k) ((m) * V_ROW + (k))
#define read_rows(forward, values, count, p, k, n, gains) \
    EACH_SCALED values[m] = load(rows + AT(m, k), 1, n) * load(gains + (k), 1, n)
#include "paired_tile.h"

HELPER void multiply_panel(ARGUMENTS, idx panel, idx count, float *v, idx v_point, float *products, idx m_point,
                           int is_first) {
    const int vectors = NV;
    const idx stride = LESSER(64, 4 * NR / (unsigned)CEIL_DIV(count, MR) + 1);
    for (idx point = 0; point < AH * AW; point++, v += v_point, products += m_point) {
        const float *header = w + (panel * AH * AW + point) * DEPTH * NR;
        lookahead ahead = {(const char *)(header + (DEPTH + HEADER) * NR), stride};
        UNROLL for (int line = 0; line < (HEADER - 1) * NR; line += 16) __builtin_prefetch(header + DEPTH * NR + line, 0, 2);
        for (idx i = 0; i < count; i += MR) {
            vec sums[MR][NV];
            if (is_first) scale_rows(FORWARD, 0, v + i * V_ROW, w + PANELS * AH * AW * DEPTH * NR);
            multiply_scaled(FORWARD, sums, NV, v + i * V_ROW, header, &ahead);
            EACH_SUM store(products + (i + m) * NR + v * LANES, 1, sums[m][v], LANES);
        }
    }
}
#else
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

#ifdef STREAM
/* A long line of few channels would wait for memory in its transforms, and leave memory idle in its products. So after
 * each tile, PACE pixels of the next block are fetched into L2: of the input, the result and what the tail reads. */
#define FETCH(row, channels) for (idx c = 0; c < (channels); c += 16) __builtin_prefetch((row) + c, 0, 2);
#define PACE CEIL_DIV(MR * TW, AW * PANELS)

typedef struct {
    idx image, column, end;
} stream;

HELPER void fetch_pixels(ARGUMENTS, stream *next) {
    for (int i = 0; i < PACE && next->column < next->end; i++, next->column++) {
        idx p = next->image * OW + next->column;
        FETCH(x + next->image * X_N + (next->column + REACH - LEFT) * X_W, K)
        FETCH_RESULTS(p)
    }
}

HELPER void multiply_panel(ARGUMENTS, idx panel, idx count, const float *v, idx v_point, float *m, idx m_point,
                           stream *next) {
#else
HELPER void multiply_panel(ARGUMENTS, idx panel, idx count, const float *v, idx v_point, float *m, idx m_point) {
#endif
    idx stride = LESSER(64, 4 * NR / (unsigned)CEIL_DIV(count, MR) + 1);
    for (idx point = 0; point < AH * AW; point++, v += v_point, m += m_point) {
        const float *weights = w + (panel * AH * AW + point) * K * NR;
        lookahead ahead = {(const char *)(weights + K * NR), stride};
        for (idx i = 0; i < count; i += MR)
#ifdef STREAM
            fetch_pixels(FORWARD, next),
#endif
            multiply_point(FORWARD, v + i * V_ROW, weights, m + i * NR, &ahead);
    }
}
#endif

#include "patch_floats.h"
