/* The pipeline from a user's graph to a program. */
#ifndef ATRI_COMPILE_H
#define ATRI_COMPILE_H

#include "atrous.h"
#include "codegen/target.h"

/* atr_compile, for `target` instead of the options' CPU if it is not NULL. */
atr_program *atri_compile(const atr_graph *graph, const atr_options *options, const atri_target *target,
                          atr_error *error);

#endif
