/* The reference evaluator: each op computed plainly from its definition, the frontend ops too. */
#ifndef ATRI_EVAL_H
#define ATRI_EVAL_H

#include "ir/graph.h"

/* Arguments and results are the function's tensors, with tuples flattened. A result may share an argument's buffer.
 * It allocates, and changes no graph, so threads may evaluate one function at once. */
void atri_evaluate(const atri_function *function, const void *const *arguments, void *const *results);

/* The value of a node that reaches no parameter, as a constant or a tuple of constants in its graph. */
atr_value atri_evaluate_constant(atr_value node);
/* Which of its bodies a conditional runs, given its selector's element. */
int atri_branch_taken(atr_value conditional, const void *selector);

#endif
