/* 1x1 convolution, grouped or not, and matmul: y[p][n] = sum over k of x[p][k] w[k][n].
 *
 *   MR, NV    the register tile, in pixels and vectors (tile.h)
 *   MC, NC    the cache blocks and their order (blocks.h)
 *   PREFETCH  fetch the next panel of weights while this one is in use
 */
#include "vector.h"
#include "tile.h"

#ifndef PLACES
#define PLACES 0
#endif
#define DEPTH K
#define BEGIN_BLOCK(first, end)

HELPER void tile(ARGUMENTS, idx p, idx origin, idx panel, const int vectors, const int channels, lookahead *ahead) {
    vec sums[MR][NV];
    const float *inputs[MR], *first = x + PANEL_GROUP(panel) * K * X_STEP + X_AT(p);
    OPAQUE(first);
    UNROLL for (int m = 0; m < MR; m++) inputs[m] = first + (EVEN_ROWS ? X_AT(m) : X_AT(p + m) - X_AT(p));
    begin_tile(FORWARD, sums, p, PANEL_CHANNEL(panel), vectors, channels);
    multiply_from(PLACES, sums, vectors, inputs, X_STEP, w + panel * K * NR, K, ahead);
    store_tile(FORWARD, sums, p, PANEL_CHANNEL(panel), vectors, channels);
}

#include "blocks.h"
