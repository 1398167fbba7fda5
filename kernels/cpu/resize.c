/* Nearest and bilinear resizing of images with many channels. */
#include "vector.h"
#include "../common/resize.h"
#include "items.h"
