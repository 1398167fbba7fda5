/* Runs a window's tiles over ROWS output rows. Only the first LEFT_TILES of a row and those from RIGHT_TILE on can
 * reach the padding; where there is one of each, the compiler resolves their checks. */
#define EACH_VECTOR for (idx vector = first; vector < end; vector++)

HELPER void run(ARGUMENTS, int piece, int pieces) {
#ifdef BEGIN_PIECE
    BEGIN_PIECE;
#endif
    int parts = channel_parts(CHANNEL_PARTS, pieces), row_parts = pieces / parts;
    idx first = share(VECTORS, piece % parts, parts), end = share(VECTORS, piece % parts + 1, parts);
    idx end_row = share(ROWS, piece / parts + 1, row_parts);
    for (idx row = share(ROWS, piece / parts, row_parts); row < end_row; row++) {
        for (idx t = 0; t < LEFT_TILES; t++) EACH_VECTOR tile(FORWARD, row, TILE_START(t), COLUMN_OF(vector), 1);
        for (idx t = LEFT_TILES; t < RIGHT_TILE; t++) EACH_VECTOR tile(FORWARD, row, TILE_START(t), COLUMN_OF(vector), 0);
        for (idx t = RIGHT_TILE; t < TILES; t++) EACH_VECTOR tile(FORWARD, row, TILE_START(t), COLUMN_OF(vector), 1);
    }
}
