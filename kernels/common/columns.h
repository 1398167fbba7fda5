/* A row of COLUMNS values as whole vectors. The last one moves back to overlap its neighbour, which computes a few
 * values twice but needs no second copy of the code. Only a row shorter than a vector uses part of one. */
#ifdef COLUMN_LANES /* where a lane holds several columns */
#define USED LESSER(COLUMNS, COLUMN_LANES)
#define VECTORS CEIL_DIV(COLUMNS, COLUMN_LANES)
#define COLUMN_OF(vector) LESSER((vector) * COLUMN_LANES, COLUMNS - USED)
#else
#define USED LESSER(COLUMNS, LANES)
#define VECTORS CEIL_DIV(COLUMNS, LANES)
#define COLUMN_OF(vector) (COLUMNS % LANES ? LESSER((vector) * LANES, COLUMNS - USED) : (vector) * LANES)
#endif
