/* Winograd convolution (winograd.c) of a window with a stride. Every SH-th row and SW-th column of the input is a phase,
 * which meets every SH-th and SW-th tap as a window of stride 1.
 *
 * With many channels, each phase has its own points: a patch is the AH x AW pixels that its outputs see, as at stride 1,
 * and only the matrices differ. A 3x3 window of stride 2 then takes 81 multiplications for 4x4 outputs, and not 144.
 *
 * With few, as in a first layer, the phases are STACKED as further channels, K in all, and share their points. A 7x7
 * window of stride 2 on 3 channels is then a 4x4 one on 12, with 31 multiplications for an output, and not 147.
 */
#define STRIDED
#define PHASES_H SH
#define PHASES_W SW
#include "winograd.c"
