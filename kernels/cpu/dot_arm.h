/* The tile of dot.h on 64-bit Arm.
 *
 *   DOT_SMLAL   any core. A vector of weights holds 4 channels' first terms, then their second: two instructions a step
 *   DOT_SDOT    the dot product extension. It multiplies signed bytes, so 128 is taken off the patches as they are loaded
 *   DOT_USMMLA  i8mm: 2 pixels by 8 terms by 2 channels. Steps come in twos, and a channel's two words lie side by side
 *   DOT_BFMMLA  the same for 4 terms of bf16
 *   DOT_FMLA16  fp16 arithmetic. A sum is two halves, of the even and the odd terms, which join it every few steps
 *
 * The first two take their word from a lane, so one load of a patch serves four steps, and each pixel needs a register.
 */
#define CHECKED_STEPS 14

/* Kernels are compiled for any core, and assemblers share no way to allow an extension for one instruction. So those are
 * given by their encodings, with a symbol for each register's number. */
#define ENCODED(bits, sum, first, second)                                                                          \
    __asm__ volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" \
                     ".set .Lnumber_v\\n, \\n\n.endr\n"                                                            \
                     ".inst (" bits ") | .Lnumber_%0 | (.Lnumber_%1 << 5) | (.Lnumber_%2 << 16)"                   \
                     : "+w"(sum) : "w"(first), "w"(second))
#if DOT_USMMLA
#define MMLA "0x4E80AC00"
#else
#define MMLA "0x6E40EC00"
#endif
#define FMLA16 "0x4E400C00"
#define SDOT(lane) "0x4F80E000 | ((" #lane " & 1) << 21) | ((" #lane " >> 1) << 11)"

#if DOT_FMLA16
#define STEPS_IN_HALVES 32

HELPER mask add_halves(mask sum, mask x, mask w) {
    ENCODED(FMLA16, sum, x, w);
    return sum;
}

HELPER vec joined_halves(mask both) {
    vec low, high;
    __asm__("fcvtl %0.4s, %2.4h\n\tfcvtl2 %1.4s, %2.8h\n\tfaddp %0.4s, %0.4s, %1.4s" : "=&w"(low), "=&w"(high) : "w"(both));
    return low;
}

HELPER void own_products(TILE_ARGUMENTS, lookahead *ahead) {
    ROLLED for (idx first = 0; first < steps; first += STEPS_IN_HALVES) {
        mask parts[MR][NV], row[NV];
        EACH_SUM parts[m][v] = (mask){0};
        ROLLED for (idx k = first; k < LESSER(first + STEPS_IN_HALVES, steps); k++) {
            UNROLL for (int v = 0; v < NV; v++) if (v < vectors) row[v] = load_weights(weights + k * NR + v * LANES);
            LOOK_AHEAD;
            UNROLL for (int m = 0; m < MR; m++) {
                const mask value = terms_at(patches[m], k);
                UNROLL for (int v = 0; v < NV; v++) if (v < vectors) parts[m][v] = add_halves(parts[m][v], value, row[v]);
            }
        }
        EACH_SUM sums[m][v] = (mask)((vec)sums[m][v] + joined_halves(parts[m][v]));
    }
}
#elif DOT_USMMLA || DOT_BFMMLA
typedef long halves __attribute__((vector_size(16)));
typedef long half __attribute__((aligned(1), may_alias));
#define FIRST_HALVES(l) ((l) % 2 + (l) / 2 * 4)
#define SECOND_HALVES(l) (FIRST_HALVES(l) + 2)
#define WEIGHT_AT(k, n, term) ((const signed char *)(weights + (k) / 2 * 2 * NR + 2 * (n) + (k) % 2))[term]

/* Two rows of four sums become two squares, and back. */
HELPER void exchange_halves(mask sums[MR][NV], const int vectors) {
    EACH_SUM if (m % 2) {
        const mask upper = sums[m - 1][v], lower = sums[m][v];
        sums[m - 1][v] = PICK(upper, lower, FIRST_HALVES), sums[m][v] = PICK(upper, lower, SECOND_HALVES);
    }
}

HELPER void own_products(TILE_ARGUMENTS, lookahead *ahead) {
    exchange_halves(sums, vectors);
    ROLLED for (idx k = 0; k < steps; k += 2) {
        halves values[MR / 2];
        UNROLL for (int m = 0; m < MR; m += 2)
            values[m / 2] = (halves){*(const half *)(patches[m] + STEP_TERMS * k), *(const half *)(patches[m + 1] + STEP_TERMS * k)};
        LOOK_AHEAD;
        LOOK_AHEAD;
        UNROLL for (int v = 0; v < 2 * vectors; v++) {
            const mask row = load_weights(weights + k * NR + v * LANES);
            UNROLL for (int m = 0; m < MR; m += 2) ENCODED(MMLA, sums[m + v % 2][v / 2], values[m / 2], row);
        }
    }
    exchange_halves(sums, vectors);
}
#else
/* clang unrolls these only with a constant count. The instructions keep their order, so that the two halves of a sum stay
 * apart and loads do not crowd the registers. A lane of 16 bits can only be in the first 16 of those. */
#define EACH_VECTOR UNROLL for (int v = 0; v < NV; v++) if (v < vectors)
#define EACH_PRODUCT EACH_VECTOR UNROLL for (int m = 0; m < MR; m++)
#if DOT_SDOT
#define WEIGHT_AT(k, n, term) ((const signed char *)(weights + (k) * NR + (n)))[term]
#define BY_LANE(l) EACH_PRODUCT ENCODED(SDOT(l), sums[m][v], row[v], values[m]);
#define AS_TERMS(bits) ((bits) ^ (int)0x80808080)
#else
#define WEIGHT_AT(k, n, term) ((const short *)(weights + (k) * NR + (n) / 4 * 4))[4 * (term) + (n) % 4]
#define BY_LANE(l)                                                                           \
    EACH_PRODUCT __asm__ volatile("smlal %0.4s, %1.4h, %2.h[2 * " #l "]"                     \
                                  : "+w"(sums[m][v]) : "w"(row[v]), "x"(values[m]));         \
    EACH_PRODUCT __asm__ volatile("smlal2 %0.4s, %1.8h, %2.h[2 * " #l " + 1]"                \
                                  : "+w"(sums[m][v]) : "w"(row[v]), "x"(values[m]));
#define AS_TERMS(bits) (bits)
#endif
#define STEP(l)                                                            \
    EACH_VECTOR row[v] = load_weights(weights + (k + l) * NR + v * LANES); \
    LOOK_AHEAD;                                                            \
    BY_LANE(l)

HELPER void own_products(TILE_ARGUMENTS, lookahead *ahead) {
    mask values[MR], row[NV];
    ROLLED for (idx k = 0; k < steps - 3; k += 4) {
        UNROLL for (int m = 0; m < MR; m++) values[m] = AS_TERMS(*(const words *)(patches[m] + STEP_TERMS * k));
        STEP(0) STEP(1) STEP(2) STEP(3)
    }
    ROLLED for (idx k = steps / 4 * 4; k < steps; k++) {
        UNROLL for (int m = 0; m < MR; m++) values[m] = AS_TERMS(((const word *)patches[m])[k] + (mask){0});
        STEP(0)
    }
}
#endif

#if !SUMS_FLOATS
OUTLINED void plain_products(TILE_ARGUMENTS) {
    ROLLED for (int m = 0; m < MR; m++)
        ROLLED for (int n = 0; n < vectors * LANES; n++) {
            unsigned sum = 0;
            ROLLED for (idx k = 0; k < steps; k++)
                for (int term = 0; term < STEP_TERMS; term++)
                    sum += (patches[m][k * STEP_TERMS + term] - DOT_OFFSET) * WEIGHT_AT(k, n, term);
            sums[m][n / LANES][n % LANES] = (int)sum;
        }
}
#endif
