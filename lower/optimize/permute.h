/* Doing an op on transposed tensors. An order lists a tensor's axes from outermost to innermost. */
#ifndef ATRI_PERMUTE_H
#define ATRI_PERMUTE_H

#include "ir/build/build.h"

/* Is this an op whose tensor operands share their axes, and that gives the same values with those in this order? */
bool atri_can_permute(atr_value node, const atr_dims *order);
/* All of such an op's operands have its axes, but for scalars and indices. */
bool atri_has_axes_of(atr_value node, int operand);
/* The node's value, computed on operands in that order and transposed back. */
atr_value atri_permute(atr_value node, const atr_dims *order);
/* The order in which it computes that value. */
atr_dims atri_result_order(atr_value node, const atr_dims *order);

/* The order of a tensor that has only some of the axes. */
atr_dims atri_order_among(const atr_dims *order, const atr_dims *axes);

/* Finds the order of a reshape's other side, `to`, under which it is still a reshape.
 * There is none if it merges axes that `order` has parted. */
bool atri_reshape_order(const atr_dims *from, const atr_dims *order, const atr_dims *to, atr_dims *result);

/* Likewise, but only through a reshape that just adds or drops axes of size 1. */
bool atri_order_past_units(const atr_dims *from, const atr_dims *order, const atr_dims *to, atr_dims *result);

#endif
