/* The first and last stages of patches.h, in floats. The including file has defined the middle one. */
#include "patches.h"

#ifdef STACKED /* is the count of the input's own channels */
HELPER void stack_phases(ARGUMENTS, idx patch, float stacked[AH][AW][K]) {
    const idx top = PATCH_TOP(patch) * PHASES_H - TOP, left = PATCH_LEFT(patch) * PHASES_W - LEFT;
    const idx first = GREATER(-left, 0), end = LESSER(W - left, AW * PHASES_W);
    const int is_whole = first == 0 && end == AW * PHASES_W;
    if (!is_whole || top < 0 || top + AH * PHASES_H > H) __builtin_memset(stacked, 0, sizeof(float[AH][AW][K]));
    ROLLED for (idx row = GREATER(-top, 0); row < LESSER(H - top, AH * PHASES_H); row++) {
        const float *line = x + PATCH_IMAGE(patch) * X_N + (top + row) * X_H + left * X_W;
        float *to = &stacked[(unsigned)row / PHASES_H][0][(unsigned)row % PHASES_H * STACKED * PHASES_W];
        if (!is_whole)
            ROLLED for (idx i = first; i < end; i++)
                UNROLL for (int c = 0; c < STACKED; c++)
                    to[(unsigned)i / PHASES_W * K + c * PHASES_W + (unsigned)i % PHASES_W] = line[i * X_W + c * X_STEP];
        else
            UNROLL for (int j = 0; j < AW; j++)
                UNROLL for (int c = 0; c < STACKED; c++)
                    if (X_W == 1) __builtin_memcpy(to + j * K + c * PHASES_W, line + j * PHASES_W + c * X_STEP, 4 * PHASES_W);
                    else
                        UNROLL for (int i = 0; i < PHASES_W; i++)
                            to[j * K + c * PHASES_W + i] = line[(j * PHASES_W + i) * X_W + c * X_STEP];
    }
}
#endif

HELPER void transform_input(ARGUMENTS, idx patch, float *v, idx point_stride) {
#ifdef STACKED
    float stacked[AH][AW][K];
    stack_phases(FORWARD, patch, stacked);
#else
#ifdef READS_BYTES /* whose zero point is a tensor, so the padding is any pixel times 0 */
    __typeof__(*x) *pixels[AW][AH], *zeros = x;
    float counts[AW][AH];
#else
    const float *pixels[AW][AH];
#endif
    ROLLED for (int j = 0; j < AW; j++)
        UNROLL for (int i = 0; i < AH; i++) {
#ifdef DILATED
            idx iy = PATCH_TOP(patch) - TOP + i * GAP_H, ix = PATCH_LEFT(patch) - LEFT + j * GAP_W;
#elif defined(STRIDED)
            idx iy = PATCH_TOP(patch) * PHASES_H - TOP + i, ix = PATCH_LEFT(patch) * PHASES_W - LEFT + j;
#else
            idx iy = PATCH_TOP(patch) - TOP + i, ix = PATCH_LEFT(patch) - LEFT + j;
#endif
            int inside = ((unsigned long)iy < H) & ((unsigned long)ix < W);
            pixels[j][i] = inside ? x + PATCH_IMAGE(patch) * X_N + iy * X_H + ix * X_W : zeros;
#ifdef READS_BYTES
            counts[j][i] = inside;
#endif
        }
#endif
    for (idx vector = 0; vector < VECTORS; vector++) {
        idx c = COLUMN_OF(vector);
        vec half[AH][AW], in[GREATER(AH, AW)], out[GREATER(AH, AW)];
        ROLLED for (int j = 0; j < AW; j++) {
#ifdef READS_BYTES
            UNROLL for (int i = 0; i < AH; i++) in[i] = X_FROM(pixels[j][i] + c * X_STEP, USED) * counts[j][i];
#elif defined(STACKED)
            UNROLL for (int i = 0; i < AH; i++) in[i] = load(stacked[i][j] + c, 1, USED);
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

HELPER void transform_output(ARGUMENTS, idx patch, const float *m, idx point_stride, idx c, int n) {
    vec half[TH][AW], in[GREATER(AH, AW)], out[GREATER(TH, TW)];
    ROLLED for (int j = 0; j < AW; j++) {
        UNROLL for (int i = 0; i < AH; i++) in[i] = load(m + (i * AW + j) * point_stride, 1, LANES);
        OUTPUT_H(out, in);
        UNROLL for (int i = 0; i < TH; i++) half[i][j] = out[i];
    }
    idx top = PATCH_TOP(patch), left = PATCH_LEFT(patch);
#ifdef DILATED
    ROLLED for (int i = 0; i < TH && top + i * GAP_H < OH; i++) {
        OUTPUT_W(out, half[i]);
        store_row(FORWARD, out, (PATCH_IMAGE(patch) * OH + top + i * GAP_H) * OW + left, c, OW - left, n);
    }
#else
    ROLLED for (int i = 0; i < LESSER(TH, OH - top); i++) {
        OUTPUT_W(out, half[i]);
        store_row(FORWARD, out, (PATCH_IMAGE(patch) * OH + top + i) * OW + left, c, OW % TW ? OW - left : TW, n);
    }
#endif
}

#include "patch_blocks.h"
