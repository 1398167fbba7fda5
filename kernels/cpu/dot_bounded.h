/* The tile of dot.h on x86 without VNNI, by vpmaddubsw wherever that is exact.
 *
 * The instruction adds two products of bytes in 16 bits, and saturates. But activations are mostly small, and `bounds`
 * has minus the largest weight that meets each term. So before a block is multiplied, each span of two steps of each
 * tile is put in the first of these classes that it is sure to fit, for all its pixels and every output channel:
 *
 *   FOURS  four products fit in 16 bits, so both steps are added before they are widened: 5 instructions for a sum
 *   TWOS   two products fit: 6 instructions
 *   WIDE   the bytes are widened, as for DOT_PAIRS: 8, and the widening
 *
 * A class is a set of bits, 64 spans to a word. The values change the time, never the result.
 */
#define SPANS (PATCH / 8)
#define SPAN_WORDS CEIL_DIV(SPANS, 64)
typedef unsigned long spans __attribute__((may_alias));
typedef struct {
    spans fours, twos; /* the first are among the second */
} classes;

typedef short sixteen __attribute__((vector_size(32), aligned(1), may_alias));
typedef unsigned long four_spans __attribute__((vector_size(32)));
#define ON_SIXTEEN(name, a, b) ({ sixteen out_; __asm__(name " %2, %1, %0" : "=x"(out_) : "x"(a), "x"(b)); out_; })

/* A bit for each of four spans in which no bound has saturated. */
HELPER spans within_range(sixteen least) {
    unsigned bits;
    __asm__("vmovmskpd %1, %0" : "=r"(bits) : "x"((four_spans)(least == -32768) == 0));
    return bits;
}

HELPER void classify_four(classes *found, const TERM *const patches[MR], const signed char *bounds, idx span, const idx count) {
    const sixteen bound = *(const sixteen *)(bounds + 8 * span);
    sixteen twos = {0}, fours = {0};
    UNROLL for (int m = 0; m < MR; m++) {
        four_spans terms = {0};
        if (count == 4) terms = (four_spans) * (const sixteen *)(patches[m] + 8 * span);
        else for (idx at = 0; at < count; at++) terms[at] = ({ spans one; __builtin_memcpy(&one, patches[m] + 8 * (span + at), 8); one; });
        const sixteen pairs = ON_SIXTEEN("vpmaddubsw", terms, bound);
        twos = ON_SIXTEEN("vpminsw", twos, pairs);
        fours = ON_SIXTEEN("vpminsw", fours, ON_SIXTEEN("vpaddsw", pairs, (four_spans)pairs >> 32));
    }
    const spans present = (1 << count) - 1;
    found->fours |= (within_range(fours) & present) << (span & 63);
    found->twos |= (within_range(twos) & present) << (span & 63);
}

HELPER void classify(classes *to, const TERM *const patches[MR], const signed char *bounds) {
    ROLLED for (idx first = 0; first < SPANS; first += 64) {
        classes found = {0, 0};
        const idx end = LESSER(first + 64, SPANS);
        ROLLED for (idx span = first; span + 4 <= end; span += 4) classify_four(&found, patches, bounds, span, 4);
        if (SPANS % 4 && end == SPANS) classify_four(&found, patches, bounds, SPANS / 4 * 4, SPANS % 4);
        *to++ = found;
    }
}

/* Where the registers are all taken, the ones that widen a sum are read from memory. */
#define ONES_AFTER(registers, code, ...)                                     \
    if ((registers) < REGISTERS) __asm__(code : __VA_ARGS__, [ones] "v"(*ones)); \
    else __asm__(code : __VA_ARGS__, [ones] "m"(*ones))
#define TWO_ONES(l) 0x10001
#define WIDEN_AND_ADD "vpmaddwd %[ones], %1, %1\n\tvpaddd %1, %0, %0"
#define TERMS_AT(m, k) (((const word *)patches[m])[k] + (mask){0})
#define EACH_SPAN(bits) \
    ROLLED for (spans left = (bits), k; left && (k = 2 * (first + __builtin_ctzl(left)), 1); left &= left - 1)

HELPER void add_bounded_products(TILE_ARGUMENTS, const classes *sorted, lookahead *ahead) {
    typedef unsigned short low_and_high __attribute__((vector_size(4 * LANES)));
    typedef short signed_halves __attribute__((vector_size(4 * LANES)));
    static const mask all_ones = {EACH_LANE(TWO_ONES)}, *const ones = &all_ones;
    ROLLED for (idx first = 0; first < SPANS; first += 64, sorted++) {
        mask row[2][NV], sum, other;
        EACH_SPAN(sorted->fours) {
            UNROLL for (int v = 0; v < vectors; v++)
                UNROLL for (int step = 0; step < 2; step++) row[step][v] = load_weights(weights + (k + step) * NR + v * LANES);
            LOOK_AHEAD;
            LOOK_AHEAD;
            UNROLL for (int m = 0; m < MR; m++) {
                const mask a = TERMS_AT(m, k), b = TERMS_AT(m, k + 1);
                UNROLL for (int v = 0; v < vectors; v++) {
                    ONES_AFTER(MR * NV + 2 * NV + 4, "vpmaddubsw %4, %3, %1\n\tvpmaddubsw %6, %5, %2\n\tvpaddw %2, %1, %1\n\t" WIDEN_AND_ADD,
                               "+v"(sums[m][v]), "=&v"(sum), "=&v"(other) : "v"(a), "v"(row[0][v]), "v"(b), "v"(row[1][v]));
                }
            }
        }
        EACH_SPAN(sorted->twos & ~sorted->fours) UNROLL for (int step = 0; step < 2; step++) {
            UNROLL for (int v = 0; v < vectors; v++) row[0][v] = load_weights(weights + (k + step) * NR + v * LANES);
            LOOK_AHEAD;
            UNROLL for (int m = 0; m < MR; m++) {
                const mask a = TERMS_AT(m, k + step);
                UNROLL for (int v = 0; v < vectors; v++) {
                    ONES_AFTER(MR * NV + NV + 2, "vpmaddubsw %3, %2, %1\n\t" WIDEN_AND_ADD,
                               "+v"(sums[m][v]), "=&v"(sum) : "v"(a), "v"(row[0][v]));
                }
            }
        }
        EACH_SPAN(~sorted->twos & ~0ul >> (64 - LESSER(SPANS - first, 64))) ROLLED for (int step = 0; step < 2; step++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                const signed_halves bytes = (signed_halves)load_weights(weights + (k + step) * NR + v * LANES);
                row[0][v] = (mask)((signed_halves)((low_and_high)bytes << 8) >> 8), row[1][v] = (mask)(bytes >> 8);
            }
            LOOK_AHEAD;
            UNROLL for (int m = 0; m < MR; m++) {
                const low_and_high a = (low_and_high)TERMS_AT(m, k + step);
                UNROLL for (int v = 0; v < vectors; v++) sums[m][v] = dot(sums[m][v], (mask)(a & 255), row[0][v]);
                UNROLL for (int v = 0; v < vectors; v++) sums[m][v] = dot(sums[m][v], (mask)(a >> 8), row[1][v]);
            }
        }
    }
}
