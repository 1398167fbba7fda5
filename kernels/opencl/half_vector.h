/* With HALF_VECTORS, a vector holds halves, which phones' GPUs compute twice as fast and in half the registers. It has
 * only the operators of `opencl/halves.py`, which lose little in halves. */
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define REAL half
#define READ_VECTOR_TEXEL read_imageh
typedef OF_LANES(half) vec;

#define ZERO splat(0.0f)
#define AS_HALVES OF_LANES(convert_half)
HELPER vec splat(float value) { return (vec)(half)value; }
HELPER vec vmax(vec a, vec b) { return a > b ? a : b; }
HELPER vec vmin(vec a, vec b) { return a < b ? a : b; }
HELPER vec vdiv(vec x, vec y) { return x / y; }

#define AS_HALF(p) (half)*(p)
#define PUT(value, p) *(p) = value
HELPER vec load(__global const float *p, idx step, int n) { LOAD_VECTOR(AS_HALVES(VLOAD(p)), AS_HALF); }
HELPER vec load_aligned(__global const float *p) { return AS_HALVES(*(__global const OF_LANES(float) *)p); }
HELPER vec load_half(__global const half *p, idx step, int n) { LOAD_VECTOR(VLOAD(p), AS_HALF); }
HELPER vec load_half_aligned(__global const half *p) { return *(__global const vec *)p; }
HELPER void store_half(__global half *p, idx step, vec value, int n) { STORE_VECTOR(VSTORE(value, p), PUT); }
HELPER void store_half_aligned(__global half *p, vec value) { *(__global vec *)p = value; }

HELPER vec op_copy(vec x) { return x; }
HELPER vec op_relu(vec x) { return vmax(ZERO, x); }
HELPER vec op_prelu(vec x, vec slope) { return vmax(ZERO, x) + slope * vmin(ZERO, x); }
HELPER vec op_leaky_relu(vec x, float alpha) { return op_prelu(x, splat(alpha)); }
HELPER vec op_clip(vec x, float low, float high) { return vmin(splat(high), vmax(splat(low), x)); }
HELPER vec op_sigmoid(vec x) { return splat(1.0f) / (splat(1.0f) + exp(-x)); }
HELPER vec op_silu(vec x) { return x * op_sigmoid(x); }
HELPER vec op_hardsigmoid(vec x, float alpha, float beta) { return op_clip(x * splat(alpha) + splat(beta), 0.0f, 1.0f); }
HELPER vec op_hardswish(vec x) { return x * op_hardsigmoid(x, 1.0f / 6, 0.5f); }
HELPER vec op_abs(vec x) { return fabs(x); }
HELPER vec op_neg(vec x) { return -x; }
HELPER vec op_add(vec x, vec y) { return x + y; }
HELPER vec op_sub(vec x, vec y) { return x - y; }
HELPER vec op_rsub(vec x, vec y) { return y - x; }
HELPER vec op_mul(vec x, vec y) { return x * y; }
HELPER vec op_max(vec x, vec y) { return y != y ? y : vmax(y, x); }
HELPER vec op_min(vec x, vec y) { return y != y ? y : vmin(y, x); }
