/* Walks the patches of patches.h in blocks, through transform_input(), multiply_panel() and transform_output(). */
HELPER void run(ARGUMENTS, int piece, int pieces) {
    int parts = channel_parts(CHANNEL_PARTS, pieces), patch_parts = pieces / parts;
    idx first_panel = share(PANELS, piece % parts, parts), end_panel = share(PANELS, piece % parts + 1, parts);
    idx end = share(PATCHES, piece / parts + 1, patch_parts), block = BLOCK;
    /* One more line per point, or the points of a patch would share one set of the cache. */
    idx v_point = block * V_ROW + 16, m_point = block * NR + 16;
    float *v = scratch, *m = scratch + AH * AW * v_point;
    for (idx first = share(PATCHES, piece / parts, patch_parts); first < end && first_panel < end_panel; first += block) {
        idx count = LESSER(block, end - first);
#ifdef ROUNDS /* a patch's points are floats, after the sums, until they are rounded */
        for (idx i = 0; i < count; i++) {
            transform_input(FORWARD, first + i, m + AH * AW * m_point, FLOAT_ROW);
            round_points(FORWARD, m + AH * AW * m_point, v + i * V_ROW, v_point);
        }
#else
        for (idx i = 0; i < count; i++) transform_input(FORWARD, first + i, v + i * V_ROW, v_point);
#endif
#ifdef STREAM
        idx column = (first % PATCH_COLUMNS + count + GAP_W - 1) * TW;
        stream next = {PATCH_IMAGE(first), column, LESSER(column + count * TW, OW)};
#endif
        for (idx panel = first_panel; panel < end_panel; panel++) {
#ifdef STREAM
            multiply_panel(FORWARD, panel, count, v, v_point, m, m_point, &next);
#elif defined(PAIRS_POINTS)
            multiply_panel(FORWARD, panel, count, v, v_point, m, m_point, panel == first_panel);
#else
            multiply_panel(FORWARD, panel, count, v, v_point, m, m_point);
#endif
            for (idx i = 0; i < count; i++)
                for (idx c = panel * NR; c < LESSER(panel * NR + NR, N); c += LANES)
                    transform_output(FORWARD, first + i, m + i * NR + c - panel * NR, m_point, c,
                                     N % LANES ? LESSER(LANES, N - c) : LANES);
        }
    }
}
