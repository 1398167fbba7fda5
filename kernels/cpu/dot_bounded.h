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

#define TWO_ONES(l) 0x10001
#define WIDEN_AND_ADD "vpmaddwd %[ones], %1, %1\n\tvpaddd %1, %0, %0"

HELPER mask add_twos(mask sum, mask x, mask w) {
    mask twos;
    __asm__("vpmaddubsw %3, %2, %1\n\t" WIDEN_AND_ADD
            : "+v"(sum), "=&v"(twos) : "v"(x), "v"(w), [ones] "v"((mask){EACH_LANE(TWO_ONES)}));
    return sum;
}

/* This tile leaves no register for the ones. */
HELPER mask add_fours(mask sum, mask x, mask w, mask next_x, mask next_w) {
    static const mask ones = {EACH_LANE(TWO_ONES)};
    mask twos, next_twos;
    __asm__("vpmaddubsw %4, %3, %1\n\tvpmaddubsw %6, %5, %2\n\tvpaddw %2, %1, %1\n\t" WIDEN_AND_ADD
            : "+v"(sum), "=&v"(twos), "=&v"(next_twos) : "v"(x), "v"(w), "v"(next_x), "v"(next_w), [ones] "m"(ones));
    return sum;
}

#define EACH_VECTOR UNROLL for (int v = 0; v < NV; v++) if (v < vectors)
#define EACH_STEP UNROLL for (int step = 0; step < 2; step++)
#define EACH_SPAN(bits) ROLLED for (spans left = (bits); left; left &= left - 1)
#define FIND_SPAN                                                      \
    const idx k = 2 * (first + (unsigned)__builtin_ctzl(left));        \
    const int *panel = weights + k * NR;                               \
    const TERM *from = patches[0] + 4 * k;                             \
    OPAQUE(panel);                                                     \
    OPAQUE(from)
#define TERMS_AT(m, step) terms_at(from + (patches[m] - patches[0]), step)

HELPER void add_bounded_products(TILE_ARGUMENTS, const classes *sorted, lookahead *ahead) {
    typedef unsigned short halves __attribute__((vector_size(4 * LANES)));
    typedef short signed_halves __attribute__((vector_size(4 * LANES)));
    ROLLED for (idx first = 0; first < SPANS; first += 64, sorted++) {
        mask row[2][NV];
        EACH_SPAN(sorted->fours) {
            FIND_SPAN;
            EACH_STEP {
                EACH_VECTOR row[step][v] = load_weights(panel + step * NR + v * LANES);
                LOOK_AHEAD;
            }
            UNROLL for (int m = 0; m < MR; m++) {
                const mask a = TERMS_AT(m, 0), b = TERMS_AT(m, 1);
                EACH_VECTOR sums[m][v] = add_fours(sums[m][v], a, row[0][v], b, row[1][v]);
            }
        }
        EACH_SPAN(sorted->twos & ~sorted->fours) {
            FIND_SPAN;
            EACH_STEP {
                EACH_VECTOR row[0][v] = load_weights(panel + step * NR + v * LANES);
                LOOK_AHEAD;
                UNROLL for (int m = 0; m < MR; m++) {
                    const mask a = TERMS_AT(m, step);
                    EACH_VECTOR sums[m][v] = add_twos(sums[m][v], a, row[0][v]);
                }
            }
        }
        EACH_SPAN(~sorted->twos & ~0ul >> (64 - LESSER(SPANS - first, 64))) {
            FIND_SPAN;
            ROLLED for (int step = 0; step < 2; step++) {
                EACH_VECTOR {
                    const signed_halves bytes = (signed_halves)load_weights(panel + step * NR + v * LANES);
                    row[0][v] = (mask)((signed_halves)((halves)bytes << 8) >> 8), row[1][v] = (mask)(bytes >> 8);
                }
                LOOK_AHEAD;
                UNROLL for (int m = 0; m < MR; m++) {
                    const halves a = (halves)TERMS_AT(m, step);
                    EACH_VECTOR sums[m][v] = dot(sums[m][v], (mask)(a & 255), row[0][v]);
                    EACH_VECTOR sums[m][v] = dot(sums[m][v], (mask)(a >> 8), row[1][v]);
                }
            }
        }
    }
}
