/* A work-item computes one tile of a window: MR pixels of a row for one vector of channels. */

HELPER void run(ARGUMENTS) {
    if (COLUMN_ID >= VECTORS || ROW_ID >= ROWS * TILES) return;
    idx row = (unsigned)ROW_ID / TILES, t = (unsigned)ROW_ID % TILES;
    tile(FORWARD, row, TILE_START(t), COLUMN_OF(COLUMN_ID), LEFT_TILES > 0 || RIGHT_TILE < TILES);
}
