/* A work-item runs item() for BLOCK vectors of one row. The grid is rounded up to whole work-groups, hence the guard. */

HELPER void run(ARGUMENTS) {
    if (ROW_ID >= ROWS) return;
    UNROLL for (int i = 0; i < BLOCK; i++) {
        idx vector = COLUMN_ID * BLOCK + i;
        if (vector < VECTORS) item(FORWARD, ROW_ID, COLUMN_OF(vector));
    }
}
