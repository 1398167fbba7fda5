/* Where OpenCL's libraries are, and how each kind of them gives out its functions. A part of opencl.c. */

/* The system's loader first. Boards, phones and containers often have a driver that no loader has been told about.
 * `autotune.backends.opencl.discovery` reads this list too. */
static const char *const USUAL_LIBRARIES[] = {
    "libOpenCL.so.1",
    "libOpenCL.so",
    "libOpenCL-pixel.so",
    "libOpenCL-car.so",
    "/vendor/lib64/libOpenCL.so",
    "/system/vendor/lib64/libOpenCL.so",
    "/system/lib64/libOpenCL.so",
    "/vendor/lib64/libOpenCL-pixel.so",
    "libGLES_mali.so",
    "/vendor/lib64/egl/libGLES_mali.so",
    "/system/vendor/lib64/egl/libGLES_mali.so",
    "/vendor/lib64/libPVROCL.so",
    "libmali.so.1",
    "libmali.so",
    "libMali.so",
    "/usr/lib/aarch64-linux-gnu/mali/libOpenCL.so.1",
    "/usr/lib/aarch64-linux-gnu/mali/libmali.so",
    "libPVROCL.so.1",
    "libnvidia-opencl.so.1",
};

#define COPY_LINEAR (void *, void *, unsigned, size_t, size_t, void *, unsigned, void *const *, void **)
#define COPY_RECT                                                                                                  \
    (void *, void *, unsigned, const size_t *, const size_t *, const size_t *, size_t, size_t, size_t, size_t,     \
     void *, unsigned, void *const *, void **)
/* Each with its place in the dispatch table of cl_khr_icd. */
#define FUNCTIONS(F)                                                                                               \
    F(int, GetPlatformIDs, 0, (unsigned, void **, unsigned *))                                                     \
    F(int, GetDeviceIDs, 2, (void *, uint64_t, unsigned, void **, unsigned *))                                     \
    F(int, GetDeviceInfo, 3, (void *, unsigned, size_t, void *, size_t *))                                         \
    F(void *, CreateContext, 4, (const intptr_t *, unsigned, void *const *, void *, void *, int *))                \
    F(void *, CreateCommandQueue, 9, (void *, void *, uint64_t, int *))                                            \
    F(void *, CreateProgramWithSource, 26, (void *, unsigned, const char **, const size_t *, int *))               \
    F(void *, CreateProgramWithBinary, 27,                                                                         \
      (void *, unsigned, void *const *, const size_t *, const char **, int *, int *))                              \
    F(int, BuildProgram, 30, (void *, unsigned, void *const *, const char *, void *, void *))                      \
    F(int, GetProgramInfo, 32, (void *, unsigned, size_t, void *, size_t *))                                       \
    F(int, GetProgramBuildInfo, 33, (void *, void *, unsigned, size_t, void *, size_t *))                          \
    F(void *, CreateBuffer, 14, (void *, uint64_t, size_t, void *, int *))                                         \
    F(void *, CreateImage, 96, (void *, uint64_t, const unsigned *, const void *, void *, int *))                  \
    F(int, EnqueueCopyBufferToImage, 55,                                                                           \
      (void *, void *, void *, size_t, const size_t *, const size_t *, unsigned, void *const *, void **))          \
    F(void *, CreateKernel, 34, (void *, const char *, int *))                                                     \
    F(int, SetKernelArg, 38, (void *, unsigned, size_t, const void *))                                             \
    F(int, GetKernelWorkGroupInfo, 40, (void *, void *, unsigned, size_t, void *, size_t *))                       \
    F(int, EnqueueNDRangeKernel, 59,                                                                               \
      (void *, void *, unsigned, const size_t *, const size_t *, const size_t *, unsigned, void *const *,          \
       void **))                                                                                                   \
    F(int, EnqueueReadBuffer, 48, COPY_LINEAR)                                                                     \
    F(int, EnqueueWriteBuffer, 49, COPY_LINEAR)                                                                    \
    F(int, EnqueueReadBufferRect, 86, COPY_RECT)                                                                   \
    F(int, EnqueueWriteBufferRect, 87, COPY_RECT)                                                                  \
    F(int, Flush, 46, (void *))                                                                                    \
    F(int, Finish, 47, (void *))                                                                                   \
    F(int, GetEventProfilingInfo, 45, (void *, unsigned, size_t, void *, size_t *))                                \
    F(int, ReleaseCommandQueue, 11, (void *))                                                                      \
    F(int, ReleaseContext, 7, (void *))                                                                            \
    F(int, ReleaseEvent, 44, (void *))                                                                             \
    F(int, ReleaseKernel, 37, (void *))                                                                            \
    F(int, ReleaseMemObject, 18, (void *))                                                                         \
    F(int, ReleaseProgram, 29, (void *))

typedef void *function_finder(const char *name);

typedef struct {
    void *handle;
    function_finder *by_name; /* of Google's library for Pixels, which exports no function of the API */
    void *list_platforms;     /* of a driver that expects a loader, and has its other functions in `table` */
    void *const *table;
} driver_library;

/* A driver stays loaded for good, since its threads may outlive its contexts. */
static int open_library(driver_library *library, const char *path) {
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle) return at_fail("%s", dlerror());
    *library = (driver_library){.handle = handle, .by_name = (function_finder *)dlsym(handle, "loadOpenCLPointer")};
    void (*enable)(void) = (void (*)(void))dlsym(handle, "enableOpenCL");
    if (enable) enable();
    function_finder *extension = (function_finder *)dlsym(handle, "clGetExtensionFunctionAddress");
    if (library->by_name || dlsym(handle, "clCreateContext") || !extension) return 0;
    int (*list)(unsigned, void **, unsigned *) = library->list_platforms = extension("clIcdGetPlatformIDsKHR");
    void *platform = NULL;
    unsigned count = 0;
    if (!list || list(1, &platform, &count) || !platform) return at_fail("%s has no OpenCL platform", path);
    library->table = *(void *const **)platform; /* each of its objects begins with it */
    return 0;
}

static void *find_function(const driver_library *library, const char *name, int slot) {
    if (library->table) return slot ? library->table[slot] : library->list_platforms;
    return library->by_name ? library->by_name(name) : dlsym(library->handle, name);
}
