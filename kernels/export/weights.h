/* Reads the weights, from a file or from memory. Their size and their checksums are compiled in, so they cannot be
 * mixed up with others. An array is copied and then checked, so nothing that changes meanwhile is ever used. */

static inline void mix_word(checksum *total, uint64_t word, uint64_t key) {
    total->sum += word;
    total->products += ((word ^ key) & 0xFFFFFFFF) * ((word ^ key) >> 32);
}

/* `first` words have gone before these bytes. */
static void add_to_checksum(checksum *total, const char *data, size_t bytes, uint64_t first) {
    const uint64_t KEY = 0x9E3779B97F4A7C15u;
    checksum own = *total;
    uint64_t word, key = (first + 1) * KEY;
#pragma GCC unroll 4
    for (size_t i = 0; i < bytes / 8; i++) {
        memcpy(&word, data + 8 * i, 8);
        mix_word(&own, word, key);
        key += KEY;
    }
    word = 0;
    memcpy(&word, data + bytes / 8 * 8, bytes % 8);
    if (bytes % 8) mix_word(&own, word, key);
    *total = own;
}

static int same_checksum(checksum a, checksum b) { return a.sum == b.sum && a.products == b.products; }

typedef struct {
    const char *name;   /* the file's path, or what to call the memory */
    const char *memory; /* NULL for a file */
    int descriptor;
    _Atomic int error; /* why it could not be read, on whichever thread */
    _Atomic char checked[COUNT(ARRAYS)];
} weights_file;

static model_status unreadable(weights_file *file) {
    file->error = errno;
    return MODEL_NO_WEIGHTS;
}

/* Leaves the message on the calling thread. */
static model_status weights_failure(const weights_file *file, model_status status) {
    if (status == MODEL_NO_WEIGHTS) at_fail("cannot read the weights in %s: %s", file->name, strerror(file->error));
    if (status == MODEL_BAD_WEIGHTS)
        at_fail("%s is damaged, or from another export: a checksum does not match", file->name);
    return status;
}

static model_status check_size(const weights_file *file, uint64_t bytes) {
    if (bytes == WEIGHTS_BYTES) return MODEL_OK;
    at_fail("%s has %llu bytes, not %llu: it is truncated, or from another export", file->name,
            (unsigned long long)bytes, (unsigned long long)WEIGHTS_BYTES);
    return MODEL_BAD_WEIGHTS;
}

static model_status open_weights(weights_file *file) {
    struct stat about;
    file->descriptor = open(file->name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->descriptor < 0 || fstat(file->descriptor, &about)) return weights_failure(file, unreadable(file));
    if (!S_ISREG(about.st_mode)) return at_fail("%s is not a file of weights", file->name), MODEL_NO_WEIGHTS;
    return check_size(file, (uint64_t)about.st_size);
}

static model_status read_bytes(weights_file *file, size_t offset, size_t bytes, char *memory) {
    if (file->memory) return memcpy(memory, file->memory + offset, bytes), MODEL_OK;
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(file->descriptor, memory + done, bytes - done, (off_t)(offset + done));
        if (got < 0 && errno != EINTR) return unreadable(file);
        if (!got) return MODEL_BAD_WEIGHTS;
        if (got > 0) done += (size_t)got;
    }
    return MODEL_OK;
}

/* In pieces that stay in the cache between the read and the checksum. With no `memory` the array is only checked. */
static model_status read_array(weights_file *file, int number, char *memory) {
    const stored_array *array = &ARRAYS[number];
    char passing[1 << 15];
    size_t most = memory ? 1 << 18 : sizeof passing;
    checksum found = {0, 0};
    for (size_t done = 0; done < array->bytes; done += most) {
        size_t bytes = array->bytes - done < most ? array->bytes - done : most;
        char *piece = memory ? memory + done : passing;
        model_status status = read_bytes(file, array->offset + done, bytes, piece);
        if (status) return status;
        add_to_checksum(&found, piece, bytes, done / 8);
    }
    file->checked[number] = 1;
    return same_checksum(found, array->check) ? MODEL_OK : MODEL_BAD_WEIGHTS;
}
