/* A dynamic quantisation's range. A part is a work-item. */
#include "vector.h"
#include "../common/byte_range.h"

HELPER void run(ARGUMENTS) {
    if (COLUMN_ID || ROW_ID >= (LAST ? 1 : PARTS)) return;
    if (LAST) finish(FORWARD);
    else fold_part(FORWARD, ROW_ID);
}
