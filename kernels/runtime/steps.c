/* Builds a plan from its words, for a session, an exported library and the runner alike. */
#include <stdlib.h>

#include "runtime.h"

int at_buffer_copy(at_queue *queue, int to_device, const at_buffer *buffer, void *host) {
    at_region whole = {.row_bytes = buffer->bytes, .rows = 1};
    if (queue->backend->copy(queue, to_device, buffer->memory, host, &whole, NULL)) return -1;
    return queue->backend->finish(queue);
}

int at_buffer_create(at_queue *queue, at_buffer *buffer, size_t bytes, void *contents) {
    *buffer = (at_buffer){.memory = queue->backend->buffer(queue, bytes), .bytes = bytes};
    if (!buffer->memory) return -1;
    return contents ? at_buffer_copy(queue, 1, buffer, contents) : 0;
}

void at_buffer_destroy(at_queue *queue, at_buffer *buffer) {
    for (int i = 0; i < 2; i++)
        if (buffer->images[i]) queue->backend->release(queue, AT_MEMORY, buffer->images[i]);
    if (buffer->memory) queue->backend->release(queue, AT_MEMORY, buffer->memory);
    *buffer = (at_buffer){0};
}

void at_planes_destroy(at_queue *queue, at_plane *planes) {
    for (at_plane *next; planes; planes = next) {
        next = planes->next;
        if (planes->image) queue->backend->release(queue, AT_MEMORY, planes->image);
        free(planes);
    }
}

static void *image_of(at_queue *queue, at_buffer *buffer, int value_bytes) {
    void **image = &buffer->images[value_bytes / 4];
    if (!*image) *image = queue->backend->image(queue, buffer->memory, buffer->bytes / 4 / value_bytes, value_bytes);
    return *image;
}

/* The image of a new plane, which goes to the front of the list. */
static void *plane_of(at_queue *queue, const at_buffer *buffer, int64_t word, size_t start, at_plane **planes) {
    at_plane *plane = malloc(sizeof *plane);
    if (!plane) return at_out_of_memory();
    size_t offset = start * (word & 7);
    *plane = (at_plane){.buffer = buffer->memory, .offset = offset, .bytes = buffer->bytes - offset,
                        .width = word >> 4 & 0xFFFFF, .height = word >> 24, .value_bytes = word & 7,
                        .is_constant = word >> 3 & 1, .next = *planes};
    *planes = plane;
    return queue->backend->plane(queue, plane) ? NULL : plane->image;
}

/* Each of these returns the word after its step, or NULL. */

static const int64_t *add_call(at_plan *plan, const int64_t *word, const at_code *codes) {
    at_kernel function = codes[word[0]].function;
    int threads = (int)word[1], grain = (int)word[2], operands = (int)word[3], count = (int)word[4];
    int bases[operands + 1], sizes[count + 1];
    size_t offsets[operands + 1];
    word += 5;
    for (int i = 0; i < operands; i++, word += 2) {
        bases[i] = (int)word[0];
        offsets[i] = (size_t)word[1];
    }
    for (int i = 0; i < count; i++) sizes[i] = (int)*word++;
    return at_plan_add_call(plan, function, bases, offsets, operands, sizes, count, threads, grain) ? NULL : word;
}

static const int64_t *add_launch(at_plan *plan, at_queue *queue, const int64_t *word, const at_code *codes,
                                 at_buffer *buffers) {
    const at_code *code = &codes[*word++];
    size_t geometry[6];
    for (int i = 0; i < 6; i++) geometry[i] = (size_t)*word++;
    int fixed = (int)word[0], operands = (int)word[1], count = (int)word[2], integers[count + 1], made = 0;
    const int64_t *pairs = word + 3;
    void *memory[operands + 1], *kernel = NULL;
    at_plane *planes = NULL;
    word = pairs + 2 * operands;
    for (int i = 0; i < count; i++) integers[i] = (int)*word++;
    for (; made < operands; made++, pairs += 2) {
        at_buffer *buffer = &buffers[pairs[0]];
        memory[made] = pairs[1] >> 4 ? plane_of(queue, buffer, pairs[1], integers[made], &planes)
                       : pairs[1]    ? image_of(queue, buffer, (int)pairs[1])
                                     : buffer->memory;
        if (!memory[made]) break;
    }
    if (made == operands) kernel = queue->backend->kernel(queue, code->program, code->name, memory, operands, integers, count);
    if (!kernel || at_plan_add_launch(plan, kernel, geometry, geometry + 3, fixed)) {
        at_planes_destroy(queue, planes);
        return NULL;
    }
    at_plan_add_planes(plan, planes);
    return word;
}

static const int64_t *add_copy(at_plan *plan, const int64_t *word, const at_buffer *buffers) {
    at_region region = {(size_t)word[4], (size_t)word[5], (size_t)word[6], (size_t)word[7]};
    int failed = at_plan_add_copy(plan, (int)word[0], buffers[word[3]].memory, (int)word[1], (size_t)word[2], &region);
    return failed ? NULL : word + 8;
}

int at_plan_add_steps(at_plan *plan, at_queue *queue, const int64_t *words, size_t count, const at_code *codes,
                      at_buffer *buffers) {
    const int64_t *word = words;
    while (word && word < words + count)
        word = *word == AT_CALL     ? add_call(plan, word + 1, codes)
               : *word == AT_LAUNCH ? add_launch(plan, queue, word + 1, codes, buffers)
                                    : add_copy(plan, word + 1, buffers);
    return word ? 0 : -1;
}
