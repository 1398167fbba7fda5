/* The taps of a resize whose sizes are open, worked out in fp32 as `autotune.ops.operators.resize` does for a table. */

/* To the last bit, which a GPU's own division need not be. */
HELPER float quotient(float a, float b) {
#ifdef __OPENCL_VERSION__
    return a / b + fma(-(a / b), b, a) / b;
#else
    return a / b;
#endif
}

/* `scale` is 0 where it is the ratio of the sizes. */
HELPER float position_of(idx index, idx size, idx new_size, float scale) {
    if (ALIGNS_CORNERS) return quotient((float)(index * (size - 1)), (float)GREATER(new_size - 1, 1));
    if (STARTS_LONE_PIXEL && new_size == 1) return 0;
    return quotient((float)index + SHIFT, scale != 0 ? scale : quotient((float)new_size, (float)size)) - SHIFT;
}

HELPER idx rounded_down(float value) { return (idx)value - (value < (float)(idx)value); }

HELPER float cubic_weight(float d) {
    return d <= 1 ? ((CUBIC_A + 2) * d - CUBIC_A - 3) * d * d + 1 : CUBIC_A * (((d - 5) * d + 8) * d - 4);
}

HELPER void find_taps(idx *places, float *shares, const int taps, idx index, idx size, idx new_size, float scale) {
    const float position = position_of(index, size, new_size, scale);
    idx first = rounded_down(position) + 1 - taps / 2;
    if (taps == 1) first = ROUNDS_DOWN ? rounded_down(position + NUDGE) : -rounded_down(NUDGE - position);
    UNROLL_FEW for (int i = 0; i < taps; i++) {
        const float distance = position - (float)(first + i), away = distance < 0 ? -distance : distance;
        places[i] = LESSER(GREATER(first + i, 0), size - 1);
        shares[i] = taps == 4 ? cubic_weight(away) : 1 - away;
    }
}
