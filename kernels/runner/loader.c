/* Loads libraries of kernels from memory. A static program has no dlopen, and this way no file is ever written.
 *
 * Kernels have no constructors, and import only what a compiler may call by itself.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runner.h"

#ifdef __aarch64__
enum { RELATIVE = R_AARCH64_RELATIVE, ABSOLUTE = R_AARCH64_ABS64 };
enum { DATA = R_AARCH64_GLOB_DAT, JUMP = R_AARCH64_JUMP_SLOT };
#else
enum { RELATIVE = R_X86_64_RELATIVE, ABSOLUTE = R_X86_64_64 };
enum { DATA = R_X86_64_GLOB_DAT, JUMP = R_X86_64_JUMP_SLOT };
#endif

static uintptr_t imported(const char *name) {
#define OFFER(function) \
    if (!strcmp(name, #function)) return (uintptr_t)function;
    OFFER(memcpy) OFFER(memmove) OFFER(memset) OFFER(memcmp) OFFER(sqrtf) OFFER(fmaf) OFFER(abort) OFFER(exit)
    return 0;
}

typedef struct {
    char *image;
    const Elf64_Sym *symbols;
    size_t symbol_count;
    const char *names;
} mapped;

static int relocate(const mapped *library, const Elf64_Rela *entry) {
    const Elf64_Sym *symbol = &library->symbols[ELF64_R_SYM(entry->r_info)];
    const char *name = library->names + symbol->st_name;
    uintptr_t base = (uintptr_t)library->image, type = ELF64_R_TYPE(entry->r_info), address = base;
    if (type == ABSOLUTE || type == DATA || type == JUMP)
        address = symbol->st_shndx ? base + symbol->st_value : imported(name);
    else if (type != RELATIVE)
        return type ? at_fail("a kernel has a relocation of type %d", (int)type) : 0;
    if (!address && ELF64_ST_BIND(symbol->st_info) != STB_WEAK)
        return at_fail("a kernel calls %s, which the runner lacks", name);
    address += entry->r_addend;
    memcpy(library->image + entry->r_offset, &address, sizeof address);
    return 0;
}

static int map_library(const char *file, mapped *library) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)file;
    const Elf64_Phdr *segments = (const Elf64_Phdr *)(file + header->e_phoff), *end = segments + header->e_phnum;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(file + header->e_shoff), *last = sections + header->e_shnum;
    size_t bytes = 0;
    for (const Elf64_Phdr *s = segments; s < end; s++)
        if (s->p_type == PT_LOAD && s->p_vaddr + s->p_memsz > bytes) bytes = s->p_vaddr + s->p_memsz;
    library->image = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (library->image == MAP_FAILED) return at_fail("out of memory");
    for (const Elf64_Phdr *s = segments; s < end; s++)
        if (s->p_type == PT_LOAD) memcpy(library->image + s->p_vaddr, file + s->p_offset, s->p_filesz);
    for (const Elf64_Shdr *s = sections; s < last; s++)
        if (s->sh_type == SHT_DYNSYM) {
            library->symbols = (const Elf64_Sym *)(file + s->sh_offset);
            library->symbol_count = s->sh_size / sizeof(Elf64_Sym);
            library->names = file + sections[s->sh_link].sh_offset;
        }
    for (const Elf64_Shdr *s = sections; s < last; s++)
        for (size_t at = 0; s->sh_type == SHT_RELA && at < s->sh_size; at += sizeof(Elf64_Rela))
            if (relocate(library, (const Elf64_Rela *)(file + s->sh_offset + at))) return -1;
    __builtin___clear_cache(library->image, library->image + bytes);
    if (mprotect(library->image, bytes, PROT_READ | PROT_EXEC))
        return at_fail("the system forbids running code from memory: %s", strerror(errno));
    for (const Elf64_Phdr *s = segments; s < end; s++) {
        if (s->p_type != PT_LOAD || !(s->p_flags & PF_W)) continue;
        size_t before = s->p_vaddr % (size_t)sysconf(_SC_PAGESIZE);
        if (mprotect(library->image + s->p_vaddr - before, before + s->p_memsz, PROT_READ | PROT_WRITE))
            return at_fail("a kernel's data cannot be made writable: %s", strerror(errno));
    }
    return 0;
}

int load_kernels(const char *file, const char *names, int count, at_code *codes) {
    mapped library = {0};
    if (memcmp(file, ELFMAG, SELFMAG)) return at_fail("the compiler did not make an ELF library");
    if (map_library(file, &library)) return -1;
    for (int i = 0; i < count; i++, names += strlen(names) + 1) {
        const Elf64_Sym *symbol = library.symbols, *end = symbol + library.symbol_count;
        while (symbol < end && strcmp(library.names + symbol->st_name, names)) symbol++;
        if (symbol == end) return at_fail("a library lacks the kernel %s", names);
        codes[i].function = (at_kernel)(uintptr_t)(library.image + symbol->st_value);
    }
    return 0;
}
