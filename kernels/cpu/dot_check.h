/* A tile whose instructions have only been tested in emulation checks itself at the kernel's first run, wherever that is:
 * in a session, on a board or in an exported library. If own_products() differs from plain_products(), which reads the
 * same operands with ordinary instructions, the latter serves in its place. Threads that come at once all check.
 */
#define RIGHT 1
#define WRONG 2

/* The largest terms by the least weights throughout, and then noise. */
OUTLINED int own_products_are_right(void) {
    TERM terms[MR][CHECKED_STEPS * STEP_TERMS];
    int weights[CHECKED_STEPS * NR];
    const TERM *patches[MR];
    const int vectors = NV;
    unsigned noise = 1, differences = 0;
#define NEXT_NOISE (noise = noise * 1664525u + 1013904223u, noise ^ noise >> 16)
    ROLLED for (int noisy = 0; noisy < 2; noisy++) {
        OPAQUE(noisy); /* or the tile would be compiled for each */
        ROLLED for (int m = 0; m < MR; m++)
            for (int k = 0; k < CHECKED_STEPS * STEP_TERMS; k++) terms[m][k] = noisy ? NEXT_NOISE & 255 : 255;
        for (int at = 0; at < CHECKED_STEPS * NR; at++) weights[at] = (int)(noisy ? NEXT_NOISE : 0x80808080u);
        __asm__ volatile("" : : "r"(terms), "r"(weights) : "memory"); /* they are read as other types */
        UNROLL for (int m = 0; m < MR; m++) patches[m] = terms[m];
        mask sums[MR][NV], expected[MR][NV];
        lookahead ahead = {(const char *)weights, 0};
        plain_products(expected, NV, patches, weights, CHECKED_STEPS);
        EACH_SUM sums[m][v] = (mask){0} + (m + MR * v);
        own_products(sums, NV, patches, weights, CHECKED_STEPS, &ahead);
        mask differing = {0};
        EACH_SUM differing |= (sums[m][v] - (m + MR * v)) ^ expected[m][v];
        for (int l = 0; l < LANES; l++) differences |= differing[l];
    }
    return !differences;
}

OUTLINED int check(void) {
    if (!IS_PERMITTED()) return WRONG;
    OPEN_TILES();
    const int is_right = own_products_are_right();
    CLOSE_TILES();
    return is_right ? RIGHT : WRONG;
}

HELPER int *verdict(void) {
    static int kept;
    return &kept;
}

#define VERDICT __atomic_load_n(verdict(), __ATOMIC_RELAXED)
#define BEGIN_RUN()                                                       \
    if (!VERDICT) __atomic_store_n(verdict(), check(), __ATOMIC_RELAXED); \
    if (VERDICT == RIGHT) OPEN_TILES()
#define END_RUN() if (VERDICT == RIGHT) CLOSE_TILES()

HELPER void add_products(TILE_ARGUMENTS, lookahead *ahead) {
    if (__builtin_expect(VERDICT == RIGHT, 1)) return own_products(sums, vectors, patches, weights, steps, ahead);
    mask plain[MR][NV]; /* copies, so that the tile's own arrays can stay in registers */
    const TERM *rows[MR];
    UNROLL for (int m = 0; m < MR; m++) rows[m] = patches[m];
    plain_products(plain, vectors, rows, weights, steps);
    EACH_SUM sums[m][v] += plain[m][v];
}
