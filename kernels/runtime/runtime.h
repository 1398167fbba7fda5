/* The runtime that runs every plan. It knows no operator and takes no decision.
 *
 * A function that fails returns NULL or a negative number; at_error() then describes the failure.
 * Sizes and offsets are in bytes.
 */
#ifndef AUTOTUNE_RUNTIME_H
#define AUTOTUNE_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

/* A program that includes the runtime's sources may make this `static`, to keep its names to itself. */
#ifndef AT_API
#define AT_API
#endif

AT_API const char *at_error(void);
AT_API int at_fail(const char *format, ...);
/* Fails, and returns NULL. */
AT_API void *at_out_of_memory(void);
AT_API double at_now(void);

/* ---- The processor (processor.c) ---- */

enum { AT_MOST_CORES = 256, AT_TEXT = 256 };

/* The same facts as `autotune.backends.cpu.discovery` finds, so that both name a chip alike. */
typedef struct {
    char name[AT_TEXT], chip[AT_TEXT];
    const char *instruction_set;
    long l1_bytes, l2_bytes;
    int threads; /* within the affinity mask and the container's quota */
    int core_count, cores[AT_MOST_CORES];
    long capacities[AT_MOST_CORES], clocks[AT_MOST_CORES]; /* of each usable core; 0 where the system does not say */
    char features[AT_TEXT]; /* the optional instructions that kernels use, as /proc/cpuinfo would list them */
} at_processor;

/* `root` goes before the paths in /proc and /sys; it is "" but in tests. */
AT_API void at_processor_find(const char *root, at_processor *found);
/* The cores that the calling thread may use, and their count. On Android that includes the parked ones. */
AT_API int at_processor_cores(const char *root, int cores[AT_MOST_CORES]);
/* Asks the processor itself, and whether the system saves the registers. */
AT_API int at_processor_has(const char *instruction_set);

/* ---- Host memory (memory.c) ---- */

/* Zeroed, and on huge pages where it is large and the system has them. */
AT_API void *at_memory_create(size_t bytes);
AT_API void at_memory_destroy(void *memory, size_t bytes);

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
AT_API at_pool *at_pool_create(int threads, const int *cores, int core_count);
AT_API void at_pool_destroy(at_pool *pool);
AT_API int at_pool_threads(const at_pool *pool);
/* Returns the pool, or NULL while another thread has it: at_pool_run(NULL, job) works on the calling thread. */
AT_API at_pool *at_pool_acquire(at_pool *pool);
AT_API void at_pool_release(at_pool *pool);
AT_API void at_pool_run(at_pool *pool, const at_job *job);
/* Sends the workers to sleep now rather than after their spin. */
AT_API void at_pool_rest(at_pool *pool);

/* ---- Devices with memory of their own ---- */

/* `rows` runs of `row_bytes`, `pitch` apart on both sides. */
typedef struct {
    size_t device_offset, row_bytes, rows, pitch;
} at_region;

/* A part of a buffer as a 2D image, with `width` by `height` texels from `offset` on. It is a view where the device
 * allows that, and otherwise a copy, which is made before each launch that reads it. */
typedef struct at_plane {
    void *buffer;
    size_t offset, bytes; /* `bytes` are left in the buffer from there */
    size_t width, height;
    int value_bytes, is_constant, needs_copy;
    void *image;
    struct at_plane *next;
} at_plane;

typedef struct at_queue at_queue;
enum { AT_PROGRAM, AT_MEMORY, AT_KERNEL };

/* All that a plan asks of a backend. Commands run in order, and only `finish` waits. */
typedef struct {
    void *(*buffer)(at_queue *queue, size_t bytes);
    /* The buffer as a read-only image of RGBA floats, or with `value_bytes` 2 of halves, up to the device's limit. */
    void *(*image)(at_queue *queue, void *buffer, size_t texels, int value_bytes);
    /* A kernel whose arguments are the memory objects and then the integers. */
    void *(*kernel)(at_queue *queue, void *program, const char *name, void *const *memory, int memory_count,
                    const int *integers, int integer_count);
    /* The largest work-group that this compiled kernel can run in. */
    long (*group_limit)(at_queue *queue, void *kernel);
    void (*release)(at_queue *queue, int kind, void *object);
    int (*launch)(at_queue *queue, void *kernel, const size_t *global, const size_t *local, void **event);
    int (*copy)(at_queue *queue, int to_device, void *buffer, void *host, const at_region *region, void **event);
    int (*flush)(at_queue *queue);
    int (*finish)(at_queue *queue);
    /* The device's own time for a finished command. Releases the event. `moments`, if given, gets when the command was
     * queued and when it started, on the device's clock. */
    double (*event_seconds)(at_queue *queue, void *event, double *moments);
    /* Gives the plane its image. */
    int (*plane)(at_queue *queue, at_plane *plane);
    /* For a plane that `needs_copy`, before the launch that has this `event`. */
    int (*refresh)(at_queue *queue, at_plane *plane, void **event);
} at_backend;

/* An open device. A backend's own state follows this in memory. */
struct at_queue {
    const at_backend *backend;
};

/* ---- The OpenCL backend (opencl.c) ---- */

typedef struct {
    char library[4 * AT_TEXT], name[AT_TEXT], vendor[AT_TEXT], version[AT_TEXT], driver[AT_TEXT];
    const char *kind; /* "GPU", "CPU" or "accelerator" */
    int platform, index;
    uint64_t compute_units, max_group, max_group_sizes[3], local_bytes, lanes, image_texels, half_math;
    uint64_t image_side, image_pitch, subgroups;
} at_cl_device;

/* Returns how many devices can build programs. With no library, it tries the usual ones until one has a GPU. */
AT_API int at_cl_list(const char *library, at_cl_device *found, int most);
AT_API at_queue *at_cl_open(const char *library, int platform, int device);
AT_API void at_cl_close(at_queue *queue);
AT_API void *at_cl_build(at_queue *queue, const char *text, size_t length, int is_binary, const char *options);
/* Returns the largest work-group that the kernel runs in. Mali's driver compiles a kernel only when it is created, so
 * call this for each one before taking a program's binary. */
AT_API long at_cl_compile_kernel(at_queue *queue, void *program, const char *name);
/* Returns the size of the program's binary, and copies it if `binary` is given. */
AT_API long at_cl_binary(at_queue *queue, void *program, unsigned char *binary);

/* ---- Plans (plan.c) ---- */

typedef struct at_plan at_plan;

/* Host memory is addressed as (base, offset), so that inputs and outputs are bound per run and never copied. */
AT_API at_plan *at_plan_create(at_pool *pool, at_queue *queue, int bases, size_t scratch_bytes, int flush_period);
AT_API void at_plan_destroy(at_plan *plan);
/* Takes all its steps away, and makes sure of this much scratch. */
AT_API int at_plan_clear(at_plan *plan, size_t scratch_bytes);
AT_API void at_plan_bind(at_plan *plan, int base, void *memory);
AT_API int at_plan_add_call(at_plan *plan, at_kernel kernel, const int *bases, const size_t *offsets, int operand_count,
                            const int *sizes, int size_count, int threads, int pieces_per_thread);
/* The plan takes over the kernel. A group past the kernel's limit shrinks, unless the results depend on its size.
 * The grid is rounded up to whole groups. */
AT_API int at_plan_add_launch(at_plan *plan, void *kernel, const size_t *grid, const size_t *group, int group_is_fixed);
/* The plan takes over this list of planes, which its last launch reads. */
AT_API void at_plan_add_planes(at_plan *plan, at_plane *planes);
AT_API int at_plan_add_copy(at_plan *plan, int to_device, void *buffer, int base, size_t offset,
                            const at_region *region);
/* For timing a layer as it runs inside a model, where other layers' weights have pushed its own out of the cache:
 * before each run, `base` moves to the next `bytes` of a ring. Plans that share a ring share its cursor. */
typedef struct {
    char *memory;
    size_t bytes, cursor;
} at_ring;
AT_API void at_plan_rotate(at_plan *plan, int base, at_ring *ring, size_t bytes);
/* Binds the first `count` bases, then runs every step and waits. */
AT_API int at_plan_run(at_plan *plan, void *const *bases, int count);
/* Runs the plan `repeats` times with one wait at the end, and returns the wall seconds of one run. */
AT_API double at_plan_time(at_plan *plan, int repeats);
/* Runs the plan once. A CPU step's seconds are wall time, a device's step's are its event's. */
AT_API int at_plan_profile(at_plan *plan, double *seconds);
/* Runs the plan once, and returns its wall seconds. Each step gets five numbers: when the host began and ended it, from
 * the start of the run; and of a device's step, the two moments and the seconds of `event_seconds`. */
AT_API double at_plan_trace(at_plan *plan, double *times);

/* ---- Steps as data (steps.c) ---- */

/* A CPU function, or a kernel of a device's program. */
typedef struct {
    at_kernel function;
    void *program;
    const char *name;
} at_code;

typedef struct {
    void *memory, *images[2]; /* of halves and of floats, each made when a step first needs it */
    size_t bytes;
} at_buffer;

/* Each step is a run of words, as `autotune.native.program` writes them. An address is a number and an offset.
 *
 *   AT_CALL    code, threads, pieces per thread, operands, sizes; each operand's address; the sizes
 *   AT_LAUNCH  code, grid[3], group[3], fixed, operands, integers; each operand's buffer, and its image; the
 *              integers, of which the first are the operands' offsets in values
 *   AT_COPY    to the device, the host address, the buffer, and an at_region
 *
 * An image is 0 for a plain buffer. Else its bits 0 to 2 are the bytes of a value. For a plane, bit 3 says that it is
 * constant, and two fields of 20 bits above that are its width and its height.
 */
enum { AT_CALL, AT_LAUNCH, AT_COPY };
AT_API int at_plan_add_steps(at_plan *plan, at_queue *queue, const int64_t *words, size_t count, const at_code *codes,
                             at_buffer *buffers);
/* Creates the buffer, with these contents if there are any. */
AT_API int at_buffer_create(at_queue *queue, at_buffer *buffer, size_t bytes, void *contents);
/* Copies all of it, and waits. */
AT_API int at_buffer_copy(at_queue *queue, int to_device, const at_buffer *buffer, void *host);
AT_API void at_buffer_destroy(at_queue *queue, at_buffer *buffer);
AT_API void at_planes_destroy(at_queue *queue, at_plane *planes);

/* ---- Plans with open sizes (open.c) ---- */

typedef struct at_open_plan at_open_plan;
enum { AT_NOT_SERVED = 1 };

/* `words` are as `autotune.native.formulas` writes them. It fills `plan` with steps, and owns the arena and the first of
 * `buffers`, its slots, which begin as zeros. All that it is given has to outlive it. */
AT_API at_open_plan *at_open_create(at_plan *plan, at_queue *queue, const int64_t *words, const at_code *codes,
                                    at_buffer *buffers);
AT_API void at_open_destroy(at_open_plan *open);
/* Comes before each run. `sizes` are those of each input in turn, and then two for each kind of cache. `results` gets
 * those of each output in turn, and then the place in the arena of each output whose size depends on the data.
 * Returns AT_NOT_SERVED for sizes that break a guard, and gives `results` even so. */
AT_API int at_open_resize(at_open_plan *open, const int64_t *sizes, int64_t *results);
/* As at_plan_run. It completes `results`, and returns AT_NOT_SERVED if a size that it reads breaks a guard. */
AT_API int at_open_run(at_open_plan *open, void *const *bases, int count, int64_t *results);
AT_API void *at_open_arena(const at_open_plan *open);

/* ---- Timing (timing.c) ---- */

/* A first, rough time for each plan, and the repeats that make a sample last `sample_seconds`. It is the best of
 * `tries`, since the earlier ones include waking the workers, or the wait for the device. */
AT_API int at_probe_plans(at_plan *const *plans, int count, int tries, double sample_seconds, double *seconds,
                          int *repeats);
/* Fills seconds[round * count + i]. Each round visits every plan once, starting from a different one. A visit is one
 * warm-up run, then repeats[i] timed ones; where that is 0, one timed run with no warm-up. */
AT_API int at_time_plans(at_plan *const *plans, const int *repeats, int count, int rounds, double *seconds);

#endif
