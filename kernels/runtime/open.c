/* Runs a plan whose sizes come with each run: works out its formulas, and from their values its memory and its steps.
 *
 * All of a plan's numbers are registers. The first are constants, then come the sizes that are given or read, and each
 * of the others is a formula of two before it. A stage is the steps up to the next size that is read from a tensor.
 * The size after a loop's body says whether its stages run again.
 */
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

enum { ADD, MULTIPLY, DIVIDE, SMALLER, LARGER };
#define HUGE_SIZE (INT64_C(1) << 61)

typedef struct {
    int64_t constants, given, stages, formulas, slots, results, arena_base, longest_step;
} open_header;

/* Registers, but for the last three. `back` counts the stages of the loop that ends before it, if one does. */
typedef struct {
    int64_t guard, arena_bytes, scratch_bytes;
    int32_t size_base, back;
    int64_t word_count;
} open_stage;

struct at_open_plan {
    at_plan *plan;
    at_queue *queue;
    const at_code *codes;
    at_buffer *buffers;
    const open_header *header;
    const int64_t *formulas, *slots, *results, *stages;
    int64_t *values, *step;
    char *arena;
    size_t arena_bytes;
    int is_built; /* whether the plan has the first stage's steps, for the sizes in `values` */
};

at_open_plan *at_open_create(at_plan *plan, at_queue *queue, const int64_t *words, const at_code *codes,
                             at_buffer *buffers) {
    const open_header *header = (const open_header *)words;
    int64_t registers = header->constants + header->given + header->stages - 1 + header->formulas;
    at_open_plan *open = calloc(1, sizeof *open + (registers + header->longest_step) * sizeof(int64_t));
    if (!open) return at_out_of_memory();
    *open = (at_open_plan){.plan = plan, .queue = queue, .codes = codes, .buffers = buffers, .header = header};
    open->values = memcpy(open + 1, header + 1, header->constants * sizeof(int64_t));
    open->step = open->values + registers;
    open->formulas = (const int64_t *)(header + 1) + header->constants;
    open->slots = open->formulas + 3 * header->formulas;
    open->results = open->slots + header->slots;
    open->stages = open->results + header->results;
    return open;
}

void at_open_destroy(at_open_plan *open) {
    if (!open) return;
    for (int i = 0; i < open->header->slots; i++) at_buffer_destroy(open->queue, &open->buffers[i]);
    at_memory_destroy(open->arena, open->arena_bytes);
    free(open);
}

/* A value past all limits stays there, for a guard to find. */
static int64_t limited(int64_t value) { return value > HUGE_SIZE ? HUGE_SIZE : value < -HUGE_SIZE ? -HUGE_SIZE : value; }

static int64_t apply(int64_t operation, int64_t a, int64_t b) {
    int64_t product;
    switch (operation) {
    case ADD: return limited(a + b);
    case MULTIPLY:
        return __builtin_mul_overflow(a, b, &product) ? ((a < 0) == (b < 0) ? HUGE_SIZE : -HUGE_SIZE) : limited(product);
    case DIVIDE: return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0;
    case SMALLER: return a < b ? a : b;
    default: return a > b ? a : b;
    }
}

static void evaluate(at_open_plan *open) {
    const open_header *header = open->header;
    int64_t *values = open->values, *next = values + header->constants + header->given + header->stages - 1;
    for (const int64_t *formula = open->formulas; formula < open->slots; formula += 3)
        *next++ = apply(formula[0], values[formula[1]], values[formula[2]]);
}

static void report(const at_open_plan *open, int64_t *results) {
    for (int i = 0; i < open->header->results; i++) results[i] = open->values[open->results[i]];
}

enum { MOST_SPARE = 1 << 28 };

/* What earlier stages have left in the arena moves with it. Their slots never grow in a later one. */
static int make_room(at_open_plan *open, size_t bytes, size_t kept) {
    if (bytes > open->arena_bytes || !open->arena) {
        /* Pages that no run touches cost nothing, while a new arena pays again for the first touch of each. */
        bytes += bytes < MOST_SPARE / 3 ? 3 * bytes : MOST_SPARE;
        char *arena = at_memory_create(bytes);
        if (!arena) return -1;
        if (kept) memcpy(arena, open->arena, kept);
        at_memory_destroy(open->arena, open->arena_bytes);
        at_plan_bind(open->plan, (int)open->header->arena_base, open->arena = arena);
        open->arena_bytes = bytes;
    }
    for (int i = 0; i < open->header->slots; i++) {
        int64_t needed = open->values[open->slots[i]];
        if (open->buffers[i].memory && needed <= (int64_t)open->buffers[i].bytes) continue;
        if (open->buffers[i].memory) needed += needed / 4;
        at_buffer_destroy(open->queue, &open->buffers[i]);
        if (at_buffer_create(open->queue, &open->buffers[i], needed > 0 ? (needed + 63) & ~63 : 64, NULL)) return -1;
    }
    return 0;
}

/* Each step is the register that is negative if it is left out, its length, and the registers of its words. */
static int build(at_open_plan *open, const open_stage *stage, size_t kept) {
    const int64_t *values = open->values, *word = (const int64_t *)(stage + 1), *end = word + stage->word_count;
    if (values[stage->guard] < 0) return AT_NOT_SERVED;
    if (at_plan_clear(open->plan, values[stage->scratch_bytes]) || make_room(open, values[stage->arena_bytes], kept)) return -1;
    for (; word < end; word += 2 + word[1]) {
        if (values[word[0]] < 0) continue;
        for (int i = 0; i < word[1]; i++) open->step[i] = values[word[2 + i]];
        if (at_plan_add_steps(open->plan, open->queue, open->step, word[1], open->codes, open->buffers)) return -1;
    }
    return 0;
}

int at_open_resize(at_open_plan *open, const int64_t *sizes, int64_t *results) {
    const open_header *header = open->header;
    int64_t *given = open->values + header->constants;
    if (!open->is_built || memcmp(given, sizes, header->given * sizeof *sizes)) {
        open->is_built = 0;
        for (int i = 0; i < header->given + header->stages - 1; i++) given[i] = i < header->given ? limited(sizes[i]) : 0;
        evaluate(open);
        int status = build(open, (const open_stage *)open->stages, 0);
        if (status) return report(open, results), status;
        open->is_built = 1;
    }
    report(open, results);
    return 0;
}

static const open_stage *stage_after(const open_stage *stage, int count) {
    while (count--) stage = (const open_stage *)((const int64_t *)(stage + 1) + stage->word_count);
    return stage;
}

int at_open_run(at_open_plan *open, void *const *bases, int count, int64_t *results) {
    const open_header *header = open->header;
    const open_stage *stage = (const open_stage *)open->stages;
    if (!open->is_built) return at_fail("a plan with open sizes was run before it was given them");
    int status = at_plan_run(open->plan, bases, count);
    for (int read = 0; read < header->stages - 1 && !status;) {
        const open_stage *built = stage, *next = stage_after(stage, 1);
        size_t kept = open->values[stage->arena_bytes];
        int64_t size = limited(*(const int64_t *)bases[next->size_base]);
        open->is_built = 0;
        if (next->back && size > 0) {
            read -= next->back - 1;
            stage = stage_after((const open_stage *)open->stages, read);
        } else {
            open->values[header->constants + header->given + read++] = size;
            evaluate(open);
            stage = next;
        }
        if (stage == built || !(status = build(open, stage, kept))) status = at_plan_run(open->plan, bases, count);
    }
    if (header->stages > 1) report(open, results);
    return status;
}

void *at_open_arena(const at_open_plan *open) { return open->arena; }
