/* Runs the model on files, and times it.
 *
 *     example [--weights FILE] [--in-memory] [--threads N] [--cpu] [--opencl-library FILE] [--keep-in FOLDER]
 *             [--repeat N] [INPUT... [OUTPUT...]]
 *
 * The files come in the order of the model's inputs and then its outputs. One whose name ends in .npy is numpy's;
 * any other holds raw floats. With no files the inputs are a fixed pattern. Where all are numpy's, and the inputs have
 * the model's own types, nothing passes through floats, the outputs have their own types too, and the model runs at
 * the files' shapes.
 */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "model.h"

enum { BAD_USAGE = 64, BAD_FILE = 65 }; /* any other exit status is a model_status */

static int complain(int status, const char *subject, const char *problem) {
    fprintf(stderr, "example: %s%s\n", subject, problem);
    return status;
}

static int is_npy(const char *path) { return strlen(path) > 4 && !strcmp(path + strlen(path) - 4, ".npy"); }

/* The shape as Python writes a tuple. */
static const char *shape_text(int rank, const size_t *shape) {
    static char text[2048];
    char *end = text + sprintf(text, "(");
    for (int axis = 0; axis < rank; axis++)
        end += sprintf(end, shape[axis] == MODEL_UNKNOWN ? "%s?" : "%s%zu", axis ? ", " : "", shape[axis]);
    strcpy(end, rank == 1 ? ",)" : ")");
    return text;
}

/* Leaves the file at its values, and their type, such as "f4", in `type`. Returns what is wrong, or NULL. */
static const char *read_npy_header(FILE *file, const model_tensor *tensor, char *type, size_t *shape) {
    unsigned char start[12] = {0};
    char header[4096] = "";
    if (fread(start, 1, 10, file) != 10 || memcmp(start, "\x93NUMPY", 6)) return " is not a .npy file";
    if (start[6] > 1 && fread(start + 10, 1, 2, file) != 2) return " is cut short";
    size_t length = start[8] | start[9] << 8 | (size_t)start[10] << 16 | (size_t)start[11] << 24;
    if (length >= sizeof header || fread(header, 1, length, file) != length) return " is cut short";
    const char *description = strstr(header, "'descr': '");
    if (!description || sscanf(description, "'descr': '%*1[<|]%2s", type) != 1)
        return " is not of little-endian numbers";
    if (strstr(header, "'fortran_order': True")) return " is in Fortran order; save numpy.ascontiguousarray of it";
    char *sizes = strchr(header, '(');
    for (int axis = 0; axis < tensor->rank && sizes && *sizes; axis++) {
        size_t size = strtoull(sizes + 1, &sizes, 10);
        shape[axis] = tensor->axes[axis] ? size : tensor->shape[axis];
    }
    return strstr(header, shape_text(tensor->rank, shape)) ? NULL : " does not have the input's shape";
}

static const char *read_values(FILE *file, const char *type, float *values, size_t count) {
#define READ_AS(code, kind)                                                                \
    if (!strcmp(type, code)) {                                                             \
        size_t done = 0;                                                                   \
        for (kind value; done < count && fread(&value, sizeof value, 1, file); done++)     \
            values[done] = (float)value;                                                   \
        return done == count && getc(file) == EOF ? NULL : " does not have the input's size"; \
    }
    READ_AS("f4", float) READ_AS("f8", double) READ_AS("i4", int32_t) READ_AS("i8", int64_t)
    READ_AS("i1", int8_t) READ_AS("u1", uint8_t) READ_AS("b1", uint8_t)
    return " holds a type that this example does not read; save it as float32";
}

static size_t value_bytes(const model_tensor *tensor) {
    const char *bits = strpbrk(tensor->type, "123456789");
    return bits ? (size_t)atoi(bits) / 8 : 1;
}

/* As numpy writes it, such as "i8". */
static const char *type_code(const model_tensor *tensor) {
    static char code[24];
    sprintf(code, "%c%zu", tensor->type[0], value_bytes(tensor));
    return code;
}

static int has_own_type(const char *path, const model_tensor *tensor, size_t *shape) {
    char type[3] = "";
    FILE *file = fopen(path, "rb");
    int is_own = file && !read_npy_header(file, tensor, type, shape) && !strcmp(type, type_code(tensor));
    if (file) fclose(file);
    return is_own;
}

static int read_tensor(const char *path, const model_tensor *tensor, const model_buffer *buffer, int typed) {
    char type[3] = "f4";
    size_t shape[MODEL_MOST_AXES] = {0};
    FILE *file = fopen(path, "rb");
    if (!file) return complain(BAD_FILE, path, " cannot be read");
    const char *problem = is_npy(path) ? read_npy_header(file, tensor, type, shape) : NULL;
    if (!problem && is_npy(path) && memcmp(shape, buffer->shape, (size_t)tensor->rank * sizeof *shape))
        problem = " does not have the first shape; for another, give every file as .npy and in the model's own type";
    if (!problem && !typed) problem = read_values(file, type, buffer->values, tensor->size);
    else if (!problem && (fread(buffer->values, 1, buffer->bytes, file) != buffer->bytes || getc(file) != EOF))
        problem = " does not have the input's size";
    fclose(file);
    return problem ? complain(BAD_FILE, path, problem) : 0;
}

static int write_tensor(const char *path, const model_tensor *tensor, const model_buffer *buffer, int typed) {
    FILE *file = fopen(path, "wb");
    if (!file) return complain(BAD_FILE, path, " cannot be written");
    if (is_npy(path)) {
        char header[4096];
        int used = sprintf(header, "{'descr': '<%s', 'fortran_order': False, 'shape': %s}",
                           typed ? type_code(tensor) : "f4", shape_text(tensor->rank, buffer->shape));
        int length = (10 + used + 64) / 64 * 64 - 10; /* the values start at a multiple of 64 */
        fprintf(file, "\x93NUMPY\1%c%c%c%-*s\n", 0, length & 255, length >> 8, length - 1, header);
    }
    int whole = fwrite(buffer->values, 1, buffer->bytes, file) == buffer->bytes;
    return fclose(file) || !whole ? complain(BAD_FILE, path, " cannot be written") : 0;
}

/* Beside the program, in the folder above it, or in the working folder. */
static const char *usual_weights(const char *program) {
    static char path[4096];
    const char *slash = strrchr(program, '/');
    int folder_length = slash ? (int)(slash + 1 - program) : 0;
    for (int up = 0; up < 2; up++) {
        snprintf(path, sizeof path, "%.*s%smodel.weights", folder_length, program, up ? "../" : "");
        if (access(path, F_OK) == 0) return path;
    }
    return "model.weights";
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int depends_on_data(const model_tensor *tensor) {
    int found = 0;
    for (int axis = 0; axis < tensor->rank; axis++) found |= tensor->shape[axis] == MODEL_UNKNOWN;
    return found;
}

static int run_and_time(model_session *session, model_buffer *tensors, int repeat, int typed) {
    double *times = malloc(sizeof *times * (size_t)repeat);
    if (!times) return complain(MODEL_OUT_OF_MEMORY, "out of memory", "");
    int inputs = model_input_count(), count = inputs + model_output_count();
    float *floats[count];
    for (int i = 0; i < count; i++) floats[i] = tensors[i].values;
    model_status status = MODEL_OK;
    for (int i = 0; i < repeat && !status; i++) {
        for (int k = inputs; k < count && typed; k++) /* the run finds the memory for an output of unknown size */
            if (depends_on_data(model_output(k - inputs))) free(tensors[k].values), tensors[k].values = NULL;
        double start = milliseconds();
        status = typed ? model_run_shaped(session, tensors, tensors + inputs)
                       : model_run(session, (const float *const *)floats, floats + inputs);
        times[i] = milliseconds() - start;
    }
    if (!status) {
        qsort(times, (size_t)repeat, sizeof *times, ascending);
        printf("time: %.4f ms, the median of %d\n", times[repeat / 2], repeat);
    }
    free(times);
    return status ? complain(status, model_error(), "") : 0;
}

static void print_plan(const model_plan_info *plan) {
    printf("plan: %s; %s; %s; threads: %d\n", plan->name, plan->tuned ? "tuned here" : "not tuned here",
           plan->instruction_set, plan->threads);
    if (plan->opencl_device)
        printf("opencl: %s, from %s\n", plan->opencl_device, plan->opencl_from_source ? "source" : "binaries");
    if (*plan->note) printf("note: %s\n", plan->note);
}

/* Floats from 0 to 1, and whole numbers that are 1. */
static void fill(const model_tensor *tensor, const model_buffer *buffer, int typed) {
    memset(buffer->values, 0, buffer->bytes);
    for (size_t k = 0; k < tensor->size; k++)
        if (typed && strcmp(tensor->type, "float32")) ((char *)buffer->values)[k * value_bytes(tensor)] = 1;
        else ((float *)buffer->values)[k] = *tensor->type == 'f' ? (float)(k % 251) / 251 : 1;
}

static int run_on_files(model_session *session, char **files, int file_count, int repeat) {
    int inputs = model_input_count(), count = inputs + model_output_count(), typed = file_count > 0;
    model_buffer tensors[count];
    memset(tensors, 0, sizeof tensors);
    for (int i = inputs; i < count; i++) typed |= depends_on_data(model_output(i - inputs));
    for (int i = 0; i < file_count; i++)
        typed &= is_npy(files[i]) && (i >= inputs || has_own_type(files[i], model_input(i), tensors[i].shape));
    for (int i = 0; i < inputs && !(typed && file_count); i++)
        memcpy(tensors[i].shape, model_input(i)->shape, (size_t)model_input(i)->rank * sizeof(size_t));
    int status = model_output_shapes(session, tensors, tensors + inputs);
    if (status) return complain(status, model_error(), "");
    for (int i = 0; i < count && !status; i++) {
        const model_tensor *tensor = i < inputs ? model_input(i) : model_output(i - inputs);
        model_buffer *buffer = &tensors[i];
        const char *shape = shape_text(tensor->rank, buffer->shape);
        printf("%s %s: %s %s\n", i < inputs ? "input" : "output", tensor->name, tensor->type, shape);
        size_t size = !depends_on_data(tensor);
        for (int axis = 0; axis < tensor->rank; axis++) size *= buffer->shape[axis];
        buffer->bytes = buffer->capacity = size * (typed ? value_bytes(tensor) : sizeof(float));
        if (posix_memalign(&buffer->values, 64, buffer->bytes + 1))
            status = complain(MODEL_OUT_OF_MEMORY, "out of memory", "");
        else if (i < inputs && file_count)
            status = read_tensor(files[i], tensor, buffer, typed);
        else if (i < inputs)
            fill(tensor, buffer, typed);
    }
    if (!status) status = run_and_time(session, tensors, repeat, typed);
    for (int i = inputs; i < file_count && !status; i++)
        status = write_tensor(files[i], model_output(i - inputs), &tensors[i], typed);
    for (int i = 0; i < count; i++) free(tensors[i].values);
    return status;
}

/* As an application does whose weights are an asset, or a part of a larger file. */
static int create_in_memory(const char *path, const model_options *options, const char *folder, model_session **session) {
    struct stat about;
    void *weights = MAP_FAILED;
    int file = open(path, O_RDONLY);
    if (file >= 0 && !fstat(file, &about)) weights = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (file >= 0) close(file);
    if (weights == MAP_FAILED) return complain(MODEL_NO_WEIGHTS, path, " cannot be mapped");
    int status = model_create_from_memory(weights, (size_t)about.st_size, options, folder, session);
    munmap(weights, (size_t)about.st_size);
    return status ? complain(status, model_error(), "") : 0;
}

int main(int argc, char **argv) {
    model_options options = {0, 0, NULL};
    const char *weights = usual_weights(argv[0]), *folder = NULL;
    char *files[argc];
    int file_count = 0, repeat = 1, in_memory = 0, understood = 1;
    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--cpu")) options.cpu_only = 1;
        else if (!strcmp(argv[i], "--in-memory")) in_memory = 1;
        else if (argv[i][0] != '-') files[file_count++] = argv[i];
        else if (i + 1 == argc) understood = 0;
        else if (!strcmp(argv[i], "--weights")) weights = argv[++i];
        else if (!strcmp(argv[i], "--threads")) options.threads = atoi(argv[++i]);
        else if (!strcmp(argv[i], "--opencl-library")) options.opencl_library = argv[++i];
        else if (!strcmp(argv[i], "--keep-in")) folder = argv[++i];
        else if (!strcmp(argv[i], "--repeat")) repeat = atoi(argv[++i]);
        else understood = 0;
    }
    int inputs = model_input_count(), outputs = model_output_count();
    if (!understood || repeat < 1 || (file_count && file_count < inputs) || file_count > inputs + outputs) {
        fprintf(stderr, "usage: %s [--weights FILE] [--in-memory] [--threads N] [--cpu] [--opencl-library FILE] "
                        "[--keep-in FOLDER] [--repeat N] [%d INPUT [%d OUTPUT]]\n", argv[0], inputs, outputs);
        return BAD_USAGE;
    }

    model_session *session;
    double start = milliseconds();
    int status = in_memory ? create_in_memory(weights, &options, folder, &session)
                           : (int)model_create_keeping(weights, &options, folder, &session);
    if (status) return in_memory ? status : complain(status, model_error(), "");
    printf("start: %.2f ms\n", milliseconds() - start);
    print_plan(model_plan(session));
    status = run_on_files(session, files, file_count, repeat);
    model_destroy(session);
    return status;
}
