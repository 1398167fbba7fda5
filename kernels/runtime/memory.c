/* Host memory for tensors and weights. */
#define _GNU_SOURCE
#include <sys/mman.h>

#include "runtime.h"

enum { HUGE_PAGE = 2 << 20, HUGE_PAGES_FROM = 1 << 20 };

static size_t mapped_bytes(size_t bytes) {
    return bytes < HUGE_PAGES_FROM ? bytes + 64 : (bytes + 64 + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
}

void *at_memory_create(size_t bytes) {
    size_t size = mapped_bytes(bytes), slack = bytes < HUGE_PAGES_FROM ? 0 : HUGE_PAGE;
    char *memory = mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return at_out_of_memory();
    if (!slack) return memory;
    size_t before = -(uintptr_t)memory % HUGE_PAGE;
    if (before) munmap(memory, before);
    munmap(memory + before + size, slack - before);
#ifdef MADV_HUGEPAGE
    madvise(memory + before, size, MADV_HUGEPAGE);
#endif
    return memory + before;
}

void at_memory_destroy(void *memory, size_t bytes) {
    if (memory) munmap(memory, mapped_bytes(bytes));
}
