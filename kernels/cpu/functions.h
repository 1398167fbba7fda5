/* Elementary functions on vectors, to about one part in 10^7, with no library. */

HELPER vec vabs(vec x) { return (vec)((mask)x & 0x7fffffff); }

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

/* The power is applied in two halves, so that results overflow and vanish where they should. */
HELPER vec vexp(vec x) {
    mask power;
    vec fraction = reduced_exp(vmin(splat(89.0f), vmax(splat(-104.0f), x)), &power);
    mask whole = power - 0x4b400000, half = whole >> 1;
    return fraction * (vec)((half + 127) << 23) * (vec)((whole - half + 127) << 23);
}

/* For activations, which need neither infinity nor zero: it stops at e^87 and e^-87, in two thirds of the time. */
HELPER vec vexp_bounded(vec x) {
    mask power;
    vec fraction = reduced_exp(vmin(splat(87.0f), vmax(splat(-87.0f), x)), &power);
    return fraction * (vec)((power << 23) + (127 << 23));
}

/* x = 2^n m with m in [1/sqrt 2, sqrt 2), and ln m = 2 atanh((m - 1) / (m + 1)). */
HELPER vec vlog(vec x) {
    mask n = ((mask)x - 0x3f3504f3) >> 23;
    vec m = (vec)((mask)x - (n << 23)), s = (m - 1.0f) / (m + 1.0f), q = s * s;
    vec series = (((q * (2.0f / 9) + 2.0f / 7) * q + 2.0f / 5) * q + 2.0f / 3) * q + 2.0f;
    vec result = __builtin_convertvector(n, vec) * 0.693147181f + s * series;
    vec special = choose(x == 0.0f, splat(-INFINITY), choose(x < 0.0f, splat(__builtin_nanf("")), x));
    return choose((x > 0.0f) & (x < INFINITY), result, special);
}

/* Near zero the closed forms cancel, so tanh and erf use their series there. */
HELPER vec vtanh(vec x) {
    vec q = x * x, series = (((q * (62.0f / 2835) - 17.0f / 315) * q + 2.0f / 15) * q - 1.0f / 3) * q * x + x;
    return choose(q < 0.09f, series, 1.0f - 2.0f / (vexp_bounded(x + x) + 1.0f));
}

/* 1 - erf(x) for x >= 0: Abramowitz and Stegun, formula 7.1.26. */
HELPER vec verfc(vec x) {
    vec t = 1.0f / (x * 0.3275911f + 1.0f);
    vec tail = ((((t * 1.061405429f - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f) * t + 0.254829592f) * t;
    return tail * vexp_bounded(-x * x);
}

HELPER vec verf(vec x) {
    vec q = x * x, series = ((((q * (1.0f / 216) - 1.0f / 42) * q + 0.1f) * q - 1.0f / 3) * q + 1.0f) * x * 1.12837917f;
    return choose(q < 0.09f, series, (vec)((mask)(1.0f - verfc(vabs(x))) | ((mask)x & ~0x7fffffff)));
}

/* To the nearest whole number, ties to even. From 2^23 on every float is one. */
HELPER vec vround(vec x) {
    vec shift = (vec)(((mask)x & ~0x7fffffff) | 0x4b000000);
    return choose(vabs(x) < 8388608.0f, (x + shift) - shift, x);
}

/* (-1)^n sin(x - (n - phase) pi), with pi in four parts whose products with n are exact up to |x| = 10^4 or so. */
HELPER vec shifted_sine(vec x, float phase) {
    vec n = vround(x * 0.318309886f + phase), turns = n - phase;
    vec r = x - turns * 3.140625f - turns * 9.67025757e-4f - turns * 6.27711415e-7f - turns * 1.21542013e-10f;
    r = vmin(splat(1.6f), vmax(splat(-1.6f), r));
    vec q = r * r, series = ((q * (1.0f / 6227020800) - 1.0f / 39916800) * q + 1.0f / 362880) * q - 1.0f / 5040;
    vec sine = ((series * q + 1.0f / 120) * q - 1.0f / 6) * q * r + r;
    return choose(vround(n * 0.5f) == n * 0.5f, sine, -sine);
}
HELPER vec vsin(vec x) { return shifted_sine(x, 0.0f); }
HELPER vec vcos(vec x) { return shifted_sine(x, 0.5f); }

/* A negative base has a power only for a whole exponent, whose parity gives the sign. */
HELPER vec vpow(vec x, vec y) {
    vec size = vexp(y * vlog(vabs(x)));
    vec negative = choose(vround(y * 0.5f) == y * 0.5f, size, choose(vround(y) == y, -size, splat(__builtin_nanf(""))));
    return choose((y == 0.0f) | (x == 1.0f), splat(1.0f), choose(x < 0.0f, negative, size));
}
