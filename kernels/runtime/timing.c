/* Times candidates in alternation, so that a drifting machine slows them all alike. */
#include <time.h>

#include "runtime.h"

double at_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int at_time_plans(at_plan *const *plans, const int *repeats, int count, int rounds, double *seconds) {
    for (int round = 0; round < rounds; round++)
        for (int visit = 0; visit < count; visit++) {
            int i = (visit + round) % count;
            if (at_plan_time(plans[i], 1) < 0) return -1;
            if ((seconds[round * count + i] = at_plan_time(plans[i], repeats[i])) < 0) return -1;
        }
    return 0;
}
