/* Elementary functions on vectors, to a few parts in 10^7 over the whole range of floats, with no library. */

HELPER vec vabs(vec x) { return (vec)((mask)x & 0x7fffffff); }

HELPER vec vdiv(vec x, vec y) { return x / y; }

HELPER vec vsqrt(vec x) {
#if defined(__AVX__)
    __asm__("vsqrtps %1, %0" : "=v"(x) : "v"(x));
#else
    for (int l = 0; l < LANES; l++) x[l] = __builtin_sqrtf(x[l]);
#endif
    return x;
}

/* e^x = 2^n e^r with |r| <= ln(2)/2. Adding 1.5 * 2^23 rounds n into the low bits of a float. Returns e^r. */
HELPER vec reduced_exp(vec x, mask *power) {
    vec shifted = x * 1.44269504f + 12582912.0f, n = shifted - 12582912.0f;
    vec r = x - n * 0.693145752f - n * 1.42860677e-6f;
    *power = (mask)shifted;
    return (((((r * (1.0f / 720) + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f) * r + 1.0f) * r + 1.0f;
}

/* Applies such a power in two halves, so that results overflow and vanish where they should. */
HELPER vec scaled(vec fraction, mask power) {
    mask whole = power - 0x4b400000, half = whole >> 1;
    return fraction * (vec)((half + 127) << 23) * (vec)((whole - half + 127) << 23);
}

HELPER vec vexp(vec x) {
    mask power;
    vec fraction = reduced_exp(vmin(splat(89.0f), vmax(splat(-104.0f), x)), &power);
    return scaled(fraction, power);
}

/* For activations, in two thirds of the time: it reaches 0 at -87.7 and infinity at 88.4, each a little early. */
HELPER vec vexp_bounded(vec x) {
    mask power;
    vec fraction = reduced_exp(vmin(splat(89.0f), vmax(splat(-88.0f), x)), &power);
    return fraction * (vec)((power << 23) + (127 << 23));
}

/* e^x - 1 for x <= 0, which near zero would cancel. */
HELPER vec vexpm1(vec x) {
    vec series = (((((x * (1.0f / 5040) + 1.0f / 720) * x + 1.0f / 120) * x + 1.0f / 24) * x + 1.0f / 6) * x + 0.5f) * x;
    return choose(x > -0.4f, series * x + x, vexp_bounded(x) - 1.0f);
}

/* x = 2^n m with m in [1/sqrt 2, sqrt 2). Returns m. */
HELPER vec reduced_log(vec x, vec *n) {
    mask power = ((mask)x - 0x3f3504f3) >> 23;
    *n = __builtin_convertvector(power, vec);
    return (vec)((mask)x - (power << 23));
}

/* `logarithm` where x is positive and finite, and elsewhere what any logarithm gives. */
HELPER vec log_or_limit(vec x, vec logarithm) {
    vec special = choose(x == 0.0f, splat(-INFINITY), choose(x < 0.0f, splat(__builtin_nanf("")), x));
    return choose((x > 0.0f) & (x < INFINITY), logarithm, special);
}

/* With f = m - 1 and s = f / (m + 1), ln m = 2 atanh s = f - s (f - 2 s^2/3 - ...). The largest terms are exact. */
HELPER vec vlog(vec x) {
    vec n, m = reduced_log(x, &n), f = m - 1.0f, s = f / (m + 1.0f), q = s * s;
    vec series = (((q * (2.0f / 9) + 2.0f / 7) * q + 2.0f / 5) * q + 2.0f / 3) * q;
    return log_or_limit(x, n * 0.693145752f + (f - (s * (f - series) - n * 1.42860677e-6f)));
}

/* ln(1 + x) = 2 atanh(x / (x + 2)) for 0 <= x <= 1, which never rounds 1 + x. */
HELPER vec vlog1p(vec x) {
    vec twice = x / (x * 0.5f + 1.0f), q = twice * twice * 0.25f;
    vec series = ((((q * (1.0f / 13) + 1.0f / 11) * q + 1.0f / 9) * q + 1.0f / 7) * q + 0.2f) * q + 1.0f / 3;
    return series * q * twice + twice;
}

#include "../common/sigmoids.h"

HELPER vec verf(vec x) {
    vec q = x * x, series = ((((q * (1.0f / 216) - 1.0f / 42) * q + 0.1f) * q - 1.0f / 3) * q + 1.0f) * x * 1.12837917f;
    return choose(q < 0.09f, series, (vec)((mask)(1.0f - verfc(vabs(x))) | ((mask)x & ~0x7fffffff)));
}

/* To the nearest whole number, ties to even. From 2^23 on every float is one. */
HELPER vec vround(vec x) {
    vec shift = (vec)(((mask)x & ~0x7fffffff) | 0x4b000000);
    return choose(vabs(x) < 8388608.0f, (x + shift) - shift, x);
}

HELPER int any_lane(mask where) {
    union { mask lanes; long long pairs[LANES / 2]; } all = {where};
    UNROLL for (int i = 1; i < LANES / 2; i++) all.pairs[0] |= all.pairs[i];
    return all.pairs[0] != 0;
}

/* Where |x| is beyond FAR_ANGLE, replaces `near` by the angle within pi/2 whose sine is sin(x + phase pi).
 *
 * |x| = m 2^e with a whole m. Only the 64 bits of 1/(2 pi) from bit e on give m a fraction of a turn (Payne and Hanek).
 */
#define FAR_ANGLE 8192.0f
OUTLINED vec far_angle(vec x, vec near, float phase) {
    const unsigned long long bits[] = {0, 0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410};
    for (int l = 0; l < LANES; l++) {
        int word = ((mask)x)[l], first = (word >> 23 & 255) - 150 + 64;
        if (!(vabs(x)[l] > FAR_ANGLE && vabs(x)[l] < INFINITY)) continue;
        unsigned long long window = bits[first / 64] << first % 64 | bits[first / 64 + 1] >> 1 >> (63 - first % 64);
        unsigned long long turn = ((word & 0x7fffff) | 0x800000) * window;
        turn = (word < 0 ? -turn : turn) + (phase ? 1ull << 62 : 0);
        float angle = (long long)(turn << 1) * (3.141592653589793 * 0x1p-64);
        near[l] = (turn + (1ull << 62)) >> 63 ? -angle : angle;
    }
    return near;
}

/* (-1)^n sin(x - (n - phase) pi), with pi in four parts whose products with n are exact up to FAR_ANGLE. */
HELPER vec shifted_sine(vec x, float phase) {
    vec n = vround(x * 0.318309886f + phase), turns = n - phase;
    vec r = x - turns * 3.140625f - turns * 9.67025757e-4f - turns * 6.27711415e-7f - turns * 1.21542013e-10f;
    r = choose(vround(n * 0.5f) == n * 0.5f, r, -r);
    if (any_lane(vabs(x) > FAR_ANGLE)) r = far_angle(x, r, phase);
    vec q = r * r, series = ((q * (1.0f / 6227020800) - 1.0f / 39916800) * q + 1.0f / 362880) * q - 1.0f / 5040;
    vec sine = ((series * q + 1.0f / 120) * q - 1.0f / 6) * q * r + r;
    /* At its peaks the sum may round to either side of 1. */
    vec size = choose(vabs(r) > 1.57055f, splat(1.0f), vmin(splat(1.0f), vabs(sine)));
    return (vec)((mask)size | ((mask)r & ~0x7fffffff));
}
HELPER vec vsin(vec x) { return shifted_sine(x, 0.0f); }
HELPER vec vcos(vec x) { return shifted_sine(x, 0.5f); }

/* 2^(y log2 x) for x >= 0. The exponent magnifies the logarithm's error a hundredfold, so both are in doubles; a power
 * that a float can hold then comes out exact. */
typedef double doubles __attribute__((vector_size(8 * LANES)));
#define AS_DOUBLES(x) __builtin_convertvector(x, doubles)
OUTLINED vec positive_power(vec x, vec y) {
    vec n, m = reduced_log(x, &n);
    doubles s = (AS_DOUBLES(m) - 1.0) / (AS_DOUBLES(m) + 1.0), q = s * s;
    doubles series = (((((q * (1.0 / 13) + 1.0 / 11) * q + 1.0 / 9) * q + 1.0 / 7) * q + 0.2) * q + 1.0 / 3) * q + 1.0;
    doubles logarithm = s * series * 2.8853900817779268 + AS_DOUBLES(n);
    vec rough = y * log_or_limit(x, __builtin_convertvector(logarithm, vec)), shifted = rough + 12582912.0f;
    doubles r = (logarithm * AS_DOUBLES(y) - AS_DOUBLES(shifted - 12582912.0f)) * 0.6931471805599453;
    doubles high = (((r * (1.0 / 362880) + 1.0 / 40320) * r + 1.0 / 5040) * r + 1.0 / 720) * r + 1.0 / 120;
    doubles fraction = ((((high * r + 1.0 / 24) * r + 1.0 / 6) * r + 0.5) * r + 1.0) * r + 1.0;
    vec limit = choose(rough < 0.0f, splat(0.0f), rough * INFINITY);
    return choose(vabs(rough) < 200.0f, scaled(__builtin_convertvector(fraction, vec), (mask)shifted), limit);
}

/* A negative base has a power only for a whole exponent, whose parity gives the sign. */
HELPER vec vpow(vec x, vec y) {
    mask whole = vround(y) == y, odd = whole & (vround(y * 0.5f) != y * 0.5f);
    vec size = choose((y == 0.0f) | (x == 1.0f) | ((x == -1.0f) & whole), splat(1.0f), positive_power(vabs(x), y));
    vec power = (vec)((mask)size | ((mask)x & odd & ~0x7fffffff));
    return choose((x < 0.0f) & (x > -INFINITY) & ~whole, splat(__builtin_nanf("")), power);
}
