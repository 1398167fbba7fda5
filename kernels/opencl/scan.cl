/* Running sums, scatters and the positions of what is not zero. */
#include "vector.h"
#include "any_type.h"
#include "../common/scan.h"
#include "items.h"
