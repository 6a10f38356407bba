/* The gradients of a bare convolution, which are convolutions too. Lowering and differentiation both use them. */
#ifndef ATRI_CONV_GRADIENT_H
#define ATRI_CONV_GRADIENT_H

#include "ir/graph.h"

/* `dy` is the cotangent of convolution(lhs, rhs) with the attributes `forward`. Each gradient has its operand's shape.
 */
atr_value atri_convolution_lhs_gradient(const atri_convolution *forward, const atri_shape *lhs, atr_value rhs,
                                        atr_value dy);
atr_value atri_convolution_rhs_gradient(const atri_convolution *forward, atr_value lhs, const atri_shape *rhs,
                                        atr_value dy);

#endif
