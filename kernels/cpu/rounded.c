/* Any convolution or matmul of floats, computed in a narrow format. Each pixel's patch is rounded into `scratch` with a
 * scale of its own (rounding.h). The weights were rounded when they were packed, and their scales follow the last panel.
 * A matmul is a 1x1 convolution of an image with one column.
 *
 *   MR, NV    the register tile, in pixels and vectors, and DOT its instruction (dot.h)
 *   MC, NC    the cache blocks and their order (blocks.h)
 *   GATHERS   a patch is not one run of x, or has yet to be activated, so its floats are put together first
 *   PREFETCH  fetch the next panel of weights while this one is in use
 */
#include "vector.h"
#include "tile.h"
#include "dot.h"
#include "rounding.h"

#define COLUMNS K
#include "../common/columns.h"

#define DEPTH (PATCH / STEP_TERMS)
#define SCALING(p, origin, group) ((scaling *)(scratch + SCALINGS_AT) + ((p) - (origin)) * GROUPS + (group))
#define BEGIN_BLOCK(first, end) round_block(FORWARD, first, end)

HELPER void gather_pixel(ARGUMENTS, float *to, const float *pixel) {
#if SELECTS
    for (idx k = 0; k < K; k++) to[k] = pixel[places[k]];
#else
    ROLLED for (idx vector = 0; vector < VECTORS; vector++) {
        idx c = COLUMN_OF(vector);
        if (VECTORS > 1) OPAQUE(c); /* or the loop would become a call of memcpy */
        vec value = load(pixel + c * X_STEP, X_STEP, USED);
#if ACTIVATES
        value = op_relu(value * load(scale + c, 1, USED) + load(shift + c, 1, USED));
#endif
        store(to + c, 1, value, LANES);
    }
#endif
}

/* In the order (row, column, channel) of the window. */
HELPER void gather_patch(ARGUMENTS, float *to, const float *corner, int top, int left) {
    ROLLED for (int ky = 0; ky < KH; ky++)
        UNROLL_FEW for (int kx = 0; kx < KW; kx++, to += K) {
            const int inside = !PADDED || ((unsigned)(top + ky * DH) < H && (unsigned)(left + kx * DW) < W);
            gather_pixel(FORWARD, to, inside ? corner + (idx)ky * DH * X_H + (idx)kx * DW * X_W : zeros);
        }
}

OUTLINED void round_block(ARGUMENTS, idx first, idx end) {
    idx ox = (unsigned)first % OW, oy = (unsigned)first / OW % OH, image = (unsigned)first / (OH * OW);
    for (idx p = first; p < end; p++) {
        const int top = oy * SH - TOP, left = ox * SW - LEFT;
        ROLLED for (idx group = 0; group < GROUPS; group++) {
            const float *row = x + image * X_N + (idx)top * X_H + (idx)left * X_W + group * K * X_STEP;
            if (GATHERS) gather_patch(FORWARD, scratch + FLOATS_AT, row, top, left), row = scratch + FLOATS_AT;
            const scaling by = *SCALING(p, first, group) = measure(row, KH * KW * K);
            round_row((TERM *)scratch + (p - first) * SCRATCH_ROW + group * PATCH, PATCH, row, KH * KW * K, by);
        }
        if (++ox < OW) continue;
        ox = 0;
        if (++oy == OH) oy = 0, image++;
    }
}

HELPER void tile(ARGUMENTS, idx p, idx origin, idx panel, const int vectors, const int channels, lookahead *ahead) {
    mask sums[MR][NV];
    const TERM *patches[MR], *first = (const TERM *)scratch + (p - origin) * SCRATCH_ROW + PANEL_GROUP(panel) * PATCH;
    OPAQUE(first);
    UNROLL for (int m = 0; m < MR; m++) patches[m] = first + m * SCRATCH_ROW;
    EACH_SUM sums[m][v] = (mask){0};
    add_products(sums, vectors, patches, w + panel * DEPTH * NR, DEPTH, ahead);
    const float *steps = (const float *)(w + PANELS * DEPTH * NR) + panel * (1 + IN_BYTES) * NR;
    const scaling *by = SCALING(p, origin, PANEL_GROUP(panel));
    idx c = PANEL_CHANNEL(panel);
    MOVE_TO(p, c);
    UNROLL for (int m = 0; m < MR; m++)
        UNROLL for (int v = 0; v < vectors; v++)
            if (LANES_OF(v) > 0) {
                const vec value = rescaled(sums[m][v], steps + v * LANES, by + m * GROUPS);
                STORE(value, p + m, c + v * LANES, LANES_OF(v));
            }
}

#include "blocks.h"
