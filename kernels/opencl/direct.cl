/* Any convolution. product.h lists the tunables. */
#include "vector.h"

#define TAPS (KH * KW)

/* The offset of what pixel `p + m` sees through a tap, or -1 in the padding. With IN_ROWS no tile leaves its row. */
HELPER idx locate(ARGUMENTS, idx p, int m, unsigned tap, idx group) {
    unsigned pixel = IN_ROWS ? p : p + m;
    idx top = (idx)(pixel / OW % OH) * SH - TOP, left = ((idx)(pixel % OW) + (IN_ROWS ? m : 0)) * SW - LEFT;
    idx down = tap / KW * DH, across = tap % KW * DW;
    idx corner = (idx)(pixel / (OH * OW)) * X_N + top * X_H + left * X_W + group * K * X_STEP;
    int is_outside = ((unsigned)(top + down) >= (unsigned)H) | ((unsigned)(left + across) >= (unsigned)W);
    return PADDED && is_outside ? -1 : corner + (down * X_H + across * X_W);
}

#include "product.h"

HELPER void run(ARGUMENTS) { product(FORWARD); }
