/* Judges a result where it is, so that only a wrong one has to cross the link. */
#include <math.h>
#include <string.h>

#include "runner.h"

static float as_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Moved into a float's fields, a half lacks only the difference of the exponents' biases, 127 - 15. */
static float half_as_float(uint16_t bits) {
    uint32_t fields = (uint32_t)(bits & 0x7FFF) << 13;
    float size = (bits & 0x7C00) == 0x7C00 ? as_float(fields | 0x7F800000) : as_float(fields) * 0x1p112f;
    return bits >> 15 ? -size : size;
}

static int is_written(const expectation *expected, const void *buffer, int64_t at) {
    if (expected->half) return ((const uint16_t *)buffer)[at] != (uint16_t)expected->untouched;
    return ((const uint32_t *)buffer)[at] != expected->untouched;
}

/* `next` counts the values in the order of the axes. */
static int axis_meets(const expectation *expected, const void *buffer, int64_t at, size_t axis, size_t *next) {
    int64_t size = expected->runs[2 * axis], stride = expected->runs[2 * axis + 1];
    for (int64_t i = 0; i < size; i++, at += stride) {
        if (axis + 1 < expected->axes) {
            if (!axis_meets(expected, buffer, at, axis + 1, next)) return 0;
            continue;
        }
        float value = expected->half ? half_as_float(((const uint16_t *)buffer)[at]) : ((const float *)buffer)[at];
        float slack = as_float((uint32_t)expected->slack[*next] << 16) * expected->error_factor;
        float error = fabsf(value - expected->values[(*next)++]);
        if (!is_written(expected, buffer, at) || !(error <= slack || isnan(slack))) return 0;
    }
    return 1;
}

int meets(const expectation *expected, const void *buffer, size_t words) {
    size_t judged = 0, written = 0;
    for (size_t at = 0; at < words << expected->half; at++) written += is_written(expected, buffer, (int64_t)at);
    return axis_meets(expected, buffer, (int64_t)expected->offset, 0, &judged) && written == judged;
}
