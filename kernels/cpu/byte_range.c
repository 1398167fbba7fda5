/* The range of a dynamic quantisation. */
#include "vector.h"
#include "../common/byte_range.h"
#include "items.h"
