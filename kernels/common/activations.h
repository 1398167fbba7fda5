/* The elementwise operators, under their names in autotune.ops. A layer's fused tail is a nest of these. */

#define ZERO splat(0.0f)

HELPER vec op_copy(vec x) { return x; }
HELPER vec op_relu(vec x) { return vmax(ZERO, x); }
HELPER vec op_prelu(vec x, vec slope) { return vmax(ZERO, x) + slope * vmin(ZERO, x); }
HELPER vec op_leaky_relu(vec x, float alpha) { return op_prelu(x, splat(alpha)); }
HELPER vec op_clip(vec x, float low, float high) { return vmin(splat(high), vmax(splat(low), x)); }
HELPER vec op_elu(vec x, float alpha) { return vmax(ZERO, x) + alpha * vexpm1(vmin(ZERO, x)); }
HELPER vec op_sigmoid(vec x) { return 1.0f / (1.0f + vexp_bounded(-x)); }
HELPER vec op_silu(vec x) { return x / (1.0f + vexp_bounded(-x)); }
HELPER vec op_hardsigmoid(vec x, float alpha, float beta) { return op_clip(x * alpha + beta, 0.0f, 1.0f); }
HELPER vec op_hardswish(vec x) { return x * op_hardsigmoid(x, 1.0f / 6, 0.5f); }
HELPER vec op_gelu(vec x) {
    vec tail = 0.5f * verfc(vabs(x) * 0.707106781f);
    return x * choose(x < 0.0f, tail, 1.0f - tail);
}
HELPER vec op_softplus(vec x) { return vmax(ZERO, x) + vlog1p(vexp(-vabs(x))); }
HELPER vec op_tanh(vec x) { return vtanh(x); }
HELPER vec op_erf(vec x) { return verf(x); }
HELPER vec op_exp(vec x) { return vexp(x); }
HELPER vec op_log(vec x) { return vlog(x); }
HELPER vec op_sqrt(vec x) { return vsqrt(x); }
HELPER vec op_abs(vec x) { return vabs(x); }
HELPER vec op_neg(vec x) { return -x; }
HELPER vec op_reciprocal(vec x) { return vdiv(splat(1.0f), x); }
HELPER vec op_add(vec x, vec y) { return x + y; }
HELPER vec op_sub(vec x, vec y) { return x - y; }
HELPER vec op_rsub(vec x, vec y) { return y - x; }
HELPER vec op_mul(vec x, vec y) { return x * y; }
HELPER vec op_div(vec x, vec y) { return vdiv(x, y); }
HELPER vec op_rdiv(vec x, vec y) { return vdiv(y, x); }
HELPER vec op_max(vec x, vec y) { return keeping_nan(y, vmax(y, x)); }
HELPER vec op_min(vec x, vec y) { return keeping_nan(y, vmin(y, x)); }
HELPER vec op_pow(vec x, vec y) { return vpow(x, y); }
HELPER vec op_rpow(vec x, vec y) { return vpow(y, x); }

/* (1 + tanh u) / 2 is sigmoid 2u, and tanh softplus x is n / (n + 2) with n = e^x (e^x + 2). */
HELPER vec op_gelu_tanh(vec x) { return x * op_sigmoid((x * x * 0.0713548163f + 1.59576912f) * x); }
HELPER vec op_mish(vec x) {
    vec power = vexp_bounded(vmin(splat(20.0f), x)), n = power * (power + 2.0f);
    return x * (n / (n + 2.0f));
}
HELPER vec op_sin(vec x) { return vsin(x); }
HELPER vec op_cos(vec x) { return vcos(x); }

/* Truth is 1 and falsehood 0. */
#define TRUTH(condition) choose(condition, splat(1.0f), ZERO)
HELPER vec op_equal(vec x, vec y) { return TRUTH(x == y); }
HELPER vec op_less(vec x, vec y) { return TRUTH(x < y); }
HELPER vec op_less_equal(vec x, vec y) { return TRUTH(x <= y); }
HELPER vec op_greater(vec x, vec y) { return TRUTH(x > y); }
HELPER vec op_greater_equal(vec x, vec y) { return TRUTH(x >= y); }
HELPER vec op_keep_if(vec x, vec y) { return choose(y == 0.0f, ZERO, x); }
HELPER vec op_keep_unless(vec x, vec y) { return choose(y == 0.0f, x, ZERO); }
HELPER vec op_sign(vec x) { return choose(x > 0.0f, splat(1.0f), choose(x < 0.0f, splat(-1.0f), x)); }
HELPER vec op_round(vec x) { return vround(x); }
HELPER vec op_floor(vec x) { return vround(x) - TRUTH(vround(x) > x); }
HELPER vec op_ceil(vec x) { return vround(x) + TRUTH(vround(x) < x); }
HELPER vec op_trunc(vec x) { return choose(x < 0.0f, op_ceil(x), op_floor(x)); }
