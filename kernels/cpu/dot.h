/* The register tile of integer products. A step takes one 32-bit word of each pixel's patch, which holds STEP_TERMS
 * neighbouring values, and adds its dot product with a word of each output channel's weights to that channel's sum.
 *
 *   DOT_BYTES    4 unsigned bytes by 4 signed ones: VNNI's vpdpbusd, four times a multiply-add of floats
 *   DOT_WORDS    2 values of 16 bits by 2: VNNI's vpdpwssd
 *   DOT_PAIRS    the same on any processor, by pmaddwd and an addition where there is one
 *   DOT_WIDENED  pairs whose weights are stored as bytes: half the memory, for one more instruction per vector loaded
 *   DOT_BOUNDED  bytes by vpmaddubsw, but only where the values at hand cannot saturate it (dot_bounded.h)
 *   DOT_FOURS    the same, for weights that were rounded so that no values can
 *   DOT_SMLAL, DOT_SDOT, DOT_USMMLA (dot_arm.h) and DOT_AMX (dot_amx.h), which check themselves (dot_check.h)
 *
 * None of them saturates. The same tile sums floats, of narrow factors, with the instructions of dot_floats.h.
 */
#if DOT_BYTES || DOT_BOUNDED || DOT_FOURS || DOT_SDOT || DOT_USMMLA || DOT_AMX
#define STEP_TERMS 4
#define TERM unsigned char
#elif DOT_HALVES || DOT_BFLOATS
#define STEP_TERMS 1
#define TERM float
#else
#define STEP_TERMS 2
#define TERM short
#endif
#if DOT_HALVES || DOT_BFLOATS || DOT_DPBF16 || DOT_AMX_BF16 || DOT_BFMMLA || DOT_FMLA16
#define SUMS_FLOATS 1
#else
#define SUMS_FLOATS 0
#endif
#if DOT_SDOT
#define DOT_OFFSET 128 /* what the tile takes off each term */
#else
#define DOT_OFFSET 0
#endif
typedef int words __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef int word __attribute__((aligned(1), may_alias));

#if defined(__AVX512VL__)
#define VNNI(name, sum, x, w) __asm__(name " %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w))
#else
#define VNNI(name, sum, x, w) __asm__("%{vex%} " name " %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w))
#endif

#if !SUMS_FLOATS
HELPER mask dot(mask sum, mask x, mask w) {
#if DOT_BYTES || DOT_AMX
    VNNI("vpdpbusd", sum, x, w);
#elif DOT_WORDS
    VNNI("vpdpwssd", sum, x, w);
#elif defined(__AVX2__)
    mask pairs;
    __asm__("vpmaddwd %2, %3, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(x), "v"(w));
#elif defined(__x86_64__)
    __asm__("pmaddwd %1, %0" : "+x"(x) : "x"(w));
    sum += x;
#else
    sum += (x << 16 >> 16) * (w << 16 >> 16) + (x >> 16) * (w >> 16);
#endif
    return sum;
}
#endif

/* A step's terms in every lane. On Zen, the integers' own broadcast takes the place of an arithmetic instruction. */
HELPER mask terms_at(const TERM *patch, idx step) {
#if defined(__AVX2__)
    mask all;
    __asm__("vbroadcastss %1, %0" : "=v"(all) : "m"(((const word *)patch)[step]));
    return all;
#else
    return ((const word *)patch)[step] + (mask){0};
#endif
}

/* A vector of 16-bit values from bytes. gcc would convert it in halves, or lane by lane. */
HELPER mask widen_bytes(const void *from, const int is_signed) {
    typedef unsigned char stored __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
    typedef short shorts __attribute__((vector_size(4 * LANES)));
    shorts wide;
#if defined(__AVX2__)
    if (is_signed) __asm__("vpmovsxbw %1, %0" : "=v"(wide) : "m"(*(const stored *)from));
    else __asm__("vpmovzxbw %1, %0" : "=v"(wide) : "m"(*(const stored *)from));
#elif defined(__aarch64__)
    if (is_signed) __asm__("sxtl %0.8h, %1.8b" : "=w"(wide) : "w"(*(const stored *)from));
    else __asm__("uxtl %0.8h, %1.8b" : "=w"(wide) : "w"(*(const stored *)from));
#else
#if defined(__x86_64__)
    __asm__("movq %1, %0\n\tpunpcklbw %0, %0" : "=x"(wide) : "m"(*(const stored *)from));
#else
    wide = __builtin_convertvector(*(const stored *)from, shorts);
#endif
    wide = is_signed ? wide << 8 >> 8 : wide & 255;
#endif
    return (mask)wide;
}

#if DOT_WIDENED
#define STEP_WEIGHTS short
HELPER mask load_weights(const short *from) { return widen_bytes(from, 1); }
#elif STEP_TERMS == 1
#define STEP_WEIGHTS short
#else
#define STEP_WEIGHTS int
HELPER mask load_weights(const int *from) { return *(const words *)from; }
#endif

#define TILE_ARGUMENTS \
    mask sums[MR][NV], const int vectors, const TERM *const patches[MR], const STEP_WEIGHTS *weights, idx steps
#define LOOK_AHEAD if (PREFETCH) __builtin_prefetch(ahead->next, 0, 2), ahead->next += ahead->stride

#if SUMS_FLOATS
#include "dot_floats.h"
#endif
#if DOT_AMX || DOT_AMX_BF16
#include "dot_amx.h"
#elif DOT_SMLAL || DOT_SDOT || DOT_USMMLA || DOT_BFMMLA || DOT_FMLA16
#include "dot_arm.h"
#else
#if DOT_BOUNDED || DOT_FOURS
#include "dot_bounded.h"
#endif
#if MR * NV <= 8 && (DOT_PAIRS || DOT_WIDENED)
#define EVERY_STEP UNROLL_FEW /* the loop's own instructions would count */
#else
#define EVERY_STEP ROLLED
#endif
HELPER void own_products(TILE_ARGUMENTS, lookahead *ahead) {
#if DOT_FOURS
#ifdef TWO_STREAMS
    IN_TWO_STREAMS(k, steps, 2)
#else
    ROLLED for (idx k = 0; k < steps; k += 2)
#endif
    {
        mask row[2][NV];
        EACH_STEP {
            EACH_VECTOR row[step][v] = load_weights(weights + (k + step) * NR + v * LANES);
            LOOK_AHEAD;
        }
        UNROLL for (int m = 0; m < MR; m++) {
            const mask a = terms_at(patches[m], k), b = terms_at(patches[m], k + 1);
            EACH_VECTOR sums[m][v] = add_fours(sums[m][v], a, row[0][v], b, row[1][v]);
        }
    }
#else
#ifdef TWO_STREAMS
    IN_TWO_STREAMS(k, steps, 1)
#else
    EVERY_STEP for (idx k = 0; k < steps; k++)
#endif
    {
        mask row[NV];
        UNROLL for (int v = 0; v < vectors; v++) row[v] = load_weights(weights + k * NR + v * LANES);
        LOOK_AHEAD;
        UNROLL for (int m = 0; m < MR; m++) {
            const mask value = terms_at(patches[m], k);
            UNROLL for (int v = 0; v < vectors; v++) sums[m][v] = dot(sums[m][v], value, row[v]);
        }
    }
#endif
}
#endif

#ifdef CHECKED_STEPS
#include "dot_check.h"
#else
#define BEGIN_RUN()
#define END_RUN()
#define add_products own_products
#endif
