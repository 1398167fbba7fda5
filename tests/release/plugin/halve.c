void halve(float *y, const float *x, int n, int twice, float by, int first, int last) {
    for (int i = first; i < last; i++) y[i] = x[i] / by * (twice == 2 * n && STEP > 0);
}
