/* A tile whose instructions have only been tested in emulation checks itself at the kernel's first run, wherever that is:
 * in a session, on a board or in an exported library. If own_products() differs from plain_products(), which reads the
 * same operands with ordinary instructions, the latter serves in its place. Threads that come at once all check.
 */
#define RIGHT 1
#define WRONG 2
#ifndef IS_PERMITTED
#define IS_PERMITTED() 1
#define OPEN_TILES() (void)0
#define CLOSE_TILES() (void)0
#endif

/* The floats that are tried are 0.5, 0.75, 1 and 1.5, with either sign, so that no sum is rounded. */
#if DOT_FMLA16
#define AS_CHECKED(bits, whole) ((bits) & 0x86008600u | 0x38003800u)
#elif SUMS_FLOATS
#define AS_CHECKED(bits, whole) ((bits) & 0x80C080C0u | 0x3F003F00u)
#else
#define AS_CHECKED(bits, whole) ((bits) & (whole))
#endif
HELPER mask joined(mask a, mask b) { return SUMS_FLOATS ? (mask)((vec)a + (vec)b) : a + b; }
HELPER mask starting_sum(int number) { return SUMS_FLOATS ? (mask)splat(number) : (mask){0} + number; }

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
            for (int k = 0; k < CHECKED_STEPS * STEP_TERMS; k++) terms[m][k] = AS_CHECKED(noisy ? NEXT_NOISE : ~0u, 255);
        for (int at = 0; at < CHECKED_STEPS * NR; at++) weights[at] = (int)AS_CHECKED(noisy ? NEXT_NOISE : 0x80808080u, ~0u);
        __asm__ volatile("" : : "r"(terms), "r"(weights) : "memory"); /* they are read as other types */
        UNROLL for (int m = 0; m < MR; m++) patches[m] = terms[m];
        mask sums[MR][NV], expected[MR][NV];
        lookahead ahead = {(const char *)weights, 0};
        plain_products(expected, NV, patches, weights, CHECKED_STEPS);
        EACH_SUM sums[m][v] = starting_sum(m + MR * v);
        own_products(sums, NV, patches, weights, CHECKED_STEPS, &ahead);
        mask differing = {0};
        EACH_SUM differing |= sums[m][v] ^ joined(expected[m][v], starting_sum(m + MR * v));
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
    EACH_SUM sums[m][v] = joined(sums[m][v], plain[m][v]);
}
