/* The runner: the runtime behind a pipe, for tuning a device that has no Python. `autotune/remote` is the other end.
 *
 * The host sends requests to numbered workers. A worker is a process of its own, so a candidate that crashes or hangs
 * takes nothing else with it. Both ends are little-endian.
 */
#ifndef AUTOTUNE_RUNNER_H
#define AUTOTUNE_RUNNER_H

#include "../runtime/runtime.h"

enum { MAGIC = 0x7E4A9C01, WORKERS = 8 };

/* From the host: a sign of life, commands for a worker, or the order to end one. */
enum { BEAT, REQUEST, STOP };
/* To the host, besides BEAT. FAILED carries a message, and CRASHED and EXITED have a `detail`. */
enum { DONE = 1, FAILED, CRASHED, EXITED, HUNG };

typedef struct {
    uint32_t magic, kind, worker, serial;
    double seconds; /* a request's deadline, or the time that it took */
    int64_t detail;
    uint64_t bytes; /* that follow */
} frame;

typedef struct {
    char *data;
    size_t bytes, capacity;
} growing;

/* Returns room for `bytes` more. A worker that is out of memory ends. */
void *grow(growing *buffer, size_t bytes);

/* Executes a request's commands in order, and appends what each returns, after its length. Stops at a failure. */
int execute_commands(char *request, size_t bytes, growing *reply);

/* Maps a shared library of kernels, and finds each of `names`, which are separated by zeros. */
int load_kernels(const char *library, const char *names, int count, at_code *codes);

/* A correct result, which lies in its buffer at `offset`, with `axes` pairs of size and stride. */
typedef struct {
    size_t offset, axes;
    const int64_t *runs;
    const float *values;
    const uint16_t *slack; /* the upper halves of floats; NaN where a value is not judged */
    float error_factor;
    uint32_t untouched; /* a word of the buffer before the run */
    int half;           /* whether it holds halves */
} expectation;

/* Whether every value is written and right, and nothing else in the buffer has changed. */
int meets(const expectation *expected, const void *buffer, size_t words);

#endif
