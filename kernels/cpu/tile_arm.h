/* The tile of floats on 64-bit Arm, in an order that suits cores which cannot change it.
 *
 * A multiply-add takes its input from a lane, so each pixel holds a register, and one load of 64 bits serves two steps.
 * A Cortex-A55 issues such a load beside a multiply-add, but stops two cycles for one of 128 bits. Those bring the weights,
 * into a ring of at least two registers. So a tile takes MR * NV + MR + 2, and can reach MR / (MR + 2) of that core's peak.
 *
 * A register is loaded again as soon as its last use is past, which is some cycles before its next. Every statement is
 * pinned in place: left alone, compilers gather the loads and spill the sums.
 *
 * The including file defines TALLEST, the most that a tile's height can be, and FETCHES_AHEAD.
 */
typedef float two_terms __attribute__((vector_size(8)));

#define EACH_PIXEL UNROLL for (int m = 0; m < TALLEST; m++) if (m < height)
#define EACH_COLUMN UNROLL for (int v = 0; v < NV; v++) if (v < vectors)
#define SPARE_REGISTERS (32 - height * vectors - height)
#define ADVANCE(at, amount) __asm__ volatile("add %0, %0, %1" : "+r"(at) : "rI"((idx)(amount)))
#define NEXT_PLACE(at, table) __asm__ volatile("ldrsw %0, [%1, 4]!" : "=&r"(at), "+r"(table) : : "memory")
#define ADD_BY_LANE(sum, weights, terms, lane) \
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[" #lane "]" : "+w"(sum) : "w"(weights), "w"(terms))
#define LOAD_TERM(into, input, k) __asm__ volatile("ldr %s0, [%1, %2, lsl 2]" : "=w"(into) : "r"(input), "r"(k) : "memory")
#define LOAD_PAIR(into, input, k) __asm__ volatile("ldr %d0, [%1, %2, lsl 3]" : "=w"(into) : "r"(input), "r"(k) : "memory")

/* A tile's operands. Input k of a pixel is `step` after input k - 1, or where `table` says, if they are `listed`. The
 * weights of a step are `pitch` after those of the one before. */
typedef struct {
    const float *inputs[TALLEST];
    const int *table;
    idx step;
    const float *weights;
    idx pitch;
    const char *fetched; /* into L2, and `stride` further at each step */
    idx stride;
} factors_at;

/* What has been loaded ahead of its use. */
typedef struct {
    idx at; /* in pairs or in terms */
    two_terms pairs[TALLEST];
    float terms[TALLEST]; /* in their place, where a pixel's inputs are not adjacent */
    vec ring[2 * NV];
} loaded_ahead;

/* Its length divides the vectors of two steps, so that each of those keeps its register from turn to turn. */
#define RING (height >= 5 || SPARE_REGISTERS <= vectors ? 2 : SPARE_REGISTERS > 2 * vectors ? 2 * vectors : vectors)

HELPER vec weights_ahead(const factors_at *from, const int n, const int vectors) {
    vec value = load(from->weights + n / vectors * from->pitch + n % vectors * LANES, 1, LANES);
    PINNED(value);
    return value;
}

HELPER void load_pixel(loaded_ahead *held, const factors_at *from, const int m, const int adjacent) {
    if (adjacent) LOAD_PAIR(held->pairs[m], from->inputs[m], held->at);
    else LOAD_TERM(held->terms[m], from->inputs[m], held->at);
}

HELPER void fetch_ahead(factors_at *from) {
    if (!FETCHES_AHEAD) return;
    __asm__ volatile("prfm pldl2keep, [%0]" : : "r"(from->fetched));
    ADVANCE(from->fetched, from->stride);
}

/* For the end of an odd depth, and for a tile that leaves no register for each pixel. */
HELPER void one_step(vec sums[][NV], const int height, const int vectors, factors_at *from, idx at) {
    vec row[NV];
    float terms[TALLEST + 1];
    const int lead = height * vectors + vectors + 2 <= 32;
    if (lead) LOAD_TERM(terms[0], from->inputs[0], at);
    EACH_COLUMN row[v] = weights_ahead(from, v, vectors);
    fetch_ahead(from);
    EACH_PIXEL {
        if (m + lead < height) LOAD_TERM(terms[m + lead], from->inputs[m + lead], at);
        EACH_COLUMN ADD_BY_LANE(sums[m][v], row[v], terms[m], 0);
    }
    from->weights += from->pitch;
}

HELPER void two_steps(vec sums[][NV], const int height, const int vectors, factors_at *from, loaded_ahead *held,
                      const int listed, const int adjacent, const int is_last) {
    UNROLL for (int half = 0; half < 2; half++) EACH_COLUMN {
        const int n = half * vectors + v, loads_terms = half ? !is_last : !adjacent;
        EACH_PIXEL {
            if (!adjacent) ADD_BY_LANE(sums[m][v], held->ring[n % RING], held->terms[m], 0);
            else if (half) ADD_BY_LANE(sums[m][v], held->ring[n % RING], held->pairs[m], 1);
            else ADD_BY_LANE(sums[m][v], held->ring[n % RING], held->pairs[m], 0);
            if (loads_terms && v == 0 && m == 0) {
                if (listed) NEXT_PLACE(held->at, from->table);
                else ADVANCE(held->at, from->step);
            }
            if (v == 0 && m == height / 2) fetch_ahead(from);
            if (loads_terms && v == vectors - 1) load_pixel(held, from, m, adjacent);
        }
        if (!is_last || n + RING < 2 * vectors) held->ring[n % RING] = weights_ahead(from, n + RING, vectors);
    }
    from->weights += 2 * from->pitch;
}

/* Nothing is read beyond the depth. */
HELPER void add_steps(vec sums[][NV], const int height, const int vectors, factors_at *from, idx depth, const int listed) {
    const int *const table = from->table;
    const idx step = from->step, even = SPARE_REGISTERS >= 2 ? depth & -2 : 0;
    const int adjacent = !listed && __builtin_constant_p(step) && step == 1;
    if (even) {
        loaded_ahead held;
        held.at = listed ? *table : 0;
        EACH_PIXEL load_pixel(&held, from, m, adjacent);
        UNROLL for (int n = 0; n < 2 * NV; n++) if (n < RING) held.ring[n] = weights_ahead(from, n, vectors);
        ROLLED for (idx left = even - 2; left; left -= 2) two_steps(sums, height, vectors, from, &held, listed, adjacent, 0);
        two_steps(sums, height, vectors, from, &held, listed, adjacent, 1);
    }
    ROLLED for (idx k = even; k < depth; k++) one_step(sums, height, vectors, from, listed ? table[k] : k * step);
}
