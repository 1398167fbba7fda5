/* One step of an LSTM, a GRU or a plain RNN, for one vector of hidden units.
 *
 * `scratch` holds four rows of PADDED_HIDDEN: the hidden state of even steps and of odd ones, the cell (a GRU's update
 * gate), and a GRU's state after reset. A GRU that resets before its product (RESETS_FIRST) takes two passes a step:
 * the first multiplies the state for two gates, and the second the reset state for the third.
 */
#define STATE(step) (scratch + (step) % 2 * PADDED_HIDDEN)
#define CELL (scratch + 2 * PADDED_HIDDEN)
#define RESET_STATE (scratch + 3 * PADDED_HIDDEN)
#define IN_PASS(g, pass) ((g) < GATES && (!RESETS_FIRST || ((g) == 2) == (pass)))
#define ROW_OF(job, step) (((job) / BATCH == BACKWARD ? STEPS - 1 - (step) : (step)) * BATCH + (job) % BATCH)

HELPER void begin_unit(ARGUMENTS, idx job, idx u) {
    STATE(0)[u] = u < HIDDEN ? STATES_VALUE(STATES_AT(job) + u * STATES_STEP) : 0.0f;
    CELL[u] = GATES == 4 && u < HIDDEN ? STATES_VALUE(STATES_AT(DIRECTIONS * BATCH + job) + u * STATES_STEP) : 0.0f;
}

/* `sums` are the recurrent products of the gates in this pass, for the n units from u on. */
HELPER void advance(ARGUMENTS, const vec sums[4], const int pass, idx job, idx step, idx u, int n) {
    idx direction = job / BATCH, p = ROW_OF(job, step);
#define INPUT(g) READ_X(X_AT(p) + ((direction * GATES + (g)) * HIDDEN + u) * X_STEP, n)
#ifdef NARROW_WEIGHTS
    vec scaled[4];
    UNROLL for (int g = 0; g < 4; g++) scaled[g] = sums[g] * READ_SCALES(SCALES_AT(direction) + (g * HIDDEN + u) * SCALES_STEP, n);
    sums = scaled;
#endif
#define GATE(g) op_sigmoid(INPUT(g) + sums[g])
    vec out;
    if (GATES == 4) {
        vec cell = GATE(1) * LOAD_PRIVATE(CELL + u) + GATE(0) * vtanh(INPUT(2) + sums[2]);
        out = GATE(3) * vtanh(cell);
        STORE_PRIVATE(cell, CELL + u);
        if (CELLS) STORE(cell, p, (DIRECTIONS + direction) * HIDDEN + u, n);
    } else if (GATES == 3) {
        vec h = LOAD_PRIVATE(STATE(step) + u);
        if (RESETS_FIRST && !pass) {
            STORE_PRIVATE(GATE(0) * h, RESET_STATE + u);
            STORE_PRIVATE(GATE(1), CELL + u);
            return;
        }
        vec inner = sums[2] + load(bias + direction * HIDDEN + u, 1, n);
        vec fresh = vtanh(INPUT(2) + (RESETS_FIRST ? inner : GATE(0) * inner));
        out = fresh + (RESETS_FIRST ? LOAD_PRIVATE(CELL + u) : GATE(1)) * (h - fresh);
    } else {
        out = RELU ? op_relu(INPUT(0) + sums[0]) : vtanh(INPUT(0) + sums[0]);
    }
    STORE_PRIVATE(out, STATE(step + 1) + u);
    STORE(out, p, direction * HIDDEN + u, n);
}
