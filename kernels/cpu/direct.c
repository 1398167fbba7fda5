/* Any convolution, as a product whose rows are found by pointer.
 *
 * For each tap of the window, each of the tile's MR pixels points at the input that it sees, or at `zeros` in the
 * padding. Tiles therefore run across the ends of rows, and nothing is copied. Tunables are those of pointwise.c.
 */
#include "vector.h"
#include "tile.h"

#define DEPTH (KH * KW * K)
#define BEGIN_BLOCK(first, end)

HELPER void tile(ARGUMENTS, idx p, idx origin, idx panel, const int vectors, const int channels, lookahead *ahead) {
    vec sums[MR][NV];
    const float *corner[MR], *weights = w + panel * DEPTH * NR;
    int top[MR], left[MR];
    ROLLED for (int m = 0; m < MR; m++) {
        unsigned pixel = p + m;
        top[m] = pixel / OW % OH * SH - TOP;
        left[m] = pixel % OW * SW - LEFT;
        corner[m] = x + (idx)(pixel / (OH * OW)) * X_N + (idx)top[m] * X_H + (idx)left[m] * X_W;
        corner[m] += PANEL_GROUP(panel) * K * X_STEP;
    }
    begin_tile(FORWARD, sums, p, PANEL_CHANNEL(panel), vectors, channels);
    ROLLED for (int dy = 0; dy < KH * DH; dy += DH)
        ROLLED for (int dx = 0; dx < KW * DW; dx += DW, weights += K * NR) {
            const float *inputs[MR];
            UNROLL for (int m = 0; m < MR; m++) {
                int inside = !PADDED | (((unsigned)(top[m] + dy) < H) & ((unsigned)(left[m] + dx) < W));
                inputs[m] = inside ? corner[m] + (idx)dy * X_H + (idx)dx * X_W : zeros;
            }
            multiply(sums, vectors, inputs, X_STEP, weights, K, ahead);
        }
    store_tile(FORWARD, sums, p, PANEL_CHANNEL(panel), vectors, channels);
}

#include "blocks.h"
