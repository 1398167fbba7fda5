/* A file with what this machine's driver compiled, and whether its values were right. It is only a convenience: one
 * that is missing, damaged or another driver's is built again, and one that cannot be written is done without. */

typedef struct {
    checksum subject; /* of the source, the options, the device and the driver */
    checksum check;   /* of the content that follows */
    uint64_t bytes;
    uint64_t is_right; /* if so the content is the binary, and otherwise a message that ends in a zero */
} kept_header;

typedef struct {
    char path[4096]; /* empty where nothing is to be kept */
    kept_header header;
} kept_file;

static checksum checksum_of(const char *data, size_t bytes) {
    checksum total = {0, 0};
    add_to_checksum(&total, data, bytes, 0);
    return total;
}

/* With no `folder` it lies beside the weights. */
static void name_kept(kept_file *file, const char *weights, const char *folder, int plan) {
    const char *name = folder && strrchr(weights, '/') ? strrchr(weights, '/') + 1 : weights;
    size_t length = (size_t)snprintf(file->path, sizeof file->path, "%s%s%s.plan%d.opencl", folder ? folder : "",
                                     folder ? "/" : "", name, plan);
    if (length >= sizeof file->path || (folder && !*folder)) *file->path = 0;
}

static void describe_kept(kept_file *file, const stored_opencl *opencl, const at_cl_device *device) {
    const char *texts[] = {opencl->source, opencl->options, device->name, device->driver, device->version};
    file->header = (kept_header){.subject = {0, 0}};
    for (size_t i = 0; i < COUNT(texts); i++)
        add_to_checksum(&file->header.subject, texts[i], strlen(texts[i]) + 1, i << 26);
}

/* The content, which is the caller's to free, or NULL. It is code, so a file of another user's does not count. */
static char *read_kept(kept_file *file) {
    struct stat about;
    kept_header found;
    char *content = NULL;
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return NULL;
    int is_ours = !fstat(descriptor, &about) && (about.st_uid == geteuid() || !about.st_uid) &&
                  read(descriptor, &found, sizeof found) == sizeof found &&
                  same_checksum(found.subject, file->header.subject) &&
                  found.bytes == (uint64_t)about.st_size - sizeof found;
    int is_whole = is_ours && (content = calloc(found.bytes + 1, 1)) &&
                   read(descriptor, content, found.bytes) == (ssize_t)found.bytes &&
                   same_checksum(found.check, checksum_of(content, found.bytes));
    close(descriptor);
    if (!is_whole) return free(content), NULL;
    file->header = found;
    return content;
}

/* Under another name first, so that a process which starts meanwhile finds all of it or none. */
static void write_kept(kept_file *file, int is_right, const char *content, size_t bytes) {
    char draft[sizeof file->path + 8];
    snprintf(draft, sizeof draft, "%s.XXXXXX", file->path);
    int descriptor = *file->path ? mkostemp(draft, O_CLOEXEC) : -1;
    if (descriptor < 0) return;
    kept_header header = {file->header.subject, checksum_of(content, bytes), bytes, (uint64_t)is_right};
    int is_whole = write(descriptor, &header, sizeof header) == sizeof header &&
                   write(descriptor, content, bytes) == (ssize_t)bytes;
    if (close(descriptor) || !is_whole || rename(draft, file->path)) unlink(draft);
}
