/* Rotary embeddings. */
#include "vector.h"
#include "../common/rotary.h"
#include "items.h"
