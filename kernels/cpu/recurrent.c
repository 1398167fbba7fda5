/* The sequential part of an LSTM, a GRU or an RNN. Each direction of each sequence runs on one thread, with no
 * synchronisation.
 *
 * A tile is NV vectors of hidden units, with all the gates of each; the weights are [direction][tile][k][gate][NR].
 * Tiles are walked up on even steps and down on odd ones: weights that nearly fit in L2 are then mostly found there.
 */
#include "vector.h"

#define NR (NV * LANES)
#define TILES CEIL_DIV(HIDDEN, NR)
#define PADDED_HIDDEN (TILES * NR)
#include "../common/cells.h"

HELPER void tile(ARGUMENTS, const int pass, idx job, idx step, idx t) {
#ifdef NARROW_WEIGHTS
    const signed char *weights = w + (job / BATCH * TILES + t) * HIDDEN * GATES * NR;
    const float *h = STATE(step);
#define load load_int8
#else
    const float *weights = w + (job / BATCH * TILES + t) * HIDDEN * GATES * NR, *h = pass ? RESET_STATE : STATE(step);
#endif
    vec sums[NV][4];
    UNROLL for (int g = 0; g < 4; g++) UNROLL for (int v = 0; v < NV; v++) sums[v][g] = ZERO;
#ifdef __aarch64__ /* all of a step's loads come first, since a little core would wait for each */
    ROLLED for (idx k = 0; k < HIDDEN; k++) {
        vec row[NV][4];
        float state = h[k];
        PINNED(state);
        UNROLL for (int g = 0; g < 4; g++) UNROLL for (int v = 0; v < NV; v++) if (IN_PASS(g, pass)) {
            row[v][g] = load(weights + (k * GATES + g) * NR + v * LANES, 1, LANES);
            if (2 * GATES * NV < 32) PINNED(row[v][g]);
        }
        UNROLL for (int g = 0; g < 4; g++) UNROLL for (int v = 0; v < NV; v++) if (IN_PASS(g, pass))
            __asm__ volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sums[v][g]) : "w"(row[v][g]), "w"(state));
    }
#else
    ROLLED for (idx k = 0; k < HIDDEN; k++)
        UNROLL for (int g = 0; g < 4; g++)
            UNROLL for (int v = 0; v < NV; v++)
                if (IN_PASS(g, pass)) sums[v][g] += h[k] * load(weights + (k * GATES + g) * NR + v * LANES, 1, LANES);
#endif
    UNROLL for (int v = 0; v < NV; v++) {
        idx u = t * NR + v * LANES;
        int n = HIDDEN % NR ? LESSER(LANES, HIDDEN - u) : LANES;
        if (n > 0) advance(FORWARD, sums[v], pass, job, step, u, n);
    }
}

HELPER void run(ARGUMENTS, int piece, int pieces) {
    for (idx job = share(DIRECTIONS * BATCH, piece, pieces); job < share(DIRECTIONS * BATCH, piece + 1, pieces); job++) {
        for (idx u = 0; u < PADDED_HIDDEN; u++) begin_unit(FORWARD, job, u);
        for (idx step = 0; step < STEPS; step++) {
            for (idx i = 0; i < TILES; i++) tile(FORWARD, 0, job, step, step % 2 ? TILES - 1 - i : i);
            if (RESETS_FIRST)
                for (idx t = 0; t < TILES; t++) tile(FORWARD, 1, job, step, t);
        }
    }
}
