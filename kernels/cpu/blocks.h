/* Walks a product of PIXELS rows by PANELS panels in cache blocks, and calls tile() for each register tile.
 *
 * MC tiles of pixels meet one panel after another, which keeps that panel in L1 or L2; NC panels meet every block of
 * pixels before the next NC start. MC = 1 keeps the pixels and streams the panels instead. A piece's last tile moves
 * back to overlap its neighbour, so there is no code for a remainder of pixels.
 */
HELPER void run(ARGUMENTS, int piece, int pieces) {
    int parts = channel_parts(CHANNEL_PARTS, pieces), pixel_parts = pieces / parts;
    idx first_panel = share(PANELS, piece % parts, parts), end_panel = share(PANELS, piece % parts + 1, parts);
    idx first = share(PIXELS, piece / parts, pixel_parts), end = share(PIXELS, piece / parts + 1, pixel_parts);
    idx last = GREATER(end - MR, 0), mc = MC, nc = NC;
#ifdef BEGIN_RUN
    BEGIN_RUN();
#endif
    for (idx panels = first_panel; panels < end_panel; panels += nc)
        for (idx block = first; block < end; block += mc * MR) {
            idx block_end = LESSER(block + mc * MR, end), origin = LESSER(block, last);
            BEGIN_BLOCK(origin, GREATER(block_end, MR));
            /* Spread the next panel's lines over all the steps of this one. */
            idx stride = PREFETCH ? LESSER(64, 4 * NR / (unsigned)CEIL_DIV(block_end - block, MR) + 1) : 0;
            for (idx panel = panels; panel < LESSER(panels + nc, end_panel); panel++) {
                lookahead ahead = {(const char *)(w + (panel + 1) * DEPTH * NR), stride};
                for (idx p = block; p < block_end; p += MR)
                    if (IS_NARROW(panel)) tile(FORWARD, LESSER(p, last), origin, panel, NARROW_VECTORS, N % NR, &ahead);
                    else tile(FORWARD, LESSER(p, last), origin, panel, NV, NR, &ahead);
            }
        }
#ifdef BEGIN_RUN
    END_RUN();
#endif
}
