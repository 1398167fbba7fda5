/* dist in one pass over its operands. Each of PARTS parts leaves a vector of doubles in `partials`; the LAST pass folds
 * those. Floats are summed only over RUN vectors, in CHAINS chains, so the error does not grow with the size.
 */
#include "vector.h"
#define BITS(value) ((mask)(value))
#include "../common/dist.h"

#define RUN 64
#define VECTORS CEIL_DIV((idx)WIDTH, LANES)
#define PARTIAL(part) (*(wide *)(partials + 32 * (part)))
typedef double wide __attribute__((vector_size(8 * LANES), aligned(4), may_alias));

HELPER void fold_into(ARGUMENTS, wide *total, const wide *other) {
    if (!LARGEST && !SMALLEST) *total += *other;
    else *total = __builtin_convertvector(FOLD(__builtin_convertvector(*total, vec), __builtin_convertvector(*other, vec)), wide);
}

/* Folds the vectors from `first` up to `end`, which count along the rows. */
HELPER void fold_part(ARGUMENTS, wide *total, idx first, idx end) {
    idx p = first / VECTORS, c = first % VECTORS * LANES;
    while (first < end) {
        vec chains[CHAINS];
        UNROLL for (int i = 0; i < CHAINS; i++) chains[i] = splat(NEUTRAL);
        idx left = LESSER(RUN, end - first);
        for (first += left; left;) {
            for (; left >= CHAINS && c + CHAINS * LANES <= WIDTH; left -= CHAINS, c += CHAINS * LANES)
                UNROLL for (int i = 0; i < CHAINS; i++) {
                    vec next = term(FORWARD, p, c + i * LANES, LANES);
                    chains[i] = FOLD(chains[i], next);
                }
            for (int i = 0; i < CHAINS && left && c < WIDTH; i++, left--, c += LANES) {
                vec next = term(FORWARD, p, c, LESSER(LANES, WIDTH - c));
                chains[0] = FOLD(chains[0], next);
            }
            if (c >= WIDTH) c = 0, p++;
        }
        UNROLL for (int i = 1; i < CHAINS; i++) chains[0] = FOLD(chains[0], chains[i]);
        wide sum = __builtin_convertvector(chains[0], wide);
        fold_into(FORWARD, total, &sum);
    }
}

HELPER void run(ARGUMENTS, int piece, int pieces) {
    for (idx part = share(PARTS, piece, pieces); !LAST && part < share(PARTS, piece + 1, pieces); part++) {
        wide total = __builtin_convertvector(splat(NEUTRAL), wide);
        fold_part(FORWARD, &total, share(ROWS * VECTORS, part, PARTS), share(ROWS * VECTORS, part + 1, PARTS));
        PARTIAL(part) = total;
    }
    if (!LAST) return;
    wide total = PARTIAL(0);
    for (int part = 1; part < PARTS; part++) fold_into(FORWARD, &total, &PARTIAL(part));
    vec result = __builtin_convertvector(total, vec);
    FOLD_LANES(FOLD, result)
    double sum = 0;
    for (int l = 0; l < LANES; l++) sum += total[l];
    finish(FORWARD, LARGEST || SMALLEST ? result : splat(sum));
}
