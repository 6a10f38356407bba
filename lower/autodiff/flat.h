/* Functions without tuples at their edges, which is how differentiation sees every body. */
#ifndef ATRI_FLAT_H
#define ATRI_FLAT_H

#include "ir/graph.h"

/* The tensors of these values, with tuples flattened. */
atr_values atri_unpack(atr_graph *graph, atr_values values);

/* Appends the next parameter to a list of them, and returns it. */
atr_value atri_next_parameter(atr_graph *graph, atri_nodes *parameters, const atri_shape *shape);

/* The same function with a parameter for each tensor that it takes, a tuple op of tensors for a root, and no calls.
 * `known` may be NULL. Where it holds a constant for a parameter, the function reads that instead. */
const atri_function *atri_flatten(const atri_function *function, const atr_value *known);
/* The results of a flat function on these arguments. */
atr_values atri_apply(const atri_function *flat, const atr_value *arguments);
/* The function from `parameters` to `root`, as a body that takes them in one tuple. */
const atri_function *atri_on_tuple(atr_graph *graph, atr_values parameters, atr_value root);

#endif
