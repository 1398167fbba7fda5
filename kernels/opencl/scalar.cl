/* Integers, booleans, fp64 and casts. */
#include "vector.h"
#include "any_type.h"
#include "../common/scalar.h"
#include "items.h"
