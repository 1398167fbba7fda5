/* Vectors of floats, whatever the tensors hold. */
#define REAL float
#define READ_VECTOR_TEXEL read_imagef
typedef OF_LANES(float) vec;

#define choose(where, a, b) ((where) ? (a) : (b))
#define vabs fabs
#define vexp exp
#define vexp_bounded exp
#define vexpm1 expm1
#define vlog1p log1p
#define vlog log
#define vround rint

HELPER vec splat(float value) { return (vec)(value); }
HELPER vec vmax(vec a, vec b) { return a > b ? a : b; }
HELPER vec vmin(vec a, vec b) { return a < b ? a : b; }
HELPER vec keeping_nan(vec first, vec result) { return first != first ? first : result; }

/* OpenCL lets a quotient or a root be three floats off. One step of Newton's method makes whole results exact. */
HELPER vec refined(vec rough, vec step) { return isfinite(step) ? rough + step : rough; }
HELPER vec vdiv(vec x, vec y) { vec q = x / y; return refined(q, fma(-q, y, x) / y); }
HELPER vec vsqrt(vec x) { vec r = sqrt(x); return refined(r, fma(-r, r, x) / (r + r)); }

#include "../common/sigmoids.h"

HELPER vec verf(vec x) {
    vec q = x * x, series = ((((q * (1.0f / 216) - 1.0f / 42) * q + 0.1f) * q - 1.0f / 3) * q + 1.0f) * x * 1.12837917f;
    return q < 0.09f ? series : copysign(1.0f - verfc(fabs(x)), x);
}

/* Where denormals are flushed, PoCL's pow misreads them. */
HELPER vec flushed(vec x) { return fabs(x) < FLT_MIN ? copysign(splat(0.0f), x) : x; }
HELPER vec vpow(vec x, vec y) { return pow(flushed(x), flushed(y)); }

#define GET(p) *(p)
#define PUT(value, p) *(p) = value
HELPER vec load(__global const float *p, idx step, int n) { LOAD_VECTOR(VLOAD(p), GET); }
HELPER void store(__global float *p, idx step, vec value, int n) { STORE_VECTOR(VSTORE(value, p), PUT); }

/* vload promises only a float's alignment, so GPUs split it into scalar loads. These are for whole, aligned vectors. */
HELPER vec load_aligned(__global const float *p) { return *(__global const vec *)p; }
HELPER void store_aligned(__global float *p, vec value) { *(__global vec *)p = value; }

#include "halves.h"

#define PICK_LANE(value, l, member) found = which == l ? value member : found
HELPER float lane(vec value, int which) {
    float found = 0.0f;
    EACH_LANE(PICK_LANE, value);
    return found;
}

/* Lane by lane: PoCL's vector forms get small angles wrong beside large ones. */
#define OF_ANGLE(function, l, member) function(x member)
HELPER vec vsin(vec x) { return (vec)(EACH_LANE(OF_ANGLE, sin)); }
HELPER vec vcos(vec x) { return (vec)(EACH_LANE(OF_ANGLE, cos)); }

#define ZIPPED(first, l, member) lane((first + l) % 2 ? b : a, (first + l) / 2)
HELPER vec zip_from(vec a, vec b, int first) { return (vec)(EACH_LANE(ZIPPED, first)); }
HELPER vec zip_low(vec a, vec b) { return zip_from(a, b, 0); }
HELPER vec zip_high(vec a, vec b) { return zip_from(a, b, LANES); }

#include "../common/activations.h"
#include "../common/types.h"
#include "narrow.h"
