/* A channel shuffle of two groups. */
#include "vector.h"
#include "../common/interleave.h"
#include "items.h"
