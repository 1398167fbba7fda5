/* Follows the recipes of a generated table as a library does, and writes their results. With a seed it first follows
 * each on arrays of random bits, as if a file had been made to match its checksums, for a sanitiser to watch.
 *
 *     recipes WEIGHTS [SEED]
 */
#define _GNU_SOURCE
#define AT_API static __attribute__((unused))
#include "runtime/all.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "../model.h"
#include "tables.h"

#include "table.h"

#include "recipes.h"
#include "weights.h"

#include "constants.h"

static int read_noise(void *source, char *memory) {
    array_list *list = source;
    size_t bytes = ARRAYS[*list->next++].bytes;
    int is_full = rand() % 4 == 0;
    for (size_t i = 0; i < bytes; i++) memory[i] = (char)(is_full ? -1 : rand());
    return 0;
}

int main(int argc, char **argv) {
    weights_file file = {.name = argv[1]};
    char *results[COUNT(CONSTANTS)];
    if (argc > 2) srand((unsigned)atoi(argv[2]));
    for (int i = 0; i < COUNT(CONSTANTS); i++) {
        const recipe_word *recipe = RECIPES + CONSTANTS[i].recipe;
        char *scratch = malloc((size_t)recipe[RECIPE_SCRATCH]);
        results[i] = calloc(constant_bytes(&CONSTANTS[i]), 1);
        array_list list = {&file, READ_ARRAYS + CONSTANTS[i].first_array};
        if (argc > 2) follow_recipe(recipe, results[i], scratch, read_noise, &list);
        memset(results[i], 0, constant_bytes(&CONSTANTS[i]));
        free(scratch);
    }
    at_pool *pool = at_pool_create(3, NULL, 0);
    if (open_weights(&file) || pack_constants(pool, &file, CONSTANTS, results, COUNT(CONSTANTS))) return 1;
    for (int i = 0; i < COUNT(CONSTANTS); i++) {
        fwrite(results[i], 1, constant_bytes(&CONSTANTS[i]), stdout);
        free(results[i]);
    }
    at_pool_destroy(pool);
    return 0;
}
