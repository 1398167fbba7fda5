/* Takes a quantised branch's MR sums through both roundings of the operator depthwise_branches. */
#define STEP(row) READ_STEPS(STEPS_AT(row) + (b * COLUMNS + c) * STEPS_STEP, USED)

HELPER void round_branch(ARGUMENTS, vec *sums, const vec *before, const int b, idx c) {
    UNROLL for (int m = 0; m < MR; m++) sums[m] = nearest_uint8(sums[m] * STEP(0) + STEP(1));
    UNROLL for (int m = 0; m < MR; m++)
        sums[m] = nearest_uint8(sums[m] * STEP(2) + (CUMULATIVE && b ? before[m] * STEP(4) + STEP(3) : STEP(3)));
}
