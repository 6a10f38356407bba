/* A program: a plan and its kernels' addresses. */
#ifndef ATRI_PROGRAM_H
#define ATRI_PROGRAM_H

#include "runtime/plan.h"

enum { ATRI_MAX_THREADS = 1024 };

/* An object file holds one of these too, as four pointers of which the last two are NULL. */
struct atr_program {
    const atri_plan *plan;
    atri_kernel_code *const *kernels;
    atr_pool *pool; /* NULL if it has no threads of its own */
    /* If not NULL, this computes the results instead of the plan's steps. */
    atr_status (*evaluate)(const atr_program *program, const void *const *arguments, const char *prepared,
                           void *const *results, atr_error *error);
};

struct atr_prepared {
    const atri_plan *plan;
    char *bytes;
};

/* What one call does. With both, the prepared values are in the workspace. */
typedef enum atri_phases { ATRI_PREPARE = 1, ATRI_RUN = 2, ATRI_PREPARE_AND_RUN = 3 } atri_phases;

static inline atri_phases atri_phases_of(const atr_run_options *options) {
    return options->prepared ? ATRI_RUN : ATRI_PREPARE_AND_RUN;
}

/* Hears of each step that has an entry in a profile, with its times in nanoseconds. */
typedef struct atri_observer {
    void (*observe)(const struct atri_observer *self, int64_t entry, int64_t start, int64_t end);
} atri_observer;

/* Checks a caller's options, and fills in the defaults. Afterwards `threads` is at least 1, and if it is more there is
 * a parallel_for. */
atr_status atri_settle(const atr_program *program, const atr_run_options *given, atr_run_options *options,
                       atr_error *error);
/* `options` come from atri_settle. ATRI_PREPARE alone fills their `prepared`, and ATRI_RUN alone reads it.
 * `observer` may be NULL. */
atr_status atri_run(const atr_program *program, atri_phases phases, const void *const *arguments, void *const *results,
                    void *workspace, const atr_run_options *options, const atri_observer *observer, atr_error *error);
/* Prepares into the caller's memory, in a workspace of its own. `options` are the user's. */
atr_status atri_prepare(const atr_program *program, const void *const *arguments, const atr_prepared *prepared,
                        const atr_run_options *options, atr_error *error);

/* A fixed part, and an equal part for each thread. */
size_t atri_workspace_size(const atri_plan *plan, atri_phases phases, int threads);

/* A caller's buffer, numbered among the arguments and then the results. */
typedef struct atri_extent {
    uintptr_t begin, end;
    int64_t number;
} atri_extent;

/* Refuses a buffer that is missing, misaligned or overlapping. `spans` is room inside `workspace` for an extent for
 * each buffer. It is written only once no buffer is found to overlap the workspace. */
atr_status atri_check_buffers(const atri_plan *plan, atri_phases phases, const void *const *arguments,
                              void *const *results, atri_extent workspace, atri_extent *spans, atr_error *error);

#endif
