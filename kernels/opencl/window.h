/* A window that slides over each channel alone, as in common/window.h. A work-item computes MR neighbouring pixels of a
 * row, for one vector of channels. Each of the SPAN inputs is loaded once, and goes to every pixel that sees it.
 *
 * Only the columns that can fall in the padding are tested, and without a branch, so that a GPU has all of a row's loads
 * under way at once. The input is a buffer, an image over it, or with X_PLANE a 2D image of its rows, whose border is a
 * padding of zeros. Pointers move to the tile, so that each address is one of them and a constant.
 *
 * The including file defines BEGIN, WEIGHT, COMBINE and END, and PADS_WITH_ZEROS unless it takes a maximum.
 */
#include "../common/columns.h"
#ifdef ROUNDS_BRANCHES
#include "../common/rounded_branch.h"
#endif

#define TILES CEIL_DIV(OW, MR)
#define SPAN ((MR - 1) * SW + (KW - 1) * WIDEST_DW + 1)
#define EACH_PIXEL UNROLL for (int m = 0; m < MR; m++)

/* The input j columns into a tile that begins at column `left`, where a row's first tile begins at `-before`. */
HELPER vec input(ARGUMENTS, idx image, idx iy, idx left, idx before, int j, idx c) {
    const int is_inside = (j >= before || left + j >= 0) && ((OW - MR) * SW - before + j < W || left + j < W);
#if X_PLANE
    const vec value = READ_VECTOR_TEXEL(x, nearest, (int2)((left + j) * (X_W / 4) + (c >> 2), image * H + iy));
    if (PADS_WITH_ZEROS) return value;
#else
    const idx start = image * X_N + iy * X_H + left * X_W + c * X_STEP, step = is_inside ? j : -left;
#if X_IMAGE
    const vec value = READ_TEXELS(x, ((x_offset + start) >> 2) + step * (X_W / 4));
#else
    x += start;
    const vec value = READ_X(step * X_W, USED);
#endif
#endif
    return is_inside ? value : splat(PADS_WITH_ZEROS ? 0.0f : -INFINITY);
}

HELPER vec weight_of(ARGUMENTS, idx row, int kx, idx c) {
#ifdef W_ROW
    w += row * KW * W_ROW + c;
#endif
    return WEIGHT(kx, 0);
}

HELPER void branch(ARGUMENTS, vec *sums, const int b, idx row, idx ox, idx c) {
    const idx image = ROWS > OH ? (idx)((unsigned)row / OH) : 0, oy = row - image * OH, before = LEFT(b), apart = DW(b);
    idx p = row * OW + ox, left = ox * SW - before, column = b * COLUMNS + c;
    MOVE_TO(p, column);
#ifdef ROUNDS_BRANCHES
    vec earlier[MR];
    EACH_PIXEL earlier[m] = b ? sums[m] : ZERO, sums[m] = ZERO;
#endif
    if (b == 0 || !CUMULATIVE) EACH_PIXEL sums[m] = BEGIN(p + m, column);
    ROLLED for (int ky = 0; ky < KH; ky++) {
        const idx iy = oy * SH - TOP(b) + ky * DH(b);
        if (iy < 0 || iy >= H) continue;
#if SPAN <= MOST_UNROLLED
        vec values[SPAN];
        UNROLL for (int j = 0; j < SPAN; j++) values[j] = input(FORWARD, image, iy, left, before, j, c);
        UNROLL for (int kx = 0; kx < KW; kx++) {
            const vec weight = weight_of(FORWARD, b * KH + ky, kx, c);
            EACH_PIXEL sums[m] = COMBINE(sums[m], values[m * SW + kx * apart], weight);
        }
#else
        for (int kx = 0; kx < KW; kx++) {
            const vec weight = weight_of(FORWARD, b * KH + ky, kx, c);
            EACH_PIXEL sums[m] = COMBINE(sums[m], input(FORWARD, image, iy, left, before, m * SW + kx * apart, c), weight);
        }
#endif
    }
#ifdef ROUNDS_BRANCHES
    round_branch(FORWARD, sums, earlier, b, c);
#endif
    EACH_PIXEL STORE(END(sums[m], oy, ox + m), p + m, column, USED);
}

#define BRANCH(b) branch(FORWARD, sums, b, row, ox, c);

HELPER void run(ARGUMENTS) {
    const idx vector = COLUMN_ID, tile = ROW_ID;
    if (vector >= VECTORS || tile >= ROWS * TILES) return;
    const idx row = (unsigned)tile / TILES, ox = LESSER((tile - row * TILES) * MR, OW - MR), c = COLUMN_OF(vector);
    vec sums[MR];
    EACH_BRANCH
}
