/* Walks a convolution of one group in bands of MC output rows, in place of blocks.h. Each input line of a band is copied
 * once into `scratch`, with its padding, and tiles that lie within one row read their windows from there.
 *
 * A line has LINE values. Where the input's channels are planes, each of them has a line of its own.
 */
#define ROW_TILES CEIL_DIV(OW, MR)
#define AFTER GREATER((OW - 1) * SW + KW - LEFT - W, 0)

#ifndef ROUNDS /* then the including file has its own */
OUTLINED void copy_lines(ARGUMENTS, idx image, idx top, idx count) {
    const TERM fill = ZERO_POINT;
    TERM *to = (TERM *)scratch;
    for (idx iy = top; iy < top + count; iy++)
        ROLLED for (idx plane = 0; plane < PLANES; plane++, to += LINE) {
            const X_TYPE *from = x + image * X_N + iy * X_H + plane * X_STEP;
            TERM *inside = to + LEFT * PIXEL;
            copy_run(to, from, 1, LEFT * PIXEL, 0, fill);
            copy_run(inside + W * PIXEL, from, 1, AFTER * PIXEL, 0, fill);
            if (iy < 0 || iy >= H) copy_run(inside, from, 1, W * PIXEL, 0, fill);
            else if (PIXEL == 1) copy_run(inside, from, X_W, W, 1, fill);
            else if (X_STEP == 1 && X_W == K) copy_run(inside, from, 1, W * K, 1, fill);
            else ROLLED for (idx ix = 0; ix < W; ix++) copy_run(inside + ix * K, from + ix * X_W, X_STEP, K, 1, fill);
        }
}
#endif

HELPER void run(ARGUMENTS, int piece, int pieces) {
    int parts = channel_parts(CHANNEL_PARTS, pieces), row_parts = pieces / parts;
    idx first_panel = share(PANELS, piece % parts, parts), end_panel = share(PANELS, piece % parts + 1, parts);
    idx end = share(BATCH * OH, piece / parts + 1, row_parts), nc = NC;
    BEGIN_RUN();
    for (idx band = share(BATCH * OH, piece / parts, row_parts), rows; band < end; band += rows) {
        const idx oy = (unsigned)band % OH;
        rows = LESSER(LESSER(MC, end - band), OH - oy);
        copy_lines(FORWARD, (unsigned)band / OH, oy * SH - TOP, (rows - 1) * SH + (KH - 1) * DH + 1);
        const idx stride = PREFETCH ? LESSER(64, 4 * NR / (unsigned)(rows * ROW_TILES) + 1) : 0;
        for (idx panels = first_panel; panels < end_panel; panels += nc) {
            lookahead ahead = {(const char *)(w + (panels + 1) * DEPTH * NR), stride};
            for (idx row = 0; row < rows; row++)
                for (idx t = 0; t < ROW_TILES; t++) {
                    const idx ox = LESSER(t * MR, OW - MR), p = (band + row) * OW + ox;
                    const idx corner = row * SH * PLANES * LINE + ox * SW * PIXEL;
                    for (idx panel = panels; panel < LESSER(panels + nc, end_panel); panel++)
                        if (IS_NARROW(panel)) tile(FORWARD, p, corner, panel, NARROW_VECTORS, N % NR, &ahead);
                        else tile(FORWARD, p, corner, panel, NV, NR, &ahead);
                }
        }
    }
    END_RUN();
}
