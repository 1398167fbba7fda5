/* Vectors of floats to and from integers of 8 and 16 bits, as in cpu/narrow.h. */
#define op_round_div(x, y) rint(vdiv(x, y))
#define NEAREST(x, low, high) rint(fmin(fmax(x, low), high))
#if LANES == 1
#define OF_LANES(name) name
#else
#define OF_LANES(name) JOIN(name, LANES)
#endif

#define LOAD_NARROW(p, step, n)                                                    \
    if (step == 1 && n >= LANES) return OF_LANES(convert_float)(VLOAD(p));         \
    float lanes[LANES];                                                            \
    UNROLL for (int l = 0; l < LANES; l++) lanes[l] = l < n ? p[l * step] : 0.0f;  \
    return VLOAD(lanes)
#define STORE_NARROW(type, p, step, x, n)                                          \
    const vec whole = x;                                                           \
    if (step == 1 && n >= LANES) {                                                 \
        VSTORE(OF_LANES(convert_##type)(whole), p);                                \
        return;                                                                    \
    }                                                                              \
    float lanes[LANES];                                                            \
    VSTORE(whole, lanes);                                                          \
    for (int l = 0; l < LESSER(n, LANES); l++) p[l * step] = (type)lanes[l]

#define op_scaled_prelu(x, slope, factor) (op_prelu(x, slope) * (factor))
#define nearest_uint8(x) NEAREST(x, 0.0f, 255.0f)
#define nearest_int8(x) NEAREST(x, -128.0f, 127.0f)
#define nearest_uint16(x) NEAREST(x, 0.0f, 65535.0f)
#define nearest_int16(x) NEAREST(x, -32768.0f, 32767.0f)
HELPER vec load_uint8(__global const uchar *p, idx step, int n) { LOAD_NARROW(p, step, n); }
HELPER vec load_int8(__global const char *p, idx step, int n) { LOAD_NARROW(p, step, n); }
HELPER vec load_int16(__global const short *p, idx step, int n) { LOAD_NARROW(p, step, n); }
HELPER void store_uint8(__global uchar *p, idx step, vec x, int n) { STORE_NARROW(uchar, p, step, nearest_uint8(x), n); }
HELPER void store_int8(__global char *p, idx step, vec x, int n) { STORE_NARROW(char, p, step, nearest_int8(x), n); }
HELPER void store_uint16(__global ushort *p, idx step, vec x, int n) { STORE_NARROW(ushort, p, step, nearest_uint16(x), n); }
HELPER void store_int16(__global short *p, idx step, vec x, int n) { STORE_NARROW(short, p, step, nearest_int16(x), n); }
