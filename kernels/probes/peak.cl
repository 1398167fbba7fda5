/* Multiply-adds and nothing else: the roof that a device's arithmetic sets. */
#include "../opencl/vector.h"

HELPER void run(ARGUMENTS) {
    vec sums[SUMS], factor = load_aligned(y), total = splat(0.0f);
    UNROLL for (int i = 0; i < SUMS; i++) sums[i] = splat((float)(i + get_global_id(0)));
    for (int step = 0; step < STEPS; step += 8)
        UNROLL for (int i = 0; i < 8 * SUMS; i++) sums[i % SUMS] = sums[i % SUMS] * factor + factor;
    UNROLL for (int i = 0; i < SUMS; i++) total += sums[i];
    if (total.s0 < 0.0f) store_aligned(y, total); /* never, but the compiler cannot know */
}
