/* A tensor seen as a smaller one that is spread over more axes, however the graph spells that. */
#ifndef ATRI_SPREAD_H
#define ATRI_SPREAD_H

#include "ir/build/build.h"

typedef struct atri_spreading {
    atr_value source; /* has no axis of size 1; NULL if the tensor is not spread */
    atr_dims axes;    /* where the source's axes went, in order */
} atri_spreading;

/* Sees through a simplified broadcast, and through a reshape that only adds or moves axes of size 1. */
atri_spreading atri_spread_of(atr_value node);

/* The spread's values on just `axes` of `dims`. Those are in order, and include its own. */
atr_value atri_spread_over(atri_spreading spread, const atr_dims *dims, const atr_dims *axes);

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

/* A scalar body on whole tensors, which have the same dims. Returns a tuple if the body does, and NULL if it holds more
 * than elementwise ops on scalars. */
atr_value atri_spread_body(const atri_function *body, const atr_value *arguments);
/* The same op, bodies and element type, with other operands, attributes and dims. */
atr_value atri_reshaped_op(atr_value node, const atr_value *operands, const atri_attrs *attrs, atr_dims dims);

#endif
