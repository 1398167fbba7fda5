/* Tensors that are stored as halves. These loads and stores need no extension: the values are floats in registers. */
#if LANES == 1
#define LOAD_HALVES vload_half
#define STORE_HALVES vstore_half
#define LOAD_ALIGNED_HALVES vload_half
#define STORE_ALIGNED_HALVES vstore_half
#else
#define LOAD_HALVES JOIN(vload_half, LANES)
#define STORE_HALVES JOIN(vstore_half, LANES)
#define LOAD_ALIGNED_HALVES JOIN(vloada_half, LANES)
#define STORE_ALIGNED_HALVES JOIN(vstorea_half, LANES)
#endif

HELPER vec load_half(__global const half *p, idx step, int n) {
    if (step == 0) return splat(vload_half(0, p));
    if (step == 1 && n >= LANES) return LOAD_HALVES(0, p);
    float lanes[LANES];
    UNROLL for (int l = 0; l < LANES; l++) lanes[l] = l < n ? vload_half(0, p + l * step) : 0.0f;
    return VLOAD(lanes);
}

HELPER void store_half(__global half *p, idx step, vec value, int n) {
    if (step == 1 && n >= LANES) {
        STORE_HALVES(value, 0, p);
        return;
    }
    float lanes[LANES];
    VSTORE(value, lanes);
    for (int l = 0; l < LESSER(n, LANES); l++) vstore_half(lanes[l], 0, p + l * step);
}

HELPER vec load_half_aligned(__global const half *p) { return LOAD_ALIGNED_HALVES(0, p); }
HELPER void store_half_aligned(__global half *p, vec value) { STORE_ALIGNED_HALVES(value, 0, p); }
