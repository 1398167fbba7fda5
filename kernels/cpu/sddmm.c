/* y = alpha * (a @ b) + beta * c at the entries of a sparse c: one dot product of length DEPTH for each.
 *
 * A pass that TURNS first stores b's columns as rows of `turned`. Without one they are read where they are: as rows if
 * b came transposed, and else lane by lane (STRIDED), which pays where most columns are never needed.
 * SPLIT_NONZEROS takes four entries at once, whatever their rows, so no branch depends on the pattern. SPLIT_ROWS takes
 * four of one row, which share their loads of a.
 */
#include "compressed.h"

#define TURNED_ROW (DEPTH < LANES ? DEPTH : CEIL_DIV((idx)DEPTH, LANES) * LANES)
#define FOUR_APART(l) (((l) ^ 4) % LANES)
#define EIGHT_APART(l) (((l) ^ 8) % LANES)

/* Zipping row i with row i + LANES / 2, as many times as LANES has bits, transposes a square. */
HELPER void turn_square(ARGUMENTS, idx k, idx column, int depth, int columns) {
    vec square[LANES], zipped[LANES];
    UNROLL for (int i = 0; i < LANES; i++) square[i] = i < depth ? load(b + (k + i) * B_ROW + column, 1, columns) : ZERO;
    UNROLL for (int round = 1; round < LANES; round *= 2) {
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = zip_low(square[i], square[i + LANES / 2]);
            zipped[2 * i + 1] = zip_high(square[i], square[i + LANES / 2]);
        }
        UNROLL for (int i = 0; i < LANES; i++) square[i] = zipped[i];
    }
    UNROLL for (int i = 0; i < LANES; i++)
        if (i < columns) store(turned + (column + i) * TURNED_ROW + k, 1, square[i], depth);
}

OUTLINED void turn(ARGUMENTS, idx first, idx end) {
    for (idx band = first; band < end; band += 64) /* a few lines of each row at a time */
        for (idx k = 0; k < DEPTH; k += LANES)
            for (idx column = band; column < LESSER(end, band + 64); column += LANES) {
                if (k + LANES <= DEPTH && column + LANES <= end) turn_square(FORWARD, k, column, LANES, LANES);
                else turn_square(FORWARD, k, column, LESSER(LANES, DEPTH - k), LESSER(LANES, end - column));
            }
}

HELPER const float *column_of(ARGUMENTS, idx entry) {
    return PACKED ? turned + indices[entry] * TURNED_ROW : b + (idx)indices[entry] * (STRIDED ? 1 : B_ROW);
}

/* Four dot products, as a vector whose lane l holds a part of number l % 4. */
HELPER vec four_dots(ARGUMENTS, idx depth, const float *const left[4], const float *const right[4]) {
    vec sums[4] = {ZERO, ZERO, ZERO, ZERO};
    idx k = 0, step = STRIDED ? B_ROW : 1;
    for (; k + LANES <= depth; k += LANES)
        UNROLL for (int i = 0; i < 4; i++) sums[i] += load(left[i] + k, 1, LANES) * load(right[i] + k * step, step, LANES);
    int n = depth & (LANES - 1);
    if (n) UNROLL for (int i = 0; i < 4; i++)
        sums[i] += load_some(left[i] + k, n) * (STRIDED ? load(right[i] + k * step, step, n) : load_some(right[i] + k, n));
#define MERGED(u, v) (zip_low(u, v) + zip_high(u, v))
    vec even = MERGED(sums[0], sums[2]), odd = MERGED(sums[1], sums[3]);
    return MERGED(even, odd);
}

HELPER void sample(ARGUMENTS, idx depth, idx first, idx end, idx row) {
    const float alpha = scales[0], beta = scales[1];
    for (idx entry = first; entry < end; entry += 4) {
        const float *left[4], *right[4];
        UNROLL for (int i = 0; i < 4; i++) {
            idx own = LESSER(entry + i, end - 1);
            left[i] = a + (SPLIT_ROWS ? row : rows[own]) * A_ROW, right[i] = column_of(FORWARD, own);
            if (AHEAD && !STRIDED) {
                const float *later = column_of(FORWARD, LESSER(own + AHEAD, ENTRIES - 1));
                for (idx k = 0; k < LESSER(depth, 128); k += 16) __builtin_prefetch(later + k);
            }
        }
        vec dots = four_dots(FORWARD, depth, left, right);
        if (LANES > 8) dots += PICK(dots, dots, EIGHT_APART);
        if (LANES > 4) dots += PICK(dots, dots, FOUR_APART);
        int n = LESSER(4, end - entry);
        dots = beta != 0 ? alpha * dots + beta * load_some(c + entry, n) : alpha * dots;
        if (n == 4) __builtin_memcpy(y + entry, &dots, 16);
        else store(y + entry, 1, dots, n);
    }
}

HELPER void sample_piece(ARGUMENTS, idx depth, int piece, int pieces) {
    if (SPLIT_ROWS) {
        for (idx row = even_share(starts, ROWS, piece, pieces), end = even_share(starts, ROWS, piece + 1, pieces); row < end; row++)
            sample(FORWARD, depth, starts[row], starts[row + 1], row);
    } else sample(FORWARD, depth, share(ENTRIES, piece, pieces), share(ENTRIES, piece + 1, pieces), 0);
}

HELPER void run(ARGUMENTS, int piece, int pieces) {
    if (TURNS) {
        idx blocks = CEIL_DIV((idx)COLUMNS, 16);
        turn(FORWARD, 16 * share(blocks, piece, pieces), LESSER(COLUMNS, 16 * share(blocks, piece + 1, pieces)));
    } else if (!STRIDED && DEPTH == LANES) sample_piece(FORWARD, LANES, piece, pieces); /* short dot products need no loop */
    else if (!STRIDED && DEPTH == 2 * LANES) sample_piece(FORWARD, 2 * LANES, piece, pieces);
    else if (!STRIDED && DEPTH == 4 * LANES) sample_piece(FORWARD, 4 * LANES, piece, pieces);
    else sample_piece(FORWARD, DEPTH, piece, pieces);
}
