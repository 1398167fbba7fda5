/* Reads and nothing else: the roof that memory sets. Neighbouring work-items read neighbouring vectors. */
#include "../opencl/vector.h"

HELPER void run(ARGUMENTS) {
    vec sum = splat(0.0f);
    UNROLL for (int i = 0; i < READS; i++) sum += load_aligned(y + (i * get_global_size(0) + get_global_id(0)) * LANES);
    if (sum.s0 < 0.0f) store_aligned(y, sum); /* never, but the compiler cannot know */
}
