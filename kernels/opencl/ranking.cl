/* The largest values of a line, and non-maximum suppression. */
#include "vector.h"
#include "any_type.h"
#include "../common/ranking.h"
#include "items.h"
