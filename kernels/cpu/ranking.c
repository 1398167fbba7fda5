/* The largest values of a line, and non-maximum suppression. */
#include "vector.h"
#include "../common/ranking.h"
#include "items.h"
