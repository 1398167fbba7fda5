/* The elementwise operators, under their names in autotune.ops. A layer's fused tail is a nest of these. */

#define ZERO splat(0.0f)

HELPER vec op_copy(vec x) { return x; }
HELPER vec op_relu(vec x) { return vmax(ZERO, x); }
HELPER vec op_prelu(vec x, vec slope) { return vmax(ZERO, x) + slope * vmin(ZERO, x); }
HELPER vec op_leaky_relu(vec x, float alpha) { return op_prelu(x, splat(alpha)); }
HELPER vec op_clip(vec x, float low, float high) { return vmin(splat(high), vmax(splat(low), x)); }
HELPER vec op_elu(vec x, float alpha) { return vmax(ZERO, x) + alpha * (vexp(vmin(ZERO, x)) - 1.0f); }
HELPER vec op_sigmoid(vec x) { return 1.0f / (1.0f + vexp_bounded(-x)); }
HELPER vec op_silu(vec x) { return x / (1.0f + vexp_bounded(-x)); }
HELPER vec op_hardsigmoid(vec x, float alpha, float beta) { return op_clip(x * alpha + beta, 0.0f, 1.0f); }
HELPER vec op_hardswish(vec x) { return x * op_hardsigmoid(x, 1.0f / 6, 0.5f); }
HELPER vec op_gelu(vec x) { return op_relu(x) - 0.5f * vabs(x) * verfc(vabs(x) * 0.707106781f); }
HELPER vec op_softplus(vec x) { return vmax(ZERO, x) + vlog(1.0f + vexp(-vabs(x))); }
HELPER vec op_tanh(vec x) { return vtanh(x); }
HELPER vec op_erf(vec x) { return verf(x); }
HELPER vec op_exp(vec x) { return vexp(x); }
HELPER vec op_log(vec x) { return vlog(x); }
HELPER vec op_sqrt(vec x) { return vsqrt(x); }
HELPER vec op_abs(vec x) { return vabs(x); }
HELPER vec op_neg(vec x) { return -x; }
HELPER vec op_reciprocal(vec x) { return 1.0f / x; }
HELPER vec op_add(vec x, vec y) { return x + y; }
HELPER vec op_sub(vec x, vec y) { return x - y; }
HELPER vec op_rsub(vec x, vec y) { return y - x; }
HELPER vec op_mul(vec x, vec y) { return x * y; }
HELPER vec op_div(vec x, vec y) { return x / y; }
HELPER vec op_rdiv(vec x, vec y) { return y / x; }
HELPER vec op_max(vec x, vec y) { return vmax(y, x); }
HELPER vec op_min(vec x, vec y) { return vmin(y, x); }
