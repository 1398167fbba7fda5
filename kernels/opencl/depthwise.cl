/* Depthwise convolution, alone or as sibling branches. MR: pixels of a tile. LANES: channels of a vector. */
#include "vector.h"
#include "../common/depthwise.h"
#define PADS_WITH_ZEROS 1
#include "window.h"
