/* What the tiles of dot.h that sum floats have in common. A `mask` holds the bits of their sums and of their terms.
 *
 *   DOT_HALVES, DOT_BFLOATS  terms of fp32, by weights of fp16 or bf16 that are widened as they are loaded
 *   DOT_DPBF16               2 terms of bf16 by 2: AVX-512's vdpbf16ps
 *   DOT_AMX_BF16 (dot_amx.h), DOT_BFMMLA and DOT_FMLA16 (dot_arm.h)
 */
typedef unsigned bit_patterns __attribute__((vector_size(4 * LANES)));

/* The 16-bit float in the upper half of each word. Of fp16, only normal numbers come out right. */
HELPER vec upper_floats(mask bits) {
    bits &= ~0xFFFF;
#if DOT_HALVES || DOT_FMLA16
    return (vec)(bits >> 3 & ~0x70000000) * 0x1p112f;
#else
    return (vec)bits;
#endif
}

HELPER vec lower_floats(mask bits) { return upper_floats((mask)((bit_patterns)bits << 16)); }

#if STEP_TERMS == 1
#ifdef __aarch64__ /* where gcc would copy each sum to change its type, and spill */
HELPER mask dot(mask sum, mask x, mask w) {
    __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(x), "w"(w));
    return sum;
}
#else
HELPER mask dot(mask sum, mask x, mask w) { return (mask)((vec)sum + (vec)x * (vec)w); }
#endif

HELPER mask load_weights(const short *from) {
    typedef unsigned short stored __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
    mask wide;
#if defined(__AVX2__) && DOT_HALVES /* every processor with AVX2 has F16C */
    __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "m"(*(const stored *)from));
#elif defined(__AVX2__)
    __asm__("vpmovzxwd %1, %0\n\tvpslld $16, %0, %0" : "=v"(wide) : "m"(*(const stored *)from));
#elif defined(__aarch64__) && DOT_HALVES
    __asm__("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(*(const stored *)from));
#elif defined(__aarch64__)
    __asm__("shll %0.4s, %1.4h, #16" : "=w"(wide) : "w"(*(const stored *)from));
#else
    wide = (mask)lower_floats(__builtin_convertvector(*(const stored *)from, mask));
#endif
    return wide;
}
#else
#if DOT_DPBF16
HELPER mask dot(mask sum, mask x, mask w) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    return sum;
}
#define CHECKED_STEPS 14
#endif

#if DOT_BFMMLA
#define WORD_AT(k, n) weights[(k) / 2 * 2 * NR + 2 * (n) + (k) % 2]
#else
#define WORD_AT(k, n) weights[(k) * NR + (n)]
#endif

OUTLINED void plain_products(TILE_ARGUMENTS) {
    ROLLED for (int m = 0; m < MR; m++)
        ROLLED for (int v = 0; v < vectors; v++) {
            vec sum = ZERO;
            ROLLED for (idx k = 0; k < steps; k++) {
#define WORD_OF_LANE(l) WORD_AT(k, v * LANES + (l))
                const mask x = terms_at(patches[m], k), w = {EACH_LANE(WORD_OF_LANE)};
                sum += lower_floats(x) * lower_floats(w) + upper_floats(x) * upper_floats(w);
            }
            sums[m][v] = (mask)sum;
        }
}
#endif
