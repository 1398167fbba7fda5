/* Matmul and convolution by Winograd's inner product (paired_tile.h). A block of rows is scaled into the scratch.
 *
 * Tunables are as in pointwise.c. With ACTIVATES the input is relu(x * scale + shift).
 */
#include "vector.h"
#include "tile.h"
#include "scaled_layer.h"
#include "paired_tile.h"

#define TILE_AT(rows) (scratch + CEIL_DIV((unsigned)(rows), MR) * MR * (idx)((ROW_SCALE / CHUNK + 1) * CHUNK))
#define BEGIN_BLOCK(first, end) \
    for (idx p = first; p < end; p += MR) scale_rows(FORWARD, LESSER(p, end - MR), TILE_AT(p - first), w + PANELS * DEPTH * NR)

HELPER void tile(ARGUMENTS, idx p, idx origin, idx panel, const int vectors, const int channels, lookahead *ahead) {
    vec sums[MR][NV];
    multiply_scaled(FORWARD, sums, vectors, TILE_AT(p - origin), w + panel * DEPTH * NR, ahead);
    finish_tile(FORWARD, sums, p, panel * NR, vectors, channels);
}

#include "blocks.h"
