/* Buffers as read-only images of RGBA floats or halves. A part of opencl.c. */
enum {
    CL_MEM_READ_ONLY = 4,
    CL_DEVICE_IMAGE2D_MAX_WIDTH = 0x1011,
    CL_DEVICE_IMAGE2D_MAX_HEIGHT = 0x1012,
    CL_DEVICE_IMAGE_SUPPORT = 0x1016,
    CL_DEVICE_IMAGE_MAX_BUFFER_SIZE = 0x1040,
    CL_DEVICE_IMAGE_PITCH_ALIGNMENT = 0x104A,
    CL_RGBA = 0x10B5,
    CL_HALF_FLOAT = 0x10DD,
    CL_FLOAT = 0x10DE,
    CL_MEM_OBJECT_IMAGE2D = 0x10F1,
    CL_MEM_OBJECT_IMAGE1D_BUFFER = 0x10F6,
};

typedef struct {
    unsigned type;
    size_t width, height, depth, array_size, row_pitch, slice_pitch;
    unsigned mip_levels, samples;
    void *buffer;
} image_description;

/* In texels, of a 2D image that is a view of a buffer; 0 where there are none. */
static uint64_t pitch_alignment(opencl *cl) {
    return has_extension(cl, "cl_khr_image2d_from_buffer") ? device_number(cl, CL_DEVICE_IMAGE_PITCH_ALIGNMENT) : 0;
}

static void describe_images(opencl *cl, at_cl_device *device) {
    if (!device_number(cl, CL_DEVICE_IMAGE_SUPPORT)) return;
    uint64_t width = device_number(cl, CL_DEVICE_IMAGE2D_MAX_WIDTH), height = device_number(cl, CL_DEVICE_IMAGE2D_MAX_HEIGHT);
    device->image_texels = device_number(cl, CL_DEVICE_IMAGE_MAX_BUFFER_SIZE);
    device->image_side = width < height ? width : height;
    device->image_pitch = pitch_alignment(cl);
}

static void *create_image(opencl *cl, const image_description *description, int value_bytes, int *status) {
    const unsigned format[] = {CL_RGBA, value_bytes == 2 ? CL_HALF_FLOAT : CL_FLOAT};
    return cl->CreateImage(cl->context, CL_MEM_READ_ONLY, format, description, NULL, status);
}

static void *opencl_image(at_queue *queue, void *buffer, size_t texels, int value_bytes) {
    opencl *cl = (opencl *)queue;
    size_t most = device_number(cl, CL_DEVICE_IMAGE_MAX_BUFFER_SIZE);
    if (texels > most) texels = most;
    image_description description = {.type = CL_MEM_OBJECT_IMAGE1D_BUFFER, .width = texels, .buffer = buffer};
    int status;
    void *image = create_image(cl, &description, value_bytes, &status);
    return check(status, "creating an image") ? NULL : image;
}

/* Only the start of a buffer is viewed: Mesa makes an image of a sub-buffer without its offset, and says nothing. */
static int opencl_plane(at_queue *queue, at_plane *plane) {
    opencl *cl = (opencl *)queue;
    size_t alignment = pitch_alignment(cl), pitch = plane->width * 4 * plane->value_bytes;
    image_description own = {.type = CL_MEM_OBJECT_IMAGE2D, .width = plane->width, .height = plane->height}, view = own;
    int status = 0;
    view.row_pitch = pitch, view.buffer = plane->buffer;
    if (alignment && plane->width % alignment == 0 && !plane->offset && pitch * plane->height <= plane->bytes)
        plane->image = create_image(cl, &view, plane->value_bytes, &status);
    if ((plane->needs_copy = !plane->image)) plane->image = create_image(cl, &own, plane->value_bytes, &status);
    return check(status, "creating an image");
}

/* The buffer may end inside the last row. */
static int opencl_refresh(at_queue *queue, at_plane *plane, void **event) {
    opencl *cl = (opencl *)queue;
    size_t texel = 4 * plane->value_bytes, width = plane->width, texels = plane->bytes / texel;
    if (texels > width * plane->height) texels = width * plane->height;
    const size_t regions[2][3] = {{width, texels / width, 1}, {texels % width, 1, 1}};
    for (int i = 0; i < 2; i++) {
        const size_t row = i * regions[0][1], origin[] = {0, row, 0}, offset = plane->offset + row * width * texel;
        if (!regions[i][0] || !regions[i][1]) continue;
        int status = cl->EnqueueCopyBufferToImage(queue_for(cl, event), plane->buffer, plane->image, offset, origin,
                                                  regions[i], 0, NULL, NULL);
        if (check(status, "copying to an image")) return -1;
    }
    plane->needs_copy = !plane->is_constant;
    return 0;
}
