/* How product.h reads its two factors, as terms: floats, or halves with HALF_TERMS, or integers with KEEPS_SUMS.
 *
 * Each factor is a buffer, an image over its buffer (X_IMAGE, W_IMAGE), or a 2D image (X_PLANE, W_PLANE).
 * A pixel's channels come in slices of KV. The including file defines locate(), which gives the offset of what a pixel
 * sees through a tap, or -1 in the padding, and TAPS if it has a window.
 */
#ifdef TAPS
#define IS_PADDING(at) (PADDED && (at) < 0)
#else
#define TAPS 1
#define IS_PADDING(at) 0
#endif

#if HALF_TERMS
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define TERM half
#define ONE_HALF(p) (*(p))
#define FOUR_HALVES(p) vload4(0, p)
#define ALIGNED_HALVES(count, p) (*(__global const JOIN(half, count) *)(p))
#else
#if KEEPS_SUMS
#define TERM int
#else
#define TERM float
#endif
#define ONE_HALF(p) vload_half(0, p)
#define FOUR_HALVES(p) vload_half4(0, p)
#define ALIGNED_HALVES(count, p) JOIN(vloada_half, count)(0, p)
#endif

#if HALF_TERMS && !ON_CPU /* a CPU converts texels in software either way, and Mesa's cannot build the other */
#define READ_TEXEL read_imageh
#else
#define READ_TEXEL read_imagef
#endif

#define TERMS OF_LANES(TERM)
#if KV == 4
#define OF_SLICE(name) JOIN(name, 4)
#define EACH_STEP(STEP) STEP(0, .s0) STEP(1, .s1) STEP(2, .s2) STEP(3, .s3)
#else
#define OF_SLICE(name) name
#define EACH_STEP(STEP) STEP(0, )
#endif
#define SLICE OF_SLICE(TERM)
#define AS_TERMS JOIN(convert_, TERMS)
#define AS_TEXEL JOIN(convert_, JOIN(TERM, 4))
#define AS_SLICE JOIN(convert_, SLICE)

/* Slice j lies SLICE_AT(j) into a pixel, and its value i belongs to step SLICE_STEP(j) + i if TAKES(j, i). */
#if KV == 1
#define SLICES K
#if SELECTS
#define SLICE_AT(j) places[j]
#else
#define SLICE_AT(j) ((j) * X_STEP)
#endif
#define SLICE_STEP(j) (j)
#define TAKES(j, i) 1
#elif SELECTS
#define SLICES RUN_SLICES
#define SLICE_AT(j) places[4 * (j)]
#define SLICE_STEP(j) places[4 * (j) + 1]
#define TAKES(j, i) ((i) >= places[4 * (j) + 2] && (i) < places[4 * (j) + 3])
#elif X_ALIGNED /* the first slice begins SKEW before the channels do, and the last may end after them */
#define SLICES CEIL_DIV(SKEW + K, 4)
#define SLICE_AT(j) (4 * (j))
#define SLICE_STEP(j) (4 * (j) - SKEW)
#define TAKES(j, i) (((i) >= SKEW || (j) > 0) && ((i) <= (SKEW + K - 1) % 4 || (j) < SLICES - 1))
#else /* the last slice moves back to end with the channels */
#define SLICES CEIL_DIV(K, 4)
#define SLICE_AT(j) (K % 4 ? LESSER(4 * (j), K - 4) : 4 * (j))
#define SLICE_STEP(j) SLICE_AT(j)
#define TAKES(j, i) ((i) >= 4 * SLICES - K || (j) < SLICES - 1)
#endif

/* A PLACE is worked out once for each pixel and tap. Where the padding's is the border of an image or a row of zeros,
 * its slices need no test. */
#if X_PLANE
#define PLACE int2
#define PLACE_AT(at) (int2)((idx)((unsigned)(at) / 4 % X_WIDTH), IS_PADDING(at) ? -1 : (idx)((unsigned)(at) / 4 / X_WIDTH))
#define STORED_SLICE(place, at) READ_TEXEL(x, nearest, (place) + (int2)((at) >> 2, 0))
#define IS_OUTSIDE(at) 0
#elif X_IMAGE
#define PLACE idx
#define PLACE_AT(at) ((x_offset + (IS_PADDING(at) ? 0 : (at))) >> 2)
#define STORED_SLICE(place, at) READ_TEXEL(x, (place) + ((at) >> 2))
#define IS_OUTSIDE(at) IS_PADDING(at)
#else
#define PLACE __global const X_TYPE *
#define STORED_SLICE(place, at) X_SLICE((place) + (at))
#if HAS_ZEROS
#define PLACE_AT(at) ((at) < 0 ? zeros : x + (at))
#define IS_OUTSIDE(at) 0
#else
#define PLACE_AT(at) (x + (IS_PADDING(at) ? 0 : (at)))
#define IS_OUTSIDE(at) IS_PADDING(at)
#endif
#endif

/* Slice j of the pixel that locate() found `at`. */
HELPER SLICE read_slice(ARGUMENTS, PLACE place, idx at, idx j) {
#ifdef ACTIVATE
    return AS_SLICE(ACTIVATE(OF_SLICE(convert_float)(STORED_SLICE(place, SLICE_AT(j))), SLICE_STEP(j)));
#else
    SLICE values = AS_SLICE(STORED_SLICE(place, SLICE_AT(j)));
    return IS_OUTSIDE(at) ? (SLICE)0 : values;
#endif
}

#if LANES == 4
#define OF_TEXELS(TEXEL) TEXEL(0)
#elif LANES == 8
#define OF_TEXELS(TEXEL) (TERMS)(TEXEL(0), TEXEL(1))
#else
#define OF_TEXELS(TEXEL) (TERMS)(TEXEL(0), TEXEL(1), TEXEL(2), TEXEL(3))
#endif

/* Vector v of a panel's weights for the step `later` after `step`. A row of a 2D image holds one panel. */
HELPER TERMS read_weights(ARGUMENTS, idx panel, idx step, int later, int v) {
#if BATCHED
    idx c = (idx)((unsigned)panel % GROUP_PANELS) * NR + v * LANES;
    if (N % NR && c >= N) c = 0;
    return READ_Z(Z_AT((unsigned)panel / GROUP_PANELS) + (step + later) * Z_K + c * Z_STEP, LANES_FROM(c));
#elif W_PLANE
#define WEIGHT_TEXEL(i) AS_TEXEL(READ_TEXEL(w, nearest, (int2)(step * (NR / 4) + ((later * NV + v) * (LANES / 4) + (i)), panel)))
    return OF_TEXELS(WEIGHT_TEXEL);
#else
    idx first = panel * W_PANEL + step * W_DEPTH, at = later * W_DEPTH + v * LANES; /* a slice shares the first */
#if W_IMAGE
#define WEIGHT_TEXEL(i) AS_TEXEL(READ_TEXEL(w, ((w_offset + first) >> 2) + (at / 4 + (i))))
    return OF_TEXELS(WEIGHT_TEXEL);
#elif MATH_HALF
    return ALIGNED_HALVES(LANES, w + first + at);
#else
    w += first;
    return AS_TERMS(READ_W(at, LANES));
#endif
#endif
}
