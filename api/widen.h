/* The same computation in a wider float type, as the gradient checker's reference. */
#ifndef ATRI_WIDEN_H
#define ATRI_WIDEN_H

#include "ir/graph.h"

/* The least precise float type anywhere in the function, or f64 if it has none. */
atr_type atri_coarsest_float(const atri_function *function);

/* Copies a function into `graph`, with `type` in place of every narrower float. */
const atri_function *atri_widen(atr_graph *graph, const atri_function *function, atr_type type);

/* Copies a tensor of `shape` as elements of `type`. The two types are the same, or both floats. */
void atri_convert_elements(atr_type type, void *to, const atri_shape *shape, const void *from);

#endif
