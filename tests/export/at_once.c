/* One thread is held in the middle of a run, by an input that it cannot read yet, until another has made a whole run
 * of the same session at another size. The model is the picker of open_models.py. */
#include <assert.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

static model_session *session;
static sem_t held, freed;
static float scores[] = {1, -1, 1, 1, -1, 1, 1, 1}, *rows;

static void hold(int signal) {
    sem_post(&held);
    sem_wait(&freed);
}

static model_buffer run(float *x, size_t count) {
    model_buffer inputs[] = {{x, {count, 64}}, {scores, {count}}}, y = {NULL};
    assert(model_run_shaped(session, inputs, &y) == MODEL_OK);
    return y;
}

static void *run_first(void *y) { return *(model_buffer *)y = run(rows, 4), NULL; }

int main(int argc, char **argv) {
    static float others[8 * 64];
    assert(argc == 2 && model_create(argv[1], &(model_options){.threads = 1}, &session) == MODEL_OK);
    rows = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < 8 * 64; i++) rows[i] = (float)(i % 7), others[i] = (float)(i % 5);
    model_buffer alone[] = {run(rows, 4), run(others, 8)}, together[2];

    alarm(30);
    sem_init(&held, 0, 0), sem_init(&freed, 0, 0);
    signal(SIGSEGV, hold);
    mprotect(rows, 4096, PROT_NONE);
    pthread_t first;
    pthread_create(&first, NULL, run_first, together);
    sem_wait(&held);
    together[1] = run(others, 8);
    mprotect(rows, 4096, PROT_READ);
    sem_post(&freed);
    pthread_join(first, NULL);

    for (int i = 0; i < 2; i++) {
        assert(together[i].shape[0] == (i ? 6 : 3) && !memcmp(alone[i].values, together[i].values, alone[i].bytes));
        free(alone[i].values), free(together[i].values);
    }
    model_destroy(session);
    return 0;
}
