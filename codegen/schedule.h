/* From a graph to kernels and the plan that runs them. */
#ifndef ATRI_SCHEDULE_H
#define ATRI_SCHEDULE_H

#include "codegen/plan/assemble.h"

/* `function` is lowered, and perhaps optimized. Of the options it reads the strategy, no_optimize and exact. */
const atri_function *atri_choose_kernels(const atri_function *function, const atri_target *target,
                                         const atr_options *options);

/* Plans a function whose kernels are chosen, in its graph's arena. It also reads the options' aliases (`pairs`).
 * If `dump` is not NULL, the schedule is printed there. */
atri_schedule atri_schedule_function(const atri_function *function, const atri_target *target,
                                     const atr_options *options, atri_text *dump);

/* For a drawing: maps each node that is fused with others to the label of its loop. */
atri_map atri_fused_groups(const atri_function *function, const atri_target *target);

#endif
