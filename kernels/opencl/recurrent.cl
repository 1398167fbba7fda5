/* The sequential part of an LSTM, a GRU or an RNN. One work-group runs one direction of one sequence through all its
 * steps, with the states in local memory and a barrier between passes. A work-item takes vectors of hidden units, with
 * all their gates. The weights are [direction][k][gate][PADDED_HIDDEN], so that neighbouring work-items read
 * neighbouring vectors.
 */
#include "vector.h"

#define PADDED_HIDDEN (CEIL_DIV(HIDDEN, LANES) * LANES)
#include "../common/cells.h"

HELPER void units(ARGUMENTS, const int pass, idx job, idx step) {
    __local const float *h = pass ? RESET_STATE : STATE(step);
    for (idx u = get_local_id(0) * LANES; u < HIDDEN; u += get_local_size(0) * LANES) {
        vec sums[4] = {ZERO, ZERO, ZERO, ZERO};
        for (idx k = 0; k < HIDDEN; k++)
            UNROLL for (int g = 0; g < 4; g++)
                if (IN_PASS(g, pass))
                    sums[g] += h[k] * READ_W(((job / BATCH * HIDDEN + k) * GATES + g) * PADDED_HIDDEN + u, LANES);
        advance(FORWARD, sums, pass, job, step, u, HIDDEN % LANES ? LESSER(LANES, HIDDEN - u) : LANES);
    }
}

HELPER void run(ARGUMENTS) {
    idx job = get_global_id(1);
    for (idx u = get_local_id(0); u < PADDED_HIDDEN; u += get_local_size(0)) begin_unit(FORWARD, job, u);
    for (idx step = 0; step < STEPS; step++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        units(FORWARD, 0, job, step);
        if (RESETS_FIRST) {
            barrier(CLK_LOCAL_MEM_FENCE);
            units(FORWARD, 1, job, step);
        }
    }
}
