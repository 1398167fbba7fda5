/* Maximum and average pooling. MR: pixels of a tile. LANES: channels of a vector. */
#include "vector.h"
#include "../common/pool.h"
#define PADS_WITH_ZEROS AVERAGE
#include "window.h"
