/* A channel shuffle of two groups. */
#include "vector.h"

#ifdef MOVES_BYTES /* which are not widened */
#define COLUMN_LANES 16
#include "../common/columns.h"
typedef unsigned char bytes __attribute__((vector_size(16), aligned(1), may_alias));
#define BY_TURNS(l) l, l + 16, l + 1, l + 17, l + 2, l + 18, l + 3, l + 19
#ifdef __clang__
#define ZIPPED(a, b, l) __builtin_shufflevector(a, b, BY_TURNS(l), BY_TURNS(l + 4))
#else
#define ZIPPED(a, b, l) __builtin_shuffle(a, b, (bytes){BY_TURNS(l), BY_TURNS(l + 4)})
#endif
HELPER void item(ARGUMENTS, idx p, idx c) {
    const bytes even = *(const bytes *)(x + X_AT(p) + c), odd = *(const bytes *)(z + Z_AT(p) + c);
    bytes *to = (bytes *)(y + Y_AT(p) + 2 * c);
    to[0] = ZIPPED(even, odd, 0), to[1] = ZIPPED(even, odd, 8);
}
#else
#include "../common/interleave.h"
#endif
#include "items.h"
