/* Products of two computed operands. MR: rows of the register tile. */
#include "vector.h"
#include "../common/batched.h"
#include "items.h"
