/* Winograd convolution in three passes, over patches of AH by AW pixels that each give TH by TW results.
 *
 *   z ──transform──▶ spread[point][patch][K] ──product.h──▶ gathered[point][patch][N] ──transform──▶ y
 *
 * The middle pass is a 1x1 convolution with a group for each point, which reads `spread` as its x.
 * A work-item transforms one vector of channels. With TRANSFORM_ROW it makes one row of a patch, which takes a few
 * registers where all of it takes more than a GPU has, and the table `factors` holds the matrices along the height.
 */
#include "vector.h"

#define STORE_SUMS(total, p, point, c) store_aligned(gathered + (point) * SUMS_POINT + (p) * SUMS_ROW + (c), total)

HELPER idx locate(ARGUMENTS, idx p, int m, unsigned tap, idx point) { return point * X_POINT + (p + m) * X_ROW; }

#include "product.h"

#define ACROSS CEIL_DIV(OW, TW)
#define DOWN CEIL_DIV(OH, TH)
#define EACH_COLUMN UNROLL for (int j = 0; j < AW; j++)
#define USED_OF(channels) LESSER(channels, LANES)

HELPER vec pixel(ARGUMENTS, idx at, idx iy, idx ix) {
    if ((unsigned)iy >= (unsigned)H || (unsigned)ix >= (unsigned)W) return ZERO;
    return READ_Z(at + iy * Z_H + ix * Z_W, USED_OF(K));
}
#define PIXEL(i, j) pixel(FORWARD, image * Z_N + c * Z_STEP, top - TOP + (i), left - LEFT + (j))

HELPER vec sums_at(ARGUMENTS, idx at) { return N % LANES ? VLOAD(gathered + at) : load_aligned(gathered + at); }
#define SUMS(i, j) sums_at(FORWARD, ((i) * AW + (j)) * SUMS_POINT + patch * SUMS_ROW + c)

/* Both transforms go down the columns, to the rows of `turned`, and then along each of those. */
#if TRANSFORM_ROW
#define ITEM_ROWS(count) 1
#define DOWN_COLUMNS(READ, count, TRANSFORM, matrix)                              \
    EACH_COLUMN turned[origin][j] = ZERO;                                         \
    ROLLED for (int i = 0; i < AH; i++) {                                         \
        float factor = factors[((matrix) * AH + first) * AH + i];                 \
        if (factor != 0.0f) EACH_COLUMN turned[origin][j] += factor * READ(i, j); \
    }
#else
#define ITEM_ROWS(count) (count)
#define DOWN_COLUMNS(READ, count, TRANSFORM, matrix)                  \
    EACH_COLUMN {                                                     \
        vec in[AH], out[count];                                       \
        UNROLL for (int i = 0; i < AH; i++) in[i] = READ(i, j);       \
        TRANSFORM(out, in);                                           \
        UNROLL for (int i = 0; i < count; i++) turned[i][j] = out[i]; \
    }
#endif

/* The last vector of the channels moves back to overlap its neighbour. Mesa keeps an array in memory if a helper
 * indexes it with a constant 0, so `origin` is a variable. */
#define BEGIN_TRANSFORM(count, channels)                                                                 \
    unsigned items = (count) / ITEM_ROWS(count), item = ROW_ID * SPLIT_K + (idx)get_local_id(2);         \
    idx patch = item / items, first = item % items, c = COLUMN_ID * LANES, origin = 0;                   \
    if (c >= (channels) || patch >= PIXELS) return;                                                      \
    if ((channels) % LANES) c = LESSER(c, (channels) - USED_OF(channels));                               \
    idx image = (unsigned)patch / (DOWN * ACROSS), top = (unsigned)patch / ACROSS % DOWN * TH;           \
    idx left = (unsigned)patch % ACROSS * TW;                                                            \
    vec turned[ITEM_ROWS(count)][AW]

HELPER void transform_inputs(ARGUMENTS) {
    BEGIN_TRANSFORM(AH, K);
    DOWN_COLUMNS(PIXEL, AH, INPUT_H, 0)
    UNROLL for (int i = 0; i < ITEM_ROWS(AH); i++) {
        vec out[AW];
        INPUT_W(out, turned[i]);
        EACH_COLUMN SPREAD(out[j], spread + locate(FORWARD, patch, 0, 0, (first + i) * AW + j) + c);
    }
}

HELPER void transform_sums(ARGUMENTS) {
    BEGIN_TRANSFORM(TH, N);
    DOWN_COLUMNS(SUMS, TH, OUTPUT_H, 1)
    UNROLL for (int i = 0; i < ITEM_ROWS(TH); i++) {
        idx oy = top + first + i, p = (image * OH + oy) * OW + left;
        vec out[TW];
        OUTPUT_W(out, turned[i]);
        UNROLL for (int j = 0; j < TW; j++) if (oy < OH && left + j < OW) STORE(out[j], p + j, c, USED_OF(N));
    }
}

HELPER void run(ARGUMENTS) {
    if (PASS == 0) transform_inputs(FORWARD);
    else if (PASS == 1) product(FORWARD);
    else transform_sums(FORWARD);
}
