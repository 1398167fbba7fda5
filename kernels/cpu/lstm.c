/* The sequential part of an LSTM. Each direction of each sequence runs on one thread, with no synchronisation.
 *
 * A tile is NV vectors of hidden units, with the four gates of each; the weights are [direction][tile][k][gate][NR].
 * Tiles are walked up on even steps and down on odd ones: weights that nearly fit in L2 are then mostly found there.
 */
#include "vector.h"

#define NR (NV * LANES)
#define TILES CEIL_DIV(HIDDEN, NR)
#define PADDED_HIDDEN (TILES * NR)

HELPER void tile(ARGUMENTS, const float *weights, idx p, idx direction, idx unit, const float *h, float *next, float *cell) {
    vec gates[4][NV];
    UNROLL for (int g = 0; g < 4; g++) UNROLL for (int v = 0; v < NV; v++) gates[g][v] = ZERO;
    ROLLED for (idx k = 0; k < HIDDEN; k++)
        UNROLL for (int g = 0; g < 4; g++)
            UNROLL for (int v = 0; v < NV; v++) gates[g][v] += h[k] * load(weights + (k * 4 + g) * NR + v * LANES, 1, LANES);
    UNROLL for (int v = 0; v < NV; v++) {
        idx u = unit + v * LANES;
        int n = HIDDEN % NR ? LESSER(LANES, HIDDEN - u) : LANES;
        if (n <= 0) break;
        UNROLL for (int g = 0; g < 4; g++) gates[g][v] += READ_X(X_AT(p) + ((direction * 4 + g) * HIDDEN + u) * X_STEP, n);
        vec c = op_sigmoid(gates[1][v]) * load(cell + u, 1, LANES) + op_sigmoid(gates[0][v]) * vtanh(gates[2][v]);
        vec out = op_sigmoid(gates[3][v]) * vtanh(c);
        store(cell + u, 1, c, LANES);
        store(next + u, 1, out, LANES);
        STORE(out, p, direction * HIDDEN + u, n);
    }
}

HELPER void run(ARGUMENTS, int piece, int pieces) {
    for (idx job = share(DIRECTIONS * BATCH, piece, pieces); job < share(DIRECTIONS * BATCH, piece + 1, pieces); job++) {
        idx direction = job / BATCH;
        float *cell = scratch + 2 * PADDED_HIDDEN;
        for (idx u = 0; u < PADDED_HIDDEN; u++) {
            scratch[u] = u < HIDDEN ? states[STATES_AT(job) + u * STATES_STEP] : 0;
            cell[u] = u < HIDDEN ? states[STATES_AT(DIRECTIONS * BATCH + job) + u * STATES_STEP] : 0;
        }
        for (idx step = 0; step < STEPS; step++) {
            idx p = (direction == BACKWARD ? STEPS - 1 - step : step) * BATCH + job % BATCH;
            float *h = scratch + step % 2 * PADDED_HIDDEN, *next = scratch + (step + 1) % 2 * PADDED_HIDDEN;
            for (idx i = 0; i < TILES; i++) {
                idx t = step % 2 ? TILES - 1 - i : i;
                tile(FORWARD, w + (direction * TILES + t) * HIDDEN * 4 * NR, p, direction, t * NR, h, next, cell);
            }
        }
    }
}
