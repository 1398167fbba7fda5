/* Activations, broadcast arithmetic, copies and transposes. ALONG: the axis that vectors follow. */
#include "vector.h"
#include "../common/elementwise.h"
#include "items.h"
