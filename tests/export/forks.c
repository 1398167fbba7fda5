/* Forks while a thread runs the session on another input. Each child runs it, compares, and destroys it. */
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"

static model_session *session;

static float *output_for(size_t period) {
    float *input = calloc(model_input(0)->size, sizeof(float)), *output = malloc(model_output(0)->size * sizeof(float));
    for (size_t i = 0; i < model_input(0)->size; i++) input[i] = (float)(i % period);
    assert(model_run(session, (const float *const *)&input, &output) == MODEL_OK);
    free(input);
    return output;
}

static void *keep_running(void *unused) {
    for (;;) free(output_for(5));
    return unused;
}

int main(int argc, char **argv) {
    assert(argc == 2 && model_create(argv[1], NULL, &session) == MODEL_OK);
    float *expected = output_for(7);
    pthread_t other;
    pthread_create(&other, NULL, keep_running, NULL);
    int status = 0;
    for (int turn = 0; turn < 40 && !status; turn++) {
        usleep(1000);
        if (!fork()) {
            alarm(30);
            int differs = memcmp(output_for(7), expected, model_output(0)->size * sizeof(float));
            model_destroy(session);
            _exit(differs != 0);
        }
        wait(&status);
    }
    _exit(status != 0);
}
