/* Nearest and bilinear resizing. */
#include "vector.h"
#include "../common/resize.h"
#include "items.h"
