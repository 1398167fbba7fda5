/* Preloaded, it makes the core that BIG names the only big one. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

FILE *fopen(const char *path, const char *mode) {
    FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
    if (!strstr(path, "/cpu_capacity")) return real(path, mode);
    return fmemopen(strstr(path, "/" BIG "/") ? "1024" : "0400", 4, "r");
}
