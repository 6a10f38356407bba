/* Lowering and legalizing. Each returns a function in the graph of the one that it is given. */
#ifndef ATRI_LOWER_H
#define ATRI_LOWER_H

#include "ir/graph.h"

/* Leaves only ops that XLA has: no frontend op, stop-gradient, erfc or erf-inv, and none in a form that XLA refuses. */
const atri_function *atri_lower(const atri_function *function);

/* What code generation needs, optimized or not. Afterwards:
 *   - there is no call, select-and-scatter, or bitcast between widths, and no get-tuple-element of a tuple op;
 *   - no op but a constant, a parameter or a control op has an empty result, and none reads an empty operand;
 *   - a reduce or reduce-window that adds or multiplies a 16-bit float does so in f32;
 *   - a scalar body holds only scalar elementwise ops, constants and parameters, under at most one tuple. */
const atri_function *atri_legalize(const atri_function *function);

/* Splits the large windows of a legal function by axis, and makes convolutions of its overlapping sums. */
const atri_function *atri_lower_windows(const atri_function *function);

#endif
