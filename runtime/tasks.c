/* Sharing a step's tasks among threads.
 *
 * Thread i of n owns the i-th n-th of the tasks, its share. It works up from the front, so it keeps to neighbouring
 * tasks, and meets the same part of each tensor from one step to the next. Then it goes round the other shares, and
 * steals from the back of each. Until then it touches no counter but its own.
 *
 * No one resets the shares between steps, which would be a cache miss for each. Their counters only grow, and each step
 * counts from an origin that is above all that the steps before it reached. */
#include "runtime/tasks.h"

#include "runtime/machine.h"
#include "support/integer.h"

#include <string.h>

/* All that a thread needs of the step at hand. */
typedef struct work {
    atri_job job;
    const atri_call *calls;
    int64_t tasks;
    int call_count, share_count;
} work;

typedef struct sharing {
    work work;
    atomic_bool drained; /* no share has a task left */
} sharing;

static void do_task(const work *w, int64_t task, void *scratch) {
    for (const atri_call *call = w->calls; call < w->calls + w->call_count; call++)
        w->job.kernels[call->kernel](w->job.addresses + call->first_place, task, scratch);
}

static int64_t first_task(const work *w, int share) { return ceil_div(w->tasks * share, w->share_count); }

/* Adds one to a counter and returns what it was. If it has reached `limit`, returns -1 instead. */
static int64_t count_up(const work *w, _Atomic int64_t *counter, int64_t limit) {
    for (int64_t seen = atomic_load_explicit(counter, memory_order_relaxed);;) {
        int64_t count = max64(seen - w->job.origin, 0);
        if (count >= limit) return -1;
        if (atomic_compare_exchange_weak_explicit(counter, &seen, w->job.origin + count + 1, memory_order_relaxed,
                                                  memory_order_relaxed))
            return count;
    }
}

static void steal(const work *w, int victim, void *scratch) {
    atri_share *share = &w->job.shares[victim];
    int64_t end = first_task(w, victim + 1), size = end - first_task(w, victim);
    while (count_up(w, &share->claimed, size) >= 0) do_task(w, end - 1 - count_up(w, &share->stolen, size), scratch);
}

/* A thief posts how far it has come, and skips what its victim has posted. So when n threads finish together, each
 * looks at about log n shares. */
static void go_round(const work *w, int thief, void *scratch) {
    atri_share *shares = w->job.shares;
    for (int64_t empty = 1; empty < w->share_count;) {
        if (empty > 1) atomic_store_explicit(&shares[thief].empty, w->job.origin + empty, memory_order_relaxed);
        int victim = (int)((thief + empty) % w->share_count);
        steal(w, victim, scratch);
        empty += max64(atomic_load_explicit(&shares[victim].empty, memory_order_relaxed) - w->job.origin, 1);
    }
}

static void do_share(void *argument, int index) {
    sharing *s = argument;
    if (atomic_load_explicit(&s->drained, memory_order_relaxed)) return;
    const work w = s->work;
    int64_t first = first_task(&w, index), size = first_task(&w, index + 1) - first;
    if (!size) return; /* it would only race its neighbour for that one's only task */
    char *scratch = w.job.scratch + index * w.job.scratch_stride;
    uint64_t mode = atri_enter_float_mode();
    for (int64_t task = first; count_up(&w, &w.job.shares[index].claimed, size) >= 0; task++)
        do_task(&w, task, scratch);
    go_round(&w, index, scratch);
    /* Share 0 goes to the caller, which next takes on the shares of the threads that did not come. */
    if (!index) atomic_store_explicit(&s->drained, true, memory_order_relaxed);
    atri_leave_float_mode(mode);
}

/* All threads get a share, though some may be empty, so that each keeps to the data in its cache. With fewer tasks than
 * half the threads, no thread has most of a task's data anyway, so the first ones take them and the others sleep on. */
static int count_shares(int64_t tasks, int threads) { return tasks > 1 && 2 * tasks >= threads ? threads : (int)tasks; }

static void share_out(atri_job *job, const atr_run_options *options, work w) {
    if (w.share_count <= 1) {
        for (int64_t task = 0; task < w.tasks; task++) do_task(&w, task, job->scratch);
        return;
    }
    if (!job->origin) memset(job->shares, 0, (size_t)options->threads * sizeof(atri_share));
    options->parallel_for(options->context, w.share_count, do_share, &(sharing){w});
    job->origin += max64(w.tasks, w.share_count);
}

void atri_do_tasks(atri_job *job, const atr_run_options *options, const atri_plan *plan, const atri_step *step) {
    const atri_call *calls = ATRI_SECTION(plan, atri_call, calls) + step->first_call;
    int shares = step->parallel ? count_shares(step->count, options->threads) : 1;
    share_out(job, options, (work){*job, calls, step->count, step->calls, shares});
}

/* ---- A copy is a kernel, with at most one task for each thread, since memcpy is fastest on long runs ---- */

typedef struct copy {
    char *to;
    const char *from;
    int64_t bytes, part_bytes;
} copy;

static void copy_part(void *const *buffers, int64_t part, void *scratch) {
    (void)scratch;
    const copy *c = buffers[0];
    int64_t first = min64(part * c->part_bytes, c->bytes);
    memcpy(c->to + first, c->from + first, (size_t)min64(c->part_bytes, c->bytes - first));
}

void atri_do_copy(atri_job *job, const atr_run_options *options, const atri_step *step, void *to, const void *from) {
    int64_t parts = step->parallel ? clamp64(step->count / ATRI_SMALLEST_COPY, 1, options->threads) : 1;
    if (parts == 1) {
        memcpy(to, from, (size_t)step->count);
        return;
    }
    copy c = {to, from, step->count, round_up(ceil_div(step->count, parts), ATRI_LINE_PAIR)};
    work w = {*job, &(atri_call){0}, parts, 1, count_shares(parts, options->threads)};
    w.job.kernels = (atri_kernel_code *[]){copy_part};
    w.job.addresses = (void *[]){&c};
    share_out(job, options, w);
}
