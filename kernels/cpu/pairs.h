/* The inner loop of Winograd's inner product, for processors that add beside their multipliers:
 *
 *   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1
 *
 * The last two products are summed once for a row and once for a column, so a pair of terms costs two additions and one
 * multiply-add. Of each PERIOD terms, 0 and 1 are such a pair and so are 4 and 5; the others keep the multipliers busy.
 * A period of 6 does that exactly, and takes the registers of AVX-512. The second pair has its weights negated and is
 * subtracted, so that inputs of one sign do not pile up in a sum. A pair's weights are packed as the differences
 * between neighbouring vectors, and need no further registers.
 */
#define PERIOD (LANES == 16 ? 6 : 8)
#define IN_PERIODS(terms) (CEIL_DIV(terms, PERIOD) * PERIOD)

/* A tile's rows lie in the scratch CHUNK values of each in turn, unless the including file says otherwise. */
#define CHUNK (LANES == 16 ? 48 : 8)
#ifdef AT
#define PERIOD_AT(period) AT(0, (period) * PERIOD)
#else
#define AT(m, k) (((k) / CHUNK * MR + (m)) * CHUNK + (k) % CHUNK)
#define PERIOD_AT(period) ((period) * PERIOD + (unsigned long)(period) / (CHUNK / PERIOD) * ((MR - 1) * CHUNK))
#endif

#define NEIGHBOUR(l) ((l) ^ 1)
#define TWO_ON(l) ((l) ^ 2)
#define FOUR_ON(l) ((l) ^ 4 % LANES)
#define EIGHT_ON(l) ((l) ^ 8 % LANES)

HELPER float sum_of_lanes(vec values) {
    if (LANES > 8) values += PICK(values, values, EIGHT_ON);
    if (LANES > 4) values += PICK(values, values, FOUR_ON);
    values += PICK(values, values, TWO_ON);
    return (values + PICK(values, values, NEIGHBOUR))[0];
}

/* The sign that each value times its neighbour has in a row's sum of -a0 a1, for the values from k on. */
HELPER vec signs_of_pairs(unsigned long k) {
#define SIGN(l) ((l) % PERIOD == 0 ? -1.0f : (l) % PERIOD == 4 ? 1.0f : 0.0f)
    static const float signs[] = {FOUR_LANES(SIGN, 0), FOUR_LANES(SIGN, 4), FOUR_LANES(SIGN, 8), FOUR_LANES(SIGN, 12), FOUR_LANES(SIGN, 16)};
    return load(signs + k % PERIOD, 1, LANES);
}

/* The one that is nearest to the mean of K values, given the sum of their sizes. */
HELPER mask power_of_two(ARGUMENTS, float size) {
    return (mask)vmin(splat(0x1p125f), vmax(splat(size * (1.41f / K)), splat(0x1p-125f))) & 0x7f800000;
}

#define WEIGHT(term) load(weights + (period * PERIOD + (term)) * NR + v * LANES, 1, LANES)
#ifdef TWO_STREAMS
#define EACH_PERIOD IN_TWO_STREAMS(period, terms / PERIOD, 1)
#else
#define EACH_PERIOD ROLLED for (idx period = 0; period < terms / PERIOD; period++)
#endif

/* For half a period. */
HELPER void fetch_later_weights(lookahead *ahead) {
    const int lines = LANES == 16 ? 3 : NR / 16;
    UNROLL for (int line = 0; line < PREFETCH * lines; line++)
        __builtin_prefetch(ahead->next, 0, 2), ahead->next += PERIOD / 2 * ahead->stride / lines;
}

#if LANES == 16
/* Left to itself, gcc writes a sum over one of its factors, and then spills. */
#define ACCUMULATE(op, sum, a, b) __asm__ volatile(op "231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))

/* Each row's pair, and beside it the single term of a row that is far from its own. */
HELPER void multiply_in_pairs(ARGUMENTS, vec sums[MR][NV], const int vectors, const float *rows, const float *weights, idx terms,
                              lookahead *ahead) {
    EACH_PERIOD {
        const float *inputs = rows + PERIOD_AT(period);
        OPAQUE(inputs);
        UNROLL for (int k = 0; k < 6; k += 4) {
            fetch_later_weights(ahead);
            UNROLL for (int m = 0; m < MR; m++) {
                const int single = 2 + k / 4, other = (m + MR / 2) % MR;
                vec a = splat(inputs[AT(m, k)]), b = splat(inputs[AT(m, k + 1)]);
                UNROLL for (int v = 0; v < vectors; v++) {
                    a += WEIGHT(k + 1), b += WEIGHT(k);
                    if (k) ACCUMULATE("vfnmadd", sums[m][v], a, b);
                    else ACCUMULATE("vfmadd", sums[m][v], a, b);
                }
                UNROLL for (int v = 0; v < vectors; v++)
                    ACCUMULATE("vfmadd", sums[other][v], splat(inputs[AT(other, single)]), WEIGHT(single));
            }
        }
    }
}
#else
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
HELPER void multiply_in_pairs(ARGUMENTS, vec sums[MR][NV], const int vectors, const float *rows, const float *weights, idx terms,
                              lookahead *ahead) {
#ifdef FIVE_ROWS
    if (vectors == NV) return five_by_two(sums, rows, weights, terms, ahead);
#endif
    EACH_PERIOD
        UNROLL for (int k = 0; k < 8; k += 4) {
            const float *inputs = rows + PERIOD_AT(period);
            fetch_later_weights(ahead);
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
#endif
