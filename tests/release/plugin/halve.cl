__kernel void halve(__global float *y, __global const float *x, int n, float by, __local float *staged) {
    int i = get_global_id(0), own = get_local_id(0);
    if (i >= n) return;
    staged[own] = x[i] / by;
    y[i] += staged[own];
}
