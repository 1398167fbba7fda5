/* Packs a plan's constants, and checks the rest of the file, on the pool's threads. Each takes one after another. */

typedef struct {
    weights_file *file;
    const stored_constant *constants;
    char *const *results; /* for each constant its zeroed memory, or NULL to leave it out */
    _Atomic int left, status;
} start_job;

typedef struct {
    weights_file *file;
    const int *next;
} array_list;

static size_t constant_bytes(const stored_constant *constant) { return (size_t)RECIPES[constant->recipe + RECIPE_BYTES]; }

static int read_next_array(void *source, char *memory) {
    array_list *list = source;
    return read_array(list->file, *list->next++, memory);
}

/* From the last layer back, since networks end with their largest. */
static void pack_some(void *const *operands, const int *sizes, void *unused, int piece, int pieces) {
    (void)sizes, (void)unused, (void)piece, (void)pieces;
    start_job *job = operands[0];
    char *scratch = NULL;
    size_t room = 0;
    uint64_t mode = flush_denormals();
    restore_denormals(mode & ~(uint64_t)(0x8040 | 1 << 24)); /* as numpy, keep them: the flags of x86 and of Arm */
    for (int i; !job->status && (i = --job->left) >= 0;) {
        const recipe_word *recipe = RECIPES + job->constants[i].recipe;
        if (!job->results[i]) continue;
        if (room < (size_t)recipe[RECIPE_SCRATCH]) {
            at_memory_destroy(scratch, room);
            scratch = at_memory_create(room = (size_t)recipe[RECIPE_SCRATCH]);
        }
        array_list list = {job->file, READ_ARRAYS + job->constants[i].first_array};
        int status = MODEL_OUT_OF_MEMORY;
        if (scratch || !room) status = follow_recipe(recipe, job->results[i], scratch, read_next_array, &list);
        if (status) job->status = status;
    }
    restore_denormals(mode);
    at_memory_destroy(scratch, room);
}

static void check_some(void *const *operands, const int *sizes, void *unused, int piece, int pieces) {
    (void)sizes, (void)unused, (void)piece, (void)pieces;
    start_job *job = operands[0];
    for (int number; !job->status && (number = --job->left) >= 0;) {
        model_status status = job->file->checked[number] ? MODEL_OK : read_array(job->file, number, NULL);
        if (status) job->status = (int)status;
    }
}

static model_status on_all_threads(at_pool *pool, at_kernel work, start_job *job) {
    void *operands[] = {job};
    at_pool *taken = at_pool_acquire(pool);
    at_pool_run(taken, &(at_job){.kernel = work, .operands = operands, .scratch = (char *)job,
                                 .threads = at_pool_threads(pool), .pieces_per_thread = 1});
    at_pool_rest(taken);
    at_pool_release(taken);
    int status = job->status;
    return weights_failure(job->file, (model_status)status);
}

static model_status pack_constants(at_pool *pool, weights_file *file, const stored_constant *constants,
                                   char *const *results, int count) {
    return on_all_threads(pool, pack_some, &(start_job){file, constants, results, count, MODEL_OK});
}

/* Damage in the arrays of other plans is reported too, so a file that works here works on every device. */
static model_status check_other_arrays(at_pool *pool, weights_file *file) {
    return on_all_threads(pool, check_some, &(start_job){.file = file, .left = COUNT(ARRAYS)});
}
