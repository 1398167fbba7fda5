/* Convolution of few channels, above all a network's first layer, which reads plain NCHW.
 *
 * With so few channels per tap, finding inputs by pointer would cost as much as multiplying them. A thread instead
 * copies the input of BAND output rows, with its zero padding, into scratch, where every address is a constant
 * offset. The copy keeps the input's order: S_C, S_H and S_W are its strides.
 *
 *   MR, NV  the register tile: MR neighbouring pixels of one row
 *   BAND    output rows per copy
 */
#define PREFETCH 0
#include "vector.h"
#include "tile.h"

/* Fills `length` floats: zeros, then `count` floats from `source` starting at position `before`, then zeros. */
HELPER void copy_line(float *line, idx length, const float *source, idx step, idx before, idx count) {
    for (idx i = 0; i < before; i += LANES) store(line + i, 1, ZERO, LANES);
    idx i = 0;
    for (; i + LANES <= count; i += LANES) store(line + before + i, 1, load(source + i * step, step, LANES), LANES);
    if (i < count) store(line + before + i, 1, load(source + i * step, step, count - i), LANES);
    for (i = before + count; i < length; i += LANES) store(line + i, 1, ZERO, LANES);
}

/* Lines are filled in the order of their addresses, so a vector that runs past one is overwritten by the next. */
HELPER void copy_band(ARGUMENTS, const float *image, idx top, idx rows) {
    for (idx iy = top; iy < top + rows; iy++) {
        float *line = scratch + (iy - top) * S_H;
        const float *source = image + iy * X_H;
        if (iy < 0 || iy >= H) copy_line(line, S_H, source, 1, 0, 0);
        else if (PLANAR)
            for (idx c = 0; c < K; c++) copy_line(line + c * S_C, S_C, source + c * X_STEP, X_W, LEFT, COPIED);
        else if (X_W == K) copy_line(line, S_H, source, 1, LEFT * K, COPIED * K);
        else {
            copy_line(line, LEFT * K, source, 1, 0, 0);
            for (idx ix = 0; ix < COPIED; ix++) copy_line(line + (LEFT + ix) * K, K, source + ix * X_W, 1, 0, K);
            copy_line(line + (LEFT + COPIED) * K, S_H - (LEFT + COPIED) * K, source, 1, 0, 0);
        }
    }
}

HELPER void tile(ARGUMENTS, const float *corner, idx p, idx panel, const int vectors, const int channels) {
    vec sums[MR][NV];
    const float *inputs[MR], *weights = w + panel * KH * KW * K * NR;
    begin_tile(FORWARD, sums, p, panel * NR, vectors, channels);
#if PLANAR && DH == 1 && DW == 1 && defined(__aarch64__)
    /* As below, but with that loop innermost, since the tile needs a long one to load ahead. */
    ROLLED for (idx kx = 0; kx < KW; kx++) {
        factors_at from = {.step = S_C, .weights = weights + kx * NR, .pitch = KW * NR};
        UNROLL for (int m = 0; m < MR; m++) from.inputs[m] = corner + kx + m * SW;
        add_steps(sums, MR, vectors, &from, KH * K, 0);
    }
#elif PLANAR && DH == 1 && DW == 1
    /* The band's lines are [row][channel], so the window's rows and the channels are one loop. */
    ROLLED for (idx line = 0; line < KH * K; line++, weights += KW * NR) {
        UNROLL for (int kx = 0; kx < KW; kx++) {
            const float *tap = corner + line * S_C + kx;
            OPAQUE(tap); /* or the compiler keeps broadcasts for the next tap, and spills the sums */
            UNROLL for (int m = 0; m < MR; m++) inputs[m] = tap + m * SW;
            multiply(sums, vectors, inputs, 0, weights + kx * NR, 1, 0);
        }
    }
#else
    /* Where the taps of a row are adjacent in memory, they and the channels are one loop. */
    const int joined = !PLANAR && DW == 1;
    ROLLED for (idx ky = 0; ky < KH; ky++)
        ROLLED for (idx kx = 0; kx < (joined ? 1 : KW); kx++) {
            const float *tap = corner + ky * DH * S_H + kx * DW * S_W;
            OPAQUE(tap);
            UNROLL for (int m = 0; m < MR; m++) inputs[m] = tap + m * SW * S_W;
            multiply(sums, vectors, inputs, S_C, weights + (ky * KW + kx) * K * NR, joined ? KW * K : K, 0);
        }
#endif
    store_tile(FORWARD, sums, p, panel * NR, vectors, channels);
}

HELPER void run(ARGUMENTS, int piece, int pieces) {
    idx end = share(ROWS, piece + 1, pieces);
    for (idx row = share(ROWS, piece, pieces), rows; row < end; row += rows) {
        idx oy = (unsigned)row % OH;
        rows = LESSER(LESSER(BAND, end - row), OH - oy);
        copy_band(FORWARD, x + (idx)((unsigned)row / OH) * X_N, oy * SH - TOP, (rows - 1) * SH + (KH - 1) * DH + 1);
        for (idx r = 0; r < rows; r++)
            for (idx panel = 0; panel < PANELS; panel++)
                for (idx t = 0; t < OW; t += MR) {
                    idx ox = LESSER(t, OW - MR), p = (row + r) * OW + ox;
                    const float *corner = scratch + r * SH * S_H + ox * SW * S_W;
                    if (IS_NARROW(panel)) tile(FORWARD, corner, p, panel, NARROW_VECTORS, N % NR);
                    else tile(FORWARD, corner, p, panel, NV, NR);
                }
    }
}
