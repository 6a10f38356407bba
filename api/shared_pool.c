/* The shared pool's threads start with its first user and end with its last. */
#include "api/shared_pool.h"

#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

static struct {
    _Atomic pid_t holder; /* of the lock; a forked child finds its parent's number here, and takes the lock over */
    atr_pool *pool;
    pid_t process;
    int threads, users;
} shared;

static void lock(void) {
    while (atomic_exchange(&shared.holder, getpid()) == getpid()) sched_yield();
}

static void unlock(void) { atomic_store(&shared.holder, 0); }

static void leave(void *pool) {
    lock();
    bool is_shared = pool == shared.pool, is_last = !is_shared || !--shared.users;
    if (is_shared && is_last) shared.pool = NULL;
    unlock();
    if (is_last) atr_pool_free(pool);
}

/* After a fork or a change of affinity, the shared pool no longer suits, and the arena gets one of its own. */
atr_pool *atri_share_pool(atri_arena *arena, int threads) {
    void **pool = atri_defer(arena, leave);
    lock();
    if (!shared.pool) {
        shared.pool = atr_pool_new(threads);
        shared.process = getpid();
        shared.threads = threads;
        shared.users = 0;
    }
    bool suits = shared.process == getpid() && shared.threads == threads;
    shared.users += suits;
    *pool = suits ? shared.pool : atr_pool_new(threads);
    unlock();
    return *pool;
}
