/* Vectors of floats to and from integers of 8 and 16 bits: load_TYPE, store_TYPE, which saturates, and nearest_TYPE,
 * which gives what a store would keep. Adding ROUNDER rounds to even, and leaves the integer in the float's low bits. */
#define ROUNDER 0x1.8p23f
#define CLAMPED(x, low, high) vmin(vmax(x, splat(low)), splat(high))

#if defined(__AVX512VL__)
#define ROUNDED(x) ({ vec whole_; __asm__("vrndscaleps $8, %1, %0" : "=v"(whole_) : "v"(x)); whole_; })
#elif defined(__AVX2__)
#define ROUNDED(x) ({ vec whole_; __asm__("vroundps $8, %1, %0" : "=x"(whole_) : "x"(x)); whole_; })
#elif defined(__aarch64__)
#define ROUNDED(x) ({ vec whole_; __asm__("frintn %0.4s, %1.4s" : "=w"(whole_) : "w"(x)); whole_; })
#endif
#ifdef ROUNDED
#define op_round_div(x, y) ROUNDED((x) / (y))
#define NEAREST(x, low, high) ROUNDED(CLAMPED(x, low, high))
#else
#define op_round_div(x, y) vround((x) / (y))
#define NEAREST(x, low, high) (CLAMPED(x, low, high) + ROUNDER - ROUNDER)
#endif

/* Compilers split a conversion that changes the width fourfold, so the instructions are named. */
#if defined(__AVX2__)
#define WIDEN(wide, p, extend) __asm__("vpmov" extend " %1, %0" : "=v"(wide) : "m"(*(p)))
#elif defined(__aarch64__)
#define EXTEND_TWICE(sign) sign "xtl %0.8h, %1.8b\n\t" sign "xtl %0.4s, %0.4h"
#define WIDEN(wide, p, extend)                                                               \
    ({                                                                                       \
        float four_;                                                                         \
        __builtin_memcpy(&four_, p, 4);                                                      \
        if (extend[0] == 's') __asm__(EXTEND_TWICE("s") : "=w"(wide) : "w"(four_));          \
        else __asm__(EXTEND_TWICE("u") : "=w"(wide) : "w"(four_));                           \
    })
#else
#define WIDEN(wide, p, extend) wide = __builtin_convertvector(*(p), mask)
#endif
#if defined(__AVX512VL__)
#define NARROW(p, wide, size) __asm__("vpmovd" size " %1, %0" : "=m"(*(p)) : "v"(wide))
#elif defined(__AVX2__) && LANES == 8
#define NARROW(p, wide, size)                                                                                   \
    if (sizeof (*(p))[0] == 2) *(p) = __builtin_convertvector(wide, __typeof__(*(p)));                          \
    else {                                                                                                      \
        mask low;                                                                                               \
        __asm__("vpshufb %2, %1, %0" : "=x"(low) : "x"(wide), "x"((mask){0x0C080400, 0, 0, 0, 0x0C080400}));    \
        low = PICK(low, low, EVERY_FOURTH);                                                                     \
        __builtin_memcpy(p, &low, 8);                                                                           \
    }
#define EVERY_FOURTH(l) (4 * (l) % 8)
#elif defined(__aarch64__)
#define NARROW(p, wide, size)                                                                \
    ({                                                                                       \
        double low_;                                                                         \
        float four_;                                                                         \
        __asm__("xtn %0.4h, %1.4s" : "=w"(low_) : "w"(wide));                                \
        __asm__("xtn %0.8b, %1.8h" : "=w"(four_) : "w"(low_));                               \
        __builtin_memcpy(p, sizeof *(p) == 4 ? (void *)&four_ : &low_, sizeof *(p));         \
    })
#else
#define NARROW(p, wide, size) *(p) = __builtin_convertvector(wide, __typeof__(*(p)))
#endif

/* Up to 8 of `count` bytes, from `first` on, as a number. A copy into part of a vector would go through memory, and
 * stall the load that follows. */
HELPER unsigned long few_bytes(const void *from, const int first, const idx count) {
    const idx some = LESSER(GREATER(count - first, 0), 8);
    unsigned long all = 0;
    UNROLL for (int log = 0; log < 4; log++) {
        const idx size = 1 << log, at = some & -2 * size;
        unsigned long part = 0;
        if (some & size) __builtin_memcpy(&part, (const char *)from + first + at, size), all |= part << 8 * at;
    }
    return all;
}

/* Part of a vector. Without masks, a count that the compiler knows becomes a few plain moves. */
#if defined(__AVX512VL__)
#define FIRST_LANES(n) "Yk"((unsigned short)((1u << (n)) - 1))
#define WIDEN_PART(wide, p, extend, n) \
    __asm__("vpmov" extend " %1, %0%{%2%}%{z%}" : "=v"(wide) : "m"(*(p)), FIRST_LANES(n))
#define NARROW_PART(p, wide, size, n) __asm__("vpmovd" size " %1, %0%{%2%}" : "+m"(*(p)) : "v"(wide), FIRST_LANES(n))
#define IS_PART(n) 1
#else
#define WIDEN_PART(wide, p, extend, n)                                                        \
    ({                                                                                        \
        unsigned long all_[CEIL_DIV(LANES, 8)];                                               \
        UNROLL for (int at_ = 0; at_ < LANES; at_ += 8) all_[at_ / 8] = few_bytes(p, at_, n); \
        WIDEN(wide, (const stored *)all_, extend);                                            \
    })
#define NARROW_PART(p, wide, size, n) ({ stored all_; NARROW(&all_, wide, size); __builtin_memcpy(p, &all_, sizeof all_[0] * (n)); })
#define IS_PART(n) __builtin_constant_p(n)
#endif

#define WIDENED(type, extend, p, step, n)                                                       \
    ({                                                                                          \
        typedef type stored __attribute__((vector_size(sizeof(type) * LANES), aligned(1), may_alias)); \
        const type *from_ = (p);                                                                \
        mask wide = {0};                                                                        \
        if ((step) == 0) wide += *from_;                                                        \
        else if ((step) == 1 && (n) >= LANES) WIDEN(wide, (const stored *)from_, extend);       \
        else if ((step) == 1 && IS_PART(n)) WIDEN_PART(wide, (const stored *)from_, extend, n); \
        else UNROLL for (int l_ = 0; l_ < LANES; l_++)                                          \
            if (l_ < (n)) wide[l_] = from_[l_ * (step)];                                        \
        wide;                                                                                   \
    })
#define LOAD_NARROW(type, extend, p, step, n) __builtin_convertvector(WIDENED(type, extend, p, step, n), vec)
#define STORE_NARROW(type, size, low, high, p, step, value, n)                                  \
    do {                                                                                        \
        typedef type stored __attribute__((vector_size(sizeof(type) * LANES), aligned(1), may_alias)); \
        type *to_ = (p);                                                                        \
        const mask bits_ = (mask)(CLAMPED(value, low, high) + ROUNDER);                         \
        if ((step) == 1 && (n) >= LANES) { NARROW((stored *)to_, bits_, size); }                \
        else if ((step) == 1 && IS_PART(n)) NARROW_PART((stored *)to_, bits_, size, n);         \
        else UNROLL for (int l_ = 0; l_ < LANES; l_++)                                          \
            if (l_ < (n)) to_[l_ * (step)] = (type)bits_[l_];                                   \
    } while (0)

#define load_uint8(p, step, n) LOAD_NARROW(unsigned char, "zxbd", p, step, n)
#define load_int8(p, step, n) LOAD_NARROW(signed char, "sxbd", p, step, n)
#if defined(__AVX512VL__)
/* One instruction fewer: this conversion and this store both saturate upwards. */
HELPER void store_uint8(unsigned char *p, idx step, vec x, int n) {
    if (step != 1) STORE_NARROW(unsigned char, "b", 0, 255, p, step, x, n);
    else {
        typedef unsigned char bytes __attribute__((vector_size(LANES), aligned(1), may_alias));
        mask wide;
        __asm__("vcvtps2udq %1, %0" : "=v"(wide) : "v"(vmax(x, splat(0))));
        if (n >= LANES) __asm__("vpmovusdb %1, %0" : "=m"(*(bytes *)p) : "v"(wide));
        else __asm__("vpmovusdb %1, %0%{%2%}" : "+m"(*(bytes *)p) : "v"(wide), FIRST_LANES(n));
    }
}
#else
#define store_uint8(p, step, x, n) STORE_NARROW(unsigned char, "b", 0, 255, p, step, x, n)
#endif
#define store_int8(p, step, x, n) STORE_NARROW(signed char, "b", -128, 127, p, step, x, n)
#define store_uint16(p, step, x, n) STORE_NARROW(unsigned short, "w", 0, 65535, p, step, x, n)
#define store_int16(p, step, x, n) STORE_NARROW(short, "w", -32768, 32767, p, step, x, n)
#define nearest_uint8(x) NEAREST(x, 0, 255)
#define nearest_int8(x) NEAREST(x, -128, 127)
#define nearest_uint16(x) NEAREST(x, 0, 65535)
#define nearest_int16(x) NEAREST(x, -32768, 32767)

#if defined(__AVX2__)
/* NaN and whatever else does not fit an int become the least one, so only the upper bound takes an operation. */
HELPER mask as_ints(vec x) {
    mask whole;
    __asm__("vcvtps2dq %1, %0" : "=v"(whole) : "v"(vmin(splat(255), x)));
    return whole;
}

/* Up to four vectors as one of bytes, by instructions that saturate. */
#define OF_TWO(name, a, b) ({ mask both_; __asm__(name " %2, %1, %0" : "=v"(both_) : "v"(a), "v"(b)); both_; })
#define UNMIXED(l) ((l) % (LANES / 4) * 4 + (l) / (LANES / 4)) /* those work on each 16 bytes alone */
HELPER mask as_bytes(const vec *values, const int count, const int is_signed) {
    mask four[4];
    UNROLL for (int i = 0; i < 4; i++) four[i] = i && i >= count ? four[0] : as_ints(values[i]);
    const mask low = OF_TWO("vpackssdw", four[0], four[1]), high = OF_TWO("vpackssdw", four[2], four[3]);
    const mask mixed = is_signed ? OF_TWO("vpacksswb", low, high) : OF_TWO("vpackuswb", low, high);
    return PICK(mixed, mixed, UNMIXED);
}
#endif

/* Four vectors as one of unsigned bytes, none of them below `least`. */
HELPER mask bytes_from(const vec *four, const int least) {
#if defined(__AVX2__)
    return OF_TWO("vpmaxub", as_bytes(four, 4, 0), (mask){0} + (int)(least * 0x1010101u));
#else
    mask all;
    UNROLL for (int v = 0; v < 4; v++) store_uint8((unsigned char *)&all + v * LANES, 1, vmax(four[v], splat(least)), LANES);
    return all;
#endif
}

/* STORE for the vectors VALUE(0) to VALUE(count - 1), which lie `abreast` to a row from row `p` and column `c`.
 * STORE_BYTES applies FINISH in place of the tail. The steps of a tail wait for one another, so a dozen go together. */
#define NTH_ROW(p, abreast) ((p) + i_ / (abreast))
#define NTH_COLUMN(c, abreast) ((c) + i_ % (abreast) * LANES)
#define STORE_EACH(count, VALUE, p, c, abreast, n) \
    UNROLL for (int i_ = 0; i_ < (count); i_++) STORE(VALUE(i_), NTH_ROW(p, abreast), NTH_COLUMN(c, abreast), n)
#if defined(FINISH_EACH) && defined(__AVX2__)
#define EACH_OF_DOZEN UNROLL for (int i_ = first_; i_ < first_ + 12; i_++) if (i_ < end_)
#define STORE_BYTES(FINISH, count, VALUE, p, c, abreast)                                                        \
    UNROLL for (int first_ = 0; first_ < (count); first_ += 12) {                                               \
        const int end_ = LESSER(first_ + 12, count);                                                            \
        vec dozen_[12];                                                                                         \
        mask bytes_[3];                                                                                         \
        EACH_OF_DOZEN dozen_[i_ % 12] = VALUE(i_);                                                              \
        FINISH(EACH_OF_DOZEN, dozen_[i_ % 12], NTH_ROW(p, abreast), NTH_COLUMN(c, abreast), LANES)              \
        EACH_OF_DOZEN if (i_ % 4 == 0) bytes_[i_ % 12 / 4] = as_bytes(dozen_ + i_ % 12, end_ - i_, Y_IS_SIGNED); \
        EACH_OF_DOZEN if (i_ % 4 == 0 || i_ % (abreast) == 0)                                                   \
            __builtin_memcpy(y + Y_AT(NTH_ROW(p, abreast)) + NTH_COLUMN(c, abreast), (const char *)bytes_ + i_ % 12 * LANES, \
                             LESSER(LESSER(end_ - i_, 4 - i_ % 4), (abreast) - i_ % (abreast)) * LANES);        \
    }
#define STORE_SEVERAL(count, VALUE, p, c, abreast, n)                           \
    if (Y_STEP != 1 || (n) < LANES) STORE_EACH(count, VALUE, p, c, abreast, n); \
    else STORE_BYTES(FINISH_EACH, count, VALUE, p, c, abreast)
#else
#define STORE_SEVERAL STORE_EACH
#endif

/* prelu(x) * factor, where a rounding follows. The two factors are the same for every pixel. */
HELPER vec op_scaled_prelu(vec x, vec slope, vec factor) {
#if defined(__AVX2__) && !defined(__AVX512VL__)
    __asm__("vblendvps %3, %2, %1, %0" : "=x"(factor) : "x"(factor), "x"(slope * factor), "x"(x));
    return x * factor;
#else
    return op_prelu(x, slope) * factor;
#endif
}
