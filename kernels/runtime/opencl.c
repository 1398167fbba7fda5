/* OpenCL 1.2 through a library that is opened at run time, so that nothing links against a driver. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

/* The part of the API that is used, with handles as void pointers. Values are from the specification. */
enum {
    CL_QUEUE_PROFILING_ENABLE = 2,
    CL_MEM_READ_WRITE = 1,
    CL_MEM_READ_ONLY = 4,
    CL_RGBA = 0x10B5,
    CL_HALF_FLOAT = 0x10DD,
    CL_FLOAT = 0x10DE,
    CL_MEM_OBJECT_IMAGE1D_BUFFER = 0x10F6,
    CL_PROGRAM_BINARY_SIZES = 0x1165,
    CL_PROGRAM_BINARIES = 0x1166,
    CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
    CL_PROFILING_COMMAND_START = 0x1282,
    CL_PROFILING_COMMAND_END = 0x1283,
};
static const uint64_t CL_DEVICE_TYPE_ALL = 0xFFFFFFFF;

typedef struct {
    unsigned type;
    size_t width, height, depth, array_size, row_pitch, slice_pitch;
    unsigned mip_levels, samples;
    void *buffer;
} image_description;

#define COPY_LINEAR (void *, void *, unsigned, size_t, size_t, void *, unsigned, void *const *, void **)
#define COPY_RECT                                                                                                \
    (void *, void *, unsigned, const size_t *, const size_t *, const size_t *, size_t, size_t, size_t, size_t, \
     void *, unsigned, void *const *, void **)
#define FUNCTIONS(F)                                                                                             \
    F(int, GetPlatformIDs, (unsigned, void **, unsigned *))                                                      \
    F(int, GetDeviceIDs, (void *, uint64_t, unsigned, void **, unsigned *))                                      \
    F(void *, CreateContext, (const intptr_t *, unsigned, void *const *, void *, void *, int *))                 \
    F(void *, CreateCommandQueue, (void *, void *, uint64_t, int *))                                             \
    F(void *, CreateProgramWithSource, (void *, unsigned, const char **, const size_t *, int *))                 \
    F(void *, CreateProgramWithBinary,                                                                           \
      (void *, unsigned, void *const *, const size_t *, const char **, int *, int *))                            \
    F(int, BuildProgram, (void *, unsigned, void *const *, const char *, void *, void *))                        \
    F(int, GetProgramInfo, (void *, unsigned, size_t, void *, size_t *))                                         \
    F(int, GetProgramBuildInfo, (void *, void *, unsigned, size_t, void *, size_t *))                            \
    F(void *, CreateBuffer, (void *, uint64_t, size_t, void *, int *))                                           \
    F(void *, CreateImage, (void *, uint64_t, const unsigned *, const image_description *, void *, int *))       \
    F(void *, CreateKernel, (void *, const char *, int *))                                                       \
    F(int, SetKernelArg, (void *, unsigned, size_t, const void *))                                               \
    F(int, GetKernelWorkGroupInfo, (void *, void *, unsigned, size_t, void *, size_t *))                         \
    F(int, EnqueueNDRangeKernel,                                                                                 \
      (void *, void *, unsigned, const size_t *, const size_t *, const size_t *, unsigned, void *const *,        \
       void **))                                                                                                 \
    F(int, EnqueueReadBuffer, COPY_LINEAR)                                                                       \
    F(int, EnqueueWriteBuffer, COPY_LINEAR)                                                                      \
    F(int, EnqueueReadBufferRect, COPY_RECT)                                                                     \
    F(int, EnqueueWriteBufferRect, COPY_RECT)                                                                    \
    F(int, Flush, (void *))                                                                                      \
    F(int, Finish, (void *))                                                                                     \
    F(int, GetEventProfilingInfo, (void *, unsigned, size_t, void *, size_t *))                                  \
    F(int, ReleaseEvent, (void *))                                                                               \
    F(int, ReleaseKernel, (void *))                                                                              \
    F(int, ReleaseMemObject, (void *))                                                                           \
    F(int, ReleaseProgram, (void *))

struct at_queue {
#define DECLARE(result, name, parameters) result(*name) parameters;
    FUNCTIONS(DECLARE)
    void *device, *context;
    void *plain, *profiled; /* profiling slows some drivers, so only commands that ask for an event pay for it */
    int profiled_in_use;
};

static int check(int status, const char *action) {
    return status ? at_fail("OpenCL error %d while %s", status, action) : 0;
}

static int connect_device(at_queue *cl, const char *library, unsigned platform, unsigned device) {
    void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
    if (!handle) return at_fail("%s", dlerror());
#define RESOLVE(result, name, parameters) \
    if (!(*(void **)&cl->name = dlsym(handle, "cl" #name))) return at_fail("%s has no cl" #name, library);
    FUNCTIONS(RESOLVE)

    enum { MOST = 64 };
    void *found[MOST];
    unsigned count = 0;
    int status;
    if (check(cl->GetPlatformIDs(MOST, found, &count), "listing platforms")) return -1;
    if (platform >= count || platform >= MOST) return at_fail("there is no OpenCL platform %u", platform);
    if (check(cl->GetDeviceIDs(found[platform], CL_DEVICE_TYPE_ALL, MOST, found, &count), "listing devices")) return -1;
    if (device >= count || device >= MOST) return at_fail("there is no OpenCL device %u", device);
    cl->device = found[device];
    cl->context = cl->CreateContext(NULL, 1, &cl->device, NULL, NULL, &status);
    if (check(status, "creating a context")) return -1;
    cl->plain = cl->CreateCommandQueue(cl->context, cl->device, 0, &status);
    if (check(status, "creating a queue")) return -1;
    cl->profiled = cl->CreateCommandQueue(cl->context, cl->device, CL_QUEUE_PROFILING_ENABLE, &status);
    return check(status, "creating a queue");
}

at_queue *at_cl_open(const char *library, int platform, int device) {
    at_queue *cl = calloc(1, sizeof *cl);
    if (!cl) return at_fail("out of memory"), NULL;
    if (connect_device(cl, library, platform, device) == 0) return cl;
    free(cl);
    return NULL;
}

void *at_cl_build(at_queue *cl, const char *text, size_t length, int is_binary, const char *options) {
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

long at_cl_binary(at_queue *cl, void *program, unsigned char *binary) {
    size_t size;
    int status = cl->GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    if (!status && binary) status = cl->GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL);
    return check(status, "reading a program's binary") ? -1 : (long)size;
}

void *at_cl_buffer(at_queue *cl, size_t bytes) {
    int status;
    void *buffer = cl->CreateBuffer(cl->context, CL_MEM_READ_WRITE, bytes, NULL, &status);
    return check(status, "allocating a buffer") ? NULL : buffer;
}

void *at_cl_image(at_queue *cl, void *buffer, size_t texels, int value_bytes) {
    const unsigned format[] = {CL_RGBA, value_bytes == 2 ? CL_HALF_FLOAT : CL_FLOAT};
    image_description description = {.type = CL_MEM_OBJECT_IMAGE1D_BUFFER, .width = texels, .buffer = buffer};
    int status;
    void *image = cl->CreateImage(cl->context, CL_MEM_READ_ONLY, format, &description, NULL, &status);
    return check(status, "creating an image") ? NULL : image;
}

void *at_cl_kernel(at_queue *cl, void *program, const char *name, void *const *memory, int memory_count,
                   const int *integers, int integer_count) {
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

long at_cl_group_limit(at_queue *cl, void *kernel) {
    size_t limit;
    int status = cl->GetKernelWorkGroupInfo(kernel, cl->device, CL_KERNEL_WORK_GROUP_SIZE, sizeof limit, &limit, NULL);
    return check(status, "reading a kernel's limits") ? -1 : (long)limit;
}

void at_cl_release(at_queue *cl, int kind, void *object) {
    (kind == AT_CL_PROGRAM ? cl->ReleaseProgram : kind == AT_CL_MEMORY ? cl->ReleaseMemObject : cl->ReleaseKernel)(object);
}

static void *queue_for(at_queue *cl, void **event) {
    if (event) cl->profiled_in_use = 1;
    return event ? cl->profiled : cl->plain;
}

int at_cl_launch(at_queue *cl, void *kernel, const size_t *global, const size_t *local, void **event) {
    int status = cl->EnqueueNDRangeKernel(queue_for(cl, event), kernel, 3, NULL, global, local, 0, NULL, event);
    return check(status, "launching a kernel");
}

int at_cl_copy(at_queue *cl, int to_device, void *buffer, void *host, const at_region *region, void **event) {
    void *queue = queue_for(cl, event);
    if (region->rows == 1)
        return check((to_device ? cl->EnqueueWriteBuffer : cl->EnqueueReadBuffer)(
                         queue, buffer, 0, region->device_offset, region->row_bytes, host, 0, NULL, event),
                     "copying");
    size_t pitch = region->pitch, zero[3] = {0}, extent[3] = {region->row_bytes, region->rows, 1};
    size_t origin[3] = {region->device_offset % pitch, region->device_offset / pitch, 0};
    return check((to_device ? cl->EnqueueWriteBufferRect : cl->EnqueueReadBufferRect)(
                     queue, buffer, 0, origin, zero, extent, pitch, 0, pitch, 0, host, 0, NULL, event),
                 "copying rows");
}

int at_cl_flush(at_queue *cl) { return check(cl->Flush(cl->plain), "flushing the queue"); }

int at_cl_finish(at_queue *cl) {
    int status = cl->profiled_in_use ? cl->Finish(cl->profiled) : 0;
    cl->profiled_in_use = 0;
    return check(status ? status : cl->Finish(cl->plain), "waiting for the device");
}

double at_cl_event_seconds(at_queue *cl, void *event) {
    uint64_t start = 0, end = 0;
    cl->GetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
    cl->GetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    cl->ReleaseEvent(event);
    return 1e-9 * (double)(end - start);
}
