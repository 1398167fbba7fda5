/* Winograd convolution: a patch of AH x AW inputs gives TH x TW outputs with AH * AW multiplications per channel pair,
 * where the direct way takes TH * TW * KH * KW. Along an axis with a window of 1, A = T = 1.
 *
 * A thread takes BLOCK patches at a time through all three stages, so what is between them stays in its cache:
 *
 *   x --INPUT_H, INPUT_W--> V[point][patch][K] --times a panel of weights--> M[point][patch][NR] --OUTPUT_*--> y
 *
 *   AH, AW  points along each axis: more save multiplications, but enlarge the weights and the rounding error
 *   MR, NV  the register tile, in patches and vectors
 *   BLOCK   patches per pass over the weights
 *
 * The including file defines multiply_panel(), the middle stage.
 */
#define COLUMNS K
#include "../common/columns.h"

#define PATCH_ROWS CEIL_DIV(OH, TH)
#define PATCH_COLUMNS CEIL_DIV(OW, TW)
#define PATCHES (BATCH * PATCH_ROWS * PATCH_COLUMNS)
#define PATCH_IMAGE(patch) (idx)((unsigned)(patch) / (PATCH_ROWS * PATCH_COLUMNS))
#define PATCH_TOP(patch) (idx)((unsigned)(patch) / PATCH_COLUMNS % PATCH_ROWS * TH)
#define PATCH_LEFT(patch) (idx)((unsigned)(patch) % PATCH_COLUMNS * TW)

HELPER void transform_input(ARGUMENTS, idx patch, float *v, idx point_stride) {
#ifdef READS_BYTES /* whose zero point is a tensor, so the padding is any pixel times 0 */
    __typeof__(*x) *pixels[AW][AH], *zeros = x;
    float counts[AW][AH];
#else
    const float *pixels[AW][AH];
#endif
    ROLLED for (int j = 0; j < AW; j++)
        UNROLL for (int i = 0; i < AH; i++) {
            idx iy = PATCH_TOP(patch) - TOP + i, ix = PATCH_LEFT(patch) - LEFT + j;
            int inside = ((unsigned long)iy < H) & ((unsigned long)ix < W);
            pixels[j][i] = inside ? x + PATCH_IMAGE(patch) * X_N + iy * X_H + ix * X_W : zeros;
#ifdef READS_BYTES
            counts[j][i] = inside;
#endif
        }
    for (idx vector = 0; vector < VECTORS; vector++) {
        idx c = COLUMN_OF(vector);
        vec half[AH][AW], in[GREATER(AH, AW)], out[GREATER(AH, AW)];
        ROLLED for (int j = 0; j < AW; j++) {
#ifdef READS_BYTES
            UNROLL for (int i = 0; i < AH; i++) in[i] = X_FROM(pixels[j][i] + c * X_STEP, USED) * counts[j][i];
#else
            UNROLL for (int i = 0; i < AH; i++) in[i] = load(pixels[j][i] + c * X_STEP, X_STEP, USED);
#endif
            INPUT_H(out, in);
            UNROLL for (int i = 0; i < AH; i++) half[i][j] = out[i];
        }
        float *point = v + c;
        ROLLED for (int i = 0; i < AH; i++) {
            INPUT_W(out, half[i]);
            UNROLL for (int j = 0; j < AW; j++, point += point_stride) store(point, 1, out[j], LANES);
        }
    }
}

HELPER void store_row(ARGUMENTS, const vec *row, idx p, idx c, idx pixels, int n) {
    MOVE_TO(p, c);
    UNROLL for (int j = 0; j < TW; j++) if (j < pixels) STORE(row[j], p + j, c, n);
}

HELPER void transform_output(ARGUMENTS, idx patch, const float *m, idx point_stride, idx c, int n) {
    vec half[TH][AW], in[GREATER(AH, AW)], out[GREATER(TH, TW)];
    ROLLED for (int j = 0; j < AW; j++) {
        UNROLL for (int i = 0; i < AH; i++) in[i] = load(m + (i * AW + j) * point_stride, 1, LANES);
        OUTPUT_H(out, in);
        UNROLL for (int i = 0; i < TH; i++) half[i][j] = out[i];
    }
    idx top = PATCH_TOP(patch), left = PATCH_LEFT(patch);
    ROLLED for (int i = 0; i < LESSER(TH, OH - top); i++) {
        OUTPUT_W(out, half[i]);
        store_row(FORWARD, out, (PATCH_IMAGE(patch) * OH + top + i) * OW + left, c, OW % TW ? OW - left : TW, n);
    }
}

HELPER void run(ARGUMENTS, int piece, int pieces) {
    int parts = channel_parts(CHANNEL_PARTS, pieces), patch_parts = pieces / parts;
    idx first_panel = share(PANELS, piece % parts, parts), end_panel = share(PANELS, piece % parts + 1, parts);
    idx end = share(PATCHES, piece / parts + 1, patch_parts), block = BLOCK;
    /* One more line per point, or the points of a patch would share one set of the cache. */
    idx v_point = block * V_ROW + 16, m_point = block * NR + 16;
    float *v = scratch, *m = scratch + AH * AW * v_point;
    for (idx first = share(PATCHES, piece / parts, patch_parts); first < end && first_panel < end_panel; first += block) {
        idx count = LESSER(block, end - first);
        for (idx i = 0; i < count; i++) transform_input(FORWARD, first + i, v + i * V_ROW, v_point);
        for (idx panel = first_panel; panel < end_panel; panel++) {
            multiply_panel(FORWARD, panel, count, v, v_point, m, m_point);
            for (idx i = 0; i < count; i++)
                for (idx c = panel * NR; c < LESSER(panel * NR + NR, N); c += LANES)
                    transform_output(FORWARD, first + i, m + i * NR + c - panel * NR, m_point, c,
                                     N % LANES ? LESSER(LANES, N - c) : LANES);
        }
    }
}
