/* Each kernel in this folder is a batch of independent, sequential problems. This shares those out among tasks. */
#ifndef ATRI_BATCH_H
#define ATRI_BATCH_H

#include "codegen/cores.h"
#include "codegen/llvm/emit.h"
#include "support/integer.h"

enum {
    ATRI_BATCH_TASKS = 64,          /* the most, in the plan for two cores */
    ATRI_BATCH_TASK_CYCLES = 20000, /* the least work that is worth a task */
};

typedef struct atri_batch {
    int64_t count, per_task;
} atri_batch;

/* The tasks for two cores. */
static inline atri_batch atri_plain_batch(int64_t count, double item_cycles) {
    int64_t enough = (int64_t)(ATRI_BATCH_TASK_CYCLES / item_cycles);
    return (atri_batch){count, clamp64(enough, ceil_div(count, ATRI_BATCH_TASKS), count)};
}

static inline atri_batch atri_cut_batch(const atri_target *target, int64_t count, double item_cycles) {
    int64_t per_task = atri_plain_batch(count, item_cycles).per_task;
    return (atri_batch){count, atri_items_for_cores(target, item_cycles * (double)count, 1, count, per_task)};
}

static inline int64_t atri_batch_tasks(atri_batch batch) { return ceil_div(batch.count, batch.per_task); }

static inline atri_reg atri_first_in_batch(atri_emitter *e, atri_batch batch, int64_t tasks_on) {
    atri_reg item = atri_times(e, atri_plus(e, e->task, tasks_on), batch.per_task);
    return atri_lesser(e, item, atri_index(e, batch.count));
}

/* Loops over this task's part of the batch. */
#define ATRI_EACH_IN_BATCH(e, item, batch)                                                                             \
    ATRI_FOR (e, item, atri_first_in_batch(e, batch, 0), atri_first_in_batch(e, batch, 1), 1)

#endif
