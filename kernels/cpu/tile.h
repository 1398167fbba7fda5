/* The register tile behind every product: MR pixels by NV vectors of output channels.
 *
 * A step loads NV vectors of weights, broadcasts MR inputs and does MR * NV multiply-adds, so the tile takes
 * MR * NV + NV + 1 registers. Two FMA pipes of latency 4 need at least 8 independent sums. Arm has tile_arm.h.
 *
 * Weights are packed as panels of NR channels, in the order that they are read: [panel][depth][NR].
 */
#define NR (NV * LANES)
#define EACH_SUM UNROLL for (int v = 0; v < vectors; v++) UNROLL for (int m = 0; m < MR; m++)

/* Lines to fetch into L2 while multiplying, so that weights arrive from memory before their turn. */
typedef struct {
    const char *next;
    idx stride;
} lookahead;

/* Takes k through the two halves of a depth in turn. Memory serves two streams faster than one, prefetched or not. */
#define IN_TWO_STREAMS(k, depth, unit)                                                       \
    ROLLED for (idx pair = 0, half = CEIL_DIV(depth, 2 * (unit)) * (unit); pair < half; pair += (unit)) \
        UNROLL for (idx side = 0, k = pair; side < 2; side++, k += half)                     \
            if (k < (depth))

/* Input k is `step` after input k - 1, or where `table` says, if there is one. */
#ifdef __aarch64__
#define TALLEST MR
#define FETCHES_AHEAD PREFETCH
#include "tile_arm.h"

HELPER void multiply_from(const int *table, vec sums[MR][NV], const int vectors, const float *const inputs[MR], idx step,
                          const float *weights, idx depth, lookahead *ahead) {
    factors_at from = {.table = table, .step = step, .weights = weights, .pitch = NR};
    UNROLL for (int m = 0; m < MR; m++) from.inputs[m] = inputs[m];
    if (PREFETCH) from.fetched = ahead->next, from.stride = ahead->stride;
    add_steps(sums, MR, vectors, &from, depth, !__builtin_constant_p(!table) || table);
    if (PREFETCH) ahead->next = from.fetched;
}
#else
HELPER void multiply_from(const int *table, vec sums[MR][NV], const int vectors, const float *const inputs[MR], idx step,
                          const float *weights, idx depth, lookahead *ahead) {
#ifdef TWO_STREAMS
    IN_TWO_STREAMS(k, depth, 1)
#else
    ROLLED for (idx k = 0; k < depth; k++)
#endif
    {
        vec row[NV];
        UNROLL for (int v = 0; v < vectors; v++) row[v] = load(weights + k * NR + v * LANES, 1, LANES);
        if (PREFETCH) __builtin_prefetch(ahead->next, 0, 2), ahead->next += ahead->stride;
        UNROLL for (int m = 0; m < MR; m++) {
            vec value = splat(inputs[m][__builtin_constant_p(!table) && !table ? k * step : table[k]]);
            UNROLL for (int v = 0; v < vectors; v++) sums[m][v] += value * row[v];
        }
    }
}
#endif

#define multiply(...) multiply_from(0, __VA_ARGS__)

/* Each of the GROUPS has N output channels, so its last panel may be narrower than NR. */
#define GROUP_PANELS CEIL_DIV(N, NR)
#define PANELS (GROUPS * GROUP_PANELS)
#define PANEL_GROUP(panel) ((unsigned)(panel) / GROUP_PANELS)
#define PANEL_CHANNEL(panel) (PANEL_GROUP(panel) * N + (unsigned)(panel) % GROUP_PANELS * NR)
#define IS_NARROW(panel) (N % NR && (unsigned)(panel) % GROUP_PANELS == GROUP_PANELS - 1)
#define NARROW_VECTORS (__builtin_constant_p(N) ? CEIL_DIV(N % NR, LANES) : NV)
#define LANES_OF(v) LESSER(LANES, channels - (v) * LANES)

HELPER void begin_tile(ARGUMENTS, vec sums[MR][NV], idx p, idx c, const int vectors, const int channels) {
    MOVE_TO(p, c);
    EACH_SUM sums[m][v] = LANES_OF(v) > 0 ? START(p + m, c + v * LANES, LANES_OF(v)) : ZERO;
}

HELPER void store_tile(ARGUMENTS, vec sums[MR][NV], idx p, idx c, const int vectors, const int channels) {
    MOVE_TO(p, c);
    EACH_SUM if (LANES_OF(v) > 0) STORE(sums[m][v], p + m, c + v * LANES, LANES_OF(v));
}
