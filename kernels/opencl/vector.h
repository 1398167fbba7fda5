/* A vector of LANES floats in OpenCL C 1.2, with the same operations as cpu/vector.h. */
#define HELPER static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define UNROLL_FEW _Pragma("unroll 4")
#define UNROLL_IF_FIXED UNROLL
#define ROLLED _Pragma("unroll 1")
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define JOIN_EXPANDED(a, b) a##b
#define JOIN(a, b) JOIN_EXPANDED(a, b)

#if LANES > 4
/* Of a CPU with narrower registers, clang warns that such vectors pass to functions in another way. */
#pragma clang diagnostic ignored "-Wpsabi"
#endif

typedef int idx;
#if LANES == 1
typedef float vec;
#define VLOAD(p) (*(p))
#define VSTORE(value, p) (*(p) = (value))
#else
#define VECTOR_TYPE JOIN(float, LANES)
typedef VECTOR_TYPE vec;
#define VLOAD(p) JOIN(vload, LANES)(0, p)
#define VSTORE(value, p) JOIN(vstore, LANES)(value, 0, p)
#endif
#define LOAD_PRIVATE(array) VLOAD(array)
#define STORE_PRIVATE(value, array) VSTORE(value, array)

/* A work-item's place: one dimension follows the channels and the other the pixels. */
#define COLUMN_DIMENSION ORDER_PIXELS
#define COLUMN_ID (idx) get_global_id(COLUMN_DIMENSION)
#define ROW_ID (idx) get_global_id(1 - COLUMN_DIMENSION)

#define choose(where, a, b) ((where) ? (a) : (b))
#define vabs fabs
#define vexp exp
#define vexp_bounded exp
#define vexpm1 expm1
#define vlog1p log1p
#define verfc erfc
#define vlog log
#define vtanh tanh
#define verf erf
#define vround rint

HELPER vec splat(float value) { return (vec)(value); }
HELPER vec vmax(vec a, vec b) { return a > b ? a : b; }
HELPER vec vmin(vec a, vec b) { return a < b ? a : b; }
HELPER vec keeping_nan(vec first, vec result) { return first != first ? first : result; }

/* OpenCL lets a quotient or a root be three floats off. One step of Newton's method makes whole results exact. */
HELPER vec refined(vec rough, vec step) { return isfinite(step) ? rough + step : rough; }
HELPER vec vdiv(vec x, vec y) { vec q = x / y; return refined(q, fma(-q, y, x) / y); }
HELPER vec vsqrt(vec x) { vec r = sqrt(x); return refined(r, fma(-r, r, x) / (r + r)); }

/* Where denormals are flushed, PoCL's pow misreads them. */
HELPER vec flushed(vec x) { return fabs(x) < FLT_MIN ? copysign(splat(0.0f), x) : x; }
HELPER vec vpow(vec x, vec y) { return pow(flushed(x), flushed(y)); }

HELPER vec load(__global const float *p, idx step, int n) {
    if (step == 0) return splat(*p);
    if (step == 1 && n >= LANES) return VLOAD(p);
    float lanes[LANES];
    UNROLL for (int l = 0; l < LANES; l++) lanes[l] = l < n ? p[l * step] : 0.0f;
    return VLOAD(lanes);
}

HELPER void store(__global float *p, idx step, vec value, int n) {
    if (step == 1 && n >= LANES) {
        VSTORE(value, p);
        return;
    }
    float lanes[LANES];
    VSTORE(value, lanes);
    for (int l = 0; l < LESSER(n, LANES); l++) p[l * step] = lanes[l];
}

/* vload promises only a float's alignment, so GPUs split it into scalar loads. These are for whole, aligned vectors. */
HELPER vec load_aligned(__global const float *p) { return *(__global const vec *)p; }
HELPER void store_aligned(__global float *p, vec value) { *(__global vec *)p = value; }

#include "halves.h"

/* A vector from an RGBA image, `at` values in. */
#define TEXEL(image, at, i) read_imagef(image, (int)((at) >> 2) + (i))
#if LANES == 4
#define READ_IMAGE(image, at) TEXEL(image, at, 0)
#elif LANES == 8
#define READ_IMAGE(image, at) (vec)(TEXEL(image, at, 0), TEXEL(image, at, 1))
#else
#define READ_IMAGE(image, at) (vec)(TEXEL(image, at, 0), TEXEL(image, at, 1), TEXEL(image, at, 2), TEXEL(image, at, 3))
#endif

HELPER float lane(vec value, int l) {
    float lanes[LANES];
    VSTORE(value, lanes);
    return lanes[l];
}

/* Lane by lane: PoCL's vector forms get small angles wrong beside large ones. */
#define EACH_ANGLE(function, x)                                      \
    float lanes[LANES];                                              \
    VSTORE(x, lanes);                                                \
    for (int l = 0; l < LANES; l++) lanes[l] = function(lanes[l]);   \
    return VLOAD(lanes)
HELPER vec vsin(vec x) { EACH_ANGLE(sin, x); }
HELPER vec vcos(vec x) { EACH_ANGLE(cos, x); }

HELPER vec zip_from(vec a, vec b, int first) {
    float lanes[LANES];
    UNROLL for (int l = 0; l < LANES; l++) lanes[l] = (first + l) % 2 ? lane(b, (first + l) / 2) : lane(a, (first + l) / 2);
    return VLOAD(lanes);
}
HELPER vec zip_low(vec a, vec b) { return zip_from(a, b, 0); }
HELPER vec zip_high(vec a, vec b) { return zip_from(a, b, LANES); }

#include "../common/activations.h"
#include "../common/types.h"
#include "narrow.h"
