/* Softmax. ALONG: whether vectors follow its axis or another. */
#include "vector.h"
#include "../common/softmax.h"
#include "items.h"
