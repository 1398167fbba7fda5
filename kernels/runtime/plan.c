/* A plan is a list of CPU calls, and a device's launches and copies, run in order by one call.
 *
 * The device's commands are queued without waiting. The only waits are before a CPU call and at the end of the run, so the
 * two sides never touch host memory at the same time.
 */
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

typedef struct {
    int base;
    size_t offset;
} address;

typedef struct {
    enum { CALL, LAUNCH, COPY } kind;
    at_job job;
    address *addresses; /* of a call's operands, or of a copy's host side */
    int address_count;
    void *object; /* a launch's kernel, or a copy's buffer */
    size_t global[3], local[3];
    at_plane *planes;
    at_region region;
    int to_device;
    void *event;
    double began, ended; /* on the host, in the last run that was watched */
} step;

struct at_plan {
    at_pool *pool;
    at_queue *queue;
    char **bases, *scratch;
    size_t scratch_bytes;
    step *steps;
    int count, capacity, flush_period;
    at_ring *ring;
    size_t rotated_bytes;
    int rotated_base;
};

static void drop_steps(at_plan *plan) {
    for (step *s = plan->steps; s < plan->steps + plan->count; s++) {
        if (s->kind == LAUNCH) plan->queue->backend->release(plan->queue, AT_KERNEL, s->object);
        at_planes_destroy(plan->queue, s->planes);
        free(s->addresses);
    }
    plan->count = 0;
}

int at_plan_clear(at_plan *plan, size_t scratch_bytes) {
    drop_steps(plan);
    if (plan->scratch && scratch_bytes <= plan->scratch_bytes) return 0;
    free(plan->scratch);
    /* Whole pages for each thread, so that one's prefetcher does not take lines that another is writing. */
    plan->scratch_bytes = (scratch_bytes + 4095) / 4096 * 4096;
    if (!posix_memalign((void **)&plan->scratch, 4096, plan->scratch_bytes * at_pool_threads(plan->pool) + 64)) return 0;
    plan->scratch = NULL;
    return at_fail("out of memory");
}

at_plan *at_plan_create(at_pool *pool, at_queue *queue, int bases, size_t scratch_bytes, int flush_period) {
    at_plan *plan = calloc(1, sizeof *plan);
    if (!plan) return at_out_of_memory();
    *plan = (at_plan){.pool = pool, .queue = queue, .flush_period = flush_period};
    plan->bases = calloc(bases + 1, sizeof *plan->bases);
    if (plan->bases && !at_plan_clear(plan, scratch_bytes)) return plan;
    at_plan_destroy(plan);
    return at_out_of_memory();
}

void at_plan_destroy(at_plan *plan) {
    drop_steps(plan);
    free(plan->steps);
    free(plan->scratch);
    free(plan->bases);
    free(plan);
}

void at_plan_bind(at_plan *plan, int base, void *memory) { plan->bases[base] = memory; }

void at_plan_rotate(at_plan *plan, int base, at_ring *ring, size_t bytes) {
    plan->ring = ring;
    plan->rotated_base = base;
    plan->rotated_bytes = (bytes + 63) / 64 * 64;
}

static void rotate(at_plan *plan) {
    at_ring *ring = plan->ring;
    if (ring->cursor + plan->rotated_bytes > ring->bytes) ring->cursor = 0;
    plan->bases[plan->rotated_base] = ring->memory + ring->cursor;
    ring->cursor += plan->rotated_bytes;
}

/* One allocation holds a step's addresses, the pointers that they resolve to, and its sizes. */
static step *append(at_plan *plan, int address_count, int size_count) {
    if (plan->count == plan->capacity) {
        step *steps = realloc(plan->steps, (2 * plan->capacity + 4) * sizeof *steps);
        if (!steps) return NULL;
        plan->steps = steps;
        plan->capacity = 2 * plan->capacity + 4;
    }
    address *addresses = malloc(address_count * (sizeof(address) + sizeof(void *)) + size_count * sizeof(int) + 1);
    if (!addresses) return NULL;
    step *s = &plan->steps[plan->count++];
    *s = (step){.addresses = addresses, .address_count = address_count};
    s->job.operands = (void **)(addresses + address_count);
    s->job.sizes = (int *)(s->job.operands + address_count);
    memset(s->job.operands, 0, address_count * sizeof(void *));
    return s;
}

int at_plan_add_call(at_plan *plan, at_kernel kernel, const int *bases, const size_t *offsets, int operand_count,
                     const int *sizes, int size_count, int threads, int pieces_per_thread) {
    step *s = append(plan, operand_count, size_count);
    if (!s) return at_fail("out of memory");
    for (int i = 0; i < operand_count; i++) s->addresses[i] = (address){bases[i], offsets[i]};
    for (int i = 0; i < size_count; i++) s->job.sizes[i] = sizes[i];
    s->kind = CALL;
    s->job.kernel = kernel;
    s->job.scratch = plan->scratch;
    s->job.scratch_bytes = plan->scratch_bytes;
    s->job.threads = threads;
    s->job.pieces_per_thread = pieces_per_thread;
    return 0;
}

static int fit_group(at_queue *queue, void *kernel, size_t *local, int is_fixed) {
    long limit = queue->backend->group_limit(queue, kernel); /* known only once the kernel is built */
    if (limit < 1) return -1;
    while (local[0] * local[1] * local[2] > (size_t)limit) {
        if (is_fixed) return at_fail("this driver runs a kernel in work-groups of at most %ld; tune again", limit);
        int longest = local[1] > local[0];
        local[local[2] > local[longest] ? 2 : longest] /= 2;
    }
    return 0;
}

int at_plan_add_launch(at_plan *plan, void *kernel, const size_t *grid, const size_t *group, int group_is_fixed) {
    size_t local[3] = {group[0], group[1], group[2]};
    step *s = NULL;
    if (!fit_group(plan->queue, kernel, local, group_is_fixed) && !(s = append(plan, 0, 0))) at_fail("out of memory");
    if (!s) {
        plan->queue->backend->release(plan->queue, AT_KERNEL, kernel);
        return -1;
    }
    s->kind = LAUNCH;
    s->object = kernel;
    for (int i = 0; i < 3; i++) {
        s->local[i] = local[i];
        s->global[i] = (grid[i] + local[i] - 1) / local[i] * local[i];
    }
    return 0;
}

void at_plan_add_planes(at_plan *plan, at_plane *planes) { plan->steps[plan->count - 1].planes = planes; }

int at_plan_add_copy(at_plan *plan, int to_device, void *buffer, int base, size_t offset, const at_region *region) {
    step *s = append(plan, 1, 0);
    if (!s) return at_fail("out of memory");
    s->kind = COPY;
    s->addresses[0] = (address){base, offset};
    s->object = buffer;
    s->region = *region;
    s->to_device = to_device;
    return 0;
}

/* Writes only the pointers that changed, so the others stay valid in the workers' caches. */
static void resolve(const at_plan *plan, step *s) {
    for (int i = 0; i < s->address_count; i++) {
        void *pointer = plan->bases[s->addresses[i].base] + s->addresses[i].offset;
        if (s->job.operands[i] != pointer) s->job.operands[i] = pointer;
    }
}

static int enqueue(const at_plan *plan, step *s, void **event) {
    for (at_plane *plane = s->planes; plane; plane = plane->next)
        if (plane->needs_copy && plan->queue->backend->refresh(plan->queue, plane, event)) return -1;
    if (s->kind == LAUNCH) return plan->queue->backend->launch(plan->queue, s->object, s->global, s->local, event);
    return plan->queue->backend->copy(plan->queue, s->to_device, s->object, s->job.operands[0], &s->region, event);
}

static int execute(at_plan *plan, int repeats, int watched) {
    at_pool *pool = at_pool_acquire(plan->pool);
    int queued = 0, status = 0;
    for (int repeat = 0; repeat < repeats && !status; repeat++)
        for (int i = 0; i < plan->count && !status; i++) {
            step *s = &plan->steps[i];
            if (plan->ring && i == 0) rotate(plan);
            resolve(plan, s);
            if (s->kind != CALL) {
                at_pool_rest(pool); /* the driver's threads need the cores */
                if (watched) s->began = at_now();
                status = enqueue(plan, s, watched ? &s->event : NULL);
                queued++;
                if (!status && plan->flush_period && queued % plan->flush_period == 0)
                    status = plan->queue->backend->flush(plan->queue);
                if (watched) s->ended = at_now();
                continue;
            }
            if (queued && (status = plan->queue->backend->finish(plan->queue))) break;
            queued = 0;
            if (watched) s->began = at_now();
            at_pool_run(pool, &s->job);
            if (watched) s->ended = at_now();
        }
    /* Also after a failure: a queued copy must not outlive the caller's arrays. */
    if (queued && plan->queue->backend->finish(plan->queue)) status = -1;
    at_pool_release(pool);
    return status;
}

int at_plan_run(at_plan *plan, void *const *bases, int count) {
    for (int i = 0; i < count; i++) plan->bases[i] = bases[i];
    return execute(plan, 1, 0);
}

double at_plan_time(at_plan *plan, int repeats) {
    double start = at_now();
    return execute(plan, repeats, 0) ? -1 : (at_now() - start) / repeats;
}

int at_plan_profile(at_plan *plan, double *seconds) {
    int status = execute(plan, 1, 1);
    for (int i = 0; i < plan->count; i++) {
        step *s = &plan->steps[i];
        seconds[i] = s->event ? plan->queue->backend->event_seconds(plan->queue, s->event, NULL) : s->ended - s->began;
        s->event = NULL;
    }
    return status;
}

double at_plan_trace(at_plan *plan, double *times) {
    double start = at_now();
    int status = execute(plan, 1, 1);
    double wall = at_now() - start;
    for (step *s = plan->steps; s < plan->steps + plan->count; s++, times += 5) {
        times[0] = s->began - start;
        times[1] = s->ended - start;
        if (s->event) times[4] = plan->queue->backend->event_seconds(plan->queue, s->event, times + 2);
        s->event = NULL;
    }
    return status ? -1 : wall;
}
