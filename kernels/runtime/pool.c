/* A persistent thread pool that spins between layers and sleeps between runs.
 *
 * Each thread owns a contiguous share of a job's pieces, so the rows that it wrote in one layer are in its cache for
 * the next. Having done its share, it takes unclaimed pieces from the end of the others'. A job therefore never
 * waits for a worker that is asleep, descheduled or on a slower core; it only waits for pieces already begun.
 *
 * A line takes over 100 ns to pass between cores that share no cache, so as few as possible do between two jobs.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime.h"

enum { MAX_THREADS = 255, MAX_PIECES_PER_THREAD = 15, LINE = 128 };
static const double SPIN_AFTER_RUN = 0.0005, SPIN_IN_RUN = 0.02;

/* An order is one word, so that a late worker never pairs one job's number with another's size. */
#define ORDER(number, threads, pieces) ((number) << 16 | (uint64_t)(threads) << 8 | (uint64_t)(pieces))
#define NUMBER(order) ((order) >> 16)
#define THREADS(order) ((int)((order) >> 8 & 255))
#define PIECES(order) ((int)((order) & 255))

typedef struct {
    _Alignas(LINE) _Atomic uint64_t seen; /* written only to get the line back from threads that looked for pieces */
    _Atomic uint64_t claimed[MAX_PIECES_PER_THREAD]; /* the last job that took each piece */
    at_pool *pool;
    pthread_t thread;
    int started;
} share;

struct at_pool {
    _Alignas(LINE) _Atomic uint64_t order;
    const at_job *job;
    _Alignas(LINE) atomic_uint finished; /* pieces, by the workers, in all jobs */
    _Alignas(LINE) unsigned awaited;
    _Alignas(LINE) atomic_int taken, resting, sleepers, ending;
    int threads;
    pid_t process; /* where the workers live: a forked child starts its own */
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    share *shares;
#ifdef __linux__
    int confined;
    cpu_set_t cores, caller_cores, caller_awake; /* the last is without the cores that were parked */
#endif
};

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Denormals cost a hundred cycles each, and a network never needs them. */
static inline uint64_t flush_denormals(void) {
    uint64_t mode = 0;
#if defined(__x86_64__)
    mode = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr((unsigned)mode | 0x8040);
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    __asm__ volatile("msr fpcr, %0" : : "r"(mode | 1u << 24));
#endif
    return mode;
}

static inline void restore_denormals(uint64_t mode) {
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#else
    (void)mode;
#endif
}

static int try_piece(at_pool *pool, uint64_t order, int self, int owner, int index) {
    _Atomic uint64_t *claimed = &pool->shares[owner].claimed[index];
    uint64_t last = atomic_load_explicit(claimed, memory_order_relaxed);
    if (last >= NUMBER(order) || !atomic_compare_exchange_strong(claimed, &last, NUMBER(order))) return 0;
    /* The job cannot end while this piece is open, so pool->job is the one that `order` announced. */
    const at_job *job = pool->job;
    job->kernel(job->operands, job->sizes, job->scratch + job->scratch_bytes * self, owner * PIECES(order) + index,
                THREADS(order) * PIECES(order));
    if (self) atomic_fetch_add_explicit(&pool->finished, 1, memory_order_release);
    else pool->awaited--;
    return 1;
}

static void take_part(at_pool *pool, uint64_t order, int self) {
    int threads = THREADS(order), pieces = PIECES(order);
    if (self >= threads) return;
    for (int index = 0; index < pieces; index++) try_piece(pool, order, self, self, index);
    /* With one piece each there is nothing to balance; the caller alone covers for absent workers. */
    if (self && pieces == 1) return;
    for (int step = 1; step < threads; step++)
        for (int index = pieces - 1; index >= 0; index--)
            if (!try_piece(pool, order, self, (self + step) % threads, index) && self) break;
}

static uint64_t await_order(at_pool *pool, uint64_t seen) {
    double since = 0;
    for (unsigned spins = 1;; spins++) {
        uint64_t order = atomic_load_explicit(&pool->order, memory_order_acquire);
        if (order != seen) return order;
        relax();
        if (spins % 256) continue;
        double now = at_now();
        if (since == 0) since = now;
        if (pool->resting || now - since > (pool->taken ? SPIN_IN_RUN : SPIN_AFTER_RUN)) break;
        if (spins % 4096 == 0) sched_yield(); /* the caller may be waiting for this very core */
    }
    pthread_mutex_lock(&pool->mutex);
    pool->sleepers++;
    while (pool->order == seen) pthread_cond_wait(&pool->wake, &pool->mutex);
    pool->sleepers--;
    pthread_mutex_unlock(&pool->mutex);
    return pool->order;
}

/* Fails while all of the pool's cores are parked. */
static int confine(const at_pool *pool) {
#ifdef __linux__
    if (pool->confined) return !sched_setaffinity(0, sizeof pool->cores, &pool->cores);
#endif
    return 1;
}

static void *work(void *argument) {
    share *own = argument;
    at_pool *pool = own->pool;
    flush_denormals();
    int confined = 0;
    for (uint64_t order = 0;;) {
        if (!confined) confined = confine(pool);
        order = await_order(pool, order);
        if (pool->ending) return NULL;
        take_part(pool, order, (int)(own - pool->shares));
        atomic_store_explicit(&own->seen, order, memory_order_relaxed);
    }
}

static void start_workers(at_pool *pool) {
    pool->process = getpid();
    pool->sleepers = 0;
    pool->finished = pool->awaited = 0;
    pool->order = ORDER(NUMBER(pool->order) + 1, 0, 0); /* a child's workers must not finish the parent's job */
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    sigset_t all, before; /* signals are the application's business */
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    /* If one cannot start, the others take its pieces. */
    for (share *own = pool->shares + 1; own < pool->shares + pool->threads; own++)
        own->started = pthread_create(&own->thread, NULL, work, own) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

at_pool *at_pool_create(int threads, const int *cores, int core_count) {
    if (threads > MAX_THREADS) threads = MAX_THREADS;
    size_t bytes = sizeof(at_pool) + threads * sizeof(share);
    at_pool *pool;
    if (posix_memalign((void **)&pool, LINE, bytes)) return at_out_of_memory();
    memset(pool, 0, bytes);
    pool->threads = threads;
    pool->shares = (share *)(pool + 1);
    for (int i = 0; i < threads; i++) pool->shares[i].pool = pool;
#ifdef __linux__
    pool->confined = core_count > 0;
    for (int i = 0; i < core_count; i++) CPU_SET(cores[i], &pool->cores);
#endif
    return pool;
}

void at_pool_destroy(at_pool *pool) {
    if (pool && pool->process == getpid()) {
        pool->ending = 1;
        pthread_mutex_lock(&pool->mutex);
        pool->order = ORDER(NUMBER(pool->order) + 1, 0, 0);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->mutex);
        for (int i = 1; i < pool->threads; i++)
            if (pool->shares[i].started) pthread_join(pool->shares[i].thread, NULL);
        pthread_cond_destroy(&pool->wake);
        pthread_mutex_destroy(&pool->mutex);
    }
    free(pool);
}

int at_pool_threads(const at_pool *pool) { return pool->threads; }

static _Thread_local uint64_t caller_mode;
static _Thread_local int depth; /* a step may run a plan of its own */

#ifdef __linux__
/* Restoring only the cores that are awake would take the parked ones from the caller for good. */
static void note_caller_cores(at_pool *pool) {
    cpu_set_t awake;
    if (sched_getaffinity(0, sizeof awake, &awake) || CPU_EQUAL(&awake, &pool->caller_awake)) return;
    pool->caller_cores = pool->caller_awake = awake;
    int cores[AT_MOST_CORES];
    for (int i = at_processor_cores("", cores) - 1; i >= 0; i--) CPU_SET(cores[i], &pool->caller_cores);
}
#endif

at_pool *at_pool_acquire(at_pool *pool) {
    if (!depth++) caller_mode = flush_denormals();
    pid_t process = getpid(); /* a forked child may find the pool taken by a thread that it does not have */
    if (atomic_exchange(&pool->taken, process) == process) return NULL;
    if (pool->process != process) start_workers(pool);
#ifdef __linux__
    if (pool->confined) note_caller_cores(pool);
#endif
    confine(pool);
    return pool;
}

void at_pool_release(at_pool *pool) {
    if (!--depth) restore_denormals(caller_mode);
    if (!pool) return;
#ifdef __linux__
    if (pool->confined) sched_setaffinity(0, sizeof pool->caller_cores, &pool->caller_cores);
#endif
    pool->taken = 0;
}

void at_pool_rest(at_pool *pool) {
    if (pool && !pool->resting) pool->resting = 1;
}

void at_pool_run(at_pool *pool, const at_job *job) {
    int threads = !pool ? 1 : job->threads < pool->threads ? job->threads : pool->threads;
    if (!job->threads) at_pool_rest(pool);
    if (threads <= 1) {
        job->kernel(job->operands, job->sizes, job->scratch, 0, 1);
        return;
    }
    int pieces = job->pieces_per_thread < MAX_PIECES_PER_THREAD ? job->pieces_per_thread : MAX_PIECES_PER_THREAD;
    uint64_t order = ORDER(NUMBER(atomic_load_explicit(&pool->order, memory_order_relaxed)) + 1, threads, pieces);
    if (pool->resting) pool->resting = 0;
    pool->awaited += threads * pieces;
    pool->job = job;
    pool->order = order; /* sequentially consistent, like `sleepers`: a worker sees the order or is seen asleep */
    if (pool->sleepers) {
        pthread_mutex_lock(&pool->mutex);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->mutex);
    }
    take_part(pool, order, 0);
    for (unsigned spins = 1; atomic_load_explicit(&pool->finished, memory_order_acquire) != pool->awaited; spins++) {
        relax();
        if (spins % 4096 == 0) sched_yield();
    }
}
