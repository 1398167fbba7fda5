/* Times candidates in alternation, so that a drifting machine slows them all alike. */
#include <time.h>

#include "runtime.h"

double at_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int at_probe_plans(at_plan *const *plans, int count, int tries, double sample_seconds, double *seconds, int *repeats) {
    /* One run of up to `longest_stall` may have been held up, as by a driver that was still loading the kernel. */
    const double long_enough = 0.01, longest_stall = 0.05, most_repeats = 1000;
    for (int i = 0; i < count; i++) {
        repeats[i] = 1;
        for (int try = 0; try < tries && (!try || seconds[i] <= (try == 1 ? longest_stall : long_enough)); try++) {
            double taken = at_plan_time(plans[i], repeats[i]);
            if (taken < 0) return -1;
            if (!try || taken < seconds[i]) seconds[i] = taken;
            int needs_most = seconds[i] * most_repeats <= sample_seconds;
            repeats[i] = (int)(needs_most ? most_repeats : sample_seconds / seconds[i] + 1);
        }
    }
    return 0;
}

int at_time_plans(at_plan *const *plans, const int *repeats, int count, int rounds, double *seconds) {
    for (int round = 0; round < rounds; round++)
        for (int visit = 0; visit < count; visit++) {
            int i = (visit + round) % count;
            if (repeats[i] && at_plan_time(plans[i], 1) < 0) return -1;
            if ((seconds[round * count + i] = at_plan_time(plans[i], repeats[i] ? repeats[i] : 1)) < 0) return -1;
        }
    return 0;
}
