/* One run: its sizes, their refusal, its outputs' memory and its faults. */

/* What a run needs for itself: its steps and its arena, which follow the sizes. */
typedef struct lane {
    const stored_plan *stored;
    at_plan *plan;
    at_open_plan *open;
    struct lane *next;
    uint64_t seed; /* of random numbers; with 0 each run has a new one */
    int64_t results[];
} lane;

static void release_lane(lane *self) {
    if (self->plan) at_plan_destroy(self->plan);
    at_open_destroy(self->open);
    free(self);
}

static model_buffer at_first_size(int tensor, const void *values) {
    model_buffer buffer = {.values = (void *)values, .capacity = TENSORS[tensor].bytes};
    memcpy(buffer.shape, TENSORS[tensor].shape, (size_t)TENSORS[tensor].rank * sizeof(size_t));
    return buffer;
}

static model_status runtime_failure(const lane *self) {
    return self->stored->opencl ? MODEL_DEVICE_FAILED : MODEL_OUT_OF_MEMORY;
}

static model_status refuse_sizes(const lane *self, const int64_t *given) {
    for (int i = 0; i < self->stored->limit_count; i++) {
        const stored_limit *limit = &self->stored->limits[i];
        const int64_t *values = self->results + FIRST_LIMIT + 3 * i;
        long long size = limit->place < 0 ? values[1] : given[limit->place], bound = values[2];
        if (limit->place < 0 ? values[0] < 0 : size != bound)
            return at_fail(REFUSAL, limit->subject, size, limit->rule, bound), MODEL_BAD_ARGUMENT;
    }
    return at_fail("this model does not take inputs of these sizes"), MODEL_BAD_ARGUMENT;
}

static void describe_outputs(const lane *self, model_buffer *outputs, int has_run) {
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        int unknown = has_run ? 0 : OUTPUTS[i].unknown;
        outputs[i].bytes = unknown ? 0 : (size_t)OUTPUTS[i].value_bytes;
        for (int axis = 0; axis < TENSORS[INPUT_COUNT + i].rank; axis++) {
            size_t size = (size_t)self->results[OUTPUTS[i].shape + axis];
            outputs[i].bytes *= outputs[i].shape[axis] = unknown >> axis & 1 ? MODEL_UNKNOWN : size;
        }
    }
}

static model_status resize_lane(lane *self, const model_buffer *inputs, model_buffer *outputs) {
    int64_t given[GIVEN_COUNT + 1] = {0}, *next = given;
    for (int i = 0; i < INPUT_COUNT; i++)
        for (int axis = 0; axis < TENSORS[i].rank; axis++)
            *next++ = (uint64_t)inputs[i].shape[axis] > INT64_MAX ? INT64_MAX : (int64_t)inputs[i].shape[axis];
    int status = at_open_resize(self->open, given, self->results);
    if (status) return status == AT_NOT_SERVED ? refuse_sizes(self, given) : runtime_failure(self);
    describe_outputs(self, outputs, 0);
    return MODEL_OK;
}

/* For the outputs whose sizes depend on the data, or for the others. */
static model_status find_room(model_buffer *outputs, int late) {
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        model_buffer *output = &outputs[i];
        if ((OUTPUTS[i].unknown != 0) != late) continue;
        if (!output->values) {
            if (posix_memalign(&output->values, 64, output->bytes + !output->bytes))
                return output->values = NULL, at_fail("out of memory"), MODEL_OUT_OF_MEMORY;
            output->capacity = output->bytes;
        } else if (output->capacity < output->bytes) {
            at_fail("output %s needs %zu bytes, and its capacity is %zu", TENSORS[INPUT_COUNT + i].name, output->bytes,
                    output->capacity);
            return MODEL_BAD_ARGUMENT;
        }
    }
    return MODEL_OK;
}

/* A model's values for neighbouring seeds overlap, so a small difference is spread over all the bits. */
static uint64_t new_seed(void) {
    static _Atomic uint64_t runs;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t moment = now.tv_sec * 1000000000ull + now.tv_nsec + ((uint64_t)getpid() << 40);
    return (moment + ++runs) * 0xBF58476D1CE4E5B9ull;
}

/* The bases are the inputs, a seed if the model draws random numbers, the outputs, the arena and the constants. */
static model_status run_steps(lane *self, const model_buffer *inputs, model_buffer *outputs) {
    uint64_t seed = SEED_COUNT && !self->seed ? new_seed() : self->seed, hidden[HIDDEN_COUNT + 1] = {0};
    void *bases[ARENA + 1];
    bases[INPUT_COUNT] = &seed;
    for (int i = 0; i < INPUT_COUNT; i++) {
        int is_empty = 0;
        for (int axis = 0; axis < TENSORS[i].rank; axis++) is_empty |= !inputs[i].shape[axis];
        if (!(bases[i] = inputs[i].values) && !is_empty)
            return at_fail("the pointer for %s is NULL", TENSORS[i].name), MODEL_BAD_ARGUMENT;
    }
    for (int i = 0; i < OUTPUT_COUNT; i++) bases[OUTPUTS[i].base] = outputs[i].values;
    for (int i = 0; i < HIDDEN_COUNT; i++) bases[HIDDEN[i].base] = &hidden[i];
    int status = at_open_run(self->open, bases, ARENA, self->results);
    if (status < 0) return runtime_failure(self);
    for (int i = 0; i < HIDDEN_COUNT; i++)
        if (HIDDEN[i].fault && hidden[i]) return at_fail("%s", HIDDEN[i].fault), MODEL_BAD_ARGUMENT;
    if (status) return at_fail("the inputs' values lead to a size that this model does not take"), MODEL_BAD_ARGUMENT;
    describe_outputs(self, outputs, 1);
    return MODEL_OK;
}

/* One that fails takes back the memory that it has given to outputs. */
static model_status run_lane(lane *self, const model_buffer *inputs, model_buffer *outputs) {
    char had_memory[OUTPUT_COUNT];
    for (int i = 0; i < OUTPUT_COUNT; i++) had_memory[i] = outputs[i].values != NULL;
    model_status status = resize_lane(self, inputs, outputs);
    if (!status) status = find_room(outputs, 0);
    if (!status) status = run_steps(self, inputs, outputs);
    if (!status) status = find_room(outputs, 1);
    for (int i = 0; i < OUTPUT_COUNT; i++) {
        if (status && !had_memory[i]) free(outputs[i].values), outputs[i].values = NULL;
        if (status || !OUTPUTS[i].unknown) continue;
        const char *arena = at_open_arena(self->open);
        memcpy(outputs[i].values, arena + self->results[OUTPUTS[i].offset], outputs[i].bytes);
    }
    return status;
}
