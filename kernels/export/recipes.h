/* Follows a recipe, which makes a constant of stored arrays. `autotune.native.recipe` has the meaning of its words.
 * They are compiled in, so nothing in the weights file can move a read or a write. */

enum { DO_READ, DO_CLEAR, DO_COPY, DO_PRODUCT, DO_SPREAD, DO_ACCUMULATE, DO_CONVERT, DO_ADD, DO_SUBTRACT, DO_MULTIPLY,
       DO_DIVIDE, DO_RINT, DO_AND, DO_LEFT_SHIFT, DO_RIGHT_SHIFT };
enum { OF_U8, OF_I8, OF_U16, OF_I16, OF_U32, OF_I32, OF_I64, OF_FP16, OF_FP32 };
enum { RECIPE_BYTES, RECIPE_SCRATCH, RECIPE_STEPS, RECIPE_HEADER };
enum { LONGEST_SUM = 128, GROUP = 16, CHUNK = 16 * GROUP, PRODUCT_COLUMNS = 32 };

typedef struct {
    int type;
    char *at;
    const recipe_word *strides;
} recipe_place;

typedef struct {
    int operation, rank, count;
    const recipe_word *shape;
    recipe_place places[3]; /* the target, then the operands */
} recipe_step;

/* ---- Copies ---- */

static inline __attribute__((always_inline)) void copy_runs(const recipe_step *step, int axis, char *to,
                                                            const char *from, size_t run, ptrdiff_t columns) {
    const recipe_word *to_strides = step->places[0].strides, *from_strides = step->places[1].strides;
    int inner = step->rank - 2;
    ptrdiff_t rows = axis < inner ? step->shape[axis] : 1, to_row = to_strides[axis], from_row = from_strides[axis];
    ptrdiff_t to_step = to_strides[inner], from_step = from_strides[inner];
    for (; rows > 0; rows--, to += to_row, from += from_row) {
#pragma GCC unroll 4
        for (ptrdiff_t i = 0; i < columns; i++) memcpy(to + i * to_step, from + i * from_step, run);
    }
}

typedef uint32_t four_words __attribute__((vector_size(16), aligned(1), may_alias));
#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLED(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLED(a, b, ...) __builtin_shuffle(a, b, (four_words){__VA_ARGS__})
#endif

/* Four rows of the target, from columns of the source that are `from_step` apart. */
static void transpose_words(char *to, ptrdiff_t to_row, const char *from, ptrdiff_t from_step, ptrdiff_t columns) {
    for (; columns > 0; columns -= 4, to += 16, from += 4 * from_step) {
        four_words in[4];
        for (int i = 0; i < 4; i++) in[i] = *(const four_words *)(from + i * from_step);
        four_words a = SHUFFLED(in[0], in[1], 0, 4, 1, 5), b = SHUFFLED(in[2], in[3], 0, 4, 1, 5);
        four_words c = SHUFFLED(in[0], in[1], 2, 6, 3, 7), d = SHUFFLED(in[2], in[3], 2, 6, 3, 7);
        *(four_words *)to = SHUFFLED(a, b, 0, 1, 4, 5);
        *(four_words *)(to + to_row) = SHUFFLED(a, b, 2, 3, 6, 7);
        *(four_words *)(to + 2 * to_row) = SHUFFLED(c, d, 0, 1, 4, 5);
        *(four_words *)(to + 3 * to_row) = SHUFFLED(c, d, 2, 3, 6, 7);
    }
}

/* The run of bytes, and up to two loops around it. */
static void copy_plane(const recipe_step *step, int axis, char *to, const char *from) {
    size_t run = (size_t)step->shape[step->rank - 1];
    if (step->rank == 1) return (void)memcpy(to, from, run);
    const recipe_word *to_strides = step->places[0].strides + axis, *from_strides = step->places[1].strides + axis;
    ptrdiff_t rows = step->shape[axis], columns = step->shape[step->rank - 2];
    if (step->rank > 2 && run == 4 && to_strides[1] == 4 && from_strides[0] == 4 && rows >= 4 && columns % 4 == 0)
        for (ptrdiff_t next = 0; next < rows; next += 4) {
            ptrdiff_t row = next < rows - 4 ? next : rows - 4; /* the last four overlap their neighbours */
            transpose_words(to + row * to_strides[0], to_strides[0], from + 4 * row, from_strides[1], columns);
        }
    else if (run == 1) copy_runs(step, axis, to, from, 1, columns);
    else if (run == 2) copy_runs(step, axis, to, from, 2, columns);
    else if (run == 4) copy_runs(step, axis, to, from, 4, columns);
    else if (run == 8) copy_runs(step, axis, to, from, 8, columns);
    else copy_runs(step, axis, to, from, run, columns);
}

/* ---- Conversions and arithmetic, a chunk of a row at a time ---- */

typedef union {
    float real[CHUNK];
    int32_t whole[CHUNK];
    uint32_t bits[CHUNK];
} chunk;

/* Whole groups, which compilers turn into vectors without being asked. */
#define IN_GROUPS(count) for (int group = 0; group < (count); group += GROUP) for (int i = group; i < group + GROUP; i++)
/* Runs the statement for each value of a row, with `p` pointing at it. */
#define EACH_VALUE(type, statement)                                          \
    do {                                                                     \
        typedef type __attribute__((may_alias)) value;                       \
        int side_by_side = stride == sizeof(value) ? count / GROUP * GROUP : 0; \
        IN_GROUPS(side_by_side) {                                            \
            value *p = (value *)at + i;                                      \
            statement;                                                       \
        }                                                                    \
        for (int i = side_by_side; i < count; i++) {                         \
            value *p = (value *)(at + i * stride);                           \
            statement;                                                       \
        }                                                                    \
    } while (0)

static void load_chunk(chunk *restrict x, int as_real, int type, char *restrict at, ptrdiff_t stride, int count) {
    int wanted = count;
    if (!stride) count = 1;
    switch (type) {
    case OF_U8: EACH_VALUE(uint8_t, x->whole[i] = *p); break;
    case OF_I8: EACH_VALUE(int8_t, x->whole[i] = *p); break;
    case OF_U16: EACH_VALUE(uint16_t, x->whole[i] = *p); break;
    case OF_I16: EACH_VALUE(int16_t, x->whole[i] = *p); break;
    case OF_FP16: EACH_VALUE(uint16_t, x->real[i] = load_fp16(p)); break;
    default: EACH_VALUE(uint32_t, x->bits[i] = *p);
    }
    if (as_real && type < OF_FP16) IN_GROUPS(count) x->real[i] = (float)x->whole[i];
    uint32_t first = x->bits[0];
    if (!stride) IN_GROUPS(wanted) x->bits[i] = first;
}

static void store_chunk(chunk *restrict x, int is_real, int type, char *restrict at, ptrdiff_t stride, int count) {
    if (is_real && type < OF_FP16) IN_GROUPS(count) x->whole[i] = THROUGH_INT(x->real[i]);
    switch (type) {
    case OF_U8: case OF_I8: EACH_VALUE(uint8_t, *p = (uint8_t)x->bits[i]); break;
    case OF_U16: case OF_I16: EACH_VALUE(uint16_t, *p = (uint16_t)x->bits[i]); break;
    case OF_I64: EACH_VALUE(int64_t, *p = x->whole[i]); break;
    case OF_FP16: EACH_VALUE(uint16_t, save_fp16(p, x->real[i])); break;
    default: EACH_VALUE(uint32_t, *p = x->bits[i]);
    }
}

static void combine_reals(int operation, float *restrict x, const float *restrict y, int count) {
    switch (operation) {
    case DO_ADD: IN_GROUPS(count) x[i] += y[i]; break;
    case DO_SUBTRACT: IN_GROUPS(count) x[i] -= y[i]; break;
    case DO_MULTIPLY: IN_GROUPS(count) x[i] *= y[i]; break;
    case DO_DIVIDE: IN_GROUPS(count) x[i] /= y[i]; break;
    case DO_RINT: IN_GROUPS(count) x[i] = __builtin_rintf(x[i]);
    }
}

static void combine_wholes(int operation, int type, uint32_t *restrict x, const uint32_t *restrict y, int count) {
    switch (operation) {
    case DO_ADD: IN_GROUPS(count) x[i] += y[i]; break;
    case DO_SUBTRACT: IN_GROUPS(count) x[i] -= y[i]; break;
    case DO_AND: IN_GROUPS(count) x[i] &= y[i]; break;
    case DO_LEFT_SHIFT: IN_GROUPS(count) x[i] <<= y[i] & 31; break;
    case DO_RIGHT_SHIFT:
        if (type == OF_U32) IN_GROUPS(count) x[i] >>= y[i] & 31;
        else IN_GROUPS(count) x[i] = (uint32_t)((int32_t)x[i] >> (y[i] & 31));
    }
}

/* In floats if the target or the first operand is one, and else in integers that wrap. */
static void compute_row(const recipe_step *step, char *const *at, chunk *values) {
    const recipe_place *places = step->places;
    int last = step->rank - 1, is_real = places[0].type >= OF_FP16 || places[1].type >= OF_FP16;
    for (ptrdiff_t done = 0, length = step->shape[last]; done < length; done += CHUNK) {
        int count = length - done < CHUNK ? (int)(length - done) : CHUNK;
        for (int k = 1; k < step->count; k++) {
            ptrdiff_t stride = places[k].strides[last];
            load_chunk(&values[k - 1], is_real, places[k].type, at[k] + done * stride, stride, count);
        }
        if (is_real) combine_reals(step->operation, values[0].real, values[1].real, count);
        else combine_wholes(step->operation, places[0].type, values[0].bits, values[1].bits, count);
        ptrdiff_t stride = places[0].strides[last];
        store_chunk(values, is_real, places[0].type, at[0] + done * stride, stride, count);
    }
}

/* ---- Products with a small matrix, as in Winograd's transform ---- */

/* The terms are added in their order. numpy's BLAS has its own, so a last bit may differ from a session's. */
static inline __attribute__((always_inline)) void multiply(const recipe_step *step, char *const *at, int is_fused) {
    const recipe_word *shape = step->shape + step->rank - 3, *to = step->places[0].strides + step->rank - 3;
    const recipe_word *left = step->places[1].strides + step->rank - 3, *right = step->places[2].strides + step->rank - 3;
    float terms[LONGEST_SUM][PRODUCT_COLUMNS];
    memset(terms, 0, (size_t)shape[2] * sizeof *terms);
    for (ptrdiff_t first = 0; first < shape[1]; first += PRODUCT_COLUMNS) {
        size_t count = shape[1] - first < PRODUCT_COLUMNS ? (size_t)(shape[1] - first) : PRODUCT_COLUMNS;
        for (ptrdiff_t k = 0; k < shape[2]; k++) {
            const char *from = at[2] + first * right[1] + k * right[2];
            if (count == PRODUCT_COLUMNS && right[1] == sizeof(float)) memcpy(terms[k], from, sizeof *terms);
            else for (size_t i = 0; i < count; i++) memcpy(&terms[k][i], from + (ptrdiff_t)i * right[1], sizeof(float));
        }
        for (ptrdiff_t row = 0; row < shape[0]; row++) {
            float sums[PRODUCT_COLUMNS] = {0}, factor;
            for (ptrdiff_t k = 0; k < shape[2]; k++) {
                memcpy(&factor, at[1] + row * left[0] + k * left[2], sizeof factor);
#pragma GCC unroll 4
                for (int i = 0; i < PRODUCT_COLUMNS; i++)
                    sums[i] = is_fused ? __builtin_fmaf(factor, terms[k][i], sums[i]) : factor * terms[k][i] + sums[i];
            }
            char *target = at[0] + row * to[0] + first * (ptrdiff_t)sizeof(float);
            if (count == PRODUCT_COLUMNS) memcpy(target, sums, sizeof sums);
            else memcpy(target, sums, count * sizeof(float));
        }
    }
}

#ifdef __x86_64__
__attribute__((target("avx2,fma"))) static void multiply_fused(const recipe_step *step, char *const *at) {
    multiply(step, at, 1);
}

static void multiply_matrices(const recipe_step *step, char *const *at) {
    static _Atomic int has_fma = -1; /* asking takes microseconds in a virtual machine */
    if (has_fma < 0) has_fma = at_processor_has("avx2");
    if (has_fma) multiply_fused(step, at);
    else multiply(step, at, 0);
}
#else
static void multiply_matrices(const recipe_step *step, char *const *at) { multiply(step, at, 1); }
#endif

/* ---- Steps ---- */

/* The bits come from the file, so they are not trusted to be as many as the values, which lie before `end`. */
static void spread_words(const recipe_step *step, const char *end) {
    const char *from = step->places[1].at;
    const unsigned char *bits = (const unsigned char *)step->places[2].at;
    for (ptrdiff_t i = 0; i < step->shape[0]; i++) {
        uint32_t word = 0;
        if (bits[i / 8] >> i % 8 & 1 && end - from >= 4) memcpy(&word, from, 4), from += 4;
        memcpy(step->places[0].at + 4 * i, &word, 4);
    }
}

static void accumulate_words(uint32_t *row, ptrdiff_t count) {
    for (ptrdiff_t i = 1; i < count; i++) row[i] += row[i - 1];
}

/* The outer loops, down to those that the operation has itself. */
static void loop_from(const recipe_step *step, int axis, char *const *at, chunk *values) {
    int inner = step->operation == DO_COPY || step->operation == DO_PRODUCT ? 3 : 1;
    if (step->rank - axis > inner)
        for (ptrdiff_t i = 0; i < step->shape[axis]; i++) {
            char *next[3] = {0};
            for (int k = 0; k < step->count; k++) next[k] = at[k] + i * step->places[k].strides[axis];
            loop_from(step, axis + 1, next, values);
        }
    else if (step->operation == DO_COPY) copy_plane(step, axis, at[0], at[1]);
    else if (step->operation == DO_PRODUCT) multiply_matrices(step, at);
    else compute_row(step, at, values);
}

/* Puts the recipe's next array there. Anything but 0 ends the recipe, and is its result. */
typedef int array_reader(void *source, char *memory);

/* `result` is all zeros. */
static int follow_recipe(const recipe_word *recipe, char *result, char *scratch, array_reader *read, void *source) {
    chunk values[2] = {{{0}}};
    const recipe_word *word = recipe + RECIPE_HEADER;
    int status = 0;
    for (recipe_word left = recipe[RECIPE_STEPS]; left && !status; left--) {
        recipe_step step = {.operation = (int)word[0], .rank = (int)word[1], .count = (int)word[2], .shape = word + 3};
        char *at[3] = {0};
        word += 3 + step.rank;
        for (int k = 0; k < step.count; k++, word += 3 + step.rank)
            step.places[k] = (recipe_place){(int)word[0], at[k] = (word[1] ? scratch : result) + word[2], word + 3};
        if (step.operation == DO_READ) status = read(source, at[0]);
        else if (step.operation == DO_CLEAR) memset(at[0], 0, (size_t)step.shape[0]);
        else if (step.operation == DO_SPREAD) spread_words(&step, scratch + recipe[RECIPE_SCRATCH]);
        else if (step.operation == DO_ACCUMULATE) accumulate_words((uint32_t *)at[0], step.shape[0]);
        else loop_from(&step, 0, at, values);
    }
    return status;
}
