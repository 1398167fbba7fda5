/* Padding with a constant, by reflection, with the edge or by wrapping. */
#include "vector.h"
#include "../common/pad.h"
#include "items.h"
