/* Next to nothing, for measuring what a launch and a wait cost. */
#include "vector.h"

HELPER void run(ARGUMENTS) { y[0] = 0.0f; }
