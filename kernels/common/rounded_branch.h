/* A quantised branch, from its sums and the branch before: both roundings of the operator depthwise_branches. */
#define STEP(row) READ_STEPS(STEPS_AT(row) + (b * COLUMNS + c) * STEPS_STEP, USED)

HELPER vec rounded_branch(ARGUMENTS, vec sum, vec before, const int b, idx c) {
    const vec own = nearest_uint8(sum * STEP(0) + STEP(1));
    return nearest_uint8(own * STEP(2) + (CUMULATIVE && b ? before * STEP(4) + STEP(3) : STEP(3)));
}
