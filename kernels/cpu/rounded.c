/* Any convolution or matmul of floats, computed in a narrow format. A block of the input is rounded into `scratch`
 * (rounding.h). The weights were rounded when they were packed, and their scales follow the last panel. A matmul is a
 * 1x1 convolution of an image with one column.
 *
 *   MR, NV    the register tile, in pixels and vectors, and DOT its instruction (dot.h)
 *   MC, NC    the cache blocks and their order (blocks.h)
 *   COPIES    each pixel's patch, with a scale of its own, or the input's lines, once, with a scale for a band (lines.h)
 *   GATHERS   a patch is not one run of x, or has yet to be activated, so its floats are put together first
 *   SPLITS    each factor is the sum of two terms of bf16, and of their four products all but the least are taken
 *   PREFETCH  fetch the next panel of weights while this one is in use
 *
 * The tile reads RUNS runs of PATCH terms: a whole patch, or each row of the window.
 */
#include "vector.h"
#include "tile.h"
#include "dot.h"
#include "rounding.h"

#define COLUMNS K
#include "../common/columns.h"

#define RUNS (COPIES_LINES ? KH : 1)
#define RUN_STEPS (PATCH / STEP_TERMS)
#define DEPTH ((1 + SPLITS) * RUNS * RUN_STEPS)
#define SCALINGS ((scaling *)(scratch + SCALINGS_AT))

/* It may write up to a vector past the pixel's K floats. */
HELPER void gather_pixel(ARGUMENTS, float *to, const float *pixel) {
#if SELECTS
    for (idx k = 0; k < K; k++) to[k] = pixel[places[k]];
#else
    UNROLL_FEW for (idx vector = 0; vector < VECTORS; vector++) {
        idx c = COLUMN_OF(vector);
        if (VECTORS > 4) OPAQUE(c); /* or the loop would become a call of memcpy */
        vec value = load(pixel + c * X_STEP, X_STEP, USED);
#if ACTIVATES
        value = op_relu(value * load(scale + c, 1, USED) + load(shift + c, 1, USED));
#endif
        store(to + c, 1, value, LANES);
    }
#endif
}

HELPER void round_parts(ARGUMENTS, TERM *to, idx length, const float *row, idx count, scaling by) {
    round_row(to, length, row, count, by, 0);
    if (SPLITS) round_row(to + RESTS_AT, length, row, count, by, 1);
}

#if COPIES_LINES
#define PLANES 1
#define PIXEL K
#define PIXEL_TERMS (SW * K)
#define PIXEL_SCALINGS 0
#define FIRST_TERM(p, corner, group) (corner)
#define FIRST_SCALING(p, corner, group) 0

HELPER void clear(float *to, idx count) {
    ROLLED for (idx at = 0; at < count; at += LANES) {
        OPAQUE(at); /* or the loop would become a call of memset */
        store(to + at, 1, ZERO, LANES);
    }
}

OUTLINED void copy_lines(ARGUMENTS, idx image, idx top, idx count) {
    float *floats = scratch + FLOATS_AT, *line = floats;
    range seen = {0};
    for (idx iy = top; iy < top + count; iy++, line += LINE) {
        if (iy < 0 || iy >= H) {
            clear(line, LINE);
            continue;
        }
        clear(line, LEFT * K);
        ROLLED for (idx ix = 0; ix < W; ix++) gather_pixel(FORWARD, line + (LEFT + ix) * K, x + image * X_N + iy * X_H + ix * X_W);
        clear(line + (LEFT + W) * K, LINE - (LEFT + W) * K);
        if (IS_SCALED) widen_range(&seen, line, LINE);
    }
    const scaling by = *SCALINGS = of_range(&seen, KH * KW * K);
    for (idx at = 0; at < count * LINE; at += LINE) round_parts(FORWARD, (TERM *)scratch + at, LINE, floats + at, LINE, by);
}
#else
#define PIXEL_TERMS SCRATCH_ROW
#define PIXEL_SCALINGS GROUPS
#define FIRST_TERM(p, origin, group) (((p) - (origin)) * SCRATCH_ROW + (group) * PATCH)
#define FIRST_SCALING(p, origin, group) (((p) - (origin)) * GROUPS + (group))
#define BEGIN_BLOCK(first, end) round_block(FORWARD, first, end)

/* In the order (row, column, channel) of the window. */
HELPER void gather_patch(ARGUMENTS, float *to, const float *corner, int top, int left) {
    ROLLED for (int ky = 0; ky < KH; ky++)
        ROLLED for (int kx = 0; kx < KW; kx++, to += K) {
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
            const scaling by = SCALINGS[FIRST_SCALING(p, first, group)] = measure(row, KH * KW * K);
            round_parts(FORWARD, (TERM *)scratch + FIRST_TERM(p, first, group), PATCH, row, KH * KW * K, by);
        }
        if (++ox < OW) continue;
        ox = 0;
        if (++oy == OH) oy = 0, image++;
    }
}
#endif

HELPER void tile(ARGUMENTS, idx p, idx origin, idx panel, const int vectors, const int channels, lookahead *ahead) {
    mask sums[MR][NV];
    idx steps = RUN_STEPS;
    if (COPIES_LINES) OPAQUE(steps); /* unrolled, neighbouring windows would share values, and run out of registers */
    EACH_SUM sums[m][v] = (mask){0};
    ROLLED for (int part = 0; part < 1 + 2 * SPLITS; part++)
        ROLLED for (int at = 0; at < RUNS; at++) {
            const TERM *patches[MR], *first = (const TERM *)scratch + FIRST_TERM(p, origin, PANEL_GROUP(panel));
            first += at * DH * LINE + (part == 1) * RESTS_AT;
            OPAQUE(first);
            UNROLL for (int m = 0; m < MR; m++) patches[m] = first + m * PIXEL_TERMS;
            add_products(sums, vectors, patches, w + (panel * DEPTH + ((part == 2) * RUNS + at) * RUN_STEPS) * NR, steps, ahead);
        }
    const float *scales = (const float *)(w + PANELS * DEPTH * NR) + panel * (1 + IN_BYTES) * NR;
    const scaling *by = SCALINGS + FIRST_SCALING(p, origin, PANEL_GROUP(panel));
    idx c = PANEL_CHANNEL(panel);
    __asm__ volatile("" : "+r"(scales), "+r"(c)); /* or gcc would load scales and biases first, and spill weights for them */
    MOVE_TO(p, c);
    UNROLL for (int m = 0; m < MR; m++)
        UNROLL for (int v = 0; v < vectors; v++)
            if (LANES_OF(v) > 0) {
                const vec value = rescaled(sums[m][v], scales + v * LANES, by + m * PIXEL_SCALINGS);
                STORE(value, p + m, c + v * LANES, LANES_OF(v));
            }
}

#if COPIES_LINES
#define ROUNDS
#include "lines.h"
#else
#include "blocks.h"
#endif
