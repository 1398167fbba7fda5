/* Gives a library damaged copies of its weights, in memory and in a file. Each has to be refused with one line.
 *
 *     damaged_weights WEIGHTS SCRATCH_FILE SEED TURNS
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

static size_t below(size_t limit) { return limit ? (size_t)random() % limit : 0; }

/* Small arrays are many, so a quarter of the places are near either end. */
static size_t some_place(size_t size) {
    size_t place = below(below(4) ? size : size < 4096 ? size : 4096);
    return below(2) ? place : size - 1 - place;
}

static void swap(char *a, char *b) {
    char held = *a;
    *a = *b;
    *b = held;
}

/* Returns the new size, which is at most twice the old. */
static size_t damage(char *data, size_t size) {
    size_t at = some_place(size), other = some_place(size), end = at > other ? at : other;
    size_t length = 1 + below(below(2) && size - end > 64 ? 64 : size - end);
    char bit = (char)(1 << below(8));
    switch (below(10)) {
    case 0: return at;
    case 1: return memcpy(data + size, data, length), size + length;
    case 2: memset(data + at, below(2) ? 0 : 255, length); break;
    case 3: memmove(data + at, data + other, length); break;
    case 4: for (size_t i = 0; i < length; i++) swap(data + at + i, data + other + i); break;
    case 5: for (size_t i = 0; i < length; i++) data[at + i] = (char)random(); break;
    case 6: for (size_t i = 0; i < 16 && at + i < size; i += 4) data[at + i] ^= bit; break; /* cancels in linear sums */
    case 7: data[at]++, data[other]--; break;
    case 8: memmove(data + at, data + at + 1, size - at - 1); break;
    default: data[at] ^= bit;
    }
    return size;
}

static model_status create(const char *data, size_t size, const char *path, model_session **session) {
    model_options options = {.threads = (int)below(3), .cpu_only = 1};
    if (below(2)) {
        FILE *file = fopen(path, "wb");
        if (!file || fwrite(data, 1, size, file) != size || fclose(file)) exit(3);
        return model_create(path, &options, session);
    }
    size_t skew = 1 + below(8);
    char *memory = malloc(skew + size);
    model_status status = model_create_from_memory(memcpy(memory + skew, data, size), size, &options, NULL, session);
    free(memory);
    return status;
}

int main(int argc, char **argv) {
    FILE *file = argc == 5 ? fopen(argv[1], "rb") : NULL;
    if (!file || fseek(file, 0, SEEK_END)) return 2;
    size_t whole = (size_t)ftell(file);
    char *original = malloc(whole), *copy = malloc(2 * whole);
    rewind(file);
    if (fread(original, 1, whole, file) != whole || fclose(file)) return 2;
    srandom((unsigned)atoi(argv[3]));
    long refused = 0;
    for (long turn = 0; turn < atol(argv[4]); turn++) {
        memcpy(copy, original, whole);
        size_t size = turn % 64 ? damage(copy, whole) : whole;
        int is_intact = size == whole && !memcmp(copy, original, whole);
        model_session *session;
        model_status status = create(copy, size, argv[2], &session);
        int is_told = status == MODEL_BAD_WEIGHTS && !session && *model_error() && !strchr(model_error(), '\n');
        if (is_intact ? status != MODEL_OK : !is_told) return fprintf(stderr, "turn %ld gave %d\n", turn, status), 1;
        refused += !is_intact;
        model_destroy(session);
    }
    model_session *session;
    if (model_create_from_memory(NULL, whole, NULL, NULL, &session) != MODEL_BAD_ARGUMENT) return 1;
    free(original);
    free(copy);
    printf("%ld\n", refused);
    return 0;
}
