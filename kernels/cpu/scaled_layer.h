/* How a product that scales its rows reads its layer's input, and finishes a tile of its result. */
#define EACH_ROW UNROLL for (int m = 0; m < MR; m++)

/* n values from k on, of each of the rows from p on. */
HELPER void read_rows(ARGUMENTS, vec *values, const int rows, idx p, idx k, const int n, const float *gains) {
#define EACH_READ UNROLL for (int m = 0; m < rows; m++)
#ifdef TAP_INPUTS /* a window's row has so many values, in whole vectors, for each tap */
    const unsigned tap = (unsigned)k / TAP_INPUTS, c = (unsigned)k % TAP_INPUTS;
    EACH_READ {
        const unsigned pixel = p + m;
        const idx top = (idx)(pixel / OW % OH * SH) - TOP, left = (idx)(pixel % OW * SW) - LEFT;
        const idx corner = (idx)(pixel / (OH * OW)) * X_N + top * X_H + left * X_W, dy = tap / KW * DH, dx = tap % KW * DW;
        const int is_padding = PADDED && ((unsigned long)(top + dy) >= H || (unsigned long)(left + dx) >= W);
        values[m] = is_padding ? ZERO : READ_X(corner + (dy * X_H + dx * X_W + (idx)c * X_STEP), n);
    }
#elif defined(EACH_RUN) /* of the selected channels: those from `first` to `end` lie `gap` further on in x */
#define LANE_NUMBER(l) (l)
#define TAKE_RUN(first, end, gap)                                                            \
    if (first < k + n && end > k)                                                            \
        EACH_READ values[m] = choose((mask){EACH_LANE(LANE_NUMBER)} >= (int)(first - k),     \
                                     READ_X(X_AT(p + m) + (k + gap) * X_STEP, LESSER(end - k, n)), values[m]);
    EACH_READ values[m] = ZERO;
    EACH_RUN(TAKE_RUN)
#else
    EACH_READ values[m] = READ_X(X_AT(p + m) + k * X_STEP, n);
#endif
#if ACTIVATES
    EACH_READ values[m] = op_relu(values[m] * load(scale + k, 1, n) + load(shift + k, 1, n));
#endif
    EACH_READ values[m] *= load(gains + k, 1, n);
}

/* Within 4e-7 of x, in half the usual operations, and a step at a time for several vectors, whose steps then overlap.
 * The polynomial is a minimax fit of the eighth root of the normal distribution's tail. */
HELPER void gelu_of_column(vec sums[MR][NV], const int v) {
    const float factors[] = {-4.32415712e-5f, -6.59081405e-6f, 1.55716227e-3f, -7.08031001e-4f, -3.19161059e-2f, -9.14590031e-2f, 0.917004062f};
    vec size[MR], root[MR];
    EACH_ROW size[m] = vmin(splat(5.5f), vabs(sums[m][v])), root[m] = splat(3.90481394e-6f);
    UNROLL for (int i = 0; i < 7 + 2; i++)
        EACH_ROW {
            root[m] = i < 7 ? root[m] * size[m] + factors[i] : root[m] * root[m];
            IN_ORDER(root[m]);
        }
    EACH_ROW sums[m][v] = vmax(ZERO, sums[m][v]) - size[m] * root[m] * root[m];
}

HELPER void finish_tile(ARGUMENTS, vec sums[MR][NV], idx p, idx c, const int vectors, const int channels) {
#if HAS_GELU
    EACH_SUM if (LANES_OF(v) > 0) sums[m][v] += READ_E0(E0_AT(p + m) + (c + v * LANES) * E0_STEP, LANES_OF(v));
    UNROLL for (int v = 0; v < vectors; v++) gelu_of_column(sums, v);
#endif
    store_tile(FORWARD, sums, p, c, vectors, channels);
}
