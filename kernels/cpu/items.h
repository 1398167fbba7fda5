/* Runs item() over ROWS rows of VECTORS vectors. Threads split the rows, or the vectors where rows are few. */

HELPER void run(ARGUMENTS, int piece, int pieces) {
    int by_rows = ROWS >= 4 * pieces || ROWS >= VECTORS;
    idx first_row = by_rows ? share(ROWS, piece, pieces) : 0, end_row = by_rows ? share(ROWS, piece + 1, pieces) : ROWS;
    /* A short row is never split, so its loop has constant bounds. */
    int whole = by_rows || VECTORS < 4;
    if (whole && !by_rows && piece) return;
    idx first = whole ? 0 : share(VECTORS, piece, pieces), end = whole ? VECTORS : share(VECTORS, piece + 1, pieces);
    for (idx p = first_row; p < end_row; p++)
        for (idx vector = first; vector < end; vector++) item(FORWARD, p, COLUMN_OF(vector));
}
