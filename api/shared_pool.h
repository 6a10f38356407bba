/* The thread pool that programs share when they were compiled with the default number of threads. */
#ifndef ATRI_SHARED_POOL_H
#define ATRI_SHARED_POOL_H

#include "atrous.h"
#include "support/arena.h"

/* A pool of so many threads, which lasts at least as long as the arena. */
atr_pool *atri_share_pool(atri_arena *arena, int threads);

#endif
