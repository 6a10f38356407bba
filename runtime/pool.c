/* The thread pool. The caller offers index i to worker i, does index 0 itself, and takes back any offer that is still
 * open. So it never waits for a worker that is asleep, descheduled, or left behind by fork. There is no lock. */
#include "runtime/machine.h"
#include "runtime/program.h"
#include "support/integer.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Longer than most gaps between steps, and about ten times what it costs to wake a thread. */
enum { SPIN_NANOSECONDS = 100000 };

enum { IDLE, ASLEEP, OFFERED, TAKEN, DISMISSED };

typedef struct loop {
    void (*work)(void *argument, int index);
    void *argument;
    int count;
} loop;

/* An offer and its terms share a cache line, so that a worker starts after one miss. */
typedef struct worker {
    alignas(128) _Atomic int state;
    int index;
    loop loop;
    atr_pool *pool;
    pthread_t thread;
} worker;

struct atr_pool {
    int threads;
    pid_t process;
    alignas(128) atomic_bool busy;
    _Atomic int64_t next; /* of the indices that were offered to no one */
    worker workers[];     /* from 1: the caller is thread 0 */
};

static bool change(worker *w, int from, int to) { return atomic_compare_exchange_strong(&w->state, &from, to); }

static void tell(worker *w, int state) {
    if (atomic_exchange(&w->state, state) == ASLEEP) syscall(SYS_futex, &w->state, FUTEX_WAKE_PRIVATE, 1);
}

/* False if the worker is still in that state when the time is up. */
static bool spin_while(worker *w, int state) {
    for (int64_t deadline = 0;;) {
        for (int i = 0; i < 64; i++) {
            if (atomic_load(&w->state) != state) return true;
            atri_pause();
        }
        int64_t now = atri_nanoseconds();
        if (!deadline) deadline = now + SPIN_NANOSECONDS;
        if (now > deadline) return false;
    }
}

static void do_part(atr_pool *pool, loop l, int index) {
    l.work(l.argument, index);
    if (l.count <= pool->threads) return;
    for (int64_t i; (i = atomic_fetch_add(&pool->next, 1)) < l.count;) l.work(l.argument, (int)i);
}

static void *serve(void *argument) {
    worker *w = argument;
    while (atomic_load(&w->state) != DISMISSED) {
        if (change(w, OFFERED, TAKEN)) {
            do_part(w->pool, w->loop, w->index);
            atomic_store(&w->state, IDLE);
        }
        if (spin_while(w, IDLE)) continue;
        change(w, IDLE, ASLEEP);
        while (atomic_load(&w->state) == ASLEEP) syscall(SYS_futex, &w->state, FUTEX_WAIT_PRIVATE, ASLEEP, NULL);
    }
    return NULL;
}

void atr_pool_for(void *context, int count, void (*work)(void *argument, int index), void *argument) {
    atr_pool *pool = context;
    if (!pool || count < 2 || atomic_exchange(&pool->busy, true)) {
        for (int i = 0; i < count; i++) work(argument, i);
        return;
    }
    loop l = {work, argument, count};
    int threads = (int)min64(pool->threads, count);
    atomic_store_explicit(&pool->next, threads, memory_order_relaxed);
    for (int i = 1; i < threads; i++) {
        pool->workers[i].loop = l;
        tell(&pool->workers[i], OFFERED);
    }
    do_part(pool, l, 0);
    for (int i = 1; i < threads; i++)
        if (change(&pool->workers[i], OFFERED, IDLE)) work(argument, i);
    for (int i = 1; i < threads; i++)
        if (!spin_while(&pool->workers[i], TAKEN))
            while (atomic_load(&pool->workers[i].state) == TAKEN) sched_yield(); /* it may need this very CPU */
    atomic_store_explicit(&pool->busy, false, memory_order_release);
}

int atri_cpu_count(void) {
    cpu_set_t mask[8]; /* room for the 8192 CPUs that Linux allows */
    if (sched_getaffinity(0, sizeof mask, mask)) return 1;
    return (int)min64(CPU_COUNT_S(sizeof mask, mask), ATRI_MAX_THREADS);
}

atr_pool *atr_pool_new(int threads) {
    if (threads < 0 || threads > ATRI_MAX_THREADS) return NULL;
    if (!threads) threads = atri_cpu_count();
    size_t bytes = sizeof(atr_pool) + (size_t)threads * sizeof(worker);
    atr_pool *pool = aligned_alloc(alignof(atr_pool), bytes);
    if (!pool) return NULL;
    memset(pool, 0, bytes);
    pool->process = getpid();

    /* Workers inherit this mask, so that the application's signals go to the application's threads. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGPROF);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    for (pool->threads = 1; pool->threads < threads; pool->threads++) {
        worker *w = &pool->workers[pool->threads];
        w->index = pool->threads;
        w->pool = pool;
        if (pthread_create(&w->thread, NULL, serve, w)) break; /* fewer threads give the same results */
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pool;
}

int atr_pool_threads(const atr_pool *pool) { return pool ? pool->threads : 1; }

void atr_pool_free(atr_pool *pool) {
    if (pool && pool->process == getpid()) {
        for (int i = 1; i < pool->threads; i++) tell(&pool->workers[i], DISMISSED);
        for (int i = 1; i < pool->threads; i++) pthread_join(pool->workers[i].thread, NULL);
    }
    free(pool);
}
