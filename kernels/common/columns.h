/* A row of COLUMNS values as whole vectors. The last one moves back to overlap its neighbour, which computes a few
 * values twice but needs no second copy of the code. Only a row shorter than a vector uses part of one. */
#define USED LESSER(COLUMNS, LANES)
#define VECTORS CEIL_DIV(COLUMNS, LANES)
#define COLUMN_OF(vector) (COLUMNS % LANES ? LESSER((vector) * LANES, COLUMNS - USED) : (vector) * LANES)
