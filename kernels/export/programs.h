/* An instance's OpenCL programs: where they come from, and keeping those that had to be built. */

static void release_programs(instance *self) {
    while (self->program_count)
        self->queue->backend->release(self->queue, AT_PROGRAM, self->programs[--self->program_count]);
}

static int made_the_binaries(const stored_opencl *opencl, const at_cl_device *device) {
    char build[2 * AT_TEXT + 4];
    snprintf(build, sizeof build, "%s (%s)", device->driver, device->version);
    return !strcmp(build, opencl->driver);
}

static int add_program(instance *self, const char *text, size_t bytes, int is_binary) {
    void *program = at_cl_build(self->queue, text, bytes, is_binary, self->stored->opencl->options);
    if (program) self->programs[self->program_count++] = program;
    return program ? 0 : -1;
}

/* A driver may crash on a binary that is damaged or is another driver's, so it never sees one. */
static int load_binaries(instance *self, const at_cl_device *device) {
    const stored_opencl *opencl = self->stored->opencl;
    if (!opencl->binary_count || !made_the_binaries(opencl, device)) return -1;
    for (const stored_binary *binary = opencl->binaries; binary < opencl->binaries + opencl->binary_count; binary++)
        if (!same_checksum(checksum_of(binary->content, binary->bytes), binary->check) ||
            add_program(self, binary->content, binary->bytes, 1))
            return release_programs(self), -1;
    return 0;
}

/* The export's own binaries, or else what an earlier start has kept, or else the source. */
static int load_programs(instance *self, const at_cl_device *device) {
    const stored_opencl *opencl = self->stored->opencl;
    int is_loaded = load_binaries(self, device) == 0;
    if ((self->is_checked = is_loaded && opencl->is_checked)) return 0;
    describe_kept(&self->kept, opencl, device);
    char *kept = read_kept(&self->kept);
    int status = kept && !self->kept.header.is_right ? at_fail("%s", kept) : 0;
    size_t bytes = self->kept.header.bytes;
    if (kept && !status) self->is_checked = is_loaded || (bytes && add_program(self, kept, bytes, 1) == 0);
    free(kept);
    if (status || self->program_count) return status;
    self->from_source = 1;
    return add_program(self, opencl->source, strlen(opencl->source), 0);
}

/* With the export's own binaries, only the verdict is kept. */
static void keep_program(instance *self) {
    if (!self->from_source) write_kept(&self->kept, 1, "", 0);
    if (!self->from_source || !*self->kept.path) return;
    for (const at_code *code = self->codes; code < self->codes + self->stored->kernel_count; code++)
        if (code->name && at_cl_compile_kernel(self->queue, code->program, code->name) < 0) return;
    long bytes = at_cl_binary(self->queue, self->programs[0], NULL);
    unsigned char *binary = bytes > 0 ? malloc((size_t)bytes) : NULL;
    if (binary && at_cl_binary(self->queue, self->programs[0], binary) == bytes)
        write_kept(&self->kept, 1, (const char *)binary, (size_t)bytes);
    free(binary);
}
