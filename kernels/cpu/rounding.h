/* Rounds a row of floats to the terms of dot.h, by a scale that is found from the row itself, so nothing can clip.
 *
 * int16: the row's L2 norm becomes LARGEST_NORM. That of an output's weights is under 2^16, so no sum can wrap.
 * fp16: the same, with both norms under 2^8, so that no sum can overflow.
 * Bytes: the row's range, with 0 in it, becomes 0 to 255.
 * bf16 needs no scale, and nor do the terms of fp32 that meet narrow weights.
 *
 * A value is (term + offset) * step. Where one is not finite the step is NaN, or without a scale the term.
 */
typedef struct {
    float step, offset;
} scaling;

#define IN_BYTES (STEP_TERMS == 4)
#if SUMS_FLOATS && !DOT_FMLA16
#define IS_SCALED 0
#else
#define IS_SCALED 1
#endif
#define AT_ONCE (STEP_TERMS * LANES)
#define LARGEST_FACTOR 0x1p126f /* whose inverse is not denormal */

#define BY_8(l) ((l) ^ 8 % LANES)
#define BY_4(l) ((l) ^ 4 % LANES)
#define BY_2(l) ((l) ^ 2)
#define BY_1(l) ((l) ^ 1)
#define ACROSS_LANES(JOIN, four)                                          \
    ({                                                                    \
        vec all_ = JOIN(JOIN(four[0], four[1]), JOIN(four[2], four[3]));  \
        if (LANES > 8) all_ = JOIN(all_, PICK(all_, all_, BY_8));         \
        if (LANES > 4) all_ = JOIN(all_, PICK(all_, all_, BY_4));         \
        all_ = JOIN(all_, PICK(all_, all_, BY_2));                        \
        JOIN(all_, PICK(all_, all_, BY_1))[0];                            \
    })
#define PLUS(a, b) ((a) + (b))

/* A vector of a row, which goes on with zeros. */
HELPER vec part_of(const float *row, idx at, idx count) { return at < count ? load(row + at, 1, LESSER(count - at, LANES)) : ZERO; }

/* The statement sees each vector of the row as `value`, and `i` says which of four running results it joins. */
#define EACH_VALUE(row, count, statement)                                          \
    ROLLED for (idx at = 0; at < (count) - 4 * LANES + 1; at += 4 * LANES)         \
        UNROLL for (int i = 0; i < 4; i++) {                                       \
            const vec value = load((row) + at + i * LANES, 1, LANES);              \
            statement;                                                             \
        }                                                                          \
    UNROLL for (int i = 0; i < 4; i++)                                             \
        if (i * LANES < (count) % (4 * LANES)) {                                   \
            const vec value = part_of(row, (count) / (4 * LANES) * 4 * LANES + i * LANES, count); \
            statement;                                                             \
        }

HELPER float squares(const float *row, idx count, const float unit) {
    vec sums[4] = {ZERO, ZERO, ZERO, ZERO};
    EACH_VALUE(row, count, sums[i] += (value * unit) * (value * unit))
    return ACROSS_LANES(PLUS, sums);
}

/* For a row whose squares overflow or vanish. */
OUTLINED float extreme_step(const float *row, idx count, float sum) {
    const float unit = sum < 1 ? 0x1p80f : 0x1p-80f, step = vsqrt(splat(squares(row, count, unit)))[0] / LARGEST_NORM / unit;
    return GREATER(step, 1 / LARGEST_FACTOR) + (step - step);
}

typedef struct {
    vec low[4], high[4], finite[4];
} range;

HELPER void widen_range(range *seen, const float *row, idx count) {
    EACH_VALUE(row, count, (seen->low[i] = vmin(seen->low[i], value), seen->high[i] = vmax(seen->high[i], value),
                            seen->finite[i] += value * 0.0f))
}

/* For any `count` values of the range. */
HELPER scaling of_range(const range *seen, idx count) {
    const float low = ACROSS_LANES(vmin, seen->low), high = ACROSS_LANES(vmax, seen->high);
    float step = GREATER(high, -low) * (vsqrt(splat(count))[0] / LARGEST_NORM);
    if (IN_BYTES) step = high * (1.0f / 255) - low * (1.0f / 255);
    step = GREATER(step, 1 / LARGEST_FACTOR);
    return (scaling){step + ACROSS_LANES(PLUS, seen->finite), IN_BYTES ? low / step - ROUNDER + ROUNDER : 0};
}

HELPER scaling measure(const float *row, idx count) {
    if (!IS_SCALED) return (scaling){1, 0};
    if (IN_BYTES) {
        range seen = {0};
        widen_range(&seen, row, count);
        return of_range(&seen, count);
    }
    const float sum = squares(row, count, 1);
    if (__builtin_expect(sum > 0x1p-80f && sum < INFINITY, 1)) return (scaling){vsqrt(splat(sum))[0] * (1 / LARGEST_NORM), 0};
    return (scaling){extreme_step(row, count, sum), 0};
}

#if SUMS_FLOATS
/* The nearest bf16 in the upper half of each word, and NaN for what is not finite. */
HELPER mask nearest_bf16(vec x) { return (mask)((bit_patterns)x + 0x8000) | (x - x != 0.0f); }
#endif

/* Each lane's term, in its low bits. */
HELPER mask as_terms(vec x) {
#if SUMS_FLOATS
    return nearest_bf16(x) >> 16;
#elif defined(__AVX2__)
    mask nearest;
    __asm__("vcvtps2dq %1, %0" : "=v"(nearest) : "v"(x));
    return nearest;
#else
    return (mask)((IN_BYTES ? CLAMPED(x, 0, 255) : x) + ROUNDER);
#endif
}

/* A vector of terms from STEP_TERMS vectors of floats. */
HELPER void store_terms(TERM *to, const vec *values) {
#if STEP_TERMS == 1
    store(to, 1, values[0] + (values[0] - values[0]), LANES);
#elif DOT_FMLA16
    mask both;
    __asm__("fcvtn %0.4h, %1.4s\n\tfcvtn2 %0.8h, %2.4s" : "=&w"(both) : "w"(values[0]), "w"(values[1]));
    *(words *)to = both;
#elif defined(__AVX2__)
#define NARROWED(name, a, b) ({ mask both_; __asm__("vpack" name " %2, %1, %0" : "=v"(both_) : "v"(a), "v"(b)); both_; })
#define IN_ORDER(l) (IN_BYTES ? (l) % (LANES / 4) * 4 + (l) / (LANES / 4) : (l) % (LANES / 2) / 2 * 4 + (l) / (LANES / 2) * 2 + (l) % 2)
    mask mixed = NARROWED("ssdw", as_terms(values[0]), as_terms(values[1])); /* which works on each 16 bytes alone */
#if IN_BYTES
    const mask high = NARROWED("ssdw", as_terms(values[2]), as_terms(values[3]));
    mixed = NARROWED("uswb", mixed, high);
#endif
    *(words *)to = PICK(mixed, mixed, IN_ORDER);
#else
    typedef TERM stored __attribute__((vector_size(sizeof(TERM) * LANES), aligned(1), may_alias));
    UNROLL for (int i = 0; i < STEP_TERMS; i++) NARROW((stored *)to + i, as_terms(values[i]), "");
#endif
}

HELPER vec before_rounding(vec x, float factor, float offset, const int is_rest) {
#if SPLITS
    const vec first = upper_floats(nearest_bf16(x));
    return is_rest ? x - first : first;
#else
    return IN_BYTES ? x * factor - offset : IS_SCALED ? x * factor : x;
#endif
}

/* Writes whole vectors, of `length` terms or more. Those after the row's `count` stand for 0. With `is_rest` the terms
 * are of what the first ones leave out. */
HELPER void round_row(TERM *to, idx length, const float *row, idx count, scaling by, const int is_rest) {
    const float factor = 1 / by.step;
    vec values[STEP_TERMS];
#define ROUND_AT(at, value)                                                                                   \
    UNROLL for (int i = 0; i < STEP_TERMS; i++) values[i] = before_rounding(value, factor, by.offset, is_rest); \
    store_terms(to + (at), values)
    UNROLL_FEW for (idx at = 0; at < count - AT_ONCE + 1; at += AT_ONCE) { ROUND_AT(at, load(row + at + i * LANES, 1, LANES)); }
    for (idx at = count / AT_ONCE * AT_ONCE; at < length; at += AT_ONCE) { ROUND_AT(at, part_of(row, at + i * LANES, count)); }
}

/* A sum as a float. `steps` has each output's step, and for bytes, NR floats on, the total of its weights. */
HELPER vec rescaled(mask sum, const float *steps, const scaling *by) {
    vec value = SUMS_FLOATS ? (vec)sum : __builtin_convertvector(sum, vec);
    if (IN_BYTES) value += load(steps + NR, 1, LANES) * (by->offset + DOT_OFFSET);
    value *= load(steps, 1, LANES);
    return IS_SCALED ? value * by->step : value;
}

/* Within 3e-6, which is less than any narrow format loses, in a third of the operations. The polynomial is a minimax
 * fit of the eighth root of the normal distribution's tail. */
HELPER vec quick_gelu(vec x) {
    const vec size = vmin(splat(5.5f), vabs(x));
    vec root = ((size * -1.87412792e-4f + 1.91670062e-3f) * size - 1.05837279e-3f) * size - 3.17620672e-2f;
    root = (root * size - 9.14828926e-2f) * size + 0.917004645f;
    root *= root, root *= root;
    return vmax(ZERO, x) - size * root * root;
}
#undef op_gelu
#define op_gelu quick_gelu
