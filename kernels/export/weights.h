/* Reads the weights file. Its size and its checksums are compiled in, so it cannot be mixed up with another. */

static void add_to_checksum(checksum *total, const char *data, size_t bytes) {
    uint64_t sum = total->sum, sum_of_sums = total->sum_of_sums;
    for (size_t at = 0; at < bytes; at += 4) {
        uint32_t word = 0;
        if (bytes - at >= 4) memcpy(&word, data + at, 4);
        else memcpy(&word, data + at, bytes - at);
        sum_of_sums += sum += word;
    }
    *total = (checksum){sum, sum_of_sums};
}

static int same_checksum(checksum a, checksum b) { return a.sum == b.sum && a.sum_of_sums == b.sum_of_sums; }

typedef struct {
    const char *path;
    int descriptor;
    char checked[COUNT(ARRAYS)];
} weights_file;

static model_status unreadable(const weights_file *file) {
    at_fail("cannot read the weights in %s: %s", file->path, strerror(errno));
    return MODEL_NO_WEIGHTS;
}

static model_status open_weights(weights_file *file, const char *path) {
    struct stat about;
    *file = (weights_file){.path = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file->descriptor < 0 || fstat(file->descriptor, &about)) return unreadable(file);
    if (!S_ISREG(about.st_mode)) return at_fail("%s is not a file of weights", path), MODEL_NO_WEIGHTS;
    if (about.st_size == WEIGHTS_BYTES) return MODEL_OK;
    at_fail("%s has %lld bytes, not %lld: it is truncated, or from another export", path, (long long)about.st_size,
            (long long)WEIGHTS_BYTES);
    return MODEL_BAD_WEIGHTS;
}

/* In pieces that stay in the cache between the read and the checksum. With no `memory` the array is only checked. */
static model_status read_array(weights_file *file, int number, char *memory) {
    const stored_array *array = &ARRAYS[number];
    char passing[1 << 15];
    size_t most = memory ? 1 << 18 : sizeof passing;
    checksum found = {0, 0};
    for (size_t done = 0; done < array->bytes;) {
        size_t wanted = array->bytes - done < most ? array->bytes - done : most;
        char *piece = memory ? memory + done : passing;
        ssize_t got = pread(file->descriptor, piece, wanted, (off_t)(array->offset + done));
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return unreadable(file);
        if (done + (size_t)got < array->bytes) got -= got % 4; /* only the last word may be a part of one */
        if (!got) break;
        add_to_checksum(&found, piece, (size_t)got);
        done += (size_t)got;
    }
    file->checked[number] = 1;
    if (same_checksum(found, array->check)) return MODEL_OK;
    at_fail("%s is damaged, or from another export: a checksum does not match", file->path);
    return MODEL_BAD_WEIGHTS;
}

/* Damage in the arrays of other plans is reported too, so a file that works here works on every device. */
static model_status check_other_arrays(weights_file *file) {
    model_status status = MODEL_OK;
    for (int number = 0; number < COUNT(ARRAYS) && !status; number++)
        if (!file->checked[number]) status = read_array(file, number, NULL);
    return status;
}
