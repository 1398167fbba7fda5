/* Maximum or average pooling. An average divides by the window's size, or where that varies at the borders, multiplies
 * by one entry of `shares` for its row and one for its column. */
#define WEIGHT(tap, c) ZERO
#if !AVERAGE
#define BEGIN(p, c) splat(-INFINITY)
#define COMBINE(sum, value, weight) vmax(sum, value)
#define END(sum, oy, ox) (sum)
#else
#define BEGIN(p, c) ZERO
#define COMBINE(sum, value, weight) ((sum) + (value))
#if UNEVEN
#define END(sum, oy, ox) ((sum) * (shares[oy] * shares[OH + (ox)]))
#else
#define END(sum, oy, ox) ((sum) * (1.0f / (KH * KW)))
#endif
#endif
#include "window.h"
