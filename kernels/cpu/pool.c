/* Maximum and average pooling. MR: pixels of a tile. LANES: channels of a vector. */
#include "vector.h"
#include "../common/pool.h"
#include "../common/window.h"
#include "slide.h"
