/* Gather. */
#include "vector.h"
#include "../common/gather.h"
#include "items.h"
