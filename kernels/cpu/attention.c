/* softmax(queries keys' gain + bias) values, KC keys at a time. Each query keeps its largest score so far, the total of
 * its weights and their sum of values. A block that has a larger score scales the last two down.
 *
 * Vectors run along the queries, so a tile of NR of them is turned once, and keys and values are broadcast from where
 * they lie. The softmax then needs no sum across lanes. Up to FEW queries would not fill a vector, and go row by row
 * with vectors along the keys' and the values' columns.
 *
 *   MR, NV    the register tile: keys, or columns of the values, by vectors of queries
 *   PREFETCH  fetch the next tile's keys and this one's values
 */
#include "vector.h"

#define NR (NV * LANES)
#define FEW 4
#define TALL 8 /* the tile's height for a single vector of queries */
#define TOGETHER 4
#define SPARE_ROWS 16
#define LOWEST -3.40282347e38f
#define PAST (COUNT - LENGTH) /* with CAUSAL, query i sees the keys up to i + PAST */
#define PADDED(size) (CEIL_DIV(size, LANES) * LANES)
#define LANE_NUMBER(l) (l)
#define NUMBERS ((vec){EACH_LANE(LANE_NUMBER)})
#define EACH_VECTOR UNROLL for (int v = 0; v < vectors; v++)
#define EACH_SUM UNROLL for (int m = 0; m < height; m++) EACH_VECTOR
#define IN(array, row) (*(vec *)((array) + (row) * NR + v * LANES))

/* e^x for x <= 0, as 2^n 2^r, a step at a time for several vectors. It reaches 0 at -87.7. */
HELPER void weigh(vec x[], const int count) {
    const float factors[] = {9.67151265e-3f, 5.55073374e-2f, 0.240222421f, 0.693146978f, 1.0f};
    vec whole[TOGETHER], rest[TOGETHER];
#define EACH_WEIGHT(step) UNROLL for (int i = 0; i < count; i++) { step; IN_ORDER(x[i]); }
    EACH_WEIGHT(x[i] = vmax(splat(-88.0f), x[i]))
    EACH_WEIGHT(whole[i] = x[i] * 1.44269504f + 12583039.0f; IN_ORDER(whole[i]))
    EACH_WEIGHT(x[i] = rest[i] = x[i] * 1.44269504f - (whole[i] - 12583039.0f))
    UNROLL for (int k = 0; k < 5; k++) EACH_WEIGHT(x[i] = (k ? x[i] : splat(1.32647272e-3f)) * rest[i] + factors[k])
    EACH_WEIGHT(x[i] *= (vec)((mask)whole[i] << 23))
}

HELPER vec weight(vec x) {
    weigh(&x, 1);
    return x;
}

HELPER vec gained(vec product, vec gain) { return choose(gain == 0.0f, ZERO, product * gain); }

/* to[c][r] = from[r][c]. The last row fills up the last vector. */
OUTLINED void turn(float *to, idx to_row, const float *from, idx row, idx step, idx rows, idx columns) {
    for (idx r = 0; r < rows; r += LANES) {
        const float *lines[LANES];
        UNROLL for (int l = 0; l < LANES; l++) lines[l] = from + LESSER(r + l, rows - 1) * row;
        if (step != 1 || columns < LANES) {
#define OF_LINE(l) lines[l][c * step]
            for (idx c = 0; c < columns; c++) *(vec *)(to + c * to_row + r) = (vec){EACH_LANE(OF_LINE)};
            continue;
        }
        for (idx next = 0; next < columns; next += LANES) {
            idx c = LESSER(next, columns - LANES);
            vec square[LANES], zipped[LANES];
            UNROLL for (int l = 0; l < LANES; l++) square[l] = load(lines[l] + c, 1, LANES);
            UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
                UNROLL for (int l = 0; l < LANES / 2; l++) {
                    zipped[2 * l] = zip_low(square[l], square[l + LANES / 2]);
                    zipped[2 * l + 1] = zip_high(square[l], square[l + LANES / 2]);
                }
                UNROLL for (int l = 0; l < LANES; l++) square[l] = zipped[l];
            }
            UNROLL for (int l = 0; l < LANES; l++) *(vec *)(to + (c + l) * to_row + r) = square[l];
        }
    }
}

HELPER void finish(ARGUMENTS, idx p, const float *sums, float total) {
    mask is_void = (mask){0} - (GUARDED && !(total > 0.0f));
    vec scale = splat(1.0f / total);
#define RESULT(c) choose(is_void, ZERO, *(const vec *)(sums + (c)) * scale)
    for (idx c = 0; c + LANES <= WIDTH; c += LANES) STORE(RESULT(c), p, c, LANES);
    if (WIDTH % LANES) STORE(RESULT(WIDTH / LANES * LANES), p, WIDTH / LANES * LANES, WIDTH % LANES);
}

#ifdef __aarch64__
#define TALLEST TALL
#define FETCHES_AHEAD 0
#include "tile_arm.h"
#endif

/* The sums over k of matrix[m][k] times row k of the panel. */
HELPER void multiply(vec sums[TALL][NV], const int height, const int vectors, const float *matrix, idx row, idx step,
                     const float *panel, idx depth) {
    EACH_SUM sums[m][v] = ZERO;
#ifdef __aarch64__
    factors_at from = {.step = step, .weights = panel, .pitch = NR};
    EACH_PIXEL from.inputs[m] = matrix + m * row;
    add_steps(sums, height, vectors, &from, depth, 0);
#else
    ROLLED for (const float *end = panel + depth * NR; panel < end; panel += NR, matrix += step) {
        vec line[NV];
        EACH_VECTOR line[v] = IN(panel, 0);
        EACH_SUM sums[m][v] += splat(matrix[m * row]) * line[v];
    }
#endif
}

HELPER void fetch(const float *line, idx floats) {
    UNROLL_FEW for (idx at = 0; at < floats; at += 16) __builtin_prefetch(line + at);
}

/* Whether a block's bias leaves every query a weight of 0, after the scores that it has seen. */
HELPER int is_hidden(const float *biases, idx count, const vec largest[NV], const int vectors) {
    mask shows = {0};
    EACH_VECTOR shows |= ~(largest[v] > -1e20f);
    for (idx j = 0; j < count && !any_lane(shows); j++) EACH_VECTOR shows |= ~(IN(biases, j) < -1e30f);
    return !any_lane(shows);
}

/* `scores` holds their biases until then. */
HELPER void tile_of_scores(ARGUMENTS, const float *own_keys, const float *own_values, float *scores, const float *gains,
                           vec largest[NV], const int height, const int vectors) {
    UNROLL for (int m = 0; m < height && PREFETCH; m++) {
        if (KEYS_STEP == 1) fetch(own_keys + (height + m) * KEYS_ROW, DEPTH);
        if (VALUES_STEP == 1) fetch(own_values + m * VALUES_ROW, WIDTH);
    }
    vec sums[TALL][NV];
    multiply(sums, height, vectors, own_keys, KEYS_ROW, KEYS_STEP, scratch, DEPTH);
    EACH_SUM {
        if (GAIN_VARIES) sums[m][v] = gained(sums[m][v], IN(gains, m));
        IN(scores, m) = sums[m][v] = HAS_BIAS || CAUSAL ? sums[m][v] + IN(scores, m) : sums[m][v];
    }
    EACH_VECTOR {
        UNROLL for (int m = 1; m < height; m++) sums[0][v] = vmax(sums[m][v], sums[0][v]);
        largest[v] = vmax(sums[0][v], largest[v]);
    }
}

HELPER void tile_of_results(ARGUMENTS, const float *own_values, const float *weights, idx count, float *results,
                            const vec shrink[NV], const int height, const int vectors) {
    vec sums[TALL][NV];
    multiply(sums, height, vectors, own_values, VALUES_STEP, VALUES_ROW, weights, count);
    EACH_SUM IN(results, m) = IN(results, m) * shrink[v] + sums[m][v];
}

HELPER void tile_of_queries(ARGUMENTS, idx matrix, idx first, const int height, const int vectors) {
    float *panel = scratch, *results = panel + DEPTH * NR, *scores = results + (WIDTH + SPARE_ROWS) * NR;
    float *gains = scores + (KC + SPARE_ROWS) * NR, *turned = gains + (KC + SPARE_ROWS) * NR;
    const float *own_gain = gain + GAIN_AT(matrix) + first * GAIN_ROW, *own_bias = bias + BIAS_AT(matrix) + first * BIAS_ROW;
    idx rows = LESSER(vectors * LANES, LENGTH - first), end = CAUSAL ? first + rows + PAST : COUNT;
    vec largest[NV], totals[NV];
    turn(panel, NR, queries + QUERIES_AT(matrix) + first * QUERIES_ROW, QUERIES_ROW, QUERIES_STEP, rows, DEPTH);
    if (!GAIN_VARIES)
        for (idx k = 0; k < DEPTH; k++) EACH_VECTOR IN(panel, k) *= *own_gain;
    for (idx c = 0; c < WIDTH; c++) EACH_VECTOR IN(results, c) = ZERO;
    EACH_VECTOR largest[v] = splat(LOWEST), totals[v] = ZERO;

    for (idx key = 0; key < end; key += KC) {
        idx count = LESSER(KC, end - key);
        const float *own_keys = keys + KEYS_AT(matrix) + key * KEYS_ROW, *own_values = values + VALUES_AT(matrix) + key * VALUES_ROW;
        if (HAS_BIAS && BIAS_ROW) turn(scores, NR, own_bias + key * BIAS_STEP, BIAS_ROW, BIAS_STEP, rows, count);
        else if (HAS_BIAS || CAUSAL)
            for (idx j = 0; j < count; j++) EACH_VECTOR IN(scores, j) = HAS_BIAS ? splat(own_bias[(key + j) * BIAS_STEP]) : ZERO;
        for (idx j = GREATER(first + PAST + 1 - key, 0); CAUSAL && j < count; j++)
            EACH_VECTOR IN(scores, j) = choose(NUMBERS < (float)(key + j - PAST - first - v * LANES), splat(-INFINITY), IN(scores, j));
        if (HAS_BIAS && is_hidden(scores, count, largest, vectors)) continue;
        if (GAIN_VARIES) turn(gains, NR, own_gain + key * GAIN_STEP, GAIN_ROW, GAIN_STEP, rows, count);

        vec before[NV], shrink[NV];
        EACH_VECTOR before[v] = largest[v];
#define OF_KEY(j) own_keys + (j) * KEYS_ROW, own_values + (j) * VALUES_ROW, scores + (j) * NR, gains + (j) * NR
        for (idx j = 0; j + height <= count; j += height) tile_of_scores(FORWARD, OF_KEY(j), largest, height, vectors);
        for (idx j = count / height * height; j < count; j++) tile_of_scores(FORWARD, OF_KEY(j), largest, 1, vectors);

        UNROLL for (int i = 0; i < TOGETHER - 1; i++) EACH_VECTOR IN(scores, count + i) = splat(-INFINITY);
        ROLLED for (int v = 0; v < vectors; v++) {
            vec weights[TOGETHER], added = ZERO;
            for (idx j = 0; j < count; j += TOGETHER) {
                UNROLL for (int i = 0; i < TOGETHER; i++) weights[i] = IN(scores, j + i) - largest[v];
                weigh(weights, TOGETHER);
                UNROLL for (int i = 0; i < TOGETHER; i++) added += IN(scores, j + i) = weights[i];
            }
            shrink[v] = weight(before[v] - largest[v]), totals[v] = totals[v] * shrink[v] + added;
        }

#define OF_COLUMN(c) own_values + (c) * VALUES_STEP, scores, count, results + (c) * NR
        for (idx c = 0; c + height <= WIDTH; c += height) tile_of_results(FORWARD, OF_COLUMN(c), shrink, height, vectors);
        for (idx c = WIDTH / height * height; c < WIDTH; c++) tile_of_results(FORWARD, OF_COLUMN(c), shrink, 1, vectors);
    }

    turn(turned, PADDED(WIDTH), results, NR, 1, WIDTH, vectors * LANES);
    EACH_VECTOR IN(scores, 0) = totals[v];
    for (idx r = 0; r < rows; r++) finish(FORWARD, matrix * LENGTH + first + r, turned + r * PADDED(WIDTH), scores[r]);
}

/* Lane l is the sum of the lanes of vector l. */
HELPER vec sums_of_lanes(vec each[LANES]) {
    UNROLL for (int round = 1; round <= __builtin_ctz(LANES); round++)
        UNROLL for (int l = 0; l < LANES >> round; l++)
            each[l] = zip_low(each[l], each[l + (LANES >> round)]) + zip_high(each[l], each[l + (LANES >> round)]);
    return each[0];
}

#define ROW_VECTORS (__builtin_constant_p(WIDTH) ? 8 : 1)

HELPER void add_values(ARGUMENTS, float *results, idx at, const float *weights, idx count, float shrink, const int columns) {
    vec sums[8];
#define EACH_COLUMN UNROLL for (int v = 0; v < ROW_VECTORS; v++) if (v * LANES < columns)
    EACH_COLUMN sums[v] = ZERO;
    for (idx j = 0; j < count; j++)
        EACH_COLUMN sums[v] += weights[j] * READ_VALUES(at + j * VALUES_ROW + v * LANES * VALUES_STEP, LESSER(LANES, columns - v * LANES));
    EACH_COLUMN IN(results, 0) = IN(results, 0) * shrink + sums[v];
}

/* One query meets `count` keys from `key` on. */
HELPER void row_of_scores(ARGUMENTS, idx p, idx key, idx count, float *results, float *largest, float *total) {
    idx matrix = p / LENGTH, row = p % LENGTH, query = QUERIES_AT(matrix) + row * QUERIES_ROW;
    idx gain_at = GAIN_AT(matrix) + row * GAIN_ROW, bias_at = BIAS_AT(matrix) + row * BIAS_ROW;
    idx keys_at = KEYS_AT(matrix) + key * KEYS_ROW, values_at = VALUES_AT(matrix) + key * VALUES_ROW;
    vec *scores = (vec *)scratch, top = splat(*largest), added = ZERO;
    for (idx j = 0; j < count; j += LANES) {
        int n = LESSER(LANES, count - j);
        vec products[LANES];
        UNROLL for (int l = 0; l < LANES; l++) {
            idx at = keys_at + (j + LESSER(l, n - 1)) * KEYS_ROW, whole = DEPTH / LANES * LANES;
            if (PREFETCH && KEYS_STEP == 1) fetch(keys + at + 2 * LANES * KEYS_ROW, DEPTH);
            if (PREFETCH && VALUES_STEP == 1) fetch(values + values_at + (j + l) * VALUES_ROW, WIDTH);
#define TERMS(k, n) READ_QUERIES(query + (k) * QUERIES_STEP, n) * READ_KEYS(at + (k) * KEYS_STEP, n)
            products[l] = DEPTH % LANES ? choose(NUMBERS < (float)(DEPTH % LANES), TERMS(whole, DEPTH % LANES), ZERO) : ZERO;
            for (idx k = 0; k < whole; k += LANES) products[l] += TERMS(k, LANES);
        }
        vec score = gained(sums_of_lanes(products), READ_GAIN(gain_at + (key + j) * GAIN_STEP, n));
        if (HAS_BIAS) score += READ_BIAS(bias_at + (key + j) * BIAS_STEP, n);
        top = vmax(scores[j / LANES] = choose(NUMBERS < (float)n, score, splat(-INFINITY)), top);
    }
    float before = *largest;
    for (int l = 0; l < LANES; l++) *largest = GREATER(top[l], *largest);
    for (idx j = 0; j < count; j += LANES) added += scores[j / LANES] = weight(scores[j / LANES] - *largest);
    float shrink = weight(splat(before - *largest))[0];
    *total *= shrink;
    for (int l = 0; l < LANES; l++) *total += added[l];
    const idx run = ROW_VECTORS * LANES, whole = WIDTH / run * run;
    for (idx c = 0; c < whole; c += run) add_values(FORWARD, results + c, values_at + c * VALUES_STEP, scratch, count, shrink, run);
    if (WIDTH % run) add_values(FORWARD, results + whole, values_at + whole * VALUES_STEP, scratch, count, shrink, WIDTH % run);
}

/* Neighbouring rows take each block in turn, since they often have the same keys. */
HELPER void few_queries(ARGUMENTS, idx first, idx rows) {
    float *results = scratch + PADDED(KC), largest[FEW], totals[FEW];
    for (idx r = 0; r < rows; r++) largest[r] = LOWEST, totals[r] = 0.0f;
    for (idx c = 0; c < rows * PADDED(WIDTH); c += LANES) *(vec *)(results + c) = ZERO;
    for (idx key = 0; key < COUNT; key += KC)
        for (idx r = 0; r < rows; r++) {
            idx count = LESSER(KC, (CAUSAL ? (first + r) % LENGTH + 1 + PAST : COUNT) - key);
            if (count > 0) row_of_scores(FORWARD, first + r, key, count, results + r * PADDED(WIDTH), largest + r, totals + r);
        }
    for (idx r = 0; r < rows; r++) finish(FORWARD, first + r, results + r * PADDED(WIDTH), totals[r]);
}

HELPER void run(ARGUMENTS, int piece, int pieces) {
    idx each = LENGTH <= FEW ? LENGTH : CEIL_DIV(LENGTH, LANES), end = share(MATRICES * each, piece + 1, pieces);
    for (idx job = share(MATRICES * each, piece, pieces); job < end;)
        if (LENGTH <= FEW) {
            few_queries(FORWARD, job, LESSER(FEW, end - job));
            job += FEW;
        } else if (LESSER(end - job, each - job % each) >= NV) {
            tile_of_queries(FORWARD, job / each, job % each * LANES, MR, NV);
            job += NV;
        } else {
            tile_of_queries(FORWARD, job / each, job % each * LANES, TALL, 1);
            job++;
        }
}
