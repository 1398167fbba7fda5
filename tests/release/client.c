/* A program written against the release's exported library. It uses every function, field and status. */
#include <stdio.h>

#include "model.h"

_Static_assert(MODEL_OK == 0 && MODEL_BAD_ARGUMENT == 1 && MODEL_NO_WEIGHTS == 2 && MODEL_BAD_WEIGHTS == 3 &&
                   MODEL_OUT_OF_MEMORY == 4 && MODEL_DEVICE_FAILED == 5,
               "the statuses keep their numbers");

static float image[3 * 96 * 96], ids[5] = {19, 0, 7, 7, 12}, results[3][6];

static void describe(const model_tensor *tensor) {
    const size_t *shape = tensor->shape;
    printf("%s %s %d %zu %zu", tensor->name, tensor->type, tensor->rank, shape[tensor->rank - 1], tensor->size);
}

int main(int count, char **arguments) {
    model_options options = {1, 1, NULL}, named = {.threads = 1, .cpu_only = 1, .opencl_library = NULL};
    model_session *session;
    if (count != 2 || model_create("missing", &named, &session) != MODEL_NO_WEIGHTS || !*model_error()) return 1;
    if (model_create(arguments[1], &options, &session) != MODEL_OK) return puts(model_error()), 1;

    const model_plan_info *plan = model_plan(session);
    if (!plan->name || !plan->instruction_set || !plan->note || plan->threads != 1 || plan->tuned < 0) return 2;
    if (plan->opencl_device || plan->opencl_from_source || model_input(model_input_count())) return 3;

    for (int i = 0; i < 3 * 96 * 96; i++) image[i] = i * 37 % 101 / 50.0 - 1;
    const float *inputs[] = {image, ids};
    float *outputs[] = {results[0], results[1], results[2]};
    model_status status = model_run(session, inputs, outputs);
    if (status != MODEL_OK) return puts(model_error()), 1;

    for (int i = 0; i < model_input_count(); i++) describe(model_input(i)), puts("");
    for (int i = 0; i < model_output_count(); i++) {
        describe(model_output(i));
        for (size_t j = 0; j < model_output(i)->size; j++) printf(" %.7g", outputs[i][j]);
        puts("");
    }
    model_destroy(session);
    return 0;
}
