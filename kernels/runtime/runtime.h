/* The runtime that runs every plan. It knows no operator and takes no decision.
 *
 * A function that fails returns NULL or a negative number; at_error() then describes the failure.
 * Sizes and offsets are in bytes.
 */
#ifndef AUTOTUNE_RUNTIME_H
#define AUTOTUNE_RUNTIME_H

#include <stddef.h>

const char *at_error(void);
int at_fail(const char *format, ...);
double at_now(void);

/* ---- Threads (pool.c) ---- */

typedef struct at_pool at_pool;

/* Does the piece-th of `pieces` parts of a layer. `scratch` belongs to the calling thread. */
typedef void (*at_kernel)(void *const *operands, const int *sizes, void *scratch, int piece, int pieces);

typedef struct {
    at_kernel kernel;
    void **operands;
    int *sizes;
    char *scratch; /* scratch_bytes for each thread */
    size_t scratch_bytes;
    int threads, pieces_per_thread; /* no threads: the kernel has its own, and the pool's make room for them */
} at_job;

/* `cores` confines the threads, the caller included, while a plan runs; with none they keep the process's affinity. */
at_pool *at_pool_create(int threads, const int *cores, int core_count);
int at_pool_threads(const at_pool *pool);
/* Returns the pool, or NULL while another thread has it: at_pool_run(NULL, job) works on the calling thread. */
at_pool *at_pool_acquire(at_pool *pool);
void at_pool_release(at_pool *pool);
void at_pool_run(at_pool *pool, const at_job *job);
/* Sends the workers to sleep now rather than after their spin. */
void at_pool_rest(at_pool *pool);

/* ---- OpenCL (opencl.c) ---- */

typedef struct at_queue at_queue;

/* `rows` runs of `row_bytes`, `pitch` apart on both sides. */
typedef struct {
    size_t device_offset, row_bytes, rows, pitch;
} at_region;

at_queue *at_cl_open(const char *library, int platform, int device);
void *at_cl_build(at_queue *queue, const char *text, size_t length, int is_binary, const char *options);
/* Returns the size of the program's binary, and copies it if `binary` is given. */
long at_cl_binary(at_queue *queue, void *program, unsigned char *binary);
void *at_cl_buffer(at_queue *queue, size_t bytes);
/* The buffer's memory as a read-only image of RGBA floats, or with `value_bytes` 2 of halves. */
void *at_cl_image(at_queue *queue, void *buffer, size_t texels, int value_bytes);
/* A kernel whose arguments are the memory objects and then the integers. */
void *at_cl_kernel(at_queue *queue, void *program, const char *name, void *const *memory, int memory_count,
                   const int *integers, int integer_count);
/* The largest work-group that this compiled kernel can run in. */
long at_cl_group_limit(at_queue *queue, void *kernel);
enum { AT_CL_PROGRAM, AT_CL_MEMORY, AT_CL_KERNEL };
void at_cl_release(at_queue *queue, int kind, void *object);
int at_cl_launch(at_queue *queue, void *kernel, const size_t *global, const size_t *local, void **event);
int at_cl_copy(at_queue *queue, int to_device, void *buffer, void *host, const at_region *region, void **event);
int at_cl_flush(at_queue *queue);
int at_cl_finish(at_queue *queue);
/* The device's own time for a finished command. Releases the event. */
double at_cl_event_seconds(at_queue *queue, void *event);

/* ---- Plans (plan.c) ---- */

typedef struct at_plan at_plan;

/* Host memory is addressed as (base, offset), so that inputs and outputs are bound per run and never copied. */
at_plan *at_plan_create(at_pool *pool, at_queue *queue, int bases, size_t scratch_bytes, int flush_period);
void at_plan_destroy(at_plan *plan);
void at_plan_bind(at_plan *plan, int base, void *memory);
int at_plan_add_call(at_plan *plan, at_kernel kernel, const int *bases, const size_t *offsets, int operand_count,
                     const int *sizes, int size_count, int threads, int pieces_per_thread);
/* The plan takes over the kernel. A group past the kernel's limit shrinks, unless the results depend on its size.
 * The grid is rounded up to whole groups. */
int at_plan_add_launch(at_plan *plan, void *kernel, const size_t *grid, const size_t *group, int group_is_fixed);
int at_plan_add_copy(at_plan *plan, int to_device, void *buffer, int base, size_t offset, const at_region *region);
/* For timing a layer as it runs inside a model, where other layers' weights have pushed its own out of the cache:
 * before each run, `base` moves to the next `bytes` of a ring. Plans that share a ring share its cursor. */
typedef struct {
    char *memory;
    size_t bytes, cursor;
} at_ring;
void at_plan_rotate(at_plan *plan, int base, at_ring *ring, size_t bytes);
/* Binds the first `count` bases, then runs every step and waits. */
int at_plan_run(at_plan *plan, void *const *bases, int count);
/* Runs the plan `repeats` times with one wait at the end, and returns the wall seconds of one run. */
double at_plan_time(at_plan *plan, int repeats);
/* Runs the plan once. A CPU step's seconds are wall time, an OpenCL step's are its event's. */
int at_plan_profile(at_plan *plan, double *seconds);

/* ---- Timing (timing.c) ---- */

/* Fills seconds[round * count + i]. Each round visits every plan once, starting from a different one. A visit is one
 * warm-up run, then repeats[i] timed ones. */
int at_time_plans(at_plan *const *plans, const int *repeats, int count, int rounds, double *seconds);

#endif
