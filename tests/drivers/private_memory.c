/* Builds the OpenCL C file that is its first argument with the options in its second, on the first device, and prints
 * each kernel's name and private bytes. It needs no OpenCL headers. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

typedef void *handle;
int clGetPlatformIDs(unsigned, handle *, unsigned *);
int clGetDeviceIDs(handle, uint64_t, unsigned, handle *, unsigned *);
handle clCreateContext(void *, unsigned, handle *, void *, void *, int *);
handle clCreateProgramWithSource(handle, unsigned, const char **, const size_t *, int *);
int clBuildProgram(handle, unsigned, handle *, const char *, void *, void *);
int clGetProgramBuildInfo(handle, handle, unsigned, size_t, void *, size_t *);
int clCreateKernelsInProgram(handle, unsigned, handle *, unsigned *);
int clGetKernelInfo(handle, unsigned, size_t, void *, size_t *);
int clGetKernelWorkGroupInfo(handle, handle, unsigned, size_t, void *, size_t *);

enum { GPU = 4, BUILD_LOG = 0x1183, FUNCTION_NAME = 0x1190, PRIVATE_BYTES = 0x11B4, MOST_KERNELS = 1024 };

int main(int count, char **arguments) {
    static char text[1 << 24], name[256];
    static handle kernels[MOST_KERNELS];
    handle platform, device;
    FILE *file = count == 3 ? fopen(arguments[1], "r") : NULL;
    if (!file) return fputs("give a file and the compiler's options\n", stderr), 2;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, GPU, 1, &device, NULL))
        return fputs("there is no GPU\n", stderr), 2;
    const char *source = text;
    const size_t length = fread(text, 1, sizeof text, file);
    handle context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    handle program = clCreateProgramWithSource(context, 1, &source, &length, NULL);
    unsigned found;
    if (clBuildProgram(program, 1, &device, arguments[2], NULL, NULL) ||
        clCreateKernelsInProgram(program, MOST_KERNELS, kernels, &found)) {
        clGetProgramBuildInfo(program, device, BUILD_LOG, sizeof text, text, NULL);
        return fputs(text, stderr), 1;
    }
    for (unsigned i = 0; i < found; i++) {
        uint64_t bytes;
        if (clGetKernelInfo(kernels[i], FUNCTION_NAME, sizeof name, name, NULL) ||
            clGetKernelWorkGroupInfo(kernels[i], device, PRIVATE_BYTES, sizeof bytes, &bytes, NULL))
            return 1;
        printf("%s %llu\n", name, (unsigned long long)bytes);
    }
}
