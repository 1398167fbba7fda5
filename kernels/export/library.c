/* The library's functions. The runtime is compiled into this one unit, so none of its names can be seen from outside,
 * and several exported models can be linked into one program. */
#define _GNU_SOURCE
#define AT_API static __attribute__((unused))
#include "runtime/all.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <sys/stat.h>
#include <time.h>

#include "../model.h"
#include "tables.h"

#include "plans.h"

#include "choice.h"
#include "lanes.h"
#include "recipes.h"
#include "weights.h"

#include "check.h"
#include "constants.h"
#include "kept.h"

enum { TENSOR_COUNT = INPUT_COUNT + OUTPUT_COUNT };

/* One plan with all that it needs. */
typedef struct {
    const stored_plan *stored;
    at_pool *pool;
    at_queue *queue;
    lane *_Atomic idle; /* as many as have ever run at once */
    at_code *codes;
    at_buffer *buffers; /* the slots, then the constants */
    void **programs;
    int program_count, from_source;
    int is_checked; /* whether its values are known to be right with this driver */
    kept_file kept;
    char *memory; /* the constants, in the order that they are read */
    size_t bytes;
} instance;

struct model_session {
    instance running;
    model_plan_info info;
    char note[512];
    pthread_mutex_t turn;
    _Atomic pid_t process; /* the one that `turn` belongs to; negated while that one renews it */
};

/* Drivers belong to the first process that asks. They start threads even to list devices, which a child lacks. */
static int check_drivers(void) {
    static _Atomic pid_t owner;
    pid_t self = getpid(), first = 0;
    if (atomic_compare_exchange_strong(&owner, &first, self) || first == self) return 0;
    return at_fail("OpenCL cannot be used in a forked child");
}

/* A forked child may find the session locked by a thread that it does not have. */
static pthread_mutex_t *own_turn(model_session *session) {
    for (pid_t self = getpid(), seen; (seen = session->process) != self; sched_yield())
        if (seen != -self && atomic_compare_exchange_strong(&session->process, &seen, -self)) {
            pthread_mutex_init(&session->turn, NULL);
            session->process = self;
        }
    return &session->turn;
}

static size_t whole_lines(size_t bytes) { return (bytes + 63) / 64 * 64; }

#include "programs.h"

static void release_instance(instance *self) {
    for (lane *own; (own = self->idle); release_lane(own)) self->idle = own->next;
    for (int i = 0; self->buffers && i < self->stored->slot_count + self->stored->constant_count; i++)
        at_buffer_destroy(self->queue, &self->buffers[i]);
    release_programs(self);
    at_cl_close(self->queue);
    at_pool_destroy(self->pool);
    at_memory_destroy(self->memory, self->bytes);
    free(self->programs);
    free(self->buffers);
    free(self->codes);
    memset(self, 0, sizeof *self);
}

static model_status open_device(instance *self, const char *library) {
    enum { MOST_DEVICES = 16 };
    const stored_opencl *opencl = self->stored->opencl;
    at_cl_device found[MOST_DEVICES], *device = NULL;
    int count = check_drivers() ? -1 : at_cl_list(library, found, MOST_DEVICES);
    if (count < 0) return MODEL_DEVICE_FAILED;
    for (int i = count - 1; i >= 0; i--)
        if (is_this_device(opencl, &found[i]) && (!device || made_the_binaries(opencl, &found[i]))) device = &found[i];
    if (!device) return at_fail("no OpenCL driver offers it"), MODEL_DEVICE_FAILED;
    if (!(self->programs = calloc(opencl->binary_count + 1, sizeof *self->programs))) return MODEL_OUT_OF_MEMORY;
    if (!(self->queue = at_cl_open(device->library, device->platform, device->index))) return MODEL_DEVICE_FAILED;
    return load_programs(self, device) ? MODEL_DEVICE_FAILED : MODEL_OK;
}

static size_t bytes_on(int on_device, const stored_constant *constant) {
    return constant->on_device == on_device ? whole_lines(constant_bytes(constant)) : 0;
}

/* Those from `first` to `end` that lie on one side, one after another in new memory of `bytes`. */
static model_status pack_side(instance *self, weights_file *file, int on_device, int first, int end, char **memory,
                              size_t *bytes) {
    const stored_constant *constants = self->stored->constants;
    for (int i = first; i < end; i++) *bytes += bytes_on(on_device, &constants[i]);
    char *next = *memory = at_memory_create(*bytes), **results = calloc((size_t)(end - first) + 1, sizeof *results);
    model_status status = next && results ? MODEL_OK : MODEL_OUT_OF_MEMORY;
    for (int i = first; i < end && !status; next += bytes_on(on_device, &constants[i++]))
        if (constants[i].on_device == on_device) results[i - first] = next;
    if (!status) status = pack_constants(self->pool, file, constants + first, results, end - first);
    for (int i = first; i < end && on_device && !status; i++) {
        at_buffer *buffer = &self->buffers[self->stored->slot_count + i];
        if (results[i - first] && at_buffer_create(self->queue, buffer, constant_bytes(&constants[i]), results[i - first]))
            status = MODEL_DEVICE_FAILED;
    }
    free(results);
    return status;
}

/* A device's constants pass through the host's memory a batch at a time. */
static model_status place_constants(instance *self, weights_file *file) {
    enum { BATCH_BYTES = 16 << 20 };
    const stored_plan *stored = self->stored;
    model_status status = pack_side(self, file, 0, 0, stored->constant_count, &self->memory, &self->bytes);
    for (int first = 0, end = 0; stored->opencl && first < stored->constant_count && !status; first = end) {
        for (size_t held = 0; end < stored->constant_count && held < BATCH_BYTES; end++)
            held += bytes_on(1, &stored->constants[end]);
        char *batch = NULL;
        size_t bytes = 0;
        status = pack_side(self, file, 1, first, end, &batch, &bytes);
        at_memory_destroy(batch, bytes);
    }
    return status;
}

static lane *new_lane(const instance *self) {
    const stored_plan *stored = self->stored;
    lane *own = calloc(1, sizeof *own + (size_t)(FIRST_LIMIT + 3 * stored->limit_count) * sizeof(int64_t));
    if (!own) return at_out_of_memory();
    own->stored = stored;
    own->plan = at_plan_create(self->pool, self->queue, ARENA + 1 + stored->constant_count, 0, stored->flush_period);
    if (own->plan) own->open = at_open_create(own->plan, self->queue, stored->words, self->codes, self->buffers);
    if (!own->open) return release_lane(own), NULL;
    char *next = self->memory;
    for (int i = 0; i < stored->constant_count; next += bytes_on(0, &stored->constants[i++]))
        at_plan_bind(own->plan, ARENA + 1 + i, next);
    return own;
}

/* A driver may accept a program and still refuse to launch it. That must show while a CPU plan can take over. */
static model_status rehearse(lane *own) {
    model_buffer tensors[TENSOR_COUNT];
    for (int i = 0; i < TENSOR_COUNT; i++) tensors[i] = at_first_size(i, NULL);
    if (!own->stored->opencl) return resize_lane(own, tensors, tensors + INPUT_COUNT);
    model_status status = MODEL_OK;
    for (int i = 0; i < INPUT_COUNT; i++)
        if (!(tensors[i].values = calloc(TENSORS[i].bytes + 1, 1))) status = MODEL_OUT_OF_MEMORY;
    if (!status) status = run_lane(own, tensors, tensors + INPUT_COUNT);
    for (int i = 0; i < TENSOR_COUNT; i++) free(tensors[i].values);
    return status == MODEL_BAD_ARGUMENT ? MODEL_OK : status; /* zeros need not suit the model */
}

static model_status start_instance(instance *self, const at_processor *here, int threads, const char *library,
                                   weights_file *file) {
    const stored_plan *stored = self->stored;
    model_status status = stored->opencl ? open_device(self, library) : MODEL_OK;
    if (status) return status;
    int cores[AT_MOST_CORES], core_count = usable_cores(stored, here, cores);
    if (stored->threads < threads) threads = stored->threads;
    if (core_count && core_count < threads) threads = core_count;
    self->codes = calloc(stored->kernel_count + 1, sizeof *self->codes);
    self->buffers = calloc(stored->slot_count + stored->constant_count + 1, sizeof *self->buffers);
    if (!self->codes || !self->buffers || !(self->pool = at_pool_create(threads, cores, core_count)))
        return MODEL_OUT_OF_MEMORY;
    int is_split = self->program_count > 1; /* only the export's own binaries are */
    for (int i = 0; i < stored->kernel_count; i++) {
        const stored_kernel *kernel = &stored->kernels[i];
        if (kernel->unit) self->codes[i].function = kernel->unit[kernel->index];
        else self->codes[i] = (at_code){NULL, self->programs[is_split ? kernel->index : 0], kernel->name};
    }
    if ((status = place_constants(self, file))) return status;
    lane *first = new_lane(self);
    self->idle = first;
    return first ? rehearse(first) : MODEL_OUT_OF_MEMORY;
}

/* Against the best CPU plan. The verdict is kept either way, so that a driver compiles the source only once. */
static model_status check_values(instance *self, const at_processor *here, int threads, weights_file *file) {
    char tried[COUNT(PLANS)] = {0}, verdict[AT_TEXT];
    instance reference = {.stored = next_plan(tried, here, threads, 1)};
    model_status status = start_instance(&reference, here, threads, NULL, file);
    if (!status) status = compare_lanes(self->idle, reference.idle, verdict);
    release_instance(&reference);
    if (status) return status;
    if (!*verdict) return keep_program(self), MODEL_OK;
    write_kept(&self->kept, 0, verdict, strlen(verdict) + 1);
    return at_fail("%s", verdict), MODEL_DEVICE_FAILED;
}

static int plan_number(const stored_plan *plan) {
    int number = 0;
    while (PLANS[number] != plan) number++;
    return number;
}

static model_status start_best(model_session *session, const model_options *options, const char *folder,
                               weights_file *file) {
    at_processor here;
    at_processor_find("", &here);
    int threads = options->threads && options->threads < here.threads ? options->threads : here.threads;
    char tried[COUNT(PLANS)] = {0};
    instance *running = &session->running;
    model_status status = MODEL_DEVICE_FAILED;
    while (status == MODEL_DEVICE_FAILED && (running->stored = next_plan(tried, &here, threads, options->cpu_only))) {
        name_kept(&running->kept, file->memory ? "model.weights" : file->name, folder, plan_number(running->stored));
        status = start_instance(running, &here, threads, options->opencl_library, file);
        if (!status && running->queue && !running->is_checked) status = check_values(running, &here, threads, file);
        if (status != MODEL_DEVICE_FAILED) break;
        if (!*session->note)
            snprintf(session->note, sizeof session->note, "%.200s is not used: %.280s",
                     running->stored->opencl->name, at_error());
        release_instance(running);
    }
    if (status) return status;
    const stored_plan *plan = running->stored;
    session->info = (model_plan_info){
        .name = plan->name,
        .instruction_set = plan->instruction_set,
        .tuned = plan->tuned && is_this_cpu(plan, &here),
        .threads = at_pool_threads(running->pool),
        .opencl_device = plan->opencl ? plan->opencl->name : NULL,
        .opencl_from_source = running->from_source,
        .note = plan->opencl ? "" : session->note,
    };
    return MODEL_OK;
}

/* `bytes` are those of weights in memory. */
static model_status create_session(weights_file *file, size_t bytes, const model_options *options, const char *folder,
                                   model_session **made) {
    static const model_options defaults = {0, 0, NULL};
    if (made) *made = NULL;
    if (!file->name || !made)
        return at_fail("model_create needs the weights, and a place for the session"), MODEL_BAD_ARGUMENT;
    if (options && options->threads < 0) return at_fail("the count of threads is negative"), MODEL_BAD_ARGUMENT;
    model_session *session = calloc(1, sizeof *session);
    if (!session) return at_fail("out of memory"), MODEL_OUT_OF_MEMORY;
    pthread_mutex_init(&session->turn, NULL);
    session->process = getpid();
    model_status status = file->memory ? check_size(file, bytes) : open_weights(file);
    if (!status) status = start_best(session, options ? options : &defaults, folder, file);
    if (!status) status = check_other_arrays(session->running.pool, file);
    if (!file->memory && file->descriptor >= 0) close(file->descriptor);
    if (status == MODEL_OUT_OF_MEMORY) at_fail("out of memory");
    if (status) model_destroy(session);
    else *made = session;
    return status;
}

model_status model_create(const char *weights_path, const model_options *options, model_session **made) {
    return model_create_keeping(weights_path, options, NULL, made);
}

model_status model_create_keeping(const char *weights_path, const model_options *options, const char *folder,
                                  model_session **made) {
    return create_session(&(weights_file){.name = weights_path}, 0, options, folder, made);
}

model_status model_create_from_memory(const void *weights, size_t bytes, const model_options *options,
                                      const char *folder, model_session **made) {
    weights_file file = {.name = weights ? "the memory with the weights" : NULL, .memory = weights};
    return create_session(&file, bytes, options, folder ? folder : "", made);
}

static int lost_in_fork(const model_session *session) { return session->running.queue && check_drivers(); }

typedef model_status lane_work(lane *, const model_buffer *, model_buffer *);

/* The lock is held throughout only for a plan that cannot run twice at once. */
static model_status on_a_lane(model_session *session, lane_work *work, const model_buffer *inputs,
                              model_buffer *outputs) {
    if (!session || (INPUT_COUNT && !inputs) || !outputs)
        return at_fail("a run needs a session, inputs and outputs"), MODEL_BAD_ARGUMENT;
    if (lost_in_fork(session)) return MODEL_DEVICE_FAILED;
    instance *running = &session->running;
    pthread_mutex_lock(own_turn(session));
    lane *own = running->idle;
    if (own) running->idle = own->next;
    if (running->stored->is_reentrant) pthread_mutex_unlock(&session->turn);
    model_status status = own || (own = new_lane(running)) ? work(own, inputs, outputs) : MODEL_OUT_OF_MEMORY;
    if (running->stored->is_reentrant) pthread_mutex_lock(&session->turn);
    if (own) own->next = running->idle, running->idle = own;
    pthread_mutex_unlock(&session->turn);
    return status;
}

model_status model_output_shapes(model_session *session, const model_buffer *inputs, model_buffer *outputs) {
    return on_a_lane(session, resize_lane, inputs, outputs);
}

model_status model_run_shaped(model_session *session, const model_buffer *inputs, model_buffer *outputs) {
    return on_a_lane(session, run_lane, inputs, outputs);
}

static model_status gather_tensors(void **tensors, const model_session *session, const void *const *inputs,
                                   void *const *outputs) {
    if (!session || (INPUT_COUNT && !inputs) || !outputs)
        return at_fail("model_run needs a session, inputs and outputs"), MODEL_BAD_ARGUMENT;
    for (int i = 0; i < TENSOR_COUNT; i++) {
        if (i >= INPUT_COUNT && OUTPUTS[i - INPUT_COUNT].unknown) {
            at_fail("the size of %s depends on the data; call model_run_shaped", TENSORS[i].name);
            return MODEL_BAD_ARGUMENT;
        }
        tensors[i] = i < INPUT_COUNT ? (void *)inputs[i] : outputs[i - INPUT_COUNT];
        if (!tensors[i] && (i >= INPUT_COUNT || TENSORS[i].size))
            return at_fail("the pointer for %s is NULL", TENSORS[i].name), MODEL_BAD_ARGUMENT;
    }
    return MODEL_OK;
}

model_status model_run_typed(model_session *session, const void *const *inputs, void *const *outputs) {
    void *values[TENSOR_COUNT];
    model_buffer tensors[TENSOR_COUNT];
    model_status status = gather_tensors(values, session, inputs, outputs);
    if (status) return status;
    for (int i = 0; i < TENSOR_COUNT; i++) tensors[i] = at_first_size(i, values[i]);
    return model_run_shaped(session, tensors, tensors + INPUT_COUNT);
}

model_status model_run(model_session *session, const float *const *inputs, float *const *outputs) {
    void *floats[TENSOR_COUNT], *typed[TENSOR_COUNT];
    model_status status = gather_tensors(floats, session, (const void *const *)inputs, (void *const *)outputs);
    if (status) return status;
    for (int i = 0; i < TENSOR_COUNT; i++)
        if (!CONVERSIONS[i].to_floats) typed[i] = floats[i];
        else if (!(typed[i] = malloc(TENSORS[i].bytes + 1))) status = (at_fail("out of memory"), MODEL_OUT_OF_MEMORY);
    for (int i = 0; i < INPUT_COUNT && !status; i++)
        if (CONVERSIONS[i].from_floats && CONVERSIONS[i].from_floats(typed[i], floats[i], TENSORS[i].size))
            status = (at_fail("%s holds a value that is no %s", TENSORS[i].name, TENSORS[i].type), MODEL_BAD_ARGUMENT);
    if (!status) status = model_run_typed(session, (const void *const *)typed, typed + INPUT_COUNT);
    for (int i = 0; i < TENSOR_COUNT; i++) {
        if (!CONVERSIONS[i].to_floats) continue;
        if (!status && i >= INPUT_COUNT) CONVERSIONS[i].to_floats(floats[i], typed[i], TENSORS[i].size);
        free(typed[i]);
    }
    return status;
}

void model_destroy(model_session *session) {
    if (!session || lost_in_fork(session)) return; /* the driver would hang */
    release_instance(&session->running);
    pthread_mutex_destroy(own_turn(session));
    free(session);
}

const char *model_error(void) { return at_error(); }
const model_plan_info *model_plan(const model_session *session) { return session ? &session->info : NULL; }
int model_input_count(void) { return INPUT_COUNT; }
int model_output_count(void) { return OUTPUT_COUNT; }
const model_tensor *model_input(int index) { return index >= 0 && index < INPUT_COUNT ? &TENSORS[index] : NULL; }

const model_tensor *model_output(int index) {
    return index >= 0 && index < OUTPUT_COUNT ? &TENSORS[INPUT_COUNT + index] : NULL;
}
