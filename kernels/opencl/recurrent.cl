/* The sequential part of an LSTM, a GRU or an RNN. One work-group runs one direction of one sequence through all its
 * steps, with the states in local memory and a barrier between passes. A work-item takes vectors of hidden units, with
 * all their gates, and SPLIT_K of them (the group's third dimension) share the terms of those sums. The weights are
 * [direction][k][gate][PADDED_HIDDEN], so that neighbouring work-items read neighbouring vectors.
 */
#include "vector.h"

#define PADDED_HIDDEN (CEIL_DIV(HIDDEN, LANES) * LANES)
#include "../common/cells.h"

#define PART (SPLIT_K > 1 ? (idx)get_local_id(2) : 0)
#define EACH_UNIT for (idx u = get_local_id(0) * LANES; u < HIDDEN; u += get_local_size(0) * LANES)
#define EACH_GATE UNROLL for (int g = 0; g < 4; g++) if (IN_PASS(g, pass))
#define CLEAR_SUMS vec sums[4]; UNROLL for (int g = 0; g < 4; g++) sums[g] = ZERO
#define PARTIAL(part) (scratch + (4 + (part) * GATES + g) * PADDED_HIDDEN + u)

HELPER void units(ARGUMENTS, const int pass, idx job, idx step) {
    __local const float *h = pass ? RESET_STATE : STATE(step);
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_UNIT {
        CLEAR_SUMS;
        for (idx k = PART; k < HIDDEN; k += SPLIT_K)
            EACH_GATE sums[g] += h[k] * READ_W(((job / BATCH * HIDDEN + k) * GATES + g) * PADDED_HIDDEN + u, LANES);
#if SPLIT_K > 1
        EACH_GATE VSTORE(sums[g], PARTIAL(PART));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (!PART) EACH_UNIT {
        CLEAR_SUMS;
        for (int part = 0; part < SPLIT_K; part++) EACH_GATE sums[g] += VLOAD(PARTIAL(part));
#endif
        advance(FORWARD, sums, pass, job, step, u, HIDDEN % LANES ? LESSER(LANES, HIDDEN - u) : LANES);
    }
}

HELPER void run(ARGUMENTS) {
    idx job = get_global_id(1);
    if (!PART) for (idx u = get_local_id(0); u < PADDED_HIDDEN; u += get_local_size(0)) begin_unit(FORWARD, job, u);
    for (idx step = 0; step < STEPS; step++) {
        units(FORWARD, 0, job, step);
        if (RESETS_FIRST) units(FORWARD, 1, job, step);
    }
}
