/* Runs launches through the runtime, for an instruction set that the tests can only emulate.
 *
 * KERNELS lists the entry points. For each, standard input holds: the counts of operands, passes and scratch floats;
 * for each operand its size and its offset in bytes, and its values; and for each pass its threads, its grain, the
 * count of its integers and the integers. Every operand is written back to standard output after the run.
 */
#include <stdio.h>
#include <stdlib.h>

static int next(void) {
    int value;
    if (fread(&value, sizeof value, 1, stdin) != 1) exit(3);
    return value;
}

int main(void) {
    const at_kernel kernels[] = {KERNELS};
    at_pool *pool = at_pool_create(4, NULL, 0);
    for (size_t k = 0; k < sizeof kernels / sizeof *kernels; k++) {
        int operands = next(), passes = next(), scratch = next();
        int integers[128], bases[32], bytes[32];
        size_t offsets[32];
        void *memory[32];
        for (int i = 0; i < operands; i++) {
            bases[i] = i, bytes[i] = next(), offsets[i] = (size_t)next();
            memory[i] = malloc(bytes[i]);
            if (fread(memory[i], 1, bytes[i], stdin) != (size_t)bytes[i]) return 3;
        }
        at_plan *plan = at_plan_create(pool, NULL, operands, (size_t)scratch, 0);
        while (passes--) {
            int threads = next(), grain = next(), count = next();
            for (int i = 0; i < count; i++) integers[i] = next();
            at_plan_add_call(plan, kernels[k], bases, offsets, operands, integers, count, threads, grain);
        }
        if (at_plan_run(plan, memory, operands)) return 4;
        for (int i = 0; i < operands; i++) fwrite(memory[i], 1, bytes[i], stdout);
        at_plan_destroy(plan);
    }
    return 0;
}
