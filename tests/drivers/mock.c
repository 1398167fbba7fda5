/* An OpenCL library with the manners of a phone's driver, in front of a real one. `tests/mock_driver.py` builds it.
 *
 * Each setting is an environment variable that begins with MOCK_CL_:
 *
 *   NAME, VERSION   The device's strings, by default a Mali's. Its driver's version is always "3.0"
 *   EXTENSIONS      Further ones that it claims
 *   KERNEL_GROUP    Each kernel's own limit on its work-group
 *   WAIT_US         Added to each wait: clFinish, clWaitForEvents, and a blocking read, write or map
 *   WAIT_OVERLAPS   If set, that delay comes first, and the device works on meanwhile
 *   MISCOMPILES     Kernels whose names begin so are built to do nothing
 *   LOG             A file that gets a line for each thing that is slow on a phone; with LOG_WAITS, for waits too
 *
 * A kernel is compiled by clCreateKernel, and a binary holds only those that have been. A binary of another VERSION
 * ends the process. With one of the next two, the device's time is made up, and a kernel object computes only at its
 * first launch, so that it can be faster than the CPU under it:
 *
 *   LAUNCH_US       What each launch takes
 *   SPEED           And besides, its real time divided by this
 *   RAMP_MS         After 300 ms of idling, the clock is at a third until the device has worked so long
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* No function takes a float, so each passes its arguments on as words. A narrow one's upper half is undefined. */
typedef intptr_t word;
typedef word function(word, word, word, word, word, word, word, word, word, word, word, word, word, word);
#define WORDS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, word l, word m, word n
#define ALL a, b, c, d, e, f, g, h, i, j, k, l, m, n
#define PADDED(a, b, c, d, e, f, g, h, i, j, k, l, m, n, ...) \
    ((word)a, (word)b, (word)c, (word)d, (word)e, (word)f, g, h, i, j, k, l, m, n)
#define EXPANDED(...) PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
#define REAL(name, ...) real(#name) EXPANDED(__VA_ARGS__)
#define FORWARDED(name) \
    word name(WORDS) { return REAL(name, ALL); }

static function *real(const char *name) {
    static void *library;
    if (!library) library = dlopen(REAL_LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
    return (function *)dlsym(library, name);
}

#include "forwarded.h"

#ifdef AS_PIXEL /* whose functions are hidden until it is enabled */
static int is_enabled;
__attribute__((visibility("default"))) void enableOpenCL(void) { is_enabled = 1; }
__attribute__((visibility("default"))) void *loadOpenCLPointer(const char *name) { return is_enabled ? real(name) : NULL; }
#endif

#define TEXT(name, otherwise) (getenv("MOCK_CL_" #name) ?: otherwise)
#define NUMBER(name) atof(TEXT(name, "0"))
#define VERSION_TEXT TEXT(VERSION, "OpenCL 3.0 v1.g13p0-01eac0")

static void note(const char *format, ...) {
    FILE *file = fopen(TEXT(LOG, "/dev/null"), "ae");
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fputc('\n', file);
    fclose(file);
}

/* ---- Identity ---- */

static word answer(const void *value, size_t bytes, word room, word to, word size) {
    if (size) *(size_t *)size = bytes;
    if (to && (size_t)room < bytes) return -30;
    if (to) memcpy((void *)to, value, bytes);
    return 0;
}

#define SAY(text) answer(text, strlen(text) + 1, room, to, size)
#define GIVE(type, ...) answer((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), room, to, size)

word clGetDeviceInfo(word device, unsigned what, word room, word to, word size) {
    char extensions[1 << 13] = "";
    switch (what) {
    case 0x1000: return GIVE(uint64_t, 4); /* a GPU */
    case 0x1004: return GIVE(size_t, 256);
    case 0x1005: return GIVE(size_t, 256, 256, 256);
    case 0x100A: return GIVE(unsigned, 4);
    case 0x1023: return GIVE(uint64_t, 32768);
    case 0x1040: return GIVE(size_t, 65536);
    case 0x102B: return SAY(TEXT(NAME, "Mali-G610 r0p0"));
    case 0x102C: return SAY("ARM");
    case 0x102D: return SAY("3.0");
    case 0x102F: return SAY(VERSION_TEXT);
    case 0x1030:
        REAL(clGetDeviceInfo, device, what, sizeof extensions / 2, extensions);
        return SAY(strcat(strcat(extensions, " "), TEXT(EXTENSIONS, "")));
    }
    return REAL(clGetDeviceInfo, device, what, room, to, size);
}

word clCreateContext(const word *properties, word count, word devices, word notify, word data, word status) {
    for (; properties && *properties; properties += 2) note("property %#lx %#lx", properties[0], properties[1]);
    return REAL(clCreateContext, 0, count, devices, notify, data, status);
}

/* ---- Programs and kernels ---- */

/* A binary is the version, the names of the compiled kernels and the source, each ending in a zero. */
typedef struct object {
    word handle;
    char *source, *names; /* a program's compiled kernels, or a kernel's own name */
    int launches;
    double seconds;
    struct object *next;
} object;

static object *find(word handle) {
    static object *buckets[4096];
    object **place = &buckets[(size_t)handle / 64 % 4096];
    while (*place && (*place)->handle != handle) place = &(*place)->next;
    if (!*place) (*place = calloc(1, sizeof **place))->handle = handle;
    return *place;
}

static word new_program(word context, const char *source, size_t bytes, const char *names, word status) {
    word program = REAL(clCreateProgramWithSource, context, 1, &source, &bytes, status);
    find(program)->source = strndup(source, bytes);
    find(program)->names = strdup(names);
    return program;
}

word clCreateProgramWithSource(word context, word count, const char **texts, const size_t *bytes, word status) {
    note("source");
    return new_program(context, *texts, *bytes, " ", status);
}

word clCreateProgramWithBinary(word context, word count, word devices, const size_t *bytes, const char **binaries,
                               word each, word status) {
    if (strcmp(*binaries, VERSION_TEXT)) abort();
    const char *names = strchr(*binaries, 0) + 1, *source = strchr(names, 0) + 1;
    note("binary");
    return new_program(context, source, strlen(source), names, status);
}

word clGetProgramInfo(word program, unsigned what, word room, word to, word size) {
    const char *parts[] = {VERSION_TEXT, find(program)->names, find(program)->source};
    if (what == 0x1165) return GIVE(size_t, strlen(parts[0]) + strlen(parts[1]) + strlen(parts[2]) + 3);
    if (what != 0x1166) return REAL(clGetProgramInfo, program, what, room, to, size);
    char *next = *(char **)to;
    for (int part = 0; part < 3; part++) next = stpcpy(next, parts[part]) + 1;
    return 0;
}

word clCreateKernel(word program, const char *name, word status) {
    word kernel = REAL(clCreateKernel, program, name, status);
    char **names = &find(program)->names;
    if (!strstr(*names, name) && asprintf(names, "%s%s ", *names, name) > 0) note("compile %s", name);
    *find(kernel) = (object){kernel, .names = strdup(name), .next = find(kernel)->next};
    return kernel;
}

static size_t kernel_group(void) { return NUMBER(KERNEL_GROUP) ?: 256; }

word clGetKernelWorkGroupInfo(word kernel, word device, unsigned what, word room, word to, word size) {
    if (what == 0x11B0) return GIVE(size_t, kernel_group());
    return REAL(clGetKernelWorkGroupInfo, kernel, device, what, room, to, size);
}

/* ---- Time ---- */

static double busy_until, worked;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void sleep_until(double moment) {
    struct timespec time = {moment, 1e9 * (moment - (time_t)moment)};
    while (now() < moment) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
}

static word waited(function *call, WORDS) {
    double delay = 1e-6 * NUMBER(WAIT_US), before = TEXT(WAIT_OVERLAPS, NULL) ? delay : 0;
    if (TEXT(LOG_WAITS, NULL)) note("wait");
    sleep_until(now() + before);
    word result = call(ALL);
    sleep_until((busy_until > now() ? busy_until : now()) + delay - before);
    return result;
}

#define WAITING(name, blocks) \
    word name(WORDS) { return blocks ? waited(real(#name), ALL) : REAL(name, ALL); }
WAITING(clFinish, 1)
WAITING(clWaitForEvents, 1)
WAITING(clEnqueueReadBuffer, (unsigned)c)
WAITING(clEnqueueWriteBuffer, (unsigned)c)
WAITING(clEnqueueReadBufferRect, (unsigned)c)
WAITING(clEnqueueWriteBufferRect, (unsigned)c)
WAITING(clEnqueueMapBuffer, (unsigned)c)

/* The best of a few, measured once for each kernel and grid. */
static double real_seconds(word queue, word kernel, const size_t *global, const size_t *local) {
    size_t key = 0;
    for (const char *letter = find(kernel)->names; *letter; letter++) key = 31 * key + *letter;
    for (int axis = 0; axis < 3; axis++) key = 1009 * (1009 * key + global[axis]) + local[axis];
    object *known = find(key | 1);
    for (; known->launches < 5; known->launches++) {
        REAL(clFinish, queue);
        double start = now();
        REAL(clEnqueueNDRangeKernel, queue, kernel, 3, 0, global, local);
        REAL(clFinish, queue);
        if (!known->launches || now() - start < known->seconds) known->seconds = now() - start;
    }
    return known->seconds;
}

word clEnqueueNDRangeKernel(word queue, word kernel, word axes, word offset, const size_t *global, const size_t *local,
                            word count, word events, word event) {
    object *own = find(kernel);
    const char *wrong = TEXT(MISCOMPILES, NULL);
    if (local[0] * local[1] * local[2] > kernel_group()) return -54;
    if (wrong && !strncmp(own->names, wrong, strlen(wrong)) && !event) return 0;
    int is_made_up = NUMBER(LAUNCH_US) || NUMBER(SPEED), is_first = !own->launches++;
    if (is_first && NUMBER(SPEED)) own->seconds = real_seconds(queue, kernel, global, local) / NUMBER(SPEED);
    if (is_made_up) {
        if (now() > busy_until + 0.3) worked = 0;
        double seconds = (own->seconds + 1e-6 * NUMBER(LAUNCH_US)) * (1e3 * worked < NUMBER(RAMP_MS) ? 3 : 1);
        worked += seconds;
        busy_until = (busy_until > now() ? busy_until : now()) + seconds;
        if (!is_first && !event) return 0;
    }
    return REAL(clEnqueueNDRangeKernel, queue, kernel, axes, offset, global, local, count, events, event);
}
