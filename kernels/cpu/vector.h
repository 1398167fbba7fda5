/* A vector of LANES floats on AVX-512, AVX2, NEON or anything else that the compiler knows.
 *
 * load() and store() take a step between lanes and a count of lanes, and never touch memory beyond those. Both are
 * constants where the shape is, so each call folds to one instruction in the usual cases.
 */
#define HELPER static inline __attribute__((always_inline))
#define OUTLINED static __attribute__((noinline, unused))
#ifdef __clang__
#define UNROLL _Pragma("unroll")
#define UNROLL_FEW _Pragma("unroll 4")
#define ROLLED _Pragma("nounroll")
#else
#define UNROLL _Pragma("GCC unroll 128")
#define UNROLL_FEW _Pragma("GCC unroll 4")
#define ROLLED _Pragma("GCC unroll 1")
#endif
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
/* Hides where a pointer came from, so that addresses near it stay that pointer plus a constant. */
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))
/* Has a vector computed here, so that a compiler neither parts steps that should overlap nor gathers them and spills. */
#ifdef __AVX2__
#define IN_ORDER(value) __asm__ volatile("" : "+v"(value))
#else
#define IN_ORDER(value)
#endif
#ifdef __aarch64__
#define PINNED(value) __asm__ volatile("" : "+w"(value)) /* the same, where the order is written for little cores */
#endif
#define INFINITY __builtin_inff()

typedef long idx;
typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int mask __attribute__((vector_size(4 * LANES)));
typedef float unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define FOUR_LANES(F, l) F(l), F(l + 1), F(l + 2), F(l + 3)
#if LANES == 4
#define EACH_LANE(F) FOUR_LANES(F, 0)
#define MASKED(name) __builtin_ia32_##name##ups128_mask
#elif LANES == 8
#define EACH_LANE(F) FOUR_LANES(F, 0), FOUR_LANES(F, 4)
#define MASKED(name) __builtin_ia32_##name##ups256_mask
#else
#define EACH_LANE(F) FOUR_LANES(F, 0), FOUR_LANES(F, 4), FOUR_LANES(F, 8), FOUR_LANES(F, 12)
#define MASKED(name) __builtin_ia32_##name##ups512_mask
#endif

/* Lane l of the result is lane F(l) of a and b side by side. */
#ifdef __clang__
#define PICK(a, b, F) __builtin_shufflevector(a, b, EACH_LANE(F))
#else
#define PICK(a, b, F) __builtin_shuffle(a, b, (mask){EACH_LANE(F)})
#endif

HELPER vec splat(float value) { return value - (vec){0}; }
HELPER vec choose(mask where, vec a, vec b) { return (vec)((where & (mask)a) | (~where & (mask)b)); }

/* vmax and vmin give b where b is NaN. Compilers name their builtins differently; the instructions are the same. */
#if defined(__AVX__)
#define BINARY(x86, arm, a, b) __asm__("v" x86 " %2, %1, %0" : "=v"(a) : "v"(a), "v"(b))
#elif defined(__x86_64__)
#define BINARY(x86, arm, a, b) __asm__(x86 " %1, %0" : "+x"(a) : "x"(b))
#elif defined(__aarch64__)
#define BINARY(x86, arm, a, b) __asm__(arm " %0.4s, %1.4s, %2.4s" : "=w"(a) : "w"(a), "w"(b))
#endif
#ifdef BINARY
HELPER vec vmax(vec a, vec b) { BINARY("maxps", "fmax", a, b); return a; }
HELPER vec vmin(vec a, vec b) { BINARY("minps", "fmin", a, b); return a; }
#else
HELPER vec vmax(vec a, vec b) { return choose(a > b, a, b); }
HELPER vec vmin(vec a, vec b) { return choose(a < b, a, b); }
#endif

/* Makes the result of vmax or vmin NaN where their first operand is, which Arm's instructions do themselves. */
#ifdef __aarch64__
HELPER vec keeping_nan(vec first, vec result) { return result; }
#else
HELPER vec keeping_nan(vec first, vec result) { return (vec)((mask)result | (first != first)); }
#endif

HELPER vec load(const float *p, idx step, int n) {
    if (step == 0) return splat(*p);
    if (step == 1 && n >= LANES) return *(const unaligned *)p;
#if defined(__AVX512VL__)
    if (step == 1) return MASKED(load)((const void *)p, (vec){0}, (1u << n) - 1);
#endif
#define EVERY_OTHER(l) (2 * (l) + (2 * (l) >= LANES))
    if (step == 2 && n >= LANES) return PICK(*(const unaligned *)p, *(const unaligned *)(p + LANES - 1), EVERY_OTHER);
#define GATHERED(l) (l) < n ? p[(l) * step] : 0.0f
    return (vec){EACH_LANE(GATHERED)};
}

OUTLINED void scatter(float *p, idx step, vec value, int n) {
    for (int l = 0; l < n; l++) p[l * step] = value[l];
}

HELPER void store(float *p, idx step, vec value, int n) {
    if (step == 1 && n >= LANES) *(unaligned *)p = value;
    else if (n == 1) *p = value[0];
#if defined(__AVX512VL__)
    else if (step == 1) MASKED(store)((void *)p, value, (1u << n) - 1);
#endif
    else if (step == 1 && __builtin_constant_p(n)) __builtin_memcpy(p, &value, 4 * n);
    else scatter(p, step, value, LESSER(n, LANES));
}

#define LOAD_PRIVATE(array) load(array, 1, LANES)
#define STORE_PRIVATE(value, array) store(array, 1, value, LANES)
HELPER float lane(vec value, int l) { return value[l]; }

#define LOW_HALVES(l) ((l) / 2 + (l) % 2 * LANES)
#define HIGH_HALVES(l) (LOW_HALVES(l) + LANES / 2)
HELPER vec zip_low(vec a, vec b) { return PICK(a, b, LOW_HALVES); }
HELPER vec zip_high(vec a, vec b) { return PICK(a, b, HIGH_HALVES); }

/* Of a square, by log2(LANES) rounds of zips. */
HELPER void transpose(vec lines[LANES]) {
    vec zipped[LANES];
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
        UNROLL for (int l = 0; l < LANES / 2; l++) {
            zipped[2 * l] = zip_low(lines[l], lines[l + LANES / 2]);
            zipped[2 * l + 1] = zip_high(lines[l], lines[l + LANES / 2]);
        }
        UNROLL for (int l = 0; l < LANES; l++) lines[l] = zipped[l];
    }
}

/* The piece-th of `pieces` nearly equal parts of 0..count starts here. */
HELPER idx share(idx count, int piece, int pieces) { return (unsigned long)(count * piece) / (unsigned)pieces; }

/* Pieces form a grid of pixels by channels. `wanted` is its size along the channels; 0 means all of it. */
HELPER int channel_parts(int wanted, int pieces) { return !wanted ? pieces : pieces % wanted ? 1 : wanted; }

#include "functions.h"
#include "../common/activations.h"
#include "../common/types.h"
#include "narrow.h"
#ifdef TAIL_CASES
#define GENERIC 1
#define UNROLL_IF_FIXED ROLLED /* for a loop whose count is an attribute of the problem */
#include "generic.h"
#else
#define UNROLL_IF_FIXED UNROLL
#endif
