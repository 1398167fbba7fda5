/* For each row of the LOWER or upper triangle: its entries off the diagonal, the one on it or -1, and its level, which is
 * one more than the highest among the rows that it needs.
 */
#include "../cpu/vector.h"

HELPER void run(ARGUMENTS, int piece, int pieces) {
    for (idx at = 0; at < ROWS; at++) {
        idx row = LOWER ? at : ROWS - 1 - at, middle = starts[row], end = starts[row + 1];
        while (middle < end && indices[middle] < row) middle++;
        diagonal[row] = middle < end && indices[middle] == row ? middle : -1;
        firsts[row] = LOWER ? starts[row] : middle + (diagonal[row] >= 0);
        ends[row] = LOWER ? middle : end;
        int level = 0;
        for (idx entry = firsts[row]; entry < ends[row]; entry++) level = GREATER(level, levels[indices[entry]] + 1);
        levels[row] = level;
    }
}
