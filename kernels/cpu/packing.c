/* Batches of matrix products whose operands are both computed, on the register tile of tile.h.
 *
 * A thread copies NR columns of the right operand into a panel, whatever their strides, and walks the left operand's
 * rows past it. The work is BATCH matrices by PANELS panels by TILES tiles, and a piece is a run of it in that order.
 */
#include "vector.h"
#define PREFETCH 0
#define GROUPS 1
#include "tile.h"

#define TILES CEIL_DIV(M, MR)

HELPER void tiles(ARGUMENTS, idx batch, idx c, idx first, idx end, const int vectors, const int channels) {
    const float *right = z + Z_AT(batch) + c * Z_STEP;
#ifdef TURNS_PANELS
    if (Z_K == 1 && K >= LANES && channels % LANES == 0)
        ROLLED for (int v = 0; v < vectors; v++)
            for (idx first = 0; first < K; first += LANES) {
                const idx k = LESSER(first, K - LANES);
                vec lines[LANES];
                UNROLL for (int l = 0; l < LANES; l++) lines[l] = load(right + (v * LANES + l) * Z_STEP + k, 1, LANES);
                transpose(lines);
                UNROLL for (int l = 0; l < LANES; l++) store(scratch + (k + l) * NR + v * LANES, 1, lines[l], LANES);
            }
    else
#endif
    for (idx k = 0; k < K; k++)
        UNROLL for (int v = 0; v < vectors; v++) {
            vec value = LANES_OF(v) > 0 ? load(right + k * Z_K + v * LANES * Z_STEP, Z_STEP, LANES_OF(v)) : ZERO;
            store(scratch + k * NR + v * LANES, 1, value, LANES);
        }
    for (idx tile = first; tile < end; tile++) {
        idx p = batch * M + LESSER(tile * MR, M - MR);
        const float *inputs[MR], *left = x + X_AT(p);
        OPAQUE(left);
        UNROLL for (int m = 0; m < MR; m++) inputs[m] = left + m * X_M;
        vec sums[MR][NV];
        begin_tile(FORWARD, sums, p, c, vectors, channels);
        multiply(sums, vectors, inputs, X_STEP, scratch, K, (lookahead *)0);
        store_tile(FORWARD, sums, p, c, vectors, channels);
    }
}

HELPER void run(ARGUMENTS, int piece, int pieces) {
    idx first = share(BATCH * PANELS * TILES, piece, pieces), end = share(BATCH * PANELS * TILES, piece + 1, pieces);
    for (idx job = first / TILES; job * TILES < end; job++) {
        idx panel = job % PANELS, from = GREATER(first - job * TILES, 0), to = LESSER(end - job * TILES, TILES);
        if (IS_NARROW(panel)) tiles(FORWARD, job / PANELS, panel * NR, from, to, NARROW_VECTORS, N % NR);
        else tiles(FORWARD, job / PANELS, panel * NR, from, to, NV, NR);
    }
}
