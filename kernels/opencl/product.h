/* Convolution as a product. A work-item sums MR pixels by NV vectors of output channels over TAPS * K steps.
 *
 *   KV       input channels per load: 1, or a slice of 4
 *   SPLIT_K  work-items of a group (its third dimension) that share one tile's sum and meet in local memory; late
 *            layers have too few outputs to fill a GPU otherwise
 *   STAGE    steps of both factors that the work-group copies to local memory at a time; 0 reads them where they are
 *   BROADCAST  the work-items of a subgroup, whose pixels are the same, each load one slice and pass it to the others
 *   PREFETCH   on a processor, fetch the next panel of weights while this one is in use
 *   MATH     single, or half: products and short sums in halves, which mobile GPUs do twice as fast
 *   KEEPS_SUMS  the result is a product of bytes as it stands, so the sums are integers
 *
 * The tile is one function, since some GPUs' compilers keep an array in memory once it is passed to another.
 */
#define NR (NV * LANES)
#define GROUP_PANELS CEIL_DIV(N, NR)
#define LANES_FROM(column) (N % LANES ? LESSER(LANES, N - (column)) : LANES)
#include "factors.h"

#define TILES CEIL_DIV(PIXELS, MR)
#define EACH_PIXEL UNROLL for (int m = 0; m < MR; m++)
#define EACH_VECTOR UNROLL for (int v = 0; v < NV; v++)
#define EACH_SUM EACH_PIXEL EACH_VECTOR
#define LOCAL_COLUMN (idx) get_local_id(COLUMN_DIMENSION)
#define LOCAL_ROW (idx) get_local_id(1 - COLUMN_DIMENSION)

#if STAGE || BROADCAST /* a work-group shares its inputs, so it keeps to one of the layer's groups */
#define GRID_PANELS (CEIL_DIV(GROUP_PANELS, GROUP_COLUMNS) * GROUP_COLUMNS)
#else
#define GRID_PANELS GROUP_PANELS
#endif

#if BROADCAST && HAS_SUBGROUPS && (defined(cl_intel_subgroups) || defined(cl_khr_subgroups) || defined(__opencl_c_subgroups))
#ifdef cl_khr_subgroups
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif
#define SUBGROUP_SIZE (idx) get_sub_group_size()
#define SUBGROUP_PLACE (idx) get_sub_group_local_id()
#define FROM_ITEM(value, item) sub_group_broadcast(value, item)
#elif BROADCAST
#define SUBGROUP_SIZE 1
#define SUBGROUP_PLACE 0
#define FROM_ITEM(value, item) (value)
#endif

#if KEEPS_SUMS
#define TOTALS TERMS
#else
#define TOTALS vec
#endif

/* A long sum of halves stops growing, so each 64 terms go to totals in floats. */
#if MATH_HALF
#define CARRY EACH_SUM totals[m][v] += OF_LANES(convert_float)(sums[m][v]), sums[m][v] = (TERMS)0
#define COUNT(steps) if ((terms += (steps)) % 64 == 0) CARRY
#else
#define totals sums
#define COUNT(steps)
#endif

#define ADD_STEP(i, value)                                                 \
    if (HAS_STEP(i)) {                                                     \
        TERMS row[NV];                                                     \
        EACH_VECTOR row[v] = WEIGHTS(i, v);                                \
        EACH_SUM sums[m][v] += inputs[m] value * row[v];                   \
    }

/* One vector of the result at pixel p, from column `within` of a group on. */
HELPER void finish(ARGUMENTS, TOTALS total, idx p, idx group, idx within) {
#ifdef STORE_SUMS
    STORE_SUMS(total, p, group, within);
#else
    if (N % NR && within >= N) return;
#if BATCHED
    idx c = within;
    p += group * PIXELS;
#else
    idx c = group * N + within;
#endif
#if KEEPS_SUMS
#define STORE_SUM(count, l, member) l < count ? (void)(y[Y_AT(p) + (c + l) * Y_STEP] = total member) : (void)0
    EACH_LANE(STORE_SUM, LANES_FROM(within));
#else
    STORE(total, p, c, LANES_FROM(within));
#endif
#endif
}

HELPER void product(ARGUMENTS) {
    idx group = (unsigned)COLUMN_ID / GRID_PANELS, own = (unsigned)COLUMN_ID % GRID_PANELS, p = LESSER(ROW_ID * MR, PIXELS - MR);
    int is_spare = group >= GROUPS || own >= GROUP_PANELS || ROW_ID >= TILES;
#if STAGE || BROADCAST || SPLIT_K > 1 /* work-items outside the grid do their share, and store nothing */
    group = LESSER(group, GROUPS - 1), own = LESSER(own, GROUP_PANELS - 1);
#else
    if (is_spare) return;
#endif
    idx panel = group * GROUP_PANELS + own, part = SPLIT_K > 1 ? (idx)get_local_id(2) : 0;
    TERMS sums[MR][NV];
    EACH_SUM sums[m][v] = (TERMS)0;
#if MATH_HALF
    vec totals[MR][NV];
    EACH_SUM totals[m][v] = ZERO;
    unsigned terms = 0;
#endif

#if STAGE
    /* Each turn fetches the next stage into registers, and meanwhile multiplies the one in local memory. A row of
     * work-items fetches its pixels and a column its panel. Rows lie an odd number of slices apart, in other banks. */
#define STAGE_SLICES (STAGE / KV)
#define INPUT_FETCHES CEIL_DIV(MR * STAGE_SLICES, GROUP_COLUMNS)
#define WEIGHT_FETCHES CEIL_DIV(STAGE * NV, GROUP_ROWS)
#define TAP_OF(slice) (idx)(TAPS > 1 ? (unsigned)(slice) / SLICES : 0)
#define CLEAR_STEP(i, value) if (!TAKES(j, i)) next_inputs[n] value = 0;
#define HAS_STEP(i) 1
#define WEIGHTS(i, v) staged_weights[((s * KV + (i)) * NV + (v)) * GROUP_COLUMNS]
    __local TERMS *staged_weights = (__local TERMS *)(scratch + part * PART_FLOATS) + LOCAL_COLUMN;
    __local SLICE *staged_inputs =
        (__local SLICE *)(scratch + part * PART_FLOATS + STAGE * NR * GROUP_COLUMNS) + LOCAL_ROW * (MR * STAGE_SLICES + 1);
    ROLLED for (idx turn = 0; turn <= CEIL_DIV(TAPS * SLICES, SPLIT_K * STAGE_SLICES); turn++) {
        idx first = (turn * SPLIT_K + part) * STAGE_SLICES;
        SLICE next_inputs[INPUT_FETCHES];
        TERMS next_weights[WEIGHT_FETCHES];
        UNROLL for (int n = 0; n < INPUT_FETCHES; n++) {
            idx fetch = LOCAL_COLUMN + n * GROUP_COLUMNS, slice = first + fetch % STAGE_SLICES, j = slice - TAP_OF(slice) * SLICES;
            next_inputs[n] = (SLICE)0;
            if (fetch >= MR * STAGE_SLICES || slice >= TAPS * SLICES) continue;
            idx at = locate(FORWARD, p, fetch / STAGE_SLICES, TAP_OF(slice), group);
            next_inputs[n] = read_slice(FORWARD, PLACE_AT(at), at, j);
            EACH_STEP(CLEAR_STEP)
        }
        UNROLL for (int n = 0; n < WEIGHT_FETCHES; n++) {
            idx fetch = LOCAL_ROW + n * GROUP_ROWS, slice = first + fetch / NV / KV, j = slice - TAP_OF(slice) * SLICES;
            next_weights[n] = (TERMS)0;
            if (fetch >= STAGE * NV || slice >= TAPS * SLICES || !TAKES(j, fetch / NV % KV)) continue;
            next_weights[n] = read_weights(FORWARD, panel, TAP_OF(slice) * K + SLICE_STEP(j), fetch / NV % KV, fetch % NV);
        }
        if (turn) {
            UNROLL_FEW for (int s = 0; s < STAGE_SLICES; s++) {
                SLICE inputs[MR];
                EACH_PIXEL inputs[m] = staged_inputs[m * STAGE_SLICES + s];
                EACH_STEP(ADD_STEP)
            }
            COUNT(STAGE);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int n = 0; n < INPUT_FETCHES; n++)
            if (LOCAL_COLUMN + n * GROUP_COLUMNS < MR * STAGE_SLICES) staged_inputs[LOCAL_COLUMN + n * GROUP_COLUMNS] = next_inputs[n];
        UNROLL for (int n = 0; n < WEIGHT_FETCHES; n++)
            if (LOCAL_ROW + n * GROUP_ROWS < STAGE * NV) staged_weights[(LOCAL_ROW + n * GROUP_ROWS) * GROUP_COLUMNS] = next_weights[n];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#else
#define HAS_STEP(i) TAKES(j, i)
#define WEIGHTS(i, v) read_weights(FORWARD, panel, tap * K + SLICE_STEP(j), i, v)
    /* Mesa unrolls a short loop whatever its pragma says, and then holds all its loads at once. This 0 hides the count. */
#define ROLLED_SLICES (SLICES + (!ON_CPU && SLICES > 1 && SLICES <= MOST_UNROLLED ? (idx)(get_work_dim() / 4) : 0))
    ROLLED for (int tap = 0; tap < TAPS; tap++) {
        idx at[MR];
        PLACE from[MR];
        EACH_PIXEL at[m] = locate(FORWARD, p, m, tap, group), from[m] = PLACE_AT(at[m]);
#if BROADCAST
#define BROADCAST_STEP(i, value) EACH_PIXEL inputs[m] value = FROM_ITEM(held[m] value, holder);
        SLICE held[MR];
        idx holder = SUBGROUP_SIZE - 1;
#endif
        ROLLED for (idx j = part; j < ROLLED_SLICES; j += SPLIT_K) {
            SLICE inputs[MR];
#if BROADCAST
            if (++holder == SUBGROUP_SIZE) {
                holder = 0;
                EACH_PIXEL held[m] = read_slice(FORWARD, from[m], at[m], LESSER(j + SUBGROUP_PLACE, SLICES - 1));
            }
            EACH_STEP(BROADCAST_STEP)
#else
            EACH_PIXEL inputs[m] = read_slice(FORWARD, from[m], at[m], j);
#endif
#if PREFETCH /* the tiles take turns at the next panel's vectors */
            __builtin_prefetch((const void *)(size_t)(w + (panel + 1) * W_PANEL + (tap * K + j) * W_DEPTH + ROW_ID % NV * LANES), 0, 2);
#endif
            EACH_STEP(ADD_STEP)
            COUNT(KV);
        }
    }
#endif
#if MATH_HALF
    CARRY;
#endif

#if SPLIT_K > 1
    /* The parts also share the adding up, and the tail. */
#define PARTIAL(part, sum) \
    ((__local TOTALS *)scratch)[(((sum) * SPLIT_K + (part)) * GROUP_ROWS + LOCAL_ROW) * GROUP_COLUMNS + LOCAL_COLUMN]
    EACH_SUM PARTIAL(part, m * NV + v) = totals[m][v];
    barrier(CLK_LOCAL_MEM_FENCE);
    ROLLED for (idx sum = part; sum < MR * NV && !is_spare; sum += SPLIT_K) {
        TOTALS total = PARTIAL(0, sum);
        for (int other = 1; other < SPLIT_K; other++) total += PARTIAL(other, sum);
        finish(FORWARD, total, p + sum / NV, group, own * NR + sum % NV * LANES);
    }
#else
    if (!is_spare) EACH_SUM finish(FORWARD, totals[m][v], p + m, group, own * NR + v * LANES);
#endif
}
