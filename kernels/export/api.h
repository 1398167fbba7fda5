/* A tuned neural network, made by `autotune export`.
 *
 *     model_session *session;
 *     if (model_create("model.weights", NULL, &session) != MODEL_OK) puts(model_error());
 *     model_run(session, inputs, outputs);
 *     model_destroy(session);
 */
#ifndef MODEL_H_INCLUDED
#define MODEL_H_INCLUDED

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum {
    MODEL_OK = 0,
    MODEL_BAD_ARGUMENT = 1, /* also a size that is refused, an index out of range, or an integer divided by zero */
    MODEL_NO_WEIGHTS = 2,  /* the file is missing or cannot be read */
    MODEL_BAD_WEIGHTS = 3, /* it is truncated, damaged, or from another export */
    MODEL_OUT_OF_MEMORY = 4,
    MODEL_DEVICE_FAILED = 5 /* the OpenCL driver refused a run; a session with `cpu_only` does without it */
} model_status;

/* All zeros are the defaults. */
typedef struct {
    int threads;                /* the most to use; by default as many as were tuned, and as the process may have */
    int cpu_only;               /* never load an OpenCL driver */
    const char *opencl_library; /* in place of the usual ones */
} model_options;

#define MODEL_MOST_AXES 8
#define MODEL_UNKNOWN ((size_t)-1) /* a size that depends on the data, before the run */

/* Every tensor is a row-major array. Of a library that takes any size, this describes the first that it was given. */
typedef struct {
    const char *name;
    const char *type; /* of its values in model_run_typed, as numpy names it: "float32", "int64", "bool" */
    int rank;
    const size_t *shape;
    size_t size;             /* in values; 0 if a size is unknown */
    size_t bytes;            /* of them all, in their own type */
    const char *const *axes; /* for each axis its name, or NULL if it has only this size */
} model_tensor;

/* A tensor of one run, in its own type. Of an input only `values` and `shape` are read. */
typedef struct {
    void *values;
    size_t shape[MODEL_MOST_AXES];
    size_t bytes;    /* that an output of this shape takes; 0 while a size is unknown */
    size_t capacity; /* the bytes that an output's `values` have room for */
} model_buffer;

/* The plan that a session took. */
typedef struct {
    const char *name; /* the devices that it was made for, or which baseline it is */
    const char *instruction_set;
    int tuned; /* whether it was measured, and on the devices that were found */
    int threads;
    const char *opencl_device; /* NULL for a plan on the CPU alone */
    int opencl_from_source;    /* whether the driver had to compile, for want of binaries that suit it */
    const char *note;          /* why a plan with OpenCL steps was passed over, or "" */
} model_plan_info;

typedef struct model_session model_session;

/* Takes the plan for the devices that it finds, and a CPU plan otherwise. `options` may be NULL. */
model_status model_create(const char *weights_path, const model_options *options, model_session **session);
/* What a new OpenCL driver has to compile is checked against the CPU once, and kept in a file beside the weights. This
 * is model_create with another `folder` for that file, which must exist. With "" nothing is read or written. */
model_status model_create_keeping(const char *weights_path, const model_options *options, const char *folder,
                                  model_session **session);
/* The same with the contents of the weights file in memory, at any alignment, such as an Android asset's buffer. They
 * are not needed once it returns. With no `folder` nothing is kept. */
model_status model_create_from_memory(const void *weights, size_t bytes, const model_options *options,
                                      const char *folder, model_session **session);
/* One pointer for each input and output. Outputs must overlap nothing; 64-byte alignment is the fastest.
 * Threads may run a session at once, each in memory of its own. With OpenCL steps they take turns. */
model_status model_run_typed(model_session *session, const void *const *inputs, void *const *outputs);
/* The same with floats for tensors of every type. They hold every whole number only up to 2^24. */
model_status model_run(model_session *session, const float *const *inputs, float *const *outputs);
/* Sets each output's `shape` and `bytes` for inputs of these shapes. Nothing runs, and no `values` are touched. */
model_status model_output_shapes(model_session *session, const model_buffer *inputs, model_buffer *outputs);
/* Runs at the inputs' shapes, and sets each output's `shape` and `bytes`. An output whose `values` are NULL gets new
 * memory, which is the caller's to free(). One with too little `capacity` is refused, and its `bytes` say how much. */
model_status model_run_shaped(model_session *session, const model_buffer *inputs, model_buffer *outputs);
/* Ends the session's threads and frees all that it holds. NULL is allowed. */
void model_destroy(model_session *session);
/* What went wrong in the calling thread's last call that failed. */
const char *model_error(void);

const model_plan_info *model_plan(const model_session *session);
int model_input_count(void);
int model_output_count(void);
/* NULL for an index that is out of range. */
const model_tensor *model_input(int index);
const model_tensor *model_output(int index);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
