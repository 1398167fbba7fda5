/* Convolution as a product. A work-item sums MR pixels by NV vectors of output channels over TAPS * K steps.
 *
 *   KV       input channels per load: 1, or 4 as a float4
 *   SPLIT_K  work-items of a group (its third dimension) that share one tile's sum and meet in local memory; late
 *            layers have too few outputs to fill a GPU otherwise
 *   STAGE    steps of weights that the work-group copies to local memory at a time; 0 reads them where they are
 *   MATH     single, or half: products and short sums in halves, which mobile GPUs do twice as fast
 *   KEEPS_SUMS  the result is a product of bytes as it stands, so the sums are integers
 *   storage  x and w are buffers or images, behind READ_X4 and READ_W
 *
 * Weights are at panel * W_PANEL + step * W_DEPTH. The including file defines locate(), which gives the offset of what
 * a pixel sees through a tap, or -1 in the padding.
 */
#define NR (NV * LANES)
#define GROUP_PANELS CEIL_DIV(N, NR)
#define PANELS (GROUPS * GROUP_PANELS)
#define TILES CEIL_DIV(PIXELS, MR)
#define EACH_SUM UNROLL for (int v = 0; v < NV; v++) UNROLL for (int m = 0; m < MR; m++)
#define LANES_OF(v) (N % NR ? LESSER(LANES, channels - (v) * LANES) : LANES)
#define LOCAL_COLUMN (idx) get_local_id(COLUMN_DIMENSION)
#define LOCAL_ROW (idx) get_local_id(1 - COLUMN_DIMENSION)

#ifndef ACTIVATE
#define ACTIVATE(value, k) (value)
#define ACTIVATE4(value, k) (value)
#endif

#ifndef CHANNEL_AT
#define CHANNEL_AT(k) (k) * X_STEP
#endif

#if STAGE
#define STAGED(step, v) ((__local vec *)scratch)[((step) * NV + (v)) * GROUP_COLUMNS + LOCAL_COLUMN]
#define WEIGHTS(k, v) STAGED((k) - first, v)
#else
#define WEIGHTS(k, v) READ_W(weights + (k) * W_DEPTH + (v) * LANES, LANES)
#endif

#ifdef KEEPS_SUMS
#define TOTALS OF_LANES(int)
#define TERMS TOTALS
#define AS_TERMS OF_LANES(convert_int)
#define AS_TERM(value) (int)(value)
#elif MATH_HALF
#define TOTALS vec
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define TERMS JOIN(half, LANES)
#define AS_TERMS JOIN(convert_half, LANES)
#define AS_TERM(value) (half)(value)
#else
#define TOTALS vec
#define TERMS vec
#define AS_TERMS(value) (value)
#define AS_TERM(value) (value)
#endif

HELPER void add_products(ARGUMENTS, TERMS sums[MR][NV], const idx at[MR], idx weights, idx first, idx end, idx stride) {
    ROLLED for (idx k = first; k < end; k += stride) {
#if KV == 4
        float4 inputs[MR];
        UNROLL for (int m = 0; m < MR; m++) inputs[m] = PADDED && at[m] < 0 ? (float4)(0.0f) : ACTIVATE4(READ_X4(at[m] + k), k);
#define STEP(i, component)                                                             \
    UNROLL for (int v = 0; v < NV; v++) {                                              \
        TERMS row = AS_TERMS(WEIGHTS(k + i, v));                                       \
        UNROLL for (int m = 0; m < MR; m++) sums[m][v] += AS_TERM(inputs[m].component) * row; \
    }
        STEP(0, s0) STEP(1, s1) STEP(2, s2) STEP(3, s3)
#else
        TERMS row[NV];
        UNROLL for (int v = 0; v < NV; v++) row[v] = AS_TERMS(WEIGHTS(k, v));
        UNROLL for (int m = 0; m < MR; m++) {
            float value = PADDED && at[m] < 0 ? 0.0f : ACTIVATE(X_VALUE(at[m] + CHANNEL_AT(k)), k);
            UNROLL for (int v = 0; v < NV; v++) sums[m][v] += AS_TERM(value) * row[v];
        }
#endif
    }
}

HELPER void multiply(ARGUMENTS, TOTALS sums[MR][NV], const idx at[MR], idx weights, idx first, idx end, idx stride) {
#if MATH_HALF
    /* A long sum of halves stops growing, so each 64 terms go to the sums in floats. A stage is never longer. */
    for (; first < end; first += 64 / KV * stride) {
        TERMS part[MR][NV];
        EACH_SUM part[m][v] = (TERMS)0;
        add_products(FORWARD, part, at, weights, first, LESSER(first + 64 / KV * stride, end), stride);
        EACH_SUM sums[m][v] += JOIN(convert_float, LANES)(part[m][v]);
    }
#else
    add_products(FORWARD, sums, at, weights, first, end, stride);
#endif
}

HELPER void run(ARGUMENTS) {
    int outside = COLUMN_ID >= PANELS || ROW_ID >= TILES;
#if !STAGE && SPLIT_K == 1
    if (outside) return;
#endif
    /* With barriers, work-items outside the grid repeat the last tile and store nothing. */
    idx panel = LESSER(COLUMN_ID, PANELS - 1), p = LESSER(ROW_ID * MR, PIXELS - MR);
    idx group = (unsigned)panel / GROUP_PANELS, within = (unsigned)panel % GROUP_PANELS * NR;
    idx c = group * N + within, channels = N - within, part = SPLIT_K > 1 ? (idx)get_local_id(2) : 0;
    TOTALS sums[MR][NV];
#ifdef KEEPS_SUMS
    EACH_SUM sums[m][v] = (TOTALS)0;
#else
    EACH_SUM sums[m][v] = ZERO;
#endif
    ROLLED for (int tap = 0; tap < TAPS; tap++) {
        idx at[MR], weights = panel * W_PANEL + tap * K * W_DEPTH;
        UNROLL for (int m = 0; m < MR; m++) at[m] = locate(FORWARD, p + m, tap, group * K * X_STEP);
#if STAGE
        for (idx first = 0; first < K; first += STAGE) {
            idx steps = LESSER(STAGE, K - first);
            barrier(CLK_LOCAL_MEM_FENCE);
            for (idx i = LOCAL_ROW; i < steps * NV; i += GROUP_ROWS)
                STAGED(i / NV, i % NV) = READ_W(weights + (first + i / NV) * W_DEPTH + i % NV * LANES, LANES);
            barrier(CLK_LOCAL_MEM_FENCE);
            multiply(FORWARD, sums, at, weights, first, first + steps, KV);
        }
#else
        multiply(FORWARD, sums, at, weights, part * KV, K, SPLIT_K * KV);
#endif
    }
#if SPLIT_K > 1
#define PARTIAL(part) \
    ((__local TOTALS *)scratch)[((((part) - 1) * MR + m) * NV + v) * GROUP_ROWS * GROUP_COLUMNS + LOCAL_ROW * GROUP_COLUMNS + LOCAL_COLUMN]
    if (part) EACH_SUM PARTIAL(part) = sums[m][v];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (!part)
        for (int other = 1; other < SPLIT_K; other++) EACH_SUM sums[m][v] += PARTIAL(other);
#endif
    if (outside || part) return;
#ifdef KEEPS_SUMS
    EACH_SUM {
        int lanes[LANES];
        VSTORE(sums[m][v], lanes);
        for (int l = 0; l < LANES_OF(v); l++) y[Y_AT(p + m) + (c + v * LANES + l) * Y_STEP] = lanes[l];
    }
#else
    EACH_SUM if (LANES_OF(v) > 0) STORE(sums[m][v], p + m, c + v * LANES, LANES_OF(v));
#endif
}
