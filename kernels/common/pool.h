/* Maximum or average pooling. An average divides by the window's size, since a product with its reciprocal would miss
 * whole results. Where the size varies at the borders, `shares` ends with a count for each row and each column. */
#define WEIGHT(tap, c) ZERO
#define BEGIN(p, c) splat(AVERAGE ? 0.0f : -INFINITY)
#ifndef COMBINE
#define COMBINE(sum, value, weight) (AVERAGE ? (sum) + (value) : op_max(sum, value))
#endif
#ifdef COUNTS_TAPS
/* Along one axis, those that fall from `first` to before `end`. */
HELPER float taps_inside(idx start, int taps, int dilation, idx first, idx end) {
    int count = 0;
    for (int tap = 0; tap < taps; tap++) count += start + tap * dilation >= first && start + tap * dilation < end;
    return (float)GREATER(count, 1);
}
#define COUNT(oy, ox) (taps_inside((oy) * SH - TOP(0), KH, DH(0), FIRST_ROW, END_ROW) \
                     * taps_inside((ox) * SW - LEFT(0), KW, DW(0), FIRST_COLUMN, END_COLUMN))
#elif UNEVEN
#define COUNT(oy, ox) (shares[OH + OW + (oy)] * shares[2 * OH + OW + (ox)])
#else
#define COUNT(oy, ox) (KH * KW)
#endif
#define END(sum, oy, ox) (AVERAGE ? vdiv(sum, splat(COUNT(oy, ox))) : (sum))
