/* The pattern of a @ b + c. One pass COUNTS each row's entries into y_starts; after their running sum, another lists them.
 *
 * A row's columns are bits, under two levels of summary that say which words hold any. Reading them back gives them
 * sorted, and leaves the words zero, in time that follows the row and not the number of COLUMNS.
 */
#include "../cpu/compressed.h"

typedef unsigned long word __attribute__((may_alias));
typedef struct {
    word *bits, *words, *blocks;
} column_set;

HELPER void insert(column_set set, const int *columns, idx first, idx end) {
    for (idx entry = first; entry < end; entry++) {
        unsigned column = columns[entry];
        set.bits[column >> 6] |= 1ul << (column & 63);
        set.words[column >> 12] |= 1ul << (column >> 6 & 63);
        set.blocks[column >> 18] |= 1ul << (column >> 12 & 63);
    }
}

#define EACH_BIT(name, memory, base) \
    for (word left = memory, name; left && (memory = 0, name = 64 * (base) + __builtin_ctzl(left), 1); left &= left - 1)

HELPER idx drain(column_set set, word block, int *listed, idx count) {
    EACH_BIT(at, set.words[block], block) {
        if (listed) EACH_BIT(column, set.bits[at], at) listed[count++] = column;
        else EACH_BIT(column, set.bits[at], at) count++;
    }
    return count;
}

HELPER idx row_of(ARGUMENTS, column_set set, idx row, int *listed) {
    for (idx entry = a_starts[row]; entry < a_starts[row + 1]; entry++) {
        __builtin_prefetch(b_starts + a_indices[LESSER(entry + 16, a_starts[ROWS] - 1)]);
        __builtin_prefetch(b_indices + b_starts[a_indices[LESSER(entry + 8, a_starts[ROWS] - 1)]]);
        insert(set, b_indices, b_starts[a_indices[entry]], b_starts[a_indices[entry] + 1]);
    }
    insert(set, c_indices, c_starts[row], c_starts[row + 1]);
    idx count = 0;
    for (idx top = 0; top <= COLUMNS >> 18; top++) EACH_BIT(block, set.blocks[top], top) count = drain(set, block, listed, count);
    return count;
}

HELPER void run(ARGUMENTS, int piece, int pieces) {
    word *memory = (word *)scratch;
    column_set set = {memory, memory + (COLUMNS >> 6) + 1, memory + (COLUMNS >> 6) + (COLUMNS >> 12) + 2};
    for (; memory <= set.blocks + (COLUMNS >> 18); memory++) {
        OPAQUE(memory); /* or the loop becomes a call of memset, and kernels link to nothing */
        *memory = 0;
    }
    idx total = 0, end = even_share(a_starts, ROWS, piece + 1, pieces);
    for (idx row = even_share(a_starts, ROWS, piece, pieces); row < end && total <= MOST; row++) {
        if (COUNTS) total += y_starts[row + 1] = row_of(FORWARD, set, row, 0);
        else row_of(FORWARD, set, row, y_indices + y_starts[row]);
    }
}
