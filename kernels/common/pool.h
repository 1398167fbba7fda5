/* Maximum or average pooling. An average divides by the window's size, or where that varies at the borders, multiplies
 * by one entry of `shares` for its row and one for its column. */
#define WEIGHT(tap, c) ZERO
#define BEGIN(p, c) splat(AVERAGE ? 0.0f : -INFINITY)
#define COMBINE(sum, value, weight) (AVERAGE ? (sum) + (value) : vmax(sum, value))
#if UNEVEN
#define END(sum, oy, ox) ((sum) * (shares[oy] * shares[OH + (ox)]))
#else
#define END(sum, oy, ox) (AVERAGE ? (sum) * (1.0f / (KH * KW)) : (sum))
#endif
#include "window.h"
