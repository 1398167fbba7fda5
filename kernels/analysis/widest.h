/* Vectors as wide as the target's, for a pass that has no configuration. */
#undef LANES
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
#include "../cpu/vector.h"
