/* Winograd convolution: a patch of AH x AW inputs gives TH x TW outputs with AH * AW multiplications per channel pair,
 * where the direct way takes TH * TW * KH * KW. Along an axis with a window of 1, A = T = 1.
 *
 * A thread takes BLOCK patches at a time through all three stages, so what is between them stays in its cache:
 *
 *   x --INPUT_H, INPUT_W--> V[point][patch][K] --times a panel of weights--> M[point][patch][NR] --OUTPUT_*--> y
 *
 *   AH, AW  points along each axis: more save multiplications, but enlarge the weights and the rounding error
 *   MR, NV  the register tile, in patches and vectors
 *   BLOCK   patches per pass over the weights
 *
 * A DILATED window reads pixels GAP_H and GAP_W apart, and so does a patch. That many patches then interleave.
 *
 * The including file defines the stages, and then includes patch_blocks.h.
 */
#define COLUMNS K
#include "../common/columns.h"

#define PATCHES (BATCH * PATCH_ROWS * PATCH_COLUMNS)
#define PATCH_IMAGE(patch) (idx)((unsigned)(patch) / (PATCH_ROWS * PATCH_COLUMNS))
#ifdef DILATED
#define PATCH_ROWS (CEIL_DIV(OH, TH * GAP_H) * GAP_H)
#define PATCH_COLUMNS (CEIL_DIV(OW, TW * GAP_W) * GAP_W)
#define FIRST_PIXEL(index, outputs, gap) (idx)((index) / (gap) * ((outputs) * (gap)) + (index) % (gap))
#define PATCH_TOP(patch) FIRST_PIXEL((unsigned)(patch) / PATCH_COLUMNS % PATCH_ROWS, TH, GAP_H)
#define PATCH_LEFT(patch) FIRST_PIXEL((unsigned)(patch) % PATCH_COLUMNS, TW, GAP_W)
#else
#define PATCH_ROWS CEIL_DIV(OH, TH)
#define PATCH_COLUMNS CEIL_DIV(OW, TW)
#define PATCH_TOP(patch) (idx)((unsigned)(patch) / PATCH_COLUMNS % PATCH_ROWS * TH)
#define PATCH_LEFT(patch) (idx)((unsigned)(patch) % PATCH_COLUMNS * TW)
#endif

HELPER void store_row(ARGUMENTS, const vec *row, idx p, idx c, idx pixels, int n) {
    MOVE_TO(p, c);
#ifdef DILATED
    UNROLL for (int j = 0; j < TW; j++) if (j * GAP_W < pixels) STORE(row[j], p + j * GAP_W, c, n);
#else
    UNROLL for (int j = 0; j < TW; j++) if (j < pixels) STORE(row[j], p + j, c, n);
#endif
}
