/* The register tile of integer products. A step takes one 32-bit word of each pixel's patch, which holds STEP_TERMS
 * neighbouring values, and adds its dot product with a word of each output channel's weights to that channel's sum.
 *
 *   DOT_BYTES  4 unsigned bytes by 4 signed ones: VNNI's vpdpbusd, four times a multiply-add of floats
 *   DOT_WORDS  2 values of 16 bits by 2: VNNI's vpdpwssd
 *   DOT_PAIRS  the same on any processor, by pmaddwd and an addition where there is one
 *
 * None of them saturates. vpmaddubsw would, so it is not used.
 */
#if DOT_BYTES
#define STEP_TERMS 4
#define TERM unsigned char
#else
#define STEP_TERMS 2
#define TERM short
#endif
typedef int words __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef int word __attribute__((aligned(1), may_alias));

#if defined(__AVX512VL__)
#define VNNI(name, sum, x, w) __asm__(name " %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w))
#else
#define VNNI(name, sum, x, w) __asm__("%{vex%} " name " %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w))
#endif

HELPER mask dot(mask sum, mask x, mask w) {
#if DOT_BYTES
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

HELPER void add_products(mask sums[MR][NV], const int vectors, const TERM *const patches[MR], const int *weights,
                         idx steps, lookahead *ahead) {
    ROLLED for (idx k = 0; k < steps; k++) {
        mask row[NV];
        UNROLL for (int v = 0; v < vectors; v++) row[v] = *(const words *)(weights + k * NR + v * LANES);
        if (PREFETCH) __builtin_prefetch(ahead->next, 0, 2), ahead->next += ahead->stride;
        UNROLL for (int m = 0; m < MR; m++) {
            const mask value = ((const word *)patches[m])[k] + (mask){0};
            UNROLL for (int v = 0; v < vectors; v++) sums[m][v] = dot(sums[m][v], value, row[v]);
        }
    }
}
