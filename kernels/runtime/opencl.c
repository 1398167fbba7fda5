/* OpenCL 1.2 through a library that is opened at run time, so that nothing links against a driver. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

/* The part of the API that is used, with handles as void pointers. Values are from the specification. */
enum {
    CL_QUEUE_PROFILING_ENABLE = 2,
    CL_MEM_READ_WRITE = 1,
    CL_DEVICE_TYPE_CPU = 2,
    CL_DEVICE_TYPE_GPU = 4,
    CL_DEVICE_TYPE = 0x1000,
    CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002,
    CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
    CL_DEVICE_MAX_WORK_ITEM_SIZES = 0x1005,
    CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT = 0x100A,
    CL_DEVICE_LOCAL_MEM_SIZE = 0x1023,
    CL_DEVICE_AVAILABLE = 0x1027,
    CL_DEVICE_COMPILER_AVAILABLE = 0x1028,
    CL_DEVICE_NAME = 0x102B,
    CL_DEVICE_VENDOR = 0x102C,
    CL_DRIVER_VERSION = 0x102D,
    CL_DEVICE_VERSION = 0x102F,
    CL_DEVICE_EXTENSIONS = 0x1030,
    CL_PROGRAM_BINARY_SIZES = 0x1165,
    CL_PROGRAM_BINARIES = 0x1166,
    CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
    CL_PROFILING_COMMAND_QUEUED = 0x1280,
    CL_PROFILING_COMMAND_START = 0x1282,
    CL_PROFILING_COMMAND_END = 0x1283,
    CL_CONTEXT_PERF_HINT_QCOM = 0x40C2,
    CL_PERF_HINT_HIGH_QCOM = 0x40C3,
};
static const uint64_t CL_DEVICE_TYPE_ALL = 0xFFFFFFFF;

#include "opencl_library.h"

typedef struct {
    at_queue queue;
#define DECLARE(result, name, slot, parameters) result(*name) parameters;
    FUNCTIONS(DECLARE)
    void *device, *context;
    void *plain, *profiled; /* profiling slows some drivers, so only commands that ask for an event pay for it */
} opencl;

static int check(int status, const char *action) {
    return status ? at_fail("OpenCL error %d while %s", status, action) : 0;
}

static int load_driver(opencl *cl, const char *path) {
    driver_library library = {0};
    if (open_library(&library, path)) return -1;
#define RESOLVE(result, name, slot, parameters) \
    if (!(*(void **)&cl->name = find_function(&library, "cl" #name, slot))) return at_fail("%s has no cl" #name, path);
    FUNCTIONS(RESOLVE)
    return 0;
}

enum { MOST = 64 }; /* platforms, and devices of each */

static uint64_t device_number(opencl *cl, unsigned what) {
    uint64_t value = 0; /* a narrower one fills its low bytes */
    return cl->GetDeviceInfo(cl->device, what, sizeof value, &value, NULL) ? 0 : value;
}

/* With single spaces between its words. */
static void device_text(opencl *cl, unsigned what, char *text) {
    char raw[4 * AT_TEXT] = "", *rest;
    size_t used = *text = 0;
    cl->GetDeviceInfo(cl->device, what, sizeof raw - 1, raw, NULL);
    for (char *word = strtok_r(raw, " \t\r\n", &rest); word && used < AT_TEXT; word = strtok_r(NULL, " \t\r\n", &rest))
        used += snprintf(text + used, AT_TEXT - used, "%s%s", used ? " " : "", word);
}

static int has_extension(opencl *cl, const char *name) {
    char text[1 << 14] = "", *rest;
    cl->GetDeviceInfo(cl->device, CL_DEVICE_EXTENSIONS, sizeof text - 1, text, NULL);
    for (char *word = strtok_r(text, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        if (!strcmp(word, name)) return 1;
    return 0;
}

static _Thread_local int is_profiling; /* this thread's commands since its last wait; a run has only one kind */

static void *current_queue(opencl *cl) { return is_profiling ? cl->profiled : cl->plain; }

static void *queue_for(opencl *cl, void **event) {
    is_profiling = event != NULL;
    return current_queue(cl);
}

#include "opencl_images.h"

static void describe_device(opencl *cl, at_cl_device *device) {
    uint64_t type = device_number(cl, CL_DEVICE_TYPE); /* a simulator claims every type at once */
    size_t sizes[16] = {0};
    device->kind = type & CL_DEVICE_TYPE_CPU ? "CPU" : type & CL_DEVICE_TYPE_GPU ? "GPU" : "accelerator";
    device_text(cl, CL_DEVICE_NAME, device->name);
    device_text(cl, CL_DEVICE_VENDOR, device->vendor);
    device_text(cl, CL_DEVICE_VERSION, device->version);
    device_text(cl, CL_DRIVER_VERSION, device->driver);
    device->compute_units = device_number(cl, CL_DEVICE_MAX_COMPUTE_UNITS);
    device->max_group = device_number(cl, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    cl->GetDeviceInfo(cl->device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof sizes, sizes, NULL);
    for (int i = 0; i < 3; i++) device->max_group_sizes[i] = sizes[i];
    device->local_bytes = device_number(cl, CL_DEVICE_LOCAL_MEM_SIZE);
    device->lanes = device_number(cl, CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT);
    device->half_math = has_extension(cl, "cl_khr_fp16");
    device->subgroups = has_extension(cl, "cl_khr_subgroups") || has_extension(cl, "cl_intel_subgroups");
    describe_images(cl, device);
}

static int list_library(opencl *cl, const char *library, at_cl_device *found, int most) {
    void *platforms[MOST], *devices[MOST];
    unsigned platform_count = 0, device_count = 0;
    int count = 0;
    if (cl->GetPlatformIDs(MOST, platforms, &platform_count)) return 0;
    for (unsigned platform = 0; platform < platform_count && platform < MOST; platform++) {
        if (cl->GetDeviceIDs(platforms[platform], CL_DEVICE_TYPE_ALL, MOST, devices, &device_count)) continue;
        for (unsigned index = 0; index < device_count && index < MOST && count < most; index++) {
            cl->device = devices[index];
            if (!device_number(cl, CL_DEVICE_AVAILABLE) || !device_number(cl, CL_DEVICE_COMPILER_AVAILABLE)) continue;
            found[count] = (at_cl_device){.platform = (int)platform, .index = (int)index};
            snprintf(found[count].library, sizeof found[count].library, "%s", library);
            describe_device(cl, &found[count++]);
        }
    }
    return count;
}

int at_cl_list(const char *library, at_cl_device *found, int most) {
    opencl cl = {0}, last = {0};
    if (library) return load_driver(&cl, library) ? -1 : list_library(&cl, library, found, most);
    int count = 0;
    for (size_t i = 0; i < sizeof USUAL_LIBRARIES / sizeof *USUAL_LIBRARIES; i++) {
        if (load_driver(&cl, USUAL_LIBRARIES[i]) || cl.GetPlatformIDs == last.GetPlatformIDs) continue;
        last = cl;
        count += list_library(&cl, USUAL_LIBRARIES[i], found + count, most - count);
        for (int k = 0; k < count; k++)
            if (!strcmp(found[k].kind, "GPU")) return count;
    }
    return count;
}

static int connect_device(opencl *cl, const char *library, unsigned platform, unsigned device) {
    if (load_driver(cl, library)) return -1;
    void *found[MOST];
    unsigned count = 0;
    int status = 0;
    if (check(cl->GetPlatformIDs(MOST, found, &count), "listing platforms")) return -1;
    if (platform >= count || platform >= MOST) return at_fail("there is no OpenCL platform %u", platform);
    if (check(cl->GetDeviceIDs(found[platform], CL_DEVICE_TYPE_ALL, MOST, found, &count), "listing devices")) return -1;
    if (device >= count || device >= MOST) return at_fail("there is no OpenCL device %u", device);
    cl->device = found[device];
    /* Without it an Adreno's clock follows its load, which a model that runs now and then keeps low. */
    const intptr_t hint[] = {CL_CONTEXT_PERF_HINT_QCOM, CL_PERF_HINT_HIGH_QCOM, 0};
    if (has_extension(cl, "cl_qcom_perf_hint"))
        cl->context = cl->CreateContext(hint, 1, &cl->device, NULL, NULL, &status);
    if (!cl->context) cl->context = cl->CreateContext(NULL, 1, &cl->device, NULL, NULL, &status);
    if (check(status, "creating a context")) return -1;
    cl->plain = cl->CreateCommandQueue(cl->context, cl->device, 0, &status);
    if (check(status, "creating a queue")) return -1;
    cl->profiled = cl->CreateCommandQueue(cl->context, cl->device, CL_QUEUE_PROFILING_ENABLE, &status);
    return check(status, "creating a queue");
}

void at_cl_close(at_queue *queue) {
    opencl *cl = (opencl *)queue;
    if (!cl) return;
    if (cl->profiled) cl->ReleaseCommandQueue(cl->profiled);
    if (cl->plain) cl->ReleaseCommandQueue(cl->plain);
    if (cl->context) cl->ReleaseContext(cl->context);
    free(cl);
}

void *at_cl_build(at_queue *queue, const char *text, size_t length, int is_binary, const char *options) {
    opencl *cl = (opencl *)queue;
    int status;
    void *program = is_binary ? cl->CreateProgramWithBinary(cl->context, 1, &cl->device, &length, &text, NULL, &status)
                              : cl->CreateProgramWithSource(cl->context, 1, &text, &length, &status);
    if (check(status, "creating a program")) return NULL;
    status = cl->BuildProgram(program, 1, &cl->device, options, NULL, NULL);
    if (!status) return program;
    size_t size = 0;
    cl->GetProgramBuildInfo(program, cl->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log) cl->GetProgramBuildInfo(program, cl->device, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    at_fail("OpenCL error %d while building: %s", status, log ? log : "");
    free(log);
    cl->ReleaseProgram(program);
    return NULL;
}

long at_cl_binary(at_queue *queue, void *program, unsigned char *binary) {
    opencl *cl = (opencl *)queue;
    size_t size;
    int status = cl->GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    if (!status && binary) status = cl->GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL);
    return check(status, "reading a program's binary") ? -1 : (long)size;
}

static void *opencl_buffer(at_queue *queue, size_t bytes) {
    opencl *cl = (opencl *)queue;
    int status;
    void *buffer = cl->CreateBuffer(cl->context, CL_MEM_READ_WRITE, bytes, NULL, &status);
    return check(status, "allocating a buffer") ? NULL : buffer;
}

static void *opencl_kernel(at_queue *queue, void *program, const char *name, void *const *memory, int memory_count,
                           const int *integers, int integer_count) {
    opencl *cl = (opencl *)queue;
    int status;
    void *kernel = cl->CreateKernel(program, name, &status);
    if (check(status, "creating a kernel")) return NULL;
    for (int i = 0; i < memory_count && !status; i++) status = cl->SetKernelArg(kernel, i, sizeof(void *), &memory[i]);
    for (int i = 0; i < integer_count && !status; i++)
        status = cl->SetKernelArg(kernel, memory_count + i, sizeof(int), &integers[i]);
    if (!check(status, "setting a kernel's arguments")) return kernel;
    cl->ReleaseKernel(kernel);
    return NULL;
}

static long opencl_group_limit(at_queue *queue, void *kernel) {
    opencl *cl = (opencl *)queue;
    size_t limit;
    int status = cl->GetKernelWorkGroupInfo(kernel, cl->device, CL_KERNEL_WORK_GROUP_SIZE, sizeof limit, &limit, NULL);
    return check(status, "reading a kernel's limits") ? -1 : (long)limit;
}

long at_cl_compile_kernel(at_queue *queue, void *program, const char *name) {
    void *kernel = opencl_kernel(queue, program, name, NULL, 0, NULL, 0);
    long limit = kernel ? opencl_group_limit(queue, kernel) : -1;
    if (kernel) ((opencl *)queue)->ReleaseKernel(kernel);
    return limit;
}

static void opencl_release(at_queue *queue, int kind, void *object) {
    opencl *cl = (opencl *)queue;
    (kind == AT_PROGRAM ? cl->ReleaseProgram : kind == AT_MEMORY ? cl->ReleaseMemObject : cl->ReleaseKernel)(object);
}

static int opencl_launch(at_queue *queue, void *kernel, const size_t *global, const size_t *local, void **event) {
    opencl *cl = (opencl *)queue;
    int status = cl->EnqueueNDRangeKernel(queue_for(cl, event), kernel, 3, NULL, global, local, 0, NULL, event);
    return check(status, "launching a kernel");
}

static int opencl_copy(at_queue *queue, int to_device, void *buffer, void *host, const at_region *region, void **event) {
    opencl *cl = (opencl *)queue;
    void *commands = queue_for(cl, event);
    if (region->rows == 1)
        return check((to_device ? cl->EnqueueWriteBuffer : cl->EnqueueReadBuffer)(
                         commands, buffer, 0, region->device_offset, region->row_bytes, host, 0, NULL, event),
                     "copying");
    size_t pitch = region->pitch, zero[3] = {0}, extent[3] = {region->row_bytes, region->rows, 1};
    size_t origin[3] = {region->device_offset % pitch, region->device_offset / pitch, 0};
    return check((to_device ? cl->EnqueueWriteBufferRect : cl->EnqueueReadBufferRect)(
                     commands, buffer, 0, origin, zero, extent, pitch, 0, pitch, 0, host, 0, NULL, event),
                 "copying rows");
}

static int opencl_flush(at_queue *queue) {
    opencl *cl = (opencl *)queue;
    return check(cl->Flush(current_queue(cl)), "flushing the queue");
}

static int opencl_finish(at_queue *queue) {
    opencl *cl = (opencl *)queue;
    int status = cl->Finish(current_queue(cl));
    is_profiling = 0;
    return check(status, "waiting for the device");
}

static double opencl_event_seconds(at_queue *queue, void *event, double *moments) {
    opencl *cl = (opencl *)queue;
    uint64_t queued = 0, start = 0, end = 0;
    cl->GetEventProfilingInfo(event, CL_PROFILING_COMMAND_QUEUED, sizeof queued, &queued, NULL);
    cl->GetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
    cl->GetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    cl->ReleaseEvent(event);
    if (moments) {
        moments[0] = 1e-9 * (double)queued;
        moments[1] = 1e-9 * (double)start;
    }
    return 1e-9 * (double)(end - start);
}

at_queue *at_cl_open(const char *library, int platform, int device) {
    static const at_backend backend = {
        opencl_buffer, opencl_image, opencl_kernel, opencl_group_limit, opencl_release,
        opencl_launch, opencl_copy,  opencl_flush,  opencl_finish,      opencl_event_seconds,
        opencl_plane,  opencl_refresh,
    };
    opencl *cl = calloc(1, sizeof *cl);
    if (!cl) return at_out_of_memory();
    cl->queue.backend = &backend;
    if (connect_device(cl, library, platform, device) == 0) return &cl->queue;
    at_cl_close(&cl->queue);
    return NULL;
}
