/* SPLIT_K work-items, the third dimension of a group, share the values of one row, as reduction.h lays them out. Each
 * takes every SPLIT_K-th vector, and then they fold what they have: by SUBGROUP operations where the group has only that
 * one row and the compiler has them, and otherwise in local memory.
 *
 * Work-items outside the grid repeat its last row, since all must reach the barriers.
 */
#define PART (idx) get_local_id(2)
#define OWN_ROW LESSER(ROW_ID, ROWS - 1)
#define OWN_COLUMN COLUMN_OF(LESSER(COLUMN_ID, VECTORS - 1))
#define IS_INSIDE (ROW_ID < ROWS && COLUMN_ID < VECTORS)

/* Step s is a vector of term TERM_OF(s), from column AT_OF(s), with LANES_OF(s) lanes. */
#define STEPS (ROUNDS * CHUNKS)
#define TERM_OF(s) (ALONG_FOLDED ? (ROUNDS > 1 ? (idx)((unsigned)(s) / CHUNKS) : 0) : (s))
#define AT_OF(s) (ALONG_FOLDED ? ((s) - TERM_OF(s) * CHUNKS) * LANES : c)
#define LANES_OF(s) (!ALONG_FOLDED ? USED : WIDTH % LANES ? LESSER(LANES, WIDTH - AT_OF(s)) : LANES)
#define READ_STEP(s) READ_X(X_AT(p) + ROUND_AT(TERM_OF(s)) + AT_OF(s) * X_STEP, LANES_OF(s))
#define MASKED(value, neutral) (ALONG_FOLDED && WIDTH % LANES ? first_lanes(value, LANES_OF(s), neutral) : (value))
#define STORE_STEP(value) STORE(value, p * ROUNDS + TERM_OF(s), AT_OF(s), LANES_OF(s))

/* Runs a statement for each of the work-item's steps s. Its KEPT_STEPS values stay in registers, if they are so few. */
#if KEPT_STEPS
#define EACH_STEP(statement)                                   \
    UNROLL for (int i = 0; i < KEPT_STEPS; i++) {              \
        const idx s = PART + i * SPLIT_K;                      \
        if (i < STEPS / SPLIT_K || s < STEPS) { statement; }   \
    }
#define READ_ALL vec kept[KEPT_STEPS]; EACH_STEP(kept[i] = READ_STEP(s))
#define STEP_VALUE kept[i]
#define SUM_STEPS(total, term) EACH_STEP(total += MASKED(term, 0.0f))
#else
#define EACH_STEP(statement) for (idx s = PART; s < STEPS; s += SPLIT_K) { statement; }
#define READ_ALL
#define STEP_VALUE READ_STEP(s)
/* Restarting a long sum keeps it accurate. */
#define SUM_STEPS(total, term)                                                                           \
    for (idx start = PART; start < STEPS; start += 256 * SPLIT_K) {                                      \
        vec recent = ZERO;                                                                               \
        for (idx s = start; s < LESSER(start + 256 * SPLIT_K, STEPS); s += SPLIT_K) recent += MASKED(term, 0.0f); \
        total += recent;                                                                                 \
    }
#endif

#if SUBGROUP && (defined(cl_intel_subgroups) || defined(cl_khr_subgroups) || defined(__opencl_c_subgroups))
#define HAS_SUBGROUPS 1
#ifdef cl_khr_subgroups
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif
#endif

#define BY_SUM 0
#define BY_MAXIMUM 1
#define BY_MINIMUM 2
HELPER vec folded(vec a, vec b, const int by) { return by == BY_SUM ? a + b : by == BY_MAXIMUM ? op_max(a, b) : op_min(a, b); }
#define FOLD_BY(a, b) folded(a, b, by)

/* Every work-item of the group must call it, and gets the fold of all that share its row. */
HELPER vec group_fold(ARGUMENTS, vec value, const int by) {
    FOLD_LANES(FOLD_BY, value)
#if SPLIT_K == 1
    return value;
#elif defined(HAS_SUBGROUPS)
    const float own = lane(value, 0);
    /* A subgroup's maximum and minimum drop NaN. */
    const float extreme = by == BY_SUM ? 0.0f : by == BY_MAXIMUM ? sub_group_reduce_max(own) : sub_group_reduce_min(own);
    const float whole = extreme + sub_group_reduce_add(by == BY_SUM || own != own ? own : 0.0f);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_sub_group_local_id() == 0) scratch[get_sub_group_id()] = whole;
    barrier(CLK_LOCAL_MEM_FENCE);
    value = splat(scratch[0]);
    for (uint other = 1; other < get_num_sub_groups(); other++) value = FOLD_BY(value, splat(scratch[other]));
    return value;
#else
#if ALONG_FOLDED
#define SHARED(part) scratch[(part) * GROUP_ROWS * GROUP_COLUMNS + place]
#define SHARE(part) SHARED(part) = lane(value, 0)
#else
#define SHARED(part) ((__local vec *)scratch)[(part) * GROUP_ROWS * GROUP_COLUMNS + place]
#define SHARE(part) SHARED(part) = value
#endif
    const idx place = get_local_id(1) * GROUP_COLUMNS + get_local_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    SHARE(PART);
    barrier(CLK_LOCAL_MEM_FENCE);
    /* Two levels need fewer barriers than a tree does. */
    if (SPLIT_K > 8) {
        if (PART < 8) {
            for (idx other = PART + 8; other < SPLIT_K; other += 8) value = FOLD_BY(value, (vec)(SHARED(other)));
            SHARE(PART);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    value = (vec)(SHARED(0));
    for (int other = 1; other < LESSER(SPLIT_K, 8); other++) value = FOLD_BY(value, (vec)(SHARED(other)));
    return value;
#endif
}
