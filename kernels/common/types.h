/* Single values of any element type. `autotune.ops.dtypes` has the table of types, and the same conversions.
 *
 * A float of 16 bits is a `float` in registers, and load_NAME and save_NAME convert it, to the nearest even.
 * `long` has 64 bits, in OpenCL C and on every system that kernels are built for.
 */
#define WORD unsigned long

/* A float as an integer, where C leaves the result open if it does not fit. */
#define THROUGH_INT(x) ((x) >= -0x1p31f && (x) < 0x1p31f ? (int)(x) : -0x7FFFFFFF - 1)
#define THROUGH_LONG(x) \
    ((x) >= -0x1p63f && (x) < 0x1p63f ? (WORD)(long)(x) : (x) > 0 && (x) < 0x1p64f ? (WORD)(x) : (WORD)1 << 63)

/* Where an index points in an axis. One that is outside fails the run elsewhere, and here only must do no harm. */
#define PLACE_IN(index, size) ((index) < -(size) || (index) >= (size) ? 0 : (index) < 0 ? (index) + (size) : (index))

#ifdef __OPENCL_C_VERSION__
#define BITS_OF(x) as_uint(x)
#define FLOAT_OF(bits) as_float((uint)(bits))
#define load_fp16(p) vload_half(0, p)
#define save_fp16(p, x) vstore_half((float)(x), 0, p)
#else
#define BITS_OF(x) ((union { float value; unsigned bits; }){x}).bits
#define FLOAT_OF(word) ((union { unsigned bits; float value; }){word}).value
#define load_fp16(p) from_fp16(*(p))
#define save_fp16(p, x) *(p) = to_fp16(x)

/* Moved into a float's fields, a half lacks only the difference of the exponents' biases, 127 - 15. The smallest
 * ones would be denormal there, which kernels take for 0. */
HELPER float from_fp16(unsigned half) {
    unsigned fields = (half & 0x7FFF) << 13;
    float size = fields >= 0x0F800000 ? FLOAT_OF(fields | 0x7F800000) : FLOAT_OF(fields) * 0x1p112f;
    if (fields < 0x00800000) size = (float)(half & 0x3FF) * 0x1p-24f;
    return FLOAT_OF(BITS_OF(size) | (half & 0x8000) << 16);
}

/* Below 2^-14 a half counts steps of 2^-24, which are those of a float just above 0.5. */
HELPER unsigned short to_fp16(float x) {
    unsigned sign = BITS_OF(x) >> 16 & 0x8000, size = BITS_OF(x) & 0x7FFFFFFF;
    if (size >= 0x47800000) return sign | (size > 0x7F800000 ? 0x7E00 : 0x7C00);
    if (size < 0x38800000) return sign | (BITS_OF(FLOAT_OF(size) + 0.5f) - BITS_OF(0.5f));
    return sign | (size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13;
}
#endif

#define load_bf16(p) FLOAT_OF((unsigned)*(p) << 16)
#define save_bf16(p, x) *(p) = (x) != (x) ? 0x7FC0 : (BITS_OF(x) + 0x7FFF + (BITS_OF(x) >> 16 & 1)) >> 16

/* A vector's lanes, each through SAVE_LANE, for a tail that ends in a cast. */
#ifdef __OPENCL_C_VERSION__
#define STORE_LANES(to, step, vector, count)                                                     \
    do {                                                                                         \
        float computed[LANES];                                                                   \
        STORE_PRIVATE(vector, computed);                                                         \
        UNROLL for (int which = 0; which < LANES; which++)                                       \
            if (which < (count)) SAVE_LANE((to) + which * (step), computed[which]);              \
    } while (0)
#else
#define STORE_LANES(to, step, vector, count)                                                     \
    do {                                                                                         \
        float computed[LANES];                                                                   \
        STORE_PRIVATE(vector, computed);                                                         \
        ROLLED for (int which = 0; which < LESSER(count, LANES); which++)                        \
            SAVE_LANE((to) + which * (step), computed[which]);                                   \
    } while (0)
#endif
