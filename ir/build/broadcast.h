/* Matching broadcasts however a graph spells them, and the arithmetic on lists of axes that goes with that. */
#ifndef ATRI_BROADCAST_H
#define ATRI_BROADCAST_H

#include "ir/build/build.h"

typedef struct atri_broadcast {
    atr_value source; /* has no axis of size 1; NULL if the tensor is no broadcast */
    atr_dims axes;    /* where the source's axes went, in order */
} atri_broadcast;

/* Sees through a simplified broadcast, and through a reshape that only adds or moves axes of size 1. */
atri_broadcast atri_match_broadcast(atr_value node);

/* Broadcasts the source onto just `axes` of `dims`, which are in order and include the source's own. */
atr_value atri_broadcast_onto(atri_broadcast broadcast, const atr_dims *dims, const atr_dims *axes);

/* The axes whose size is not 1. */
atr_dims atri_long_axes(const atr_dims *dims);
/* The tensor on just those axes. */
atr_value atri_squeeze(atr_value x);

/* The axes below `rank` that are in either list, in order. */
atr_dims atri_axes_union(const atr_dims *a, const atr_dims *b, int rank);
/* The place in `list` of each of `axes`. */
atr_dims atri_axes_places(const atr_dims *axes, const atr_dims *list);
/* Does this transpose leave every element where it is in memory? */
bool atri_keeps_order(const atr_dims *dims, const atr_dims *permutation);

/* XLA's map: applies a scalar body to whole tensors, which have the same dims. Returns a tuple if the body does, and
 * NULL if it holds more than elementwise ops on scalars. */
atr_value atri_map_body(const atri_function *body, const atr_value *arguments);
/* The same op, bodies and element type, with other operands, attributes and dims. */
atr_value atri_reshaped_op(atr_value node, const atr_value *operands, const atri_attrs *attrs, atr_dims dims);

#endif
