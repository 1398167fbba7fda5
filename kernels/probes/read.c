/* Reads and nothing else: the roof that memory sets. With no vectors to read, it shows what a launch costs.
 * One stream keeps too few lines in flight, so each thread reads four parts of its share side by side. */
#include "../cpu/vector.h"

HELPER void run(ARGUMENTS, int piece, int pieces) {
    vec sums[4] = {0};
    idx length = VECTORS / 4 / pieces;
    const float *own = x + 4 * piece * length * LANES;
    for (idx at = 0; at < length; at++)
        UNROLL for (int i = 0; i < 4; i++) sums[i] += load(own + (i * length + at) * LANES, 1, LANES);
    store(scratch, 1, sums[0] + sums[1] + sums[2] + sums[3], LANES);
}
