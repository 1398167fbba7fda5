/* Any convolution. product.h lists the tunables. */
#include "vector.h"

#define TAPS (KH * KW)

HELPER idx locate(ARGUMENTS, idx p, int tap, idx group) {
    idx iy = (idx)((unsigned)p / OW % OH) * SH - TOP + tap / KW * DH;
    idx ix = (idx)((unsigned)p % OW) * SW - LEFT + tap % KW * DW;
    if (PADDED && ((unsigned)iy >= H || (unsigned)ix >= W)) return -1;
    return (idx)((unsigned)p / (OH * OW)) * X_N + iy * X_H + ix * X_W + group;
}

#include "product.h"
