/* The tile of dot.h on x86 without VNNI, by vpmaddubsw wherever that is exact.
 *
 * The instruction adds two products of bytes in 16 bits, and saturates. But a sum of products is at most the norm of its
 * terms times that of its weights of one sign, and that is seldom near the limit. A span is two steps. `sizes` has the
 * largest squared norms in each span of a tile's pixels, and `bounds` what a panel's weights allow there, so each span
 * goes to the first of these loops that it is sure to fit:
 *
 *   fours  four products fit in 16 bits, so both steps are added before they are widened: 5 instructions for a sum
 *   twos   two products fit: 6 instructions
 *   wide   the bytes are widened, as for DOT_PAIRS: 8, and the widening
 *
 * Both hold two bytes for a span, for four terms and for two, in units of 1024. The values change the time, never the
 * result.
 */
#define SPANS (PATCH / 8)
#define SIZES_ROW (CEIL_DIV(SPANS, 16) * 16)
typedef unsigned long spans __attribute__((aligned(1), may_alias));
typedef unsigned short span_size __attribute__((may_alias));
typedef unsigned short sixteen __attribute__((vector_size(32), aligned(1), may_alias));
typedef unsigned long four_spans __attribute__((vector_size(32)));
#define ON_SIXTEEN(name, a, b) ({ sixteen out_; __asm__(name " %2, %1, %0" : "=x"(out_) : "x"(a), "x"(b)); out_; })
#define LARGER(a, b) ON_SIXTEEN("vpmaxuw", a, b)

HELPER void measure_four(span_size *sizes, const TERM *const patches[MR], idx span, const idx count) {
    sixteen twos = {0}, fours = {0};
    UNROLL for (int m = 0; m < MR; m++) {
        four_spans terms = {0};
        if (count == 4) terms = (four_spans) * (const sixteen *)(patches[m] + 8 * span);
        else for (idx at = 0; at < count; at++) terms[at] = ((const spans *)patches[m])[span + at];
        const sixteen halves = ON_SIXTEEN("vpavgb", terms, (sixteen){0}); /* rounded up, as the quarters are */
        const sixteen squares = ON_SIXTEEN("vpmaddubsw", terms, ON_SIXTEEN("vpavgb", halves, (sixteen){0}));
        twos = m ? LARGER(twos, squares) : squares;
        fours = LARGER(fours, squares + (sixteen)((four_spans)squares >> 32));
    }
    twos = LARGER(twos, (four_spans)twos >> 32);
    const sixteen both = fours >> 8 | (twos & 0xFF00);
    const four_spans largest = (four_spans)ON_SIXTEEN("vpmaxub", both, (four_spans)both >> 16);
    typedef unsigned short four __attribute__((vector_size(8), aligned(1), may_alias));
    *(four *)(sizes + span) = __builtin_convertvector(largest, four);
}

HELPER void measure_spans(span_size *sizes, const TERM *const patches[MR]) {
    ROLLED for (idx span = 0; span + 4 <= SPANS; span += 4) measure_four(sizes, patches, span, 4);
    if (SPANS % 4) measure_four(sizes, patches, SPANS / 4 * 4, SPANS % 4);
}

/* Two bits for each of 16 spans: whether fours may not fit, and whether twos may not. */
HELPER spans too_large(const span_size *sizes, const span_size *bounds) {
    const sixteen room = ON_SIXTEEN("vpsubusb", *(const sixteen *)bounds, *(const sixteen *)sizes);
    unsigned bits;
    __asm__("vpmovmskb %1, %0" : "=r"(bits) : "x"(ON_SIXTEEN("vpcmpeqb", room, (sixteen){0})));
    return bits;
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
    const idx k = 2 * first + (unsigned)__builtin_ctzl(left);          \
    const int *panel = weights + k * NR;                               \
    const TERM *from = patches[0] + 4 * k;                             \
    OPAQUE(panel);                                                     \
    OPAQUE(from)
#define TERMS_AT(m, step) terms_at(from + (patches[m] - patches[0]), step)

HELPER void add_bounded_products(TILE_ARGUMENTS, const span_size *sizes, const span_size *bounds, lookahead *ahead) {
    typedef unsigned short halves __attribute__((vector_size(4 * LANES)));
    typedef short signed_halves __attribute__((vector_size(4 * LANES)));
    ROLLED for (idx first = 0; first < SPANS; first += 32) {
        const spans present = 0x5555555555555555ul >> (64 - 2 * LESSER(SPANS - first, 32));
        spans unfit = too_large(sizes + first, bounds + first);
        if (SPANS - first > 16) unfit |= too_large(sizes + first + 16, bounds + first + 16) << 32;
        mask row[2][NV];
        EACH_SPAN(present & ~unfit) {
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
        EACH_SPAN(present & unfit & ~(unfit >> 1)) {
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
        EACH_SPAN(present & unfit & unfit >> 1) {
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
