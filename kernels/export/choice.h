/* Which plan suits the devices that are here. */

static int is_this_cpu(const stored_plan *plan, const at_processor *here) {
    const stored_cpu *cpu = plan->cpu;
    return cpu && !strcmp(cpu->name, here->name) && !strcmp(cpu->chip, here->chip) && cpu->l1_bytes == here->l1_bytes &&
           cpu->l2_bytes == here->l2_bytes && !strcmp(plan->instruction_set, here->instruction_set);
}

static int is_this_device(const stored_opencl *wanted, const at_cl_device *here) {
    for (const char *const *word = wanted->vendor_words; *word; word++)
        if (strcasestr(here->name, *word) || strcasestr(here->vendor, *word)) return !strcmp(wanted->kind, here->kind);
    return !strcmp(wanted->name, here->name) && !strcmp(wanted->vendor, here->vendor) &&
           strstr(here->version, wanted->generation) && !strcmp(wanted->kind, here->kind) &&
           wanted->compute_units == here->compute_units;
}

static int can_execute(const stored_plan *plan, const at_processor *here) {
    for (int i = 0; i < plan->feature_count; i++)
        if (!strstr(here->features, plan->features[i])) return 0;
    return at_processor_has(plan->instruction_set);
}

/* Higher is better. What counts, in this order: the very processor or a whole vendor's GPUs, OpenCL steps (first those
 * for one device), optional instructions, wider vectors, being tuned, enough threads, and the nearest count of them. */
static long merit(const stored_plan *plan, const at_processor *here, int threads) {
    const char *set = plan->instruction_set;
    int width = !strcmp(set, "avx512") ? 2 : strcmp(set, "generic") != 0;
    int for_a_vendor = plan->opencl && *plan->opencl->vendor_words;
    const int traits[] = {is_this_cpu(plan, here) || for_a_vendor, plan->opencl ? 2 - for_a_vendor : 0,
                          plan->feature_count > 0, width, plan->tuned, plan->threads >= threads};
    long total = 0;
    for (int i = 0; i < COUNT(traits); i++) total = 4 * total + traits[i];
    return 4096 * total - labs(plan->threads - threads);
}

/* The best that this processor can execute, of those that have not been tried. NULL once there is none. */
static const stored_plan *next_plan(char *tried, const at_processor *here, int threads, int cpu_only) {
    int best = -1;
    for (int i = 0; i < COUNT(PLANS); i++) {
        if (tried[i] || !can_execute(PLANS[i], here) || (cpu_only && PLANS[i]->opencl)) continue;
        if (best < 0 || merit(PLANS[i], here, threads) > merit(PLANS[best], here, threads)) best = i;
    }
    if (best < 0) return NULL;
    tried[best] = 1;
    return PLANS[best];
}

/* Those of the plan's cores that the process may use. Another chip numbers its cores in its own way. */
static int usable_cores(const stored_plan *plan, const at_processor *here, int *cores) {
    int count = 0;
    for (int i = 0; i < plan->core_count && is_this_cpu(plan, here); i++)
        for (int k = 0; k < here->core_count; k++)
            if (plan->cores[i] == here->cores[k]) cores[count++] = plan->cores[i];
    return count;
}
