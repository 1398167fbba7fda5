/* The sum of one value from each of `count` neighbouring work-items, `apart` places apart in the group. The first of them
 * gets it. Every item of the group must call it.
 */
HELPER vec shared_sum(__local float *scratch, vec value, int count, int apart) {
    __local vec *own = (__local vec *)scratch + (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
    *own = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    if ((own - (__local vec *)scratch) / apart % count) return value;
    for (int other = 1; other < count; other++) value += own[other * apart];
    return value;
}
