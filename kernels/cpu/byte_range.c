/* A dynamic quantisation's range. A part is a piece. */
#include "vector.h"
#include "../common/byte_range.h"

HELPER void run(ARGUMENTS, int piece, int pieces) {
    if (LAST) finish(FORWARD);
    else for (idx part = share(PARTS, piece, pieces); part < share(PARTS, piece + 1, pieces); part++) fold_part(FORWARD, part);
}
