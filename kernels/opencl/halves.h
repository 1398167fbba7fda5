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

#define GET_HALF(p) vload_half(0, p)
#define PUT_HALF(value, p) vstore_half(value, 0, p)
HELPER vec load_half(__global const half *p, idx step, int n) { LOAD_VECTOR(LOAD_HALVES(0, p), GET_HALF); }
HELPER void store_half(__global half *p, idx step, vec value, int n) { STORE_VECTOR(STORE_HALVES(value, 0, p), PUT_HALF); }
HELPER vec load_half_aligned(__global const half *p) { return LOAD_ALIGNED_HALVES(0, p); }
HELPER void store_half_aligned(__global half *p, vec value) { STORE_ALIGNED_HALVES(value, 0, p); }
