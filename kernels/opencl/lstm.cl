/* The sequential part of an LSTM. One work-group runs one direction of one sequence through all its steps, with the
 * states in local memory and a barrier between steps. A work-item takes vectors of hidden units, with their four gates.
 * The weights are [direction][k][gate][PADDED_HIDDEN], so that neighbouring work-items read neighbouring vectors.
 */
#include "vector.h"

#define PADDED_HIDDEN (CEIL_DIV(HIDDEN, LANES) * LANES)

HELPER void run(ARGUMENTS) {
    idx job = get_global_id(1), direction = job / BATCH, first = get_local_id(0), items = get_local_size(0);
    __local float *cell = scratch + 2 * PADDED_HIDDEN;
    for (idx u = first; u < PADDED_HIDDEN; u += items) {
        scratch[u] = u < HIDDEN ? states[STATES_AT(job) + u * STATES_STEP] : 0.0f;
        cell[u] = u < HIDDEN ? states[STATES_AT(DIRECTIONS * BATCH + job) + u * STATES_STEP] : 0.0f;
    }
    for (idx step = 0; step < STEPS; step++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        idx p = (direction == BACKWARD ? STEPS - 1 - step : step) * BATCH + job % BATCH;
        __local float *h = scratch + step % 2 * PADDED_HIDDEN, *next = scratch + (step + 1) % 2 * PADDED_HIDDEN;
        for (idx u = first * LANES; u < HIDDEN; u += items * LANES) {
            int n = HIDDEN % LANES ? LESSER(LANES, HIDDEN - u) : LANES;
            vec gates[4];
            UNROLL for (int g = 0; g < 4; g++) gates[g] = READ_X(X_AT(p) + ((direction * 4 + g) * HIDDEN + u) * X_STEP, n);
            for (idx k = 0; k < HIDDEN; k++)
                UNROLL for (int g = 0; g < 4; g++)
                    gates[g] += h[k] * READ_W(((direction * HIDDEN + k) * 4 + g) * PADDED_HIDDEN + u, LANES);
            vec c = op_sigmoid(gates[1]) * VLOAD(cell + u) + op_sigmoid(gates[0]) * vtanh(gates[2]);
            vec out = op_sigmoid(gates[3]) * vtanh(c);
            VSTORE(c, cell + u);
            VSTORE(out, next + u);
            STORE(out, p, direction * HIDDEN + u, n);
        }
    }
}
