/* Layer, instance, group and RMS normalisation. ALONG: whether vectors follow a kept axis or a folded one. */
#include "vector.h"
#include "../common/layer_norm.h"
#include "items.h"
