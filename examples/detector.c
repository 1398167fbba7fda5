/* From an image to boxes, with a detector that ends in its own non-maximum suppression.
 *
 *     autotune export --model yolo11n.onnx --output out
 *     cmake -S out -B out/build && cmake --build out/build -j
 *     cc -O2 examples/detector.c -I out out/build/libmodel.a -lm -lpthread -ldl -o detector
 *     ./detector out/model.weights photo.ppm
 *
 * The model takes 1 x 3 x H x W floats from 0 to 1. Each row of its output is a box: left, top, right, bottom, score and
 * class. There may be any number of rows, and those with a score of 0 are padding.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

#define BORDER (114 / 255.0f)

typedef struct {
    int width, height;
    unsigned char *rgb;
} image;

static int fail(const char *subject, const char *cause) {
    fprintf(stderr, "%s: %s\n", subject, cause);
    return 1;
}

static int read_ppm(const char *path, image *photo) {
    FILE *file = fopen(path, "rb");
    if (!file) return 0;
    int top = 0, fields = fscanf(file, "P6 %5d %5d %3d%*c", &photo->width, &photo->height, &top);
    size_t pixels = fields == 3 && top == 255 && photo->width > 0 && photo->height > 0 ? (size_t)photo->width * photo->height : 0;
    int is_whole = pixels && (photo->rgb = calloc(pixels, 3)) && fread(photo->rgb, 3, pixels, file) == pixels;
    fclose(file);
    return is_whole;
}

/* Scales the photo into the top left of the planes, by its nearest pixels, and returns the scale. */
static float fit(const image *photo, float *planes, size_t rows, size_t columns) {
    float scale = fminf((float)rows / photo->height, (float)columns / photo->width);
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++) {
            int y = (int)((row + 0.5f) / scale), x = (int)((column + 0.5f) / scale);
            int is_inside = y < photo->height && x < photo->width;
            for (size_t plane = 0; plane < 3; plane++)
                planes[(plane * rows + row) * columns + column] =
                    is_inside ? photo->rgb[((size_t)y * photo->width + x) * 3 + plane] / 255.0f : BORDER;
        }
    return scale;
}

int main(int count, char **arguments) {
    image photo;
    model_session *session;
    if (count != 3) return fail("usage", "detector WEIGHTS IMAGE.ppm");
    if (!read_ppm(arguments[2], &photo)) return fail(arguments[2], "not a binary PPM image of 8 bits");
    if (model_create(arguments[1], NULL, &session) != MODEL_OK) return fail(arguments[1], model_error());

    size_t rows = model_input(0)->shape[2], columns = model_input(0)->shape[3];
    model_buffer input = {.values = malloc(model_input(0)->bytes), .shape = {1, 3, rows, columns}}, boxes = {0};
    if (!input.values) return fail(arguments[2], "out of memory");
    float scale = fit(&photo, input.values, rows, columns);
    if (model_run_shaped(session, &input, &boxes) != MODEL_OK) return fail(arguments[2], model_error());

    for (size_t at = 0; at < boxes.bytes / sizeof(float); at += 6) {
        const float *box = (const float *)boxes.values + at;
        if (box[4] > 0)
            printf("class %.0f, score %.2f: %.0f %.0f %.0f %.0f\n", box[5], box[4], box[0] / scale, box[1] / scale,
                   box[2] / scale, box[3] / scale);
    }
    free(boxes.values);
    free(input.values);
    free(photo.rgb);
    model_destroy(session);
    return 0;
}
