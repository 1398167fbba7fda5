/* Vectors of floats to and from integers of 8 and 16 bits, as in cpu/narrow.h. */
#define op_round_div(x, y) rint(vdiv(x, y))
#define NEAREST(x, low, high) rint(fmin(fmax(x, low), high))
#define LOAD_NARROW LOAD_VECTOR(OF_LANES(convert_float)(VLOAD(p)), (float)GET)
#define STORE_NARROW(type, whole) \
    const vec value = whole;      \
    STORE_VECTOR(VSTORE(OF_LANES(convert_##type)(value), p), PUT)

#define op_scaled_prelu(x, slope, factor) (op_prelu(x, slope) * (factor))
#define nearest_uint8(x) NEAREST(x, 0.0f, 255.0f)
#define nearest_int8(x) NEAREST(x, -128.0f, 127.0f)
#define nearest_uint16(x) NEAREST(x, 0.0f, 65535.0f)
#define nearest_int16(x) NEAREST(x, -32768.0f, 32767.0f)
HELPER vec load_uint8(__global const uchar *p, idx step, int n) { LOAD_NARROW; }
HELPER vec load_int8(__global const char *p, idx step, int n) { LOAD_NARROW; }
HELPER vec load_int16(__global const short *p, idx step, int n) { LOAD_NARROW; }
HELPER void store_uint8(__global uchar *p, idx step, vec x, int n) { STORE_NARROW(uchar, nearest_uint8(x)); }
HELPER void store_int8(__global char *p, idx step, vec x, int n) { STORE_NARROW(char, nearest_int8(x)); }
HELPER void store_uint16(__global ushort *p, idx step, vec x, int n) { STORE_NARROW(ushort, nearest_uint16(x)); }
HELPER void store_int16(__global short *p, idx step, vec x, int n) { STORE_NARROW(short, nearest_int16(x)); }
