/* Vectors of floats to and from integers of 8 and 16 bits: load_TYPE, store_TYPE, which saturates, and nearest_TYPE,
 * which gives what a store would keep. Adding ROUNDER rounds to even, and leaves the integer in the float's low bits. */
#define ROUNDER 0x1.8p23f
#define op_round_div(x, y) vround((x) / (y))
#define CLAMPED(x, low, high) vmin(vmax(x, splat(low)), splat(high))

/* Compilers split a conversion that changes the width fourfold, so x86 names its one instruction. */
#if defined(__AVX2__)
#define WIDEN(wide, p, extend) __asm__("vpmov" extend " %1, %0" : "=v"(wide) : "m"(*(p)))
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
#else
#define NARROW(p, wide, size) *(p) = __builtin_convertvector(wide, __typeof__(*(p)))
#endif

#define LOAD_NARROW(type, extend, p, step, n)                                                   \
    ({                                                                                          \
        typedef type stored __attribute__((vector_size(sizeof(type) * LANES), aligned(1), may_alias)); \
        const type *from_ = (p);                                                                \
        mask wide = {0};                                                                        \
        if ((step) == 0) wide += *from_;                                                        \
        else if ((step) == 1 && (n) >= LANES) WIDEN(wide, (const stored *)from_, extend);       \
        else for (int l_ = 0; l_ < LESSER(n, LANES); l_++) wide[l_] = from_[l_ * (step)];       \
        __builtin_convertvector(wide, vec);                                                     \
    })
#define STORE_NARROW(type, size, low, high, p, step, value, n)                                  \
    do {                                                                                        \
        typedef type stored __attribute__((vector_size(sizeof(type) * LANES), aligned(1), may_alias)); \
        type *to_ = (p);                                                                        \
        const mask bits_ = (mask)(CLAMPED(value, low, high) + ROUNDER);                         \
        if ((step) == 1 && (n) >= LANES) { NARROW((stored *)to_, bits_, size); }                \
        else if ((step) == 1 && __builtin_constant_p(n)) {                                      \
            stored all_;                                                                        \
            NARROW(&all_, bits_, size);                                                         \
            __builtin_memcpy(to_, &all_, sizeof(type) * (n));                                   \
        } else for (int l_ = 0; l_ < LESSER(n, LANES); l_++) to_[l_ * (step)] = (type)bits_[l_]; \
    } while (0)
#define NEAREST(x, low, high) (CLAMPED(x, low, high) + ROUNDER - ROUNDER)

#define load_uint8(p, step, n) LOAD_NARROW(unsigned char, "zxbd", p, step, n)
#define load_int8(p, step, n) LOAD_NARROW(signed char, "sxbd", p, step, n)
#define store_uint8(p, step, x, n) STORE_NARROW(unsigned char, "b", 0, 255, p, step, x, n)
#define store_int8(p, step, x, n) STORE_NARROW(signed char, "b", -128, 127, p, step, x, n)
#define store_uint16(p, step, x, n) STORE_NARROW(unsigned short, "w", 0, 65535, p, step, x, n)
#define store_int16(p, step, x, n) STORE_NARROW(short, "w", -32768, 32767, p, step, x, n)
#define nearest_uint8(x) NEAREST(x, 0, 255)
#define nearest_int8(x) NEAREST(x, -128, 127)
#define nearest_uint16(x) NEAREST(x, 0, 65535)
#define nearest_int16(x) NEAREST(x, -32768, 32767)
