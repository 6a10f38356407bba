/* Memory that is used again from call to call. Fresh pages would cost a training step up to a fifth of its time. */
#include "python/native/native.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { LINE = 64, HUGE_PAGE = 2 << 20, STEPS = 8 /* sizes in each doubling */, CLASSES = 48 * STEPS };

static struct {
    pthread_mutex_t lock;
    atri_block *workspaces, *idle[CLASSES];
    uint64_t clock, last_used[CLASSES];
    size_t idle_bytes, used_bytes, most_used_bytes;
} pool = {PTHREAD_MUTEX_INITIALIZER};

static void lock(void) { pthread_mutex_lock(&pool.lock); }
static void unlock(void) { pthread_mutex_unlock(&pool.lock); }
void atri_start_memory(void) { pthread_atfork(lock, unlock, unlock); }

static atri_block *new_block(size_t size) {
    atri_block *block = malloc(sizeof *block);
    void *bytes;
    if (!block || posix_memalign(&bytes, size >= HUGE_PAGE ? HUGE_PAGE : LINE, size)) {
        free(block);
        return NULL;
    }
    if (size >= HUGE_PAGE) madvise(bytes, size, MADV_HUGEPAGE);
    *block = (atri_block){bytes, size};
    return block;
}

static void free_block(atri_block *block) {
    /* malloc might hold on to it. madvise clears whole pages, and a last, partial one is not all ours. */
    if (block->size >= HUGE_PAGE) madvise(block->bytes, block->size / HUGE_PAGE * HUGE_PAGE, MADV_DONTNEED);
    free(block->bytes);
    free(block);
}

static atri_block *pop(atri_block **list) {
    atri_block *first = *list;
    if (first) *list = first->next;
    return first;
}

static void push(atri_block **list, atri_block *block) {
    block->next = *list;
    *list = block;
}

static size_t size_of_class(int class) { return (size_t)(STEPS + class % STEPS) * LINE << class / STEPS; }

/* CLASSES if the size is past them all. */
static int class_of(size_t size) {
    int class = 0;
    while (class + STEPS <= CLASSES && size_of_class(class + STEPS - 1) < size) class += STEPS;
    while (class < CLASSES && size_of_class(class) < size) class += 1;
    return class;
}

/* Frees the sizes that have waited longest, until little more is held than was ever in use at once. */
static void trim(void) {
    while (pool.idle_bytes + pool.used_bytes > pool.most_used_bytes + pool.most_used_bytes / 4) {
        int oldest = -1;
        for (int i = 0; i < CLASSES; i++)
            if (pool.idle[i] && (oldest < 0 || pool.last_used[i] < pool.last_used[oldest])) oldest = i;
        pool.idle_bytes -= pool.idle[oldest]->size;
        free_block(pop(&pool.idle[oldest]));
    }
}

atri_block *atri_take_block(size_t size) {
    int class = class_of(size);
    if (class == CLASSES) return NULL;
    lock();
    atri_block *block = pop(&pool.idle[class]);
    if (block)
        pool.idle_bytes -= block->size;
    else
        block = new_block(size_of_class(class));
    if (block) {
        atomic_init(&block->users, 1);
        pool.last_used[class] = ++pool.clock;
        pool.used_bytes += block->size;
        if (pool.used_bytes > pool.most_used_bytes) pool.most_used_bytes = pool.used_bytes;
        trim();
    }
    unlock();
    return block;
}

void atri_release_block(atri_block *block) {
    if (atomic_fetch_sub(&block->users, 1) > 1) return;
    lock();
    pool.used_bytes -= block->size;
    pool.idle_bytes += block->size;
    push(&pool.idle[class_of(block->size)], block);
    unlock();
}

atri_block *atri_take_workspace(size_t size) {
    lock();
    atri_block *workspace = pop(&pool.workspaces);
    unlock();
    if (workspace && workspace->size >= size) return workspace;
    if (workspace) free_block(workspace);
    return new_block(size);
}

void atri_release_workspace(atri_block *workspace) {
    lock();
    push(&pool.workspaces, workspace);
    unlock();
}
