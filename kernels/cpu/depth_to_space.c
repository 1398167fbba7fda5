/* Depth to space. */
#include "vector.h"
#include "../common/depth_to_space.h"
#include "items.h"
