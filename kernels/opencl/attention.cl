/* softmax(queries keys' gain + bias) values. A work-item has MR queries and NV vectors of their results, and meets KR keys
 * at a time. Each query keeps its largest score so far, the total of its weights and their sum of values, and a larger
 * score scales the last two down. SPLIT_K work-items (the third dimension of the group) share the keys of one query.
 */
#include "vector.h"

#define TILES CEIL_DIV(LENGTH, MR)
#define NR (NV * LANES)
#define PAST (COUNT - LENGTH) /* with CAUSAL, query i sees the keys up to i + PAST */
#define EACH_QUERY UNROLL for (int m = 0; m < MR; m++)
#define EACH_KEY UNROLL for (int j = 0; j < KR; j++)
#define EACH_VECTOR UNROLL for (int v = 0; v < NV; v++) if (c + v * LANES < WIDTH)
#define LANES_OF(v) (WIDTH % LANES ? LESSER(LANES, WIDTH - c - (v) * LANES) : LANES)
#define QUERY(m) LESSER(first + (m), LENGTH - 1)
#define KEY(j) LESSER(key + (j), COUNT - 1)

HELPER float sum_of_lanes(vec value) {
    float sum = 0.0f;
    UNROLL for (int l = 0; l < LANES; l++) sum += lane(value, l);
    return sum;
}

HELPER void run(ARGUMENTS) {
    idx tile = LESSER(ROW_ID, MATRICES * TILES - 1), matrix = tile / TILES, first = tile % TILES * MR;
    idx c = WIDTH <= NR ? 0 : LESSER(COLUMN_ID, CEIL_DIV(WIDTH, NR) - 1) * NR, part = get_local_id(2);
    int is_inside = ROW_ID < MATRICES * TILES && COLUMN_ID * NR < WIDTH;
    idx end = !is_inside ? 0 : CAUSAL ? QUERY(MR - 1) + 1 + PAST : COUNT;
    float largest[MR], totals[MR];
    vec sums[MR][NV];
    EACH_QUERY {
        largest[m] = -FLT_MAX, totals[m] = 0.0f;
        UNROLL for (int v = 0; v < NV; v++) sums[m][v] = ZERO;
    }
    for (idx key = part * KR; key < end; key += SPLIT_K * KR) {
        vec products[MR][KR];
        float weights[MR][KR];
        EACH_QUERY EACH_KEY products[m][j] = ZERO;
        for (idx k = 0; k + LANES <= DEPTH; k += LANES) {
            vec rows[MR];
            EACH_QUERY rows[m] = READ_QUERIES(QUERIES_AT(matrix) + QUERY(m) * QUERIES_ROW + k * QUERIES_STEP, LANES);
            EACH_KEY {
                vec column = READ_KEYS(KEYS_AT(matrix) + KEY(j) * KEYS_ROW + k * KEYS_STEP, LANES);
                EACH_QUERY products[m][j] += rows[m] * column;
            }
        }
        EACH_QUERY {
            float before = largest[m];
            EACH_KEY {
                float score = sum_of_lanes(products[m][j]);
                for (idx k = DEPTH / LANES * LANES; k < DEPTH; k++)
                    score += QUERIES_VALUE(QUERIES_AT(matrix) + QUERY(m) * QUERIES_ROW + k * QUERIES_STEP)
                             * KEYS_VALUE(KEYS_AT(matrix) + KEY(j) * KEYS_ROW + k * KEYS_STEP);
                float scale = GAIN_VALUE(GAIN_AT(matrix) + QUERY(m) * GAIN_ROW + KEY(j) * GAIN_STEP);
                score = scale == 0.0f ? 0.0f : score * scale;
                if (HAS_BIAS) score += BIAS_VALUE(BIAS_AT(matrix) + QUERY(m) * BIAS_ROW + KEY(j) * BIAS_STEP);
                weights[m][j] = key + j < (CAUSAL ? QUERY(m) + 1 + PAST : COUNT) ? score : -INFINITY;
                largest[m] = GREATER(weights[m][j], largest[m]);
            }
            float shrink = exp(before - largest[m]);
            totals[m] *= shrink;
            EACH_KEY totals[m] += weights[m][j] = exp(weights[m][j] - largest[m]);
            EACH_VECTOR sums[m][v] *= shrink;
        }
        EACH_KEY EACH_VECTOR {
            vec value = READ_VALUES(VALUES_AT(matrix) + KEY(j) * VALUES_ROW + (c + v * LANES) * VALUES_STEP, LANES_OF(v));
            EACH_QUERY sums[m][v] += weights[m][j] * value;
        }
    }
#if SPLIT_K > 1
    __local float *own = scratch + ((get_local_id(1) * get_local_size(0) + get_local_id(0)) * SPLIT_K + part) * (NR + 2);
    own[NR] = largest[0], own[NR + 1] = totals[0];
    EACH_VECTOR VSTORE(sums[0][v], own + v * LANES);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int other = 1; !part && other < SPLIT_K; other++) {
        __local const float *next = own + other * (NR + 2);
        float top = GREATER(next[NR], largest[0]), shrink = exp(largest[0] - top), share = exp(next[NR] - top);
        largest[0] = top, totals[0] = totals[0] * shrink + next[NR + 1] * share;
        EACH_VECTOR sums[0][v] = sums[0][v] * shrink + VLOAD(next + v * LANES) * share;
    }
#endif
    EACH_QUERY if (is_inside && !part && first + m < LENGTH) EACH_VECTOR {
        vec result = GUARDED && !(totals[m] > 0.0f) ? ZERO : sums[m][v] * (1.0f / totals[m]);
        STORE(result, matrix * LENGTH + first + m, c + v * LANES, LANES_OF(v));
    }
}
