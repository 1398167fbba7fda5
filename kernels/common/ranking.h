/* Takes the values of a line in order of their size, through a heap of their places that lies in the result itself.
 * Lines and items are those of scan.h. A line of x has LENGTH values, X_ALONG apart.
 *
 * For the COUNT best, the heap holds the best so far with the worst of them on top, so most values cost one comparison.
 * For suppression it holds all that pass the threshold, with the best on top, and only as many are sorted as are needed.
 */
#define VECTORS CEIL_DIV(COLUMNS, LANES)
#define COLUMN_OF(vector) ((vector) * LANES)
#define HEAP(slot) y[Y_AT(p) + c * Y_STEP + (slot) * Y_ALONG]
#define IS_ABOVE(a, b) ((a) > (b) || ((a) != (a) && (b) == (b)))

/* Whether the value at place a comes before that at b. */
HELPER int precedes(ARGUMENTS, idx p, idx c, idx a, idx b) {
    const VALUE first = X_OF(p, c, a * X_ALONG), second = X_OF(p, c, b * X_ALONG);
    return IS_ABOVE(first, second) ? LARGEST : IS_ABOVE(second, first) ? !LARGEST : a < b;
}

#define GOES_OVER(a, b) precedes(FORWARD, p, c, SUPPRESSES ? (a) : (b), SUPPRESSES ? (b) : (a))

/* Puts a place into the heap's first `size` slots, at `slot` or below it. */
HELPER void sink(ARGUMENTS, idx p, idx c, idx place, idx slot, idx size) {
    while (slot < size / 2) {
        idx child = 2 * slot + 1;
        if (child + 1 < size && GOES_OVER((idx)HEAP(child + 1), (idx)HEAP(child))) child++;
        if (!GOES_OVER((idx)HEAP(child), place)) break;
        HEAP(slot) = HEAP(child);
        slot = child;
    }
    HEAP(slot) = place;
}

HELPER void arrange(ARGUMENTS, idx p, idx c, idx size) {
    for (idx slot = size / 2; slot > 0; slot--) sink(FORWARD, p, c, (idx)HEAP(slot - 1), slot - 1, size);
}

/* Takes the top off a heap of this size. */
HELPER idx pop(ARGUMENTS, idx p, idx c, idx size) {
    const idx top = (idx)HEAP(0);
    sink(FORWARD, p, c, (idx)HEAP(size - 1), 0, size - 1);
    return top;
}

#if SUPPRESSES
#define CORNER(box, i) Z_OF(p, c, (box) * Z_ALONG + (i) * Z_CORNER)
#define AREA(box) ((CORNER(box, 2) - CORNER(box, 0)) * (CORNER(box, 3) - CORNER(box, 1)))

HELPER float shared_side(ARGUMENTS, idx p, idx c, idx a, idx b, int i) {
    const float low = CORNER(a, i) > CORNER(b, i) ? CORNER(a, i) : CORNER(b, i);
    return LESSER(CORNER(a, i + 2), CORNER(b, i + 2)) - low;
}

HELPER int covers(ARGUMENTS, idx p, idx c, idx a, idx b, float overlap) {
    const float height = shared_side(FORWARD, p, c, a, b, 0), width = shared_side(FORWARD, p, c, a, b, 1);
    if (!((height > 0) & (width > 0))) return 0;
    const float shared = height * width, first = AREA(a), second = AREA(b);
    return shared / (first + second - shared) > overlap;
}

/* The kept boxes grow down from the end of the first heap, into the slots that it has left. */
HELPER void line(ARGUMENTS, idx p, idx c) {
    const float overlap = U_OF(p, c, 0), least = U_OF(p, c, U_ALONG), most = U_OF(p, c, 2 * U_ALONG);
    idx end = 0, kept = 0;
    for (idx r = 0; r < LENGTH; r++)
        if (X_OF(p, c, r * X_ALONG) > least || least != least) HEAP(end++) = r;
    arrange(FORWARD, p, c, end);
    for (idx size = end; size > 0 && (float)kept < most; size--) {
        const idx box = pop(FORWARD, p, c, size);
        idx other = 0;
        while (other < kept && !covers(FORWARD, p, c, (idx)HEAP(end - 1 - other), box, overlap)) other++;
        if (other == kept) HEAP(end - 1 - kept++) = box;
    }
    for (idx r = 0; r < LESSER(kept, end / 2); r++) {
        const idx box = (idx)HEAP(end - 1 - r);
        HEAP(end - 1 - r) = HEAP(r);
        HEAP(r) = box;
    }
    for (idx r = 0; r < LENGTH; r++) HEAP(r) = r < kept ? HEAP(r) + 1 : 0;
}
#else
HELPER void line(ARGUMENTS, idx p, idx c) {
    for (idx r = 0; r < COUNT; r++) HEAP(r) = r;
    arrange(FORWARD, p, c, COUNT);
    for (idx r = COUNT; r < LENGTH; r++)
        if (precedes(FORWARD, p, c, r, (idx)HEAP(0))) sink(FORWARD, p, c, r, 0, COUNT);
    for (idx size = COUNT; size > 1; size--) {
        const idx worst = pop(FORWARD, p, c, size);
        HEAP(size - 1) = worst;
    }
}
#endif

HELPER void item(ARGUMENTS, idx p, idx first) {
    for (idx c = first; c < first + LESSER(COLUMNS - first, LANES); c++) line(FORWARD, p, c);
}
