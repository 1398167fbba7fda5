/* The parts of a product that scales its rows and multiplies in pairs, as paired.c describes. */

/* A tile's rows lie in the scratch CHUNK values of each in turn. */
#define CHUNK GREATER(LANES, 8)
#define AT(m, k) (((k) / CHUNK * MR + (m)) * CHUNK + (k) % CHUNK)
#define NEIGHBOUR(l) ((l) ^ 1)

HELPER vec inputs_at(ARGUMENTS, idx p, idx k, const int n, const float *gains) {
#ifdef TAP_INPUTS /* a window's row has so many values, in whole vectors, for each tap */
    const unsigned pixel = p, tap = (unsigned)k / TAP_INPUTS, c = (unsigned)k % TAP_INPUTS;
    const idx iy = (idx)(pixel / OW % OH * SH + tap / KW * DH) - TOP, ix = (idx)(pixel % OW * SW + tap % KW * DW) - LEFT;
    if (PADDED && ((unsigned long)iy >= H || (unsigned long)ix >= W)) return ZERO;
    vec values = READ_X((idx)(pixel / (OH * OW)) * X_N + iy * X_H + ix * X_W + (idx)c * X_STEP, n);
#else
    vec values = READ_X(X_AT(p) + k * X_STEP, n);
#endif
#if ACTIVATES
    values = op_relu(values * load(scale + k, 1, n) + load(shift + k, 1, n));
#endif
    return values * load(gains + k, 1, n);
}

/* The one that is nearest to the mean of K values, given the sum of their sizes. */
HELPER mask power_of_two(ARGUMENTS, float size) {
    return (mask)vmin(splat(0x1p125f), vmax(splat(size * (1.41f / K)), splat(0x1p-125f))) & 0x7f800000;
}

#if defined(__AVX2__) && LANES == 8 && MR == 5 && NV == 2
/* The loop below for the tile that takes all 16 registers, where compilers would spill a sum. */
#define WEIGHTS(to, k, v) "vmovups 32*(2*(" #k ")+" #v ")(%[w]), %%ymm" #to "\n"
#define INPUT(to, k, row) "vbroadcastss 4*(8*" #row "+" #k ")-64(%[x]), %%ymm" #to "\n"
#define ADD_PAIR(op, second, first, sum) \
    "vaddps %%ymm" #second ", %%ymm14, %%ymm14\nvaddps %%ymm" #first ", %%ymm15, %%ymm15\n" op " %%ymm14, %%ymm15, %" #sum "\n"
#define PAIR(op, k, row, left, right) INPUT(14, k, row) INPUT(15, k + 1, row) ADD_PAIR(op, 10, 11, left) ADD_PAIR(op, 12, 13, right)
#define SINGLE(op, k, row, left, right) INPUT(14, k, row) op " %%ymm10, %%ymm14, %" #left "\n" op " %%ymm11, %%ymm14, %" #right "\n"
#define FIVE_ROWS(F, op, k) F(op, k, 0, 0, 1) F(op, k, 1, 2, 3) F(op, k, 2, 4, 5) F(op, k, 3, 6, 7) F(op, k, 4, 8, 9)
#define SINGLES(k) WEIGHTS(10, k, 0) WEIGHTS(11, k, 1) FIVE_ROWS(SINGLE, "vfmadd231ps", k)
#define FOUR_TERMS(op, k) \
    WEIGHTS(10, k + 1, 0) WEIGHTS(11, k, 0) WEIGHTS(12, k + 1, 1) WEIGHTS(13, k, 1) FIVE_ROWS(PAIR, op, k) SINGLES(k + 2) SINGLES(k + 3)
#define ROW_OF_SUMS(m) "+x"(sums[m][0]), "+x"(sums[m][1])

HELPER void five_by_two(vec sums[MR][NV], const float *rows, const float *weights, idx terms, lookahead *ahead) {
    const float *end = weights + terms * NR, *inputs = rows + 16; /* so that one byte holds each offset */
    __asm__(".p2align 5\n1: prefetcht1 (%[next])\n" FOUR_TERMS("vfmadd231ps", 0)
            "prefetcht1 (%[next],%[stride],4)\n" FOUR_TERMS("vfnmadd231ps", 4)
            "lea (%[next],%[stride],8), %[next]\nadd $160, %[x]\nadd $512, %[w]\ncmp %[end], %[w]\njb 1b"
            : ROW_OF_SUMS(0), ROW_OF_SUMS(1), ROW_OF_SUMS(2), ROW_OF_SUMS(3), ROW_OF_SUMS(4),
              [x] "+&r"(inputs), [w] "+&r"(weights), [next] "+&r"(ahead->next)
            : [stride] "r"(ahead->stride), [end] "r"(end)
            : "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
}
#endif

/* In each four terms, a pair and two by themselves. */
HELPER void multiply_in_pairs(vec sums[MR][NV], const int vectors, const float *rows, const float *weights, idx terms,
                              lookahead *ahead) {
#ifdef FIVE_ROWS
    if (vectors == NV) return five_by_two(sums, rows, weights, terms, ahead);
#endif
#define WEIGHT(term) load(weights + (first + (term)) * NR + v * LANES, 1, LANES)
#ifdef TWO_STREAMS
    IN_TWO_STREAMS(first, terms, 8)
#else
    ROLLED for (idx first = 0; first < terms; first += 8)
#endif
        UNROLL for (int k = 0; k < 8; k += 4) {
            const float *inputs = rows + AT(0, (unsigned long)first);
            UNROLL for (int line = 0; line < PREFETCH * NR / 16; line++)
                __builtin_prefetch(ahead->next, 0, 2), ahead->next += 4 * ahead->stride / (NR / 16);
            UNROLL for (int m = 0; m < MR; m++) {
                vec a = splat(inputs[m * CHUNK + k]), b = splat(inputs[m * CHUNK + k + 1]);
                UNROLL for (int v = 0; v < vectors; v++) {
                    a += WEIGHT(k + 1), b += WEIGHT(k);
                    sums[m][v] += (k ? -a : a) * b;
                    IN_ORDER(sums[m][v]);
                }
            }
            UNROLL for (int term = k + 2; term < k + 4; term++)
                UNROLL for (int m = 0; m < MR; m++)
                    UNROLL for (int v = 0; v < vectors; v++) {
                        sums[m][v] += inputs[m * CHUNK + term] * WEIGHT(term);
                        IN_ORDER(sums[m][v]);
                    }
        }
}

/* Within 4e-7 of x, in half the usual operations, and a step at a time for several vectors, whose steps then overlap.
 * The polynomial is a minimax fit of the eighth root of the normal distribution's tail. */
HELPER void gelu_of_column(vec sums[MR][NV], const int v) {
    const float factors[] = {-4.32415712e-5f, -6.59081405e-6f, 1.55716227e-3f, -7.08031001e-4f, -3.19161059e-2f, -9.14590031e-2f, 0.917004062f};
    vec size[MR], root[MR];
#define EACH_ROW UNROLL for (int m = 0; m < MR; m++)
    EACH_ROW size[m] = vmin(splat(5.5f), vabs(sums[m][v])), root[m] = splat(3.90481394e-6f);
    UNROLL for (int i = 0; i < 7 + 2; i++)
        EACH_ROW {
            root[m] = i < 7 ? root[m] * size[m] + factors[i] : root[m] * root[m];
            IN_ORDER(root[m]);
        }
    EACH_ROW sums[m][v] = vmax(ZERO, sums[m][v]) - size[m] * root[m] * root[m];
}

HELPER void finish_tile(ARGUMENTS, vec sums[MR][NV], idx p, idx c, const int vectors, const int channels) {
#if HAS_GELU
    EACH_SUM if (LANES_OF(v) > 0) sums[m][v] += READ_E0(E0_AT(p + m) + (c + v * LANES) * E0_STEP, LANES_OF(v));
    UNROLL for (int v = 0; v < vectors; v++) gelu_of_column(sums, v);
#endif
    store_tile(FORWARD, sums, p, c, vectors, channels);
}
