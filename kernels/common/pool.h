/* Maximum or average pooling. An average divides by the window's size, since a product with its reciprocal would miss
 * whole results. Where the size varies at the borders, `shares` ends with a count for each row and each column. */
#define WEIGHT(tap, c) ZERO
#define BEGIN(p, c) splat(AVERAGE ? 0.0f : -INFINITY)
#ifndef COMBINE
#define COMBINE(sum, value, weight) (AVERAGE ? (sum) + (value) : op_max(sum, value))
#endif
#if UNEVEN
#define COUNT(oy, ox) (shares[OH + OW + (oy)] * shares[2 * OH + OW + (ox)])
#else
#define COUNT(oy, ox) (KH * KW)
#endif
#define END(sum, oy, ox) (AVERAGE ? vdiv(sum, splat(COUNT(oy, ox))) : (sum))
#include "window.h"
