/* Any convolution or matmul of bytes, with exact sums: y[p][n] = sum over k of (x[p][k] - ZERO_POINT) w[k][n].
 *
 * The zero point is taken off afterwards, as its product with `totals`, the sum of each channel's weights. A matmul is
 * a 1x1 convolution of an image with one column.
 *
 * With NARROWS, unsigned weights are stored as signed bytes, less their channel's value in `offsets`. That is put back as
 * its product with the sum of a pixel's patch, which is found through one more panel, of ones.
 *
 *   MR, NV    the register tile, in pixels and vectors, and DOT its instruction (dot.h)
 *   MC, NC    the cache blocks and their order (blocks.h)
 *   COPIES    the input's lines, once (lines.h), or each pixel's patch
 *   UNFOLDS   each block's patches are copied first (unfold.h); else the tile reads x where it is
 *   PREFETCH  fetch the next panel of weights while this one is in use
 */
#include "vector.h"
#include "tile.h"
#include "dot.h"
#include "unfold.h"

#define DEPTH (PATCH / STEP_TERMS)

#if COPIES_LINES
#define PLANES (PLANAR ? K : 1)
#define PIXEL (PLANAR ? 1 : K)
#define LINE_STEPS (DEPTH / (KH * PLANES))

HELPER void add_window(ARGUMENTS, mask sums[MR][NV], const int vectors, idx p, idx corner, idx panel, lookahead *ahead) {
    const STEP_WEIGHTS *weights = w + panel * DEPTH * NR;
    idx steps = LINE_STEPS;
    if (steps > 1) OPAQUE(steps); /* unrolled, neighbouring windows would share values, and run out of registers */
    ROLLED for (int ky = 0; ky < KH; ky++)
        ROLLED for (idx plane = 0; plane < PLANES; plane++, weights += LINE_STEPS * NR) {
            const TERM *patches[MR], *first = (const TERM *)scratch + corner + (ky * DH * PLANES + plane) * LINE;
            OPAQUE(first);
            UNROLL for (int m = 0; m < MR; m++) patches[m] = first + m * SW * PIXEL;
            add_products(sums, vectors, patches, weights, steps, ahead);
        }
}
#else
HELPER void find_patches(ARGUMENTS, const TERM *patches[MR], idx p, idx origin, idx group) {
    const TERM *first = (const TERM *)scratch + (p - origin) * SCRATCH_ROW + group * PATCH;
    if (!UNFOLDS) first = (const TERM *)(x + ROW_AT(p) + group * K);
    OPAQUE(first);
    UNROLL for (int m = 0; m < MR; m++)
        patches[m] = first + (UNFOLDS ? m * SCRATCH_ROW : EVEN_ROWS ? ROW_AT(m) : ROW_AT(p + m) - ROW_AT(p));
}

#define SIZES(p, origin, group) \
    ((span_size *)(scratch + SIZES_AT) + (CEIL_DIV((unsigned)((p) - (origin)), MR) * GROUPS + (group)) * SIZES_ROW)
#define PATCH_SUM(p, origin, group) ((word *)(scratch + PATCH_SUMS_AT))[((p) - (origin)) * GROUPS + (group)]
#define BEGIN_BLOCK(first, end) begin_block(FORWARD, first, end)

HELPER void add_panel(ARGUMENTS, mask sums[MR][NV], const int vectors, idx p, idx origin, idx group, idx panel, lookahead *ahead) {
    const TERM *patches[MR];
    find_patches(FORWARD, patches, p, origin, group);
#if DOT_BOUNDED
    add_bounded_products(sums, vectors, patches, w + panel * DEPTH * NR, DEPTH, SIZES(p, origin, group),
                         (const span_size *)bounds + panel * SPANS, ahead);
#else
    add_products(sums, vectors, patches, w + panel * DEPTH * NR, DEPTH, ahead);
#endif
}

HELPER void begin_block(ARGUMENTS, idx origin, idx end) {
    if (UNFOLDS) unfold(FORWARD, origin, end);
#if DOT_BOUNDED || NARROWS
    ROLLED for (idx next = origin; next < end; next += MR)
        ROLLED for (idx group = 0; group < GROUPS; group++) {
            const idx p = LESSER(next, end - MR);
#if DOT_BOUNDED
            const TERM *patches[MR];
            find_patches(FORWARD, patches, p, origin, group);
            measure_spans(SIZES(p, origin, group), patches);
#endif
#if NARROWS
            mask sums[MR][NV];
            lookahead ahead = {(const char *)w, 0};
            UNROLL for (int m = 0; m < MR; m++) sums[m][0] = (mask){0};
            add_panel(FORWARD, sums, 1, p, origin, group, PANELS, &ahead);
            UNROLL for (int m = 0; m < MR; m++) PATCH_SUM(p + m, origin, group) = sums[m][0][0];
#endif
        }
#endif
}

HELPER void add_window(ARGUMENTS, mask sums[MR][NV], const int vectors, idx p, idx origin, idx panel, lookahead *ahead) {
    add_panel(FORWARD, sums, vectors, p, origin, PANEL_GROUP(panel), panel, ahead);
#if NARROWS
    EACH_SUM sums[m][v] += *(const words *)(offsets + panel * NR + v * LANES) * PATCH_SUM(p + m, origin, PANEL_GROUP(panel));
#endif
}
#endif

HELPER void tile(ARGUMENTS, idx p, idx origin, idx panel, const int vectors, const int channels, lookahead *ahead) {
    mask sums[MR][NV];
    EACH_SUM sums[m][v] = *(const words *)(totals + panel * NR + v * LANES) * (DOT_OFFSET - (ZERO_POINT + FLIP));
    add_window(FORWARD, sums, vectors, p, origin, panel, ahead);
    idx c = PANEL_CHANNEL(panel);
    MOVE_TO(p, c);
#if KEEPS_SUMS
    EACH_SUM for (int l = 0; l < LANES_OF(v); l++) y[Y_AT(p + m) + (c + v * LANES + l) * Y_STEP] = sums[m][v][l];
#else
    const int whole = __builtin_constant_p(N) ? channels / LANES : 0;
    vec values[MR * NV];
    EACH_SUM if (v < whole) values[m * whole + v] = __builtin_convertvector(sums[m][v], vec);
    else if (LANES_OF(v) > 0) STORE(__builtin_convertvector(sums[m][v], vec), p + m, c + v * LANES, LANES_OF(v));
#define VALUE_AT(i) values[i]
    if (whole) { STORE_SEVERAL(MR * whole, VALUE_AT, p, c, whole, LANES); }
#endif
}

#if COPIES_LINES
#include "lines.h"
#else
#include "blocks.h"
#endif
