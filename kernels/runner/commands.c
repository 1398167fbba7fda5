/* What a worker does for the host. The host numbers every object itself, so it need not wait for one to be made.
 *
 * A command is its code, the count of its words and the count of its bytes; then those words, and those bytes padded
 * to a whole word. Each function's comment lists its words, and after the semicolon its bytes. A place is two words:
 * a block of host memory and an offset.
 */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "runner.h"

typedef struct {
    const int64_t *words;
    size_t count;
    char *data;
    size_t bytes;
    growing *reply;
} command;

typedef struct {
    char *memory; /* a block */
    size_t bytes;
    at_pool *pool;
    at_plan *plan;
} object;

/* All three are indexed by the host's numbers. */
static growing object_table, code_table, buffer_table;
#define OBJECTS ((object *)object_table.data)
#define CODES ((at_code *)code_table.data)
#define BUFFERS ((at_buffer *)buffer_table.data)

static at_queue *device_queue;
static at_ring cold_ring;

void *grow(growing *buffer, size_t bytes) {
    if (buffer->bytes + bytes >= buffer->capacity) {
        buffer->capacity = buffer->bytes * 3 / 2 + bytes + 4096;
        if (!(buffer->data = realloc(buffer->data, buffer->capacity))) abort();
    }
    buffer->bytes += bytes;
    return buffer->data + buffer->bytes - bytes;
}

static void grow_table(growing *table, size_t entry_bytes, int64_t count) {
    size_t more = count * entry_bytes > table->bytes ? count * entry_bytes - table->bytes : 0;
    memset(grow(table, more), 0, more);
}

static void new_numbers(int64_t first, int64_t count) {
    grow_table(&object_table, sizeof(object), first + count);
    grow_table(&code_table, sizeof(at_code), first + count);
    grow_table(&buffer_table, sizeof(at_buffer), first + count);
}

static char *place(const int64_t *words) { return OBJECTS[words[0]].memory + words[1]; }

static void reply_with(const command *c, const void *data, size_t bytes) { memcpy(grow(c->reply, bytes), data, bytes); }

static void reply_text(const command *c, const char *text) { reply_with(c, text, strlen(text) + 1); }

static void reply_number(const command *c, long long number) {
    char text[32];
    snprintf(text, sizeof text, "%lld", number);
    reply_text(c, text);
}

/* ---- Identity, as texts that end in zeros ---- */

static int describe_processor(const command *c) {
    at_processor found;
    at_processor_find("", &found);
    char instructions[2 * AT_TEXT];
    snprintf(instructions, sizeof instructions, "%s %s", found.instruction_set, found.features);
    const char *texts[] = {found.name, found.chip, instructions};
    const long long memory = (long long)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    const long long numbers[] = {found.l1_bytes, found.l2_bytes, found.threads, memory};
    for (int i = 0; i < 3; i++) reply_text(c, texts[i]);
    for (int i = 0; i < 4; i++) reply_number(c, numbers[i]);
    for (int i = 0; i < found.core_count; i++)
        reply_number(c, found.cores[i]), reply_number(c, found.capacities[i]), reply_number(c, found.clocks[i]);
    return 0;
}

/* ; the library, or an empty text for the usual ones */
static int describe_opencl(const command *c) {
    static at_cl_device found[16];
    int count = at_cl_list(*c->data ? c->data : NULL, found, 16);
    for (const at_cl_device *d = found; d - found < count; d++) {
        const char *texts[] = {d->name, d->vendor, d->version, d->kind, d->driver, d->library};
        const uint64_t *sizes = d->max_group_sizes;
        const uint64_t numbers[] = {d->compute_units, d->max_group, sizes[0], sizes[1], sizes[2], d->local_bytes,
                                    d->lanes, d->image_texels, (uint64_t)d->platform, (uint64_t)d->index, d->half_math,
                                    d->image_side, d->image_pitch, d->subgroups};
        for (int i = 0; i < 6; i++) reply_text(c, texts[i]);
        for (int i = 0; i < 14; i++) reply_number(c, (long long)numbers[i]);
    }
    return count < 0 ? -1 : 0;
}

/* ---- Objects ---- */

/* platform, device; the library */
static int open_queue(const command *c) {
    return (device_queue = at_cl_open(c->data, (int)c->words[0], (int)c->words[1])) ? 0 : -1;
}

/* number, threads, each core */
static int new_pool(const command *c) {
    int cores[AT_MOST_CORES], count = (int)c->count - 2;
    for (int i = 0; i < count; i++) cores[i] = (int)c->words[2 + i];
    new_numbers(c->words[0], 1);
    return (OBJECTS[c->words[0]].pool = at_pool_create((int)c->words[1], cores, count)) ? 0 : -1;
}

/* the first kernel's number, their count, where their names start; a library, and the names */
static int load_library(const command *c) {
    new_numbers(c->words[0], c->words[1]);
    return load_kernels(c->data, c->data + c->words[2], (int)c->words[1], &CODES[c->words[0]]);
}

/* the first kernel's number, their count, where their names start, whether it is a binary; a program, the names, and
 * the options */
static int build_program(const command *c) {
    at_code *codes = (new_numbers(c->words[0], c->words[1]), &CODES[c->words[0]]);
    const char *text = c->data + c->words[2];
    for (int i = 0; i < c->words[1]; i++, text += strlen(text) + 1)
        if (!(codes[i].name = strdup(text))) return at_fail("out of memory");
    void *program = at_cl_build(device_queue, c->data, (size_t)c->words[2], (int)c->words[3], text);
    for (int i = 0; i < c->words[1]; i++) codes[i].program = program;
    return program ? 0 : -1;
}

/* a kernel */
static int program_binary(const command *c) {
    void *program = CODES[c->words[0]].program;
    for (const at_code *code = CODES; code < CODES + code_table.bytes / sizeof *code; code++)
        if (code->program == program && at_cl_compile_kernel(device_queue, program, code->name) < 0) return -1;
    long bytes = at_cl_binary(device_queue, program, NULL);
    return bytes < 0 || at_cl_binary(device_queue, program, grow(c->reply, (size_t)bytes)) < 0 ? -1 : 0;
}

/* number, bytes */
static int new_block(const command *c) {
    new_numbers(c->words[0], 1);
    OBJECTS[c->words[0]] = (object){.memory = at_memory_create((size_t)c->words[1]), .bytes = (size_t)c->words[1]};
    return OBJECTS[c->words[0]].memory ? 0 : -1;
}

/* number, bytes, and perhaps the place of its contents */
static int new_buffer(const command *c) {
    new_numbers(c->words[0], 1);
    void *contents = c->count > 2 ? place(c->words + 2) : NULL;
    return at_buffer_create(device_queue, &BUFFERS[c->words[0]], (size_t)c->words[1], contents);
}

/* number, pool, scratch bytes, flush period, the base to rotate, its bytes (0 for none), the count of bases, each
 * one's place (block -1 for none); the steps */
static int new_plan(const command *c) {
    const int64_t *word = c->words;
    new_numbers(word[0], 1);
    at_plan *plan = at_plan_create(OBJECTS[word[1]].pool, device_queue, (int)word[6], (size_t)word[2], (int)word[3]);
    if (!(OBJECTS[word[0]].plan = plan)) return -1;
    if (word[5]) at_plan_rotate(plan, (int)word[4], &cold_ring, (size_t)word[5]);
    for (int base = 0; base < word[6]; base++)
        if (word[7 + 2 * base] >= 0) at_plan_bind(plan, base, place(word + 7 + 2 * base));
    return at_plan_add_steps(plan, device_queue, (const int64_t *)c->data, c->bytes / sizeof(int64_t), CODES, BUFFERS);
}

/* place, bytes */
static int set_ring(const command *c) {
    cold_ring = (at_ring){place(c->words), (size_t)c->words[2], 0};
    return 0;
}

/* each block, buffer or plan */
static int release_objects(const command *c) {
    for (const int64_t *number = c->words; number < c->words + c->count; number++) {
        if (OBJECTS[*number].plan) at_plan_destroy(OBJECTS[*number].plan);
        at_memory_destroy(OBJECTS[*number].memory, OBJECTS[*number].bytes);
        at_buffer_destroy(device_queue, &BUFFERS[*number]);
        OBJECTS[*number] = (object){0};
    }
    return 0;
}

/* ---- Contents ---- */

/* place; the contents */
static int write_bytes(const command *c) { return memcpy(place(c->words), c->data, c->bytes), 0; }

/* place; 256 floats, and then one byte for each value, which chooses among them */
static int write_indexed(const command *c) {
    uint32_t *target = (uint32_t *)place(c->words);
    const uint32_t *levels = (const uint32_t *)c->data;
    const unsigned char *indices = (const unsigned char *)(levels + 256);
    for (size_t i = 0; i < c->bytes - 256 * sizeof *levels; i++) target[i] = levels[indices[i]];
    return 0;
}

static void fill_floats(void *memory, int64_t count, int64_t bits) {
    for (int64_t i = 0; i < count; i++) ((uint32_t *)memory)[i] = (uint32_t)bits;
}

/* place, floats, their bits */
static int write_same(const command *c) { return fill_floats(place(c->words), c->words[2], c->words[3]), 0; }

/* place, bytes */
static int read_bytes(const command *c) { return reply_with(c, place(c->words), (size_t)c->words[2]), 0; }

/* ---- Running ---- */

/* a plan, and how often; returns the seconds of each run */
static int run_plan(const command *c) {
    for (int64_t run = 0; run < c->words[1]; run++) {
        double seconds = at_plan_time(OBJECTS[c->words[0]].plan, 1);
        if (seconds < 0) return -1;
        reply_with(c, &seconds, sizeof seconds);
    }
    return 0;
}

/* a plan, its result's buffer (-1 for none) and place, the floats there, the untouched bits, the places of the expected
 * values and of their slack, the result's offset, whether it is in halves, and its axes; the error factor.
 * Returns the floats if they are wrong. */
static int verify_plan(const command *c) {
    const int64_t *word = c->words;
    at_buffer *buffer = word[1] < 0 ? NULL : &BUFFERS[word[1]];
    char *result = place(word + 2);
    expectation expected = {(size_t)word[10], (c->count - 12) / 2, word + 12, (const float *)place(word + 6),
                            (const uint16_t *)place(word + 8), *(const float *)c->data, (uint32_t)word[5],
                            (int)word[11]};
    fill_floats(result, word[4], word[5]);
    if (buffer && at_buffer_copy(device_queue, 1, buffer, result)) return -1;
    if (at_plan_time(OBJECTS[word[0]].plan, 1) < 0) return -1;
    if (buffer && at_buffer_copy(device_queue, 0, buffer, result)) return -1;
    if (!meets(&expected, result, (size_t)word[4])) reply_with(c, result, (size_t)word[4] * sizeof(float));
    return 0;
}

/* tries, each plan; the seconds of a sample. Returns each plan's seconds, and then each one's repeats. */
static int probe_plans(const command *c) {
    int count = (int)c->count - 1, repeats[count + 1];
    at_plan *plans[count + 1];
    for (int i = 0; i < count; i++) plans[i] = OBJECTS[c->words[1 + i]].plan;
    double *seconds = grow(c->reply, count * sizeof *seconds);
    if (at_probe_plans(plans, count, (int)c->words[0], *(const double *)c->data, seconds, repeats)) return -1;
    return reply_with(c, repeats, count * sizeof *repeats), 0;
}

/* rounds, and each plan with its repeats */
static int time_plans(const command *c) {
    int rounds = (int)c->words[0], count = (int)c->count / 2, repeats[count + 1];
    at_plan *plans[count + 1];
    for (int i = 0; i < count; i++) plans[i] = OBJECTS[c->words[1 + 2 * i]].plan, repeats[i] = (int)c->words[2 + 2 * i];
    return at_time_plans(plans, repeats, count, rounds, grow(c->reply, (size_t)rounds * count * sizeof(double)));
}

/* a plan, and the count of its steps. A run to warm up comes first. */
static int profile_plan(const command *c) {
    at_plan *plan = OBJECTS[c->words[0]].plan;
    return at_plan_time(plan, 1) < 0 ? -1 : at_plan_profile(plan, grow(c->reply, c->words[1] * sizeof(double)));
}

/* a plan; an interval, and the seconds of a warm-up. Leaves the device as the plan's next run would find it in use: idle
 * until one interval after the start of a run, or with no interval, warm. */
static int ready_plan(const command *c) {
    at_plan *plan = OBJECTS[c->words[0]].plan;
    const double *given = (const double *)c->data, interval = given[0], warm = given[1];
    double seconds = at_plan_time(plan, 1), left = interval - seconds;
    if (seconds < 0) return -1;
    if (left > 0) nanosleep(&(struct timespec){(time_t)left, (long)(1e9 * (left - (double)(time_t)left))}, NULL);
    for (double spent = seconds; !interval && seconds > 0 && spent < warm; spent += seconds) seconds = at_plan_time(plan, 1);
    return seconds < 0 ? -1 : 0;
}

/* a plan, and the count of its steps. Returns what at_plan_trace gives for each, and then the wall seconds. */
static int trace_plan(const command *c) {
    size_t bytes = (size_t)c->words[1] * 5 * sizeof(double);
    double wall = at_plan_trace(OBJECTS[c->words[0]].plan, memset(grow(c->reply, bytes), 0, bytes));
    return wall < 0 ? -1 : (reply_with(c, &wall, sizeof wall), 0);
}

/* In the order of `autotune.remote.channel.Command`. */
static int (*const COMMANDS[])(const command *) = {
    describe_processor, describe_opencl, open_queue,  new_pool,    load_library,    build_program, program_binary,
    new_block,          new_buffer,      new_plan,    set_ring,    release_objects, write_bytes,   write_indexed,
    write_same,         read_bytes,      run_plan,    verify_plan, probe_plans,     time_plans,    profile_plan,
    ready_plan,         trace_plan,
};

int execute_commands(char *request, size_t bytes, growing *reply) {
    for (char *next = request; next < request + bytes;) {
        int64_t *head = (int64_t *)next;
        command c = {head + 3, (size_t)head[1], (char *)(head + 3 + head[1]), (size_t)head[2], reply};
        grow(reply, sizeof(uint64_t));
        size_t start = reply->bytes;
        if (COMMANDS[head[0]](&c)) return -1;
        ((uint64_t *)(reply->data + start))[-1] = reply->bytes - start;
        grow(reply, -reply->bytes % 8);
        next = c.data + (c.bytes + 7) / 8 * 8;
    }
    return 0;
}
