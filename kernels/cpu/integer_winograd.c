/* Winograd convolution of bytes (patches.h), with the very sums that the direct way gives.
 *
 * The points are whole numbers, so transformed inputs and weights are too, and both fit in 16 bits. All that follows
 * may wrap: it is right modulo 2^32. FACTORS has each point's constant, with the odd part of their common denominator
 * inverted modulo 2^32, so that the output transform gives a sum times 2^SHIFT. The input channels go in CHUNKS, few
 * enough in each for that to fit in 32 bits.
 *
 * CENTRE is taken off the bytes, to halve their size. Of a constant patch only the point (1, 1) is left, GAIN times.
 */
#include "vector.h"
#include "tile.h"
#include "dot.h"
#define COLUMN_LANES (2 * LANES)
#include "patches.h"

typedef short terms __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef unsigned wrapping __attribute__((vector_size(4 * LANES), aligned(1), may_alias));

/* `padding` stands for a pixel that is not there. */
HELPER terms load_terms(ARGUMENTS, const X_TYPE *pixel, idx c, const X_TYPE *padding, const idx used) {
    if (X_STEP == 1 && used == COLUMN_LANES) return (terms)widen_bytes(pixel ? pixel + c : padding, CENTRE == 0);
    X_TYPE values[COLUMN_LANES];
    __builtin_memcpy(values, padding, COLUMN_LANES);
    if (pixel && X_STEP == 1) __builtin_memcpy(values, pixel + c, used);
    else if (pixel) ROLLED for (idx l = 0; l < used; l++) values[l] = pixel[(c + l) * X_STEP];
    return (terms)widen_bytes(values, CENTRE == 0);
}

HELPER void transform_input(ARGUMENTS, idx patch, float *v, idx point_stride) {
    const X_TYPE *pixels[AW][AH];
    X_TYPE padding[COLUMN_LANES];
    __builtin_memset(padding, ZERO_POINT, COLUMN_LANES);
    ROLLED for (int j = 0; j < AW; j++)
        UNROLL for (int i = 0; i < AH; i++) {
            idx iy = PATCH_TOP(patch) - TOP + i, ix = PATCH_LEFT(patch) - LEFT + j;
            int inside = ((unsigned long)iy < H) & ((unsigned long)ix < W);
            pixels[j][i] = inside ? x + PATCH_IMAGE(patch) * X_N + iy * X_H + ix * X_W : 0;
        }
    ROLLED for (idx vector = 0; vector < VECTORS; vector++) {
        idx c = COLUMN_OF(vector);
        terms half[AH][AW], in[GREATER(AH, AW)], out[GREATER(AH, AW)];
        ROLLED for (int j = 0; j < AW; j++) {
            UNROLL for (int i = 0; i < AH; i++) in[i] = load_terms(FORWARD, pixels[j][i], c, padding, USED);
            INPUT_H(out, in);
            UNROLL for (int i = 0; i < AH; i++) half[i][j] = out[i];
        }
        TERM *point = (TERM *)v + c;
        ROLLED for (int i = 0; i < AH; i++) {
            INPUT_W(out, half[i]);
            UNROLL for (int j = 0; j < AW; j++, point += 2 * point_stride) *(terms *)point = out[j];
        }
        *(terms *)((TERM *)(v + ((AH > 1) * AW + (AW > 1)) * point_stride) + c) -= (short)(CENTRE * GAIN);
    }
}

#if LEAN
/* The weights stay as narrow as they were, [panel][chunk][STEPS][KH][KW][NR] pairs, where transformed they would be up to
 * eight times the size, and a layer with few patches would wait for memory. This makes row i of a chunk's points. */
#define CHUNK_BYTES (STEPS * KH * KW * NR * 2 * sizeof(W_TYPE))
#define POINT_WORDS (STEPS * NR + 16)
HELPER void transform_weights(ARGUMENTS, int *to, const W_TYPE *from, const int i) {
    ROLLED for (idx k = 0; k < STEPS; k++, from += KH * KW * 2 * NR, to += NR)
        UNROLL for (int v = 0; v < NV; v++) {
            terms column[KH], down[AH], row[KW], across[AW];
            UNROLL for (int kx = 0; kx < KW; kx++) {
                UNROLL for (int ky = 0; ky < KH; ky++) {
                    const W_TYPE *tap = from + 2 * ((ky * KW + kx) * NR + v * LANES);
                    column[ky] = sizeof *tap == 1 ? (terms)widen_bytes(tap, (W_TYPE)-1 < 0) : *(const terms *)tap;
                }
                WEIGHTS_H(down, column);
                row[kx] = down[i];
            }
            WEIGHTS_W(across, row);
            UNROLL for (int j = 0; j < AW; j++) *(terms *)(to + j * POINT_WORDS + v * LANES) = across[j];
        }
}
#else
/* The weights are [panel][chunk][point][STEPS][NR]. */
#define POINT_WORDS (STEPS * NR)
#define CHUNK_BYTES (AH * AW * POINT_WORDS * 4)
#endif

HELPER void multiply_point(ARGUMENTS, const float *v, idx count, const int *weights, unsigned factor, float *products, lookahead *ahead) {
    const int vectors = NV;
    ROLLED for (idx i = 0; i < count; i += MR) {
        mask sums[MR][NV];
        const TERM *patches[MR], *first = (const TERM *)(v + i * V_ROW);
        OPAQUE(first);
        UNROLL for (int m = 0; m < MR; m++) patches[m] = first + 2 * m * V_ROW;
        EACH_SUM sums[m][v] = (mask){0};
        add_products(sums, NV, patches, weights, STEPS, ahead);
        EACH_SUM((wrapping *)(products + i * NR))[m * NV + v] = (wrapping)sums[m][v] * factor;
    }
}

/* Each chunk has sums of its own. */
HELPER void multiply_panel(ARGUMENTS, idx panel, idx count, const float *v, idx v_point, float *products, idx m_point) {
    static const unsigned factors[] = {FACTORS};
    const idx stride = LESSER(64, CEIL_DIV(CHUNK_BYTES / (AH * AW * STEPS), (unsigned)CEIL_DIV(count, MR)));
    BEGIN_RUN();
    ROLLED for (idx chunk = 0; chunk < CHUNKS; chunk++) {
        const char *stored = (const char *)w + (panel * CHUNKS + chunk) * CHUNK_BYTES;
        lookahead ahead = {stored + CHUNK_BYTES, stride};
        ROLLED for (int i = 0; i < AH; i++) {
#if LEAN
            int *weights = (int *)products + CHUNKS * AH * AW * m_point;
            UNROLL for (int known = 0; known < AH; known++) if (known == i) transform_weights(FORWARD, weights, (const W_TYPE *)stored, known);
#else
            const int *weights = (const int *)stored + i * AW * POINT_WORDS;
#endif
            ROLLED for (idx point = i * AW; point < (i + 1) * AW; point++, weights += POINT_WORDS) {
                if (!LEAN) ahead.next = (const char *)(weights + POINT_WORDS);
                multiply_point(FORWARD, v + point * v_point + chunk * STEPS, count, weights, factors[point],
                               products + (chunk * AH * AW + point) * m_point, &ahead);
            }
        }
    }
    END_RUN();
}

#if !KEEPS_SUMS
HELPER void store_whole_row(ARGUMENTS, const vec *row, idx p, idx c) {
    MOVE_TO(p, c);
#define IN_ROW(j) row[j]
    STORE_SEVERAL(TW, IN_ROW, p, c, 1, LANES);
}
#endif

HELPER void transform_output(ARGUMENTS, idx patch, const float *m, idx point_stride, idx c, int n) {
    wrapping half[CHUNKS][TH][AW], in[GREATER(AH, AW)], out[GREATER(TH, TW)];
    ROLLED for (int chunk = 0; chunk < CHUNKS; chunk++, m += AH * AW * point_stride)
        ROLLED for (int j = 0; j < AW; j++) {
            UNROLL for (int i = 0; i < AH; i++) in[i] = *(const wrapping *)(m + (i * AW + j) * point_stride);
            OUTPUT_H(out, in);
            UNROLL for (int i = 0; i < TH; i++) half[chunk][i][j] = out[i];
        }
    const mask offset = *(const words *)(totals + c) * (CENTRE - ZERO_POINT);
    const idx top = PATCH_TOP(patch), left = PATCH_LEFT(patch), pixels = OW % TW ? OW - left : TW;
    ROLLED for (int i = 0; i < LESSER(TH, OH - top); i++) {
        mask sums[TW];
        UNROLL for (int j = 0; j < TW; j++) sums[j] = offset;
        ROLLED for (int chunk = 0; chunk < CHUNKS; chunk++) {
            OUTPUT_W(out, half[chunk][i]);
            UNROLL for (int j = 0; j < TW; j++) sums[j] += (mask)out[j] >> SHIFT;
        }
        const idx p = (PATCH_IMAGE(patch) * OH + top + i) * OW + left;
#if KEEPS_SUMS
        for (int j = 0; j < LESSER(TW, pixels); j++)
            for (int l = 0; l < n; l++) y[Y_AT(p + j) + (c + l) * Y_STEP] = sums[j][l];
#else
        vec row[TW];
        UNROLL for (int j = 0; j < TW; j++) row[j] = __builtin_convertvector(sums[j], vec);
        if (pixels >= TW && n == LANES) store_whole_row(FORWARD, row, p, c);
        else store_row(FORWARD, row, p, c, pixels, n);
#endif
    }
}

#include "patch_blocks.h"
