/* The geometry that the six frontend ops share. */
#ifndef ATRI_CONV_H
#define ATRI_CONV_H

#include "ir/graph.h"

static inline bool atri_is_depthwise(atri_op op) { return op >= ATRI_DEPTHWISE && op <= ATRI_DEPTHWISE_FILTER; }

/* Of a frontend op's three tensors, two are its operands and the third is its result. */
typedef struct atri_conv_shapes {
    const atri_shape *x, *w, *y;
} atri_conv_shapes;
atri_conv_shapes atri_conv_shapes_of(atri_op op, atr_values operands, const atri_shape *result);

/* The window of the forward op, with SAME resolved, and its labels. A depthwise op has one feature group. */
atri_convolution atri_forward_convolution(atr_value frontend_node);
/* The same before there is a node. `conv` is in normal form. */
atri_convolution atri_resolve_conv(const atri_conv *conv, const atr_dims *x, const atr_dims *w);

#endif
