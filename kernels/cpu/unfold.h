/* Copies what each pixel of a block sees through the window into a row of `scratch`, as values of the type TERM.
 *
 * A row has PATCH values for each group, in the order (row, column, channel) of the window. From an input whose
 * channels are planes, the order is (row, channel, column), and each row of the window takes RUN values, so that it is
 * one load. The weights are 0 wherever a row has a gap. FLIP is 0x80 where signed bytes have to become unsigned.
 *
 * A 1x1 convolution may take only some runs of the channels (EACH_RUN), or activate them on the way (ACTIVATES_BYTES).
 */
#define COPY_IN(size)                                                                                        \
    if (count >= size) {                                                                                     \
        typedef X_TYPE source __attribute__((vector_size(size), aligned(1), may_alias));                     \
        typedef TERM target __attribute__((vector_size(size * sizeof(TERM)), aligned(1), may_alias));        \
        UNROLL_FEW for (idx next = 0; next < count; next += size) {                                          \
            idx at = LESSER(next, count - size);                                                             \
            if (count > 4 * size) OPAQUE(at); /* or the loop would become a call of memcpy */                \
            target values = (target){0} + fill;                                                              \
            if (inside && STEP_TERMS == 2 && size == 2 * LANES)                                              \
                *(words *)&values = widen_bytes(from + at, (X_TYPE)-1 < 0);                                  \
            else if (inside) values = __builtin_convertvector(*(const source *)(from + at), target);         \
            *(target *)(to + at) = values ^ (TERM)FLIP;                                                      \
        }                                                                                                    \
        return;                                                                                              \
    }

/* `count` values, or as many times `fill` if they are not inside the image. */
HELPER void copy_run(TERM *to, const X_TYPE *from, idx step, const idx count, const int inside, const TERM fill) {
    if (step == 1 || !inside) {
        COPY_IN(LANES * STEP_TERMS) COPY_IN(16) COPY_IN(8) COPY_IN(4) COPY_IN(2)
    }
    for (idx at = 0; at < count; at++) to[at] = (inside ? (TERM)from[at * step] : fill) ^ (TERM)FLIP;
}

#define GROUP_ARGUMENTS ARGUMENTS, TERM *to, const X_TYPE *corner, int top, int left, const TERM fill
#if defined(EACH_RUN)
#define COPY_CHANNELS(first, count) copy_run(to, corner + first * X_STEP, X_STEP, count, 1, fill), to += count;
HELPER void unfold_group(GROUP_ARGUMENTS) { EACH_RUN(COPY_CHANNELS) }
#elif defined(ACTIVATES_BYTES)
HELPER void unfold_group(GROUP_ARGUMENTS) {
    const idx count = LESSER(K, 4 * LANES);
    ROLLED for (idx next = 0; next < K; next += count) {
        const idx first = LESSER(next, K - count);
        vec four[4] = {0};
#define EACH_OF_FOUR UNROLL for (int v = 0; v < 4; v++) if (v * LANES < count)
#define STEP(row) load(activation + (row) * K + first + v * LANES, 1, LESSER(count - v * LANES, LANES))
        EACH_OF_FOUR four[v] = load_uint8(corner + (first + v * LANES) * X_STEP, X_STEP, LESSER(count - v * LANES, LANES));
        EACH_OF_FOUR four[v] = nearest_uint8(four[v] * STEP(0) + STEP(1)) * STEP(2) + STEP(3);
        const mask activated = bytes_from(four, fill);
        copy_run(to + first, (const X_TYPE *)&activated, 1, count, 1, fill);
    }
}
#else
HELPER void unfold_group(GROUP_ARGUMENTS) {
    const int is_clear = !PADDED || (left >= 0 && left + (KW - 1) * DW < W);
    UNROLL_FEW for (int ky = 0; ky < KH; ky++) {
        const X_TYPE *line = corner + (idx)ky * DH * X_H;
        const int has_line = !PADDED || (unsigned)(top + ky * DH) < H;
        if (PLANAR && has_line && DW == 1 && X_W == 1 && left >= 0 && left + RUN <= W) {
            UNROLL_FEW for (idx k = 0; k < K; k++) copy_run(to + (ky * K + k) * RUN, line + k * X_STEP, 1, RUN, 1, fill);
        } else if (PLANAR) {
            ROLLED for (int kx = 0; kx < KW; kx++) {
                const int inside = has_line && (unsigned)(left + kx * DW) < W;
                for (idx k = 0; k < K; k++)
                    copy_run(to + (ky * K + k) * RUN + kx, line + k * X_STEP + (idx)kx * DW * X_W, 1, 1, inside, fill);
            }
        } else if (has_line && is_clear && (KW == 1 || (X_STEP == 1 && DW * X_W == K))) {
            copy_run(to + ky * KW * K, line, X_STEP, KW * K, 1, fill);
        } else {
            ROLLED for (int kx = 0; kx < KW; kx++) {
                TERM *tap = to + (ky * KW + kx) * K;
                if (has_line && (!PADDED || (unsigned)(left + kx * DW) < W))
                    copy_run(tap, line + (idx)kx * DW * X_W, X_STEP, K, 1, fill);
                else copy_run(tap, line, 1, K, 0, fill);
            }
        }
    }
}
#endif

OUTLINED void unfold(ARGUMENTS, idx first, idx end) {
    const TERM fill = ZERO_POINT;
    TERM *to = (TERM *)scratch;
    idx ox = (unsigned)first % OW, oy = (unsigned)first / OW % OH, image = (unsigned)first / (OH * OW);
    for (idx p = first; p < end; p++, to += SCRATCH_ROW) {
        const int top = oy * SH - TOP, left = ox * SW - LEFT;
        const X_TYPE *corner = x + image * X_N + (idx)top * X_H + (idx)left * X_W;
        ROLLED for (idx group = 0; group < GROUPS; group++)
            unfold_group(FORWARD, to + group * PATCH, corner + group * K * X_STEP, top, left, fill);
        if (++ox < OW) continue;
        ox = 0;
        if (++oy == OH) oy = 0, image++;
    }
}
