/* Compares a plan's outputs with a CPU plan's, on made-up inputs. Some drivers' compilers make wrong code without an
 * error. `autotune.runtime.driver_check` does the same in Python. */

/* Of whole numbers, the first of these that the model takes. Floats are positive too in all but the first. */
enum { RANDOM_BITS, ALL_ONES, ALL_ZEROS, PATTERNS };
/* Wrong code is wrong on any input, so a second one is allowed for a near tie before an argmax or a rounding. */
enum { TRIES = 2 };
static const double UNSUITED = -1;

static int make_up(int input, int pattern, uint64_t *state, model_buffer *buffer) {
    const model_tensor *tensor = &TENSORS[input];
    float *floats = malloc(tensor->size * sizeof *floats + 1);
    *buffer = at_first_size(input, CONVERSIONS[input].from_floats ? malloc(tensor->bytes + 1) : floats);
    int is_float = strstr(tensor->type, "float") != NULL, levels = strstr(tensor->type, "int8") ? 128 : 2;
    for (size_t i = 0; floats && i < tensor->size; i++) {
        *state = *state * 6364136223846793005u + 1442695040888963407u;
        float unit = (float)(*state >> 40) / (1 << 24);
        if (is_float) floats[i] = pattern == RANDOM_BITS ? 2 * unit - 1 : unit;
        else floats[i] = (float)(pattern == RANDOM_BITS ? (int)(unit * (float)levels) : pattern == ALL_ONES);
    }
    int is_made = floats && buffer->values;
    if (is_made && CONVERSIONS[input].from_floats) CONVERSIONS[input].from_floats(buffer->values, floats, tensor->size);
    if (CONVERSIONS[input].from_floats) free(floats);
    return is_made;
}

static double value_at(int output, const model_buffer *buffer, size_t index) {
    const char *place = (const char *)buffer->values + index * (size_t)OUTPUTS[output].value_bytes;
    float value;
    if (CONVERSIONS[INPUT_COUNT + output].to_floats) CONVERSIONS[INPUT_COUNT + output].to_floats(&value, place, 1);
    else memcpy(&value, place, sizeof value);
    return value;
}

/* The largest relative L2 error of an output, where the expected values are finite; UNSUITED if most are not. */
static double largest_error(const model_buffer *found, const model_buffer *expected) {
    double largest = 0;
    size_t judged = 0, all = 0;
    for (int output = 0; output < OUTPUT_COUNT; output++) {
        if (!found[output].values || found[output].bytes != expected[output].bytes) return INFINITY;
        double distance = 0, length = 1e-60;
        for (size_t i = 0; i < expected[output].bytes / (size_t)OUTPUTS[output].value_bytes; i++, all++) {
            double wanted = value_at(output, &expected[output], i), off = value_at(output, &found[output], i) - wanted;
            if (!isfinite(wanted)) continue;
            distance += isfinite(off) ? off * off : INFINITY;
            length += wanted * wanted;
            judged++;
        }
        largest = fmax(largest, sqrt(distance / length));
    }
    return 2 * judged > all ? largest : UNSUITED;
}

static model_status compare_once(lane *own, lane *reference, int pattern, uint64_t *state, double *error) {
    model_buffer tensors[INPUT_COUNT + 2 * OUTPUT_COUNT], *expected = tensors + INPUT_COUNT;
    model_buffer *found = expected + OUTPUT_COUNT;
    memset(tensors, 0, sizeof tensors);
    model_status status = MODEL_OK;
    for (int i = 0; i < INPUT_COUNT; i++)
        if (!make_up(i, pattern, state, &tensors[i])) status = MODEL_OUT_OF_MEMORY;
    own->seed = reference->seed = 1;
    if (!status) status = run_lane(reference, tensors, expected);
    int is_taken = !status;
    if (is_taken) status = run_lane(own, tensors, found);
    own->seed = 0;
    *error = is_taken ? largest_error(found, expected) : UNSUITED;
    for (int i = 0; i < COUNT(tensors); i++) free(tensors[i].values);
    return status == MODEL_BAD_ARGUMENT ? MODEL_OK : status;
}

/* Leaves what is wrong in `verdict`, or nothing. */
static model_status compare_lanes(lane *own, lane *reference, char verdict[AT_TEXT]) {
    double limit = own->stored->error + reference->stored->error, error = UNSUITED;
    uint64_t state = 0;
    snprintf(verdict, AT_TEXT, "no made-up input suits the model, so its values cannot be checked");
    for (int pattern = 0; pattern < PATTERNS && error == UNSUITED; pattern++)
        for (int try = 0; try < TRIES; try++) {
            model_status status = compare_once(own, reference, pattern, &state, &error);
            if (status) return status;
            if (error == UNSUITED) break;
            if (error <= limit) return *verdict = 0, MODEL_OK;
            snprintf(verdict, AT_TEXT, "its driver gives wrong values (a relative error of %.2g beside the CPU's)",
                     error);
        }
    return MODEL_OK;
}
