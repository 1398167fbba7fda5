/* Integers, booleans, fp64 and casts. */
#include "vector.h"
#include "../common/scalar.h"
#include "items.h"
