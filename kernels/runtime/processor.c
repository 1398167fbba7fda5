/* Identifies the processor, and the cores that this process may use. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "runtime.h"

#define CPUS "%s/sys/devices/system/cpu/cpu%d"

static const char *widest_instructions(void) {
#if defined(__x86_64__)
    unsigned a, b, c, d, saved, fma_and_avx = bit_FMA | bit_OSXSAVE | bit_AVX;
    unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & fma_and_avx) != fma_and_avx) return "generic";
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if ((saved & 0x06) != 0x06 || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2)) return "generic";
    return (saved & 0xE0) == 0xE0 && (b & avx512) == avx512 ? "avx512" : "avx2";
#elif defined(__aarch64__)
    return "neon";
#else
    return "generic";
#endif
}

int at_processor_has(const char *instruction_set) {
    const char *widest = widest_instructions();
    if (!strcmp(instruction_set, "avx2") && !strcmp(widest, "avx512")) return 1;
    return !strcmp(instruction_set, widest) || !strcmp(instruction_set, "generic");
}

static FILE *open_under(const char *root, const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s%s", root, name);
    return fopen(path, "re");
}

/* The first line of a file, which is empty if there is none. Returns the number that it starts with. */
static long first_line(char line[AT_TEXT], const char *format, ...) {
    char path[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, AT_TEXT, file)) *line = 0;
    if (file) fclose(file);
    return atol(line);
}

static char *trimmed(char *text) {
    text += strspn(text, " \t");
    for (size_t length = strlen(text); length && strchr(" \t\r\n", text[length - 1]);) text[--length] = 0;
    return text;
}

/* Appends a word, unless the text has it. */
static void add_word(char text[AT_TEXT], const char *word) {
    size_t used = strlen(text), length = strlen(word);
    for (const char *at = text; length && (at = strstr(at, word)); at++)
        if ((at == text || at[-1] == ' ') && (!at[length] || at[length] == ' ')) return;
    snprintf(text + used, AT_TEXT - used, "%s%s", used ? " " : "", word);
}

/* From the processor itself, since an emulator shows its host's files. Older headers have no names for these bits. */
static void find_features(at_processor *found) {
#if defined(__x86_64__)
    unsigned a, b, c, d, subleaves, saved;
    if (!strcmp(found->instruction_set, "generic") || !__get_cpuid_count(7, 0, &subleaves, &b, &c, &d)) return;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(b) : "c"(0));
    if (!strcmp(found->instruction_set, "avx512") && c >> 11 & 1) add_word(found->features, "avx512_vnni");
    if (d >> 25 & 1 && (saved >> 17 & 3) == 3) add_word(found->features, "amx_int8");
    if (d >> 22 & 1 && (saved >> 17 & 3) == 3) add_word(found->features, "amx_bf16");
    if (!subleaves || !__get_cpuid_count(7, 1, &a, &b, &c, &d)) return;
    if (a >> 4 & 1) add_word(found->features, "avx_vnni");
    if (!strcmp(found->instruction_set, "avx512") && a >> 5 & 1) add_word(found->features, "avx512_bf16");
#elif defined(__aarch64__) && defined(__linux__)
    if (getauxval(AT_HWCAP) >> 20 & 1) add_word(found->features, "asimddp");
    if (getauxval(AT_HWCAP2) >> 13 & 1) add_word(found->features, "i8mm");
    if (getauxval(AT_HWCAP2) >> 14 & 1) add_word(found->features, "bf16");
    if (getauxval(AT_HWCAP) >> 10 & 1) add_word(found->features, "asimdhp");
#else
    (void)found;
#endif
}

static void read_names(const char *root, at_processor *found) {
    enum { NAMES = 2, FIELDS = 7 };
    static const char *const fields[FIELDS] = {"model name", "Hardware",        "vendor_id", "cpu family",
                                               "model",      "CPU implementer", "CPU part"};
    char values[FIELDS][AT_TEXT] = {""}, *line = NULL;
    size_t capacity = 0;
    FILE *file = open_under(root, "/proc/cpuinfo");
    while (file && getline(&line, &capacity, file) > 0) {
        char *colon = strchr(line, ':');
        if (!colon) continue;
        *colon = 0;
        const char *name = trimmed(line), *value = trimmed(colon + 1);
        for (int i = 0; i < FIELDS; i++)
            if (!strcmp(name, fields[i]) && (i >= NAMES || !*values[i])) add_word(values[i], value);
    }
    free(line);
    if (file) fclose(file);
    struct utsname system;
    add_word(found->name, *values[0] ? values[0] : *values[1] ? values[1] : uname(&system) ? "" : system.machine);
    for (size_t i = NAMES, used = 0; i < FIELDS && used < AT_TEXT; i++)
        if (*values[i]) used += snprintf(found->chip + used, AT_TEXT - used, "%s%s", used ? " " : "", values[i]);
}

/* Of the last core, whatever the affinity, since cache sizes are part of the identity. */
static long cache_bytes(const char *root, long level, long otherwise) {
    char line[AT_TEXT], path[4096];
    int last = -1;
    do snprintf(path, sizeof path, CPUS, root, ++last + 1);
    while (access(path, F_OK) == 0);
    for (int index = 0; index < 10; index++) {
        if (first_line(line, CPUS "/cache/index%d/level", root, last, index) != level) continue;
        first_line(line, CPUS "/cache/index%d/type", root, last, index);
        if (!strcmp(trimmed(line), "Instruction")) continue;
        long size = first_line(line, CPUS "/cache/index%d/size", root, last, index);
        if (size) return size << (strchr(line, 'M') ? 20 : 10);
    }
    return otherwise;
}

/* A thread that overruns the quota of its control group, or of one above it, stalls the whole pool. So round down. */
static int within_quota(const char *root, char *group, int first_version, int threads) {
    for (char line[AT_TEXT], *end = group + strlen(group); end; end = strrchr(group, '/')) {
        long quota, period;
        *end = 0;
        if (first_version) {
            quota = first_line(line, "%s/sys/fs/cgroup/cpu%s/cpu.cfs_quota_us", root, group);
            period = first_line(line, "%s/sys/fs/cgroup/cpu%s/cpu.cfs_period_us", root, group);
        } else {
            quota = first_line(line, "%s/sys/fs/cgroup%s/cpu.max", root, group);
            period = atol(line + strcspn(line, " "));
        }
        if (quota > 0 && period > 0 && quota / period < threads) threads = quota < period ? 1 : (int)(quota / period);
    }
    return threads;
}

static int usable_threads(const char *root, int threads) {
    char line[1024], top[] = "";
    FILE *file = open_under(root, "/proc/self/cgroup");
    if (!file) return within_quota(root, top, 0, threads);
    while (fgets(line, sizeof line, file)) {
        char *controllers = strchr(line, ':'), *group = controllers ? strchr(controllers + 1, ':') : NULL;
        if (!group) continue;
        int first_version = group > controllers + 1;
        *controllers = *group = ',';
        const char *cpu = strstr(controllers, ",cpu,");
        if (!first_version || (cpu && cpu < group))
            threads = within_quota(root, trimmed(group + 1), first_version, threads);
    }
    fclose(file);
    return threads;
}

/* Whether a list such as "0-3,6" has the core. */
static int lists_core(const char *list, int core) {
    for (char *end; *list; list = end + (*end == ',')) {
        long first = strtol(list, &end, 10), last = *end == '-' ? strtol(end + 1, &end, 10) : first;
        if (end == list) break;
        if (first <= core && core <= last) return 1;
    }
    return 0;
}

/* Android parks idle cores, and sched_getaffinity then leaves them out. Elsewhere a core that is off stays so. */
static int android_cores(const char *root, int *cores) {
    char line[4096], present[AT_TEXT];
    const char key[] = "Cpus_allowed_list:";
    snprintf(line, sizeof line, "%s/system/bin/linker64", root);
    FILE *file = access(line, F_OK) ? NULL : open_under(root, "/proc/thread-self/status");
    if (!file) return 0;
    int count = 0;
    first_line(present, "%s/sys/devices/system/cpu/present", root);
    while (!count && fgets(line, sizeof line, file))
        for (int core = 0; core < AT_MOST_CORES && !strncmp(line, key, strlen(key)); core++)
            if (lists_core(line + strlen(key), core) && lists_core(present, core)) cores[count++] = core;
    fclose(file);
    return count;
}

int at_processor_cores(const char *root, int cores[AT_MOST_CORES]) {
    int count = android_cores(root, cores);
#ifdef __linux__
    cpu_set_t mask;
    if (!count && sched_getaffinity(0, sizeof mask, &mask) == 0)
        for (int core = 0; core < CPU_SETSIZE && count < AT_MOST_CORES; core++)
            if (CPU_ISSET(core, &mask)) cores[count++] = core;
#endif
    if (count) return count;
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    do cores[count] = count;
    while (++count < online && count < AT_MOST_CORES);
    return count;
}

static int any_is_off(const char *root, const at_processor *found) {
    char online[AT_TEXT];
    first_line(online, "%s/sys/devices/system/cpu/online", root);
    for (int i = 0; i < found->core_count && *online; i++)
        if (!lists_core(online, found->cores[i])) return 1;
    return 0;
}

static void *keep_busy(void *until) {
    while (at_now() < *(_Atomic double *)until) {}
    return NULL;
}

/* Older phones switch parked cores off, which hides their names and speeds. Load brings them back. */
static void wake_cores(const char *root, const at_processor *found) {
    if (!any_is_off(root, found)) return;
    pthread_t threads[AT_MOST_CORES];
    _Atomic double until = at_now() + 0.3;
    int count = 0;
    while (count < found->core_count && !pthread_create(&threads[count], NULL, keep_busy, (void *)&until)) count++;
    while (at_now() < until && any_is_off(root, found)) usleep(5000);
    until = 0;
    while (count) pthread_join(threads[--count], NULL);
}

void at_processor_find(const char *root, at_processor *found) {
    char line[AT_TEXT];
    memset(found, 0, sizeof *found);
    found->core_count = at_processor_cores(root, found->cores);
    wake_cores(root, found);
    read_names(root, found);
    found->instruction_set = widest_instructions();
    find_features(found);
    found->l1_bytes = cache_bytes(root, 1, 32 << 10);
    found->l2_bytes = cache_bytes(root, 2, 512 << 10);
    found->threads = usable_threads(root, found->core_count);
    for (int i = 0; i < found->core_count; i++) {
        found->capacities[i] = first_line(line, CPUS "/cpu_capacity", root, found->cores[i]);
        found->clocks[i] = first_line(line, CPUS "/cpufreq/cpuinfo_max_freq", root, found->cores[i]);
    }
}
