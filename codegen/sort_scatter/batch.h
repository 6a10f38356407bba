/* Independent rows, cut into tasks, for the kernels that work through a row in order. */
#ifndef ATRI_ROWS_H
#define ATRI_ROWS_H

#include "codegen/llvm/emit.h"
#include "support/integer.h"

enum { ATRI_ROW_TASKS = 64, ATRI_ROW_TASK_CYCLES = 20000 }; /* the most tasks, and the least that is worth one */

typedef struct atri_rows {
    int64_t count, per_task;
} atri_rows;

static inline atri_rows atri_cut_rows(int64_t count, double row_cycles) {
    int64_t enough = (int64_t)(ATRI_ROW_TASK_CYCLES / row_cycles);
    return (atri_rows){count, clamp64(enough, ceil_div(count, ATRI_ROW_TASKS), count)};
}

static inline int64_t atri_row_tasks(atri_rows rows) { return ceil_div(rows.count, rows.per_task); }

static inline atri_reg atri_first_row(atri_emitter *e, atri_rows rows, int64_t tasks_on) {
    atri_reg row = atri_times(e, atri_plus(e, e->task, tasks_on), rows.per_task);
    return atri_lesser(e, row, atri_index(e, rows.count));
}

/* Loops over this task's rows. */
#define ATRI_EACH_ROW(e, row, rows) ATRI_FOR (e, row, atri_first_row(e, rows, 0), atri_first_row(e, rows, 1), 1)

#endif
