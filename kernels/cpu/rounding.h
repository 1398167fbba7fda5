/* Rounds a row of floats to the terms of dot.h, by a scale that is found from the row itself, so nothing can clip.
 *
 * 16 bits: the row's L2 norm becomes LARGEST_NORM. That of an output's weights is under 2^16, so no sum can wrap.
 * Bytes: the row's range, with 0 in it, becomes 0 to 255.
 *
 * A value is (term + offset) * step. The step is NaN where the row has a value that is not finite.
 */
typedef struct {
    float step, offset;
} scaling;

#define IN_BYTES (STEP_TERMS == 4)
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

HELPER scaling of_range(const range *seen) {
    const float low = ACROSS_LANES(vmin, seen->low), high = ACROSS_LANES(vmax, seen->high);
    const float step = GREATER(high * (1.0f / 255) - low * (1.0f / 255), 1 / LARGEST_FACTOR);
    return (scaling){step + ACROSS_LANES(PLUS, seen->finite), low / step - ROUNDER + ROUNDER};
}

HELPER scaling measure(const float *row, idx count) {
    if (IN_BYTES) {
        range seen = {0};
        widen_range(&seen, row, count);
        return of_range(&seen);
    }
    const float sum = squares(row, count, 1);
    if (__builtin_expect(sum > 0x1p-80f && sum < INFINITY, 1)) return (scaling){vsqrt(splat(sum))[0] * (1 / LARGEST_NORM), 0};
    return (scaling){extreme_step(row, count, sum), 0};
}

/* A vector of terms from STEP_TERMS vectors of floats. */
HELPER void store_terms(TERM *to, const vec *values) {
#if defined(__AVX2__)
#define NARROWED(name, a, b) ({ mask both_; __asm__("vpack" name " %2, %1, %0" : "=v"(both_) : "v"(a), "v"(b)); both_; })
#define IN_ORDER(l) (IN_BYTES ? (l) % (LANES / 4) * 4 + (l) / (LANES / 4) : (l) % (LANES / 2) / 2 * 4 + (l) / (LANES / 2) * 2 + (l) % 2)
    mask whole[4];
    UNROLL for (int i = 0; i < STEP_TERMS; i++) {
        mask nearest;
        __asm__("vcvtps2dq %1, %0" : "=v"(nearest) : "v"(values[i]));
        whole[i] = nearest;
    }
    mask mixed = NARROWED("ssdw", whole[0], whole[1]); /* which works on each 16 bytes alone */
    if (IN_BYTES) {
        const mask high = NARROWED("ssdw", whole[2], whole[3]);
        mixed = NARROWED("uswb", mixed, high);
    }
    *(words *)to = PICK(mixed, mixed, IN_ORDER);
#else
    UNROLL for (int i = 0; i < STEP_TERMS; i++)
        if (IN_BYTES) store_uint8((unsigned char *)to + i * LANES, 1, values[i], LANES);
        else store_int16((short *)to + i * LANES, 1, values[i], LANES);
#endif
}

/* Writes whole vectors, of `length` terms or more. Those after the row's `count` stand for 0. */
HELPER void round_row(TERM *to, idx length, const float *row, idx count, scaling by) {
    const float factor = 1 / by.step;
    vec values[STEP_TERMS];
#define SCALED(value) (IN_BYTES ? (value) * factor - by.offset : (value) * factor)
    UNROLL_FEW for (idx at = 0; at < count - AT_ONCE + 1; at += AT_ONCE) {
        UNROLL for (int i = 0; i < STEP_TERMS; i++) values[i] = SCALED(load(row + at + i * LANES, 1, LANES));
        store_terms(to + at, values);
    }
    for (idx at = count / AT_ONCE * AT_ONCE; at < length; at += AT_ONCE) {
        UNROLL for (int i = 0; i < STEP_TERMS; i++) values[i] = SCALED(part_of(row, at + i * LANES, count));
        store_terms(to + at, values);
    }
}

/* A sum as a float. `steps` has each output's step, and for bytes, NR floats on, the total of its weights. */
HELPER vec rescaled(mask sum, const float *steps, const scaling *by) {
    vec value = __builtin_convertvector(sum, vec);
    if (IN_BYTES) value += load(steps + NR, 1, LANES) * (by->offset + DOT_OFFSET);
    return value * load(steps, 1, LANES) * by->step;
}
