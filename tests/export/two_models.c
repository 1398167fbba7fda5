/* Two libraries in one program: each is created, shared by threads, misused and destroyed, several times over. */
#include <assert.h>
#include <dirent.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "eyes.h"
#include "model.h"

static int thread_count(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

static void *run_model(void *session) {
    float *input = calloc(model_input(0)->size, sizeof(float)), *output = malloc(model_output(0)->size * sizeof(float));
    for (size_t i = 0; i < model_input(0)->size; i++) input[i] = (float)(i % 7);
    for (int i = 0; i < 50; i++) assert(model_run(session, (const float *const *)&input, &output) == MODEL_OK);
    free(input);
    return output;
}

int main(int argc, char **argv) {
    assert(argc == 3);
    int threads_before = thread_count();
    for (int life = 0; life < 3; life++) {
        model_session *first;
        eyes_session *second;
        assert(eyes_create(argv[1], NULL, &second) == EYES_BAD_WEIGHTS && !second && strstr(eyes_error(), argv[1]));
        assert(model_create(NULL, NULL, &first) == MODEL_BAD_ARGUMENT);
        assert(model_create(argv[1], NULL, &first) == MODEL_OK && eyes_create(argv[2], NULL, &second) == EYES_OK);

        float *none = NULL, x[6] = {-1, 2, -3, 4, -5, 6}, y[6], *outputs[] = {y};
        const float *inputs[] = {x};
        assert(model_run(first, (const float *const *)&none, &none) == MODEL_BAD_ARGUMENT);
        assert(eyes_run(second, inputs, outputs) == EYES_OK && y[0] == 0 && y[5] == 6);
        assert(!strcmp(eyes_input(0)->name, "x\"); system(\"?\?/ \\ */ %n \303\251") && eyes_input(0)->shape[1] == 3);
        assert(!eyes_input(1) && !eyes_output(-1) && eyes_output_count() == 1);

        pthread_t other;
        void *theirs, *mine;
        pthread_create(&other, NULL, run_model, first);
        mine = run_model(first);
        pthread_join(other, &theirs);
        assert(!memcmp(mine, theirs, model_output(0)->size * sizeof(float)));
        free(mine), free(theirs);
        model_destroy(first), eyes_destroy(second), model_destroy(NULL);
    }
    for (int look = 0; thread_count() != threads_before; look++) assert(look < 100000); /* a joined thread lingers */
    return 0;
}
