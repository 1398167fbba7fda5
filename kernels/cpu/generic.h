/* What a generic kernel does at run time, where a tuned one has constants.
 *
 * `runs` describes a tensor's rows: a count, then a size and a stride for each run of memory, fastest first.
 * `tail` is a count of links, then five words for each: its operator, the bits of two numbers, its operand's step, and
 * where in `tail` that operand's runs are, or 0 if it has none.
 */
HELPER float from_bits(int bits) { return ((union { int bits; float value; }){bits}).value; }

OUTLINED idx offset_in_runs(const int *runs, unsigned p) {
    idx offset = 0;
    for (int run = 1; run < runs[0]; p /= runs[2 * run - 1], run++) offset += (idx)(p % runs[2 * run - 1]) * runs[2 * run];
    return offset + (idx)p * runs[2 * runs[0]];
}

HELPER idx offset_in(const int *runs, idx p) { return runs[0] == 1 ? p * runs[2] : offset_in_runs(runs, p); }

/* One copy serves all the kernels of a unit: with every operator inlined, it takes longer to compile than they do. */
#if __COUNTER__ == 0
static __attribute__((noinline)) void store_with_tail(vec value, float *y, const int *runs, idx step, const int *tail,
                                                      void *const *operands, idx p, idx c, int n) {
    for (const int *link = tail + 1; link < tail + 1 + 5 * tail[0]; link += 5) {
        const float number[] = {from_bits(link[1]), from_bits(link[2])};
        vec operand = value;
        if (link[4]) operand = load((const float *)*operands++ + offset_in(tail + link[4], p) + c * link[3], link[3], n);
        switch (link[0]) { TAIL_CASES }
    }
    store(y + offset_in(runs, p) + c * step, step, value, n);
}
#endif
