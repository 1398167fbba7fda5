/* The tile of dot.h on AMX, whose tdpbusd and tdpbf16ps multiply up to 16 pixels by 16 steps by 16 channels.
 *
 *                    tmm6  tmm7     weights, packed as for VNNI
 *   patches  tmm4    tmm0  tmm1     sums; the second column is for NV = 2
 *            tmm5    tmm2  tmm3     and the second row for MR > 16
 *
 * The patches must be evenly spaced, and their depth a multiple of TILE_STEPS.
 */
#define TILE_ROWS (MR > 16 ? MR / 2 : MR)
#define TILE_STEPS (PATCH / STEP_TERMS / CEIL_DIV(PATCH / STEP_TERMS, 16))
#define CHECKED_STEPS (2 * TILE_STEPS)

#define LOAD_TILE(t, from, stride) \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #t : : "r"(from), "r"((idx)(stride)) : "memory")
#define STORE_TILE(t, to, stride) \
    __asm__ volatile("tilestored %%tmm" #t ", (%0,%1,1)" : : "r"(to), "r"((idx)(stride)) : "memory")
#if DOT_AMX
#define TILE_PRODUCT "tdpbusd"
#else
#define TILE_PRODUCT "tdpbf16ps"
#endif
#define MULTIPLY_TILES(sum, x, w) __asm__ volatile(TILE_PRODUCT " %%tmm" #w ", %%tmm" #x ", %%tmm" #sum : :)
#define EACH_SUM_TILE(MOVE)                                                \
    MOVE(0, &sums[0][0], 4 * NR);                                          \
    if (vectors > 1) MOVE(1, &sums[0][NV - 1], 4 * NR);                    \
    if (MR > 16) MOVE(2, &sums[MR / 2][0], 4 * NR);                        \
    if (MR > 16 && vectors > 1) MOVE(3, &sums[MR / 2][NV - 1], 4 * NR)

/* Linux lets a process use the tiles once it has asked: arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA). */
HELPER int is_permitted(void) {
    long result = 158;
    __asm__ volatile("syscall" : "+a"(result) : "D"(0x1023L), "S"(18L) : "rcx", "r11", "memory");
    return result == 0;
}

/* On each run, since another kernel or library may have given this thread's tiles other shapes. */
HELPER void configure_tiles(void) {
    static const struct {
        unsigned char palette, unused[15];
        unsigned short row_bytes[16];
        unsigned char rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 4 * TILE_STEPS, 4 * TILE_STEPS, 64, 64},
                {TILE_ROWS, TILE_ROWS, TILE_ROWS, TILE_ROWS, TILE_ROWS, TILE_ROWS, TILE_STEPS, TILE_STEPS}};
    __asm__ volatile("ldtilecfg (%0)" : : "r"(&shapes), "m"(shapes));
}

#define IS_PERMITTED is_permitted
#define OPEN_TILES configure_tiles
#define CLOSE_TILES() __asm__ volatile("tilerelease" : :)

HELPER void own_products(TILE_ARGUMENTS, lookahead *ahead) {
    const idx spacing = (patches[MR > 1] - patches[0]) * sizeof(TERM);
    EACH_SUM_TILE(LOAD_TILE);
    ROLLED for (idx k = 0; k < steps; k += TILE_STEPS) {
        LOAD_TILE(4, patches[0] + STEP_TERMS * k, spacing);
        LOAD_TILE(6, weights + k * NR, 4 * NR);
        MULTIPLY_TILES(0, 4, 6);
        if (vectors > 1) LOAD_TILE(7, weights + k * NR + LANES, 4 * NR);
        if (vectors > 1) MULTIPLY_TILES(1, 4, 7);
        if (MR > 16) LOAD_TILE(5, patches[MR / 2] + STEP_TERMS * k, spacing);
        if (MR > 16) MULTIPLY_TILES(2, 5, 6);
        if (MR > 16 && vectors > 1) MULTIPLY_TILES(3, 5, 7);
        UNROLL for (int step = 0; step < TILE_STEPS; step++) LOOK_AHEAD;
    }
    EACH_SUM_TILE(STORE_TILE);
}

#if DOT_AMX
OUTLINED void plain_products(TILE_ARGUMENTS) {
    ROLLED for (int m = 0; m < MR; m++)
        ROLLED for (int v = 0; v < vectors; v++) {
            mask sum = {0};
            for (idx k = 0; k < steps; k++)
                sum = dot(sum, ((const word *)patches[m])[k] + (mask){0}, load_weights(weights + k * NR + v * LANES));
            sums[m][v] = sum;
        }
}
#endif
