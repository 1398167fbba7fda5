/* The types of the generated tables in plans.h. Sizes are in bytes. */

/* As `autotune.export.weights` has it. */
typedef struct {
    uint64_t sum, products;
} checksum;

/* Between floats and a tensor of another type. The first returns how many values the type does not have. */
typedef struct {
    size_t (*from_floats)(void *to, const float *from, size_t count);
    void (*to_floats)(float *to, const void *from, size_t count);
} conversion;

#define HELPER static inline
#include "types.h"

/* SAVE stores `value` at `p`, and LOAD reads it. */
#define CONVERSION(name, type, is_whole, SAVE, LOAD)                                 \
    static inline size_t name##_from_floats(void *to, const float *from, size_t count) { \
        size_t lost = 0;                                                             \
        for (type *p = to, *end = p + count; p < end; p++) {                         \
            const float value = *from++;                                             \
            SAVE;                                                                    \
            lost += is_whole && (float)LOAD != value;                                \
        }                                                                            \
        return lost;                                                                 \
    }                                                                                \
    static inline void name##_to_floats(float *to, const void *from, size_t count) { \
        for (const type *p = from, *end = p + count; p < end; p++) *to++ = (float)LOAD; \
    }

/* An output's place among the bases, and that of its shape among a plan's results. `unknown` has a bit for each axis
 * whose size depends on the data; such an output is left in the arena, where the result numbered `offset` says. */
typedef struct {
    int base, shape, unknown, offset, value_bytes;
} stored_output;

/* A flag that is set if a precondition has failed, or with no message, a size that the plan reads. */
typedef struct {
    int base;
    const char *fault;
} hidden_output;

/* As `autotune.ops.limits` has it. Each has three of a plan's results: its guard, its size and its bound. */
typedef struct {
    const char *subject, *rule;
    int place;
} stored_limit;

/* One array in the weights file. */
typedef struct {
    size_t offset, bytes;
    checksum check;
} stored_array;

typedef struct {
    const char *name, *chip;
    long l1_bytes, l2_bytes;
} stored_cpu;

/* A program as the driver compiled it. The checksum covers `bytes` padded with zeros to whole words. */
typedef struct {
    const char *content;
    size_t bytes;
    checksum check;
} stored_binary;

typedef struct {
    const char *name, *vendor, *generation, *kind;
    const char *const *vendor_words; /* up to a NULL. With any, it is for all GPUs whose name or vendor has one */
    uint64_t compute_units;
    const char *source, *options;
    const char *driver; /* that made the binaries, as `OpenclDevice.driver_build` spells it */
    int is_checked;     /* whether the plan was tuned with that driver */
    const stored_binary *binaries;
    int binary_count;
} stored_opencl;

/* A CPU kernel is the index-th of a unit's functions. An OpenCL kernel has a name, and lies in the index-th binary. */
typedef struct {
    const at_kernel *unit;
    int index;
    const char *name;
} stored_kernel;

/* Where its recipe begins in RECIPES, and the numbers of the arrays that it reads in READ_ARRAYS. */
typedef struct {
    int recipe, first_array, on_device;
} stored_constant;

typedef struct {
    const char *name, *instruction_set;
    const char *const *features; /* the optional instructions that its kernels use */
    const stored_cpu *cpu;       /* NULL for a baseline */
    const stored_opencl *opencl; /* NULL without OpenCL steps */
    int tuned, threads, flush_period;
    int is_reentrant; /* whether several threads may run it at once */
    double error;     /* how far its outputs may be from the truth on noise, with all its kernels right */
    const int *cores;
    const stored_limit *limits;
    const stored_constant *constants;
    const stored_kernel *kernels;
    const int64_t *words; /* for at_open_create */
    int feature_count, core_count, slot_count, constant_count, kernel_count, limit_count;
} stored_plan;

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
