/* A vector of LANES values in OpenCL C 1.2, with the same operations as cpu/vector.h.
 *
 * Mesa keeps an array in registers only if it has no initialiser, and is indexed only by loops that unroll:
 * those of at most MOST_UNROLLED turns.
 */
#define MOST_UNROLLED 32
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
#define OF_LANES(name) name
#define VLOAD(p) (*(p))
#define VSTORE(value, p) (*(p) = (value))
#else
#define OF_LANES(name) JOIN(name, LANES)
#define VLOAD(p) JOIN(vload, LANES)(0, p)
#define VSTORE(value, p) JOIN(vstore, LANES)(value, 0, p)
#endif

/* The list of F(argument, l, member) for each lane l. */
#if LANES == 1
#define EACH_LANE(F, a) F(a, 0, )
#else
#define LANES_2(F, a) F(a, 0, .s0), F(a, 1, .s1)
#define LANES_4(F, a) LANES_2(F, a), F(a, 2, .s2), F(a, 3, .s3)
#define LANES_8(F, a) LANES_4(F, a), F(a, 4, .s4), F(a, 5, .s5), F(a, 6, .s6), F(a, 7, .s7)
#define LANES_16(F, a) \
    LANES_8(F, a), F(a, 8, .s8), F(a, 9, .s9), F(a, 10, .sa), F(a, 11, .sb), F(a, 12, .sc), F(a, 13, .sd), F(a, 14, .se), F(a, 15, .sf)
#define EACH_LANE(F, a) JOIN(LANES_, LANES)(F, a)
#endif
#define FROM_ARRAY(array, l, member) (array)[l]
#define TO_ARRAY(array, l, member) (array)[l] = parts member
#define LOAD_PRIVATE(array) (vec)(EACH_LANE(FROM_ARRAY, array))
#define STORE_PRIVATE(value, array) do { const vec parts = value; EACH_LANE(TO_ARRAY, array); } while (0)

/* A work-item's place: one dimension follows the channels and the other the pixels. */
#define COLUMN_DIMENSION ORDER_PIXELS
#define COLUMN_ID (idx) get_global_id(COLUMN_DIMENSION)
#define ROW_ID (idx) get_global_id(1 - COLUMN_DIMENSION)

/* The bodies of functions that move n lanes, `step` apart, given how a whole vector and how one value is moved. */
#define LOAD_LANE(ONE, l, member) l < n ? ONE(p + l * step) : (REAL)0
#define LOAD_VECTOR(whole, ONE)                  \
    if (step == 0) return (vec)(ONE(p));         \
    if (step == 1 && n >= LANES) return whole;   \
    return (vec)(EACH_LANE(LOAD_LANE, ONE))
#define STORE_LANE(ONE, l, member) l < n ? (void)(ONE(value member, p + l * step)) : (void)0
#define STORE_VECTOR(whole, ONE)         \
    if (step == 1 && n >= LANES) whole;  \
    else EACH_LANE(STORE_LANE, ONE)

#if X_PLANE || W_PLANE /* OpenCL lets no helper declare a sampler */
__constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
#endif

/* A vector from an RGBA image, so many texels or values in. */
#define TEXEL(image, texel) READ_VECTOR_TEXEL(image, (int)(texel))
#if LANES == 4
#define READ_TEXELS(image, at) TEXEL(image, at)
#elif LANES == 8
#define READ_TEXELS(image, at) (vec)(TEXEL(image, at), TEXEL(image, (at) + 1))
#else
#define READ_TEXELS(image, at) (vec)(TEXEL(image, at), TEXEL(image, (at) + 1), TEXEL(image, (at) + 2), TEXEL(image, (at) + 3))
#endif
#define READ_IMAGE(image, at) READ_TEXELS(image, (at) >> 2)

#ifdef HALF_VECTORS
#include "half_vector.h"
#else
#include "float_vector.h"
#endif
