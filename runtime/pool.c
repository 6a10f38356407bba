/* The thread pool. The caller offers index i to worker i, does index 0 itself, and takes back any offer that is still
 * open. So it never waits for a worker that is asleep, descheduled, or left behind by fork. There is no lock.
 *
 * Eight threads share a word of state, so the caller makes one offer, and waits once, for each eight. It wakes only a
 * few sleepers, each of which wakes a few more. */
#include "runtime/cpu_count.h"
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

enum {
    SPIN_NANOSECONDS = 100000,   /* longer than most gaps between steps, and about ten times the cost of a wake-up */
    YIELD_NANOSECONDS = 5000,    /* after this long, a spinning thread lets any other have its CPU */
    MOVE_NANOSECONDS = 10000000, /* the least time between a worker's moves, since there may be no CPU free */
    GROUP = 8,
    WAKE_UPS = 4, /* that one thread makes */
};

/* A group's state. Each of the first three is shifted left by a thread's place in the group. */
enum {
    OPEN = 1,                /* an offer that no one has taken */
    PENDING = OPEN << GROUP, /* an offer that is not done, whether taken or not */
    ASLEEP = PENDING << GROUP,
    CALLER_ASLEEP = ASLEEP << GROUP,
    DISMISSED = CALLER_ASLEEP << 1,
    EVERYONE = (1 << GROUP) - 1,
};

typedef struct loop {
    void (*work)(void *argument, int index);
    void *argument;
    int count, threads;
} loop;

typedef struct worker {
    atr_pool *pool;
    int index;
    pthread_t thread;
} worker;

/* The offers and their terms share a cache line, so that a worker starts after one miss. */
typedef struct group {
    alignas(128) _Atomic unsigned state;
    _Atomic int cpu; /* the caller's */
    loop loop;
    worker workers[GROUP];
} group;

struct atr_pool {
    int threads;
    pid_t process;
    alignas(128) atomic_bool busy;
    group groups[]; /* the caller is the first thread of the first */
};

static int groups_of(int threads) { return (int)ceil_div(threads, GROUP); }

/* ---- Waiting and waking ---- */

/* Is any of `bits` set, or, without `set`, are they all clear? */
typedef struct condition {
    unsigned bits;
    bool set;
} condition;

static bool holds(condition c, unsigned state) { return (bool)(state & c.bits) == c.set; }

/* False if the time is up first. */
static bool spin_until(group *g, condition c) {
    for (int64_t start = 0;;) {
        for (int i = 0; i < 64; i++) {
            if (holds(c, atomic_load(&g->state))) return true;
            atri_pause();
        }
        int64_t now = atri_nanoseconds();
        if (!start) start = now;
        if (now - start > SPIN_NANOSECONDS) return false;
        if (now - start > YIELD_NANOSECONDS) sched_yield();
    }
}

/* Also returns once the thread is woken. Its bit, `asleep`, tells it from the others on the same futex. */
static void sleep_until(group *g, condition c, unsigned asleep) {
    atomic_fetch_or(&g->state, asleep);
    for (unsigned state; (state = atomic_load(&g->state)) & asleep;) {
        if (holds(c, state))
            atomic_fetch_and(&g->state, ~asleep);
        else
            syscall(SYS_futex, &g->state, FUTEX_WAIT_BITSET_PRIVATE, state, NULL, NULL, asleep);
    }
}

/* Wakes those of `sleepers` that no one else has, and tells if there were any. */
static bool wake(group *g, unsigned sleepers) {
    sleepers &= atomic_fetch_and(&g->state, ~sleepers);
    if (sleepers) syscall(SYS_futex, &g->state, FUTEX_WAKE_BITSET_PRIVATE, GROUP, NULL, NULL, sleepers);
    return sleepers;
}

static unsigned asleep_with_offers(unsigned state) { return (state & OPEN * EVERYONE) * ASLEEP & state; }

static void wake_a_few(atr_pool *pool) {
    int woken = 0;
    for (group *g = pool->groups; g < pool->groups + groups_of(pool->threads) && woken < WAKE_UPS; g++)
        for (unsigned sleepers; woken < WAKE_UPS && (sleepers = asleep_with_offers(atomic_load(&g->state)));)
            woken += wake(g, sleepers & -sleepers);
}

/* ---- Loops ---- */

static bool take(group *g, int place) { return atomic_fetch_and(&g->state, ~(1U << place)) & 1U << place; }

static void do_part(group *g, int index) {
    loop l = g->loop;
    for (int64_t i = index; i < l.count; i += l.threads) l.work(l.argument, (int)i);
}

static void finish(group *g, int place) {
    unsigned mine = PENDING << place, left = atomic_fetch_sub(&g->state, mine) - mine;
    if (left & CALLER_ASLEEP && !(left & PENDING * EVERYONE)) wake(g, CALLER_ASLEEP);
}

/* Linux may start or wake a worker on the caller's CPU, and leave it there for a tenth of a second while another is
 * idle. Taking that CPU out of the worker's mask for a moment moves it. */
static void step_aside(int cpu, int64_t *last_move) {
    cpu_set_t allowed;
    if (cpu != sched_getcpu() || atri_nanoseconds() - *last_move < MOVE_NANOSECONDS) return;
    *last_move = atri_nanoseconds();
    if (cpu < 0 || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    cpu_set_t others = allowed;
    CPU_CLR(cpu, &others);
    if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}

static void *serve(void *argument) {
    const worker *w = argument;
    atr_pool *pool = w->pool;
    int index = w->index, place = index % GROUP;
    group *g = &pool->groups[index / GROUP];
    condition called = {OPEN << place | DISMISSED, true};
    for (int64_t last_move = 0;;) {
        if (!spin_until(g, called)) {
            sleep_until(g, called, ASLEEP << place);
            wake_a_few(pool);
        }
        step_aside(atomic_load_explicit(&g->cpu, memory_order_relaxed), &last_move);
        if (take(g, place)) {
            do_part(g, index);
            finish(g, place);
        } else if (atomic_load(&g->state) & DISMISSED) {
            return NULL;
        }
    }
}

static void offer(atr_pool *pool, loop l) {
    unsigned sleepers = 0;
    for (int first = 0; first < l.threads; first += GROUP) {
        group *g = &pool->groups[first / GROUP];
        unsigned places = (1U << min64(l.threads - first, GROUP)) - (first ? 1 : 2), offers = places * (OPEN | PENDING);
        g->loop = l;
        atomic_store_explicit(&g->cpu, sched_getcpu(), memory_order_relaxed);
        sleepers |= asleep_with_offers(atomic_fetch_add(&g->state, offers) + offers);
    }
    if (sleepers) wake_a_few(pool);
}

static void take_back(group *g, int first) {
    for (unsigned open; (open = atomic_load(&g->state) & OPEN * EVERYONE);) {
        int place = __builtin_ctz(open);
        if (!take(g, place)) continue;
        do_part(g, first + place);
        finish(g, place);
    }
}

void atr_pool_for(void *context, int count, void (*work)(void *argument, int index), void *argument) {
    atr_pool *pool = context;
    if (!pool || count < 2 || atomic_exchange(&pool->busy, true)) {
        for (int i = 0; i < count; i++) work(argument, i);
        return;
    }
    int threads = (int)min64(pool->threads, count), groups = groups_of(threads);
    offer(pool, (loop){work, argument, count, threads});
    for (int64_t i = 0; i < count; i += threads) work(argument, (int)i);
    for (int i = 0; i < groups; i++) take_back(&pool->groups[i], i * GROUP);
    condition done = {PENDING * EVERYONE, false};
    for (group *g = pool->groups; g < pool->groups + groups; g++)
        while (!spin_until(g, done)) sleep_until(g, done, CALLER_ASLEEP);
    atomic_store_explicit(&pool->busy, false, memory_order_release);
}

/* ---- Starting and ending ---- */

static worker *worker_at(atr_pool *pool, int index) { return &pool->groups[index / GROUP].workers[index % GROUP]; }

/* The application's signals should go to its own threads. But some are meant for the thread that caused them, and Linux
 * ends a process that blocks a fault without calling its handler. */
static sigset_t signals_for_others(void) {
    static const int own[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT, SIGPROF};
    sigset_t signals;
    sigfillset(&signals);
    for (int i = 0; i < ATRI_LENGTH(own); i++) sigdelset(&signals, own[i]);
    return signals;
}

atr_pool *atr_pool_new(int threads) {
    if (threads < 0 || threads > ATRI_MAX_THREADS) return NULL;
    if (!threads) threads = atri_cpu_count();
    size_t bytes = sizeof(atr_pool) + (size_t)groups_of(threads) * sizeof(group);
    atr_pool *pool = aligned_alloc(alignof(atr_pool), bytes);
    if (!pool) return NULL;
    memset(pool, 0, bytes);
    pool->process = getpid();

    sigset_t blocked = signals_for_others(), before;
    pthread_sigmask(SIG_BLOCK, &blocked, &before); /* workers inherit the mask */
    for (pool->threads = 1; pool->threads < threads; pool->threads++) {
        worker *w = worker_at(pool, pool->threads);
        *w = (worker){pool, pool->threads};
        if (pthread_create(&w->thread, NULL, serve, w)) break; /* fewer threads give the same results */
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pool;
}

int atr_pool_threads(const atr_pool *pool) { return pool ? pool->threads : 1; }

void atr_pool_free(atr_pool *pool) {
    if (pool && pool->process == getpid()) {
        for (group *g = pool->groups; g < pool->groups + groups_of(pool->threads); g++) {
            atomic_fetch_or(&g->state, DISMISSED);
            wake(g, ASLEEP * EVERYONE);
        }
        for (int i = 1; i < pool->threads; i++) pthread_join(worker_at(pool, i)->thread, NULL);
    }
    free(pool);
}
