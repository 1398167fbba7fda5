/* A sparse row times one vector of a dense matrix's columns: the entries from `first` up to `end`, `step` apart. */
#include "vector.h"

HELPER vec row_sum(__global const float *values, __global const int *indices, idx first, idx end, idx step,
                   __global const float *dense, idx row_floats, int n) {
    vec sum = ZERO;
    if (n >= LANES)
        for (idx entry = first; entry < end; entry += step) sum += values[entry] * VLOAD(dense + indices[entry] * row_floats);
    else
        for (idx entry = first; entry < end; entry += step) sum += values[entry] * load(dense + indices[entry] * row_floats, 1, n);
    return sum;
}
