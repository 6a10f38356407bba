/* Lowering: the six frontend ops become one, `convolution`.
 *
 * A forward op is that convolution already, and the backprop ops are its two gradients (conv_gradient.c).
 * A depthwise op is a dense one whose filter is zero outside a block diagonal. With 3 features and a multiplier of 2:
 *
 *     w[in, multiplier]              dense[in, out]
 *          a b          expand        a b . . . .
 *          c d        ---------->     . . c d . .
 *          e f        <----------     . . . . e f
 *                    take_diagonal
 *
 * The optimizer finds those masks again (masks.c), so no time is spent on the zeros. */
#include "lower/lower.h"

#include "ir/build/convolve.h"
#include "ir/conv.h"
#include "ir/walk.h"
#include "lower/conv_gradient.h"
#include "lower/special.h"

/* ---- The depthwise masks ---- */

/* [kernel..., in, multiplier] gives [kernel..., in, in * multiplier]. */
static const atri_shape *dense_shape(atr_value depthwise) {
    atr_dims dims = depthwise->shape->dims;
    dims.at[dims.count - 1] *= dims.at[dims.count - 2];
    return atri_array(depthwise->graph, atri_type(depthwise), dims);
}

/* Zeroes a dense filter except where an output feature reads its own input feature. */
static atr_value mask(atr_value dense) {
    int in = atri_rank(dense) - 2, out = in + 1;
    int64_t multiplier = atri_dim(dense, out) / atri_dim(dense, in);
    atr_value in_feature = atr_iota(dense->graph, ATR_S32, dense->shape->dims, in);
    atr_value out_feature = atr_iota(dense->graph, ATR_S32, dense->shape->dims, out);
    atr_value feature_read = atr_div(out_feature, atri_splat(out_feature, (double)multiplier));
    return atr_select(atr_compare(feature_read, ATR_EQ, in_feature), dense, atri_splat(dense, 0));
}

static atr_value expand(atr_value w) {
    atr_dims dense = dense_shape(w)->dims;
    atr_dims all_but_in = atri_dims_others(&ATR_DIMS(dense.count - 2), dense.count);
    atr_value row = atr_reshape(w, atri_dims_pick(&dense, &all_but_in));
    return mask(atr_broadcast(row, dense, all_but_in));
}

static atr_value take_diagonal(atr_value dense, const atri_shape *w) {
    atr_value row = atri_reduce_with(mask(dense), ATRI_ADD, ATR_DIMS(atri_rank(dense) - 2));
    return atr_reshape(row, w->dims);
}

/* ---- The frontend ops ---- */

static atr_value lower_conv(atr_value node) {
    atr_value first = atri_operand(node, 0), second = atri_operand(node, 1);
    if (!node->shape->elements || !first->shape->elements || !second->shape->elements) return atri_splat(node, 0);

    atri_convolution forward = atri_forward_convolution(node);
    switch ((atri_frontend_op)node->op) {
    case ATRI_CONV: return atri_convolve(first, second, &forward, atri_type(node));
    case ATRI_CONV_INPUT: return atri_convolution_lhs_gradient(&forward, node->shape, first, second);
    case ATRI_CONV_FILTER: return atri_convolution_rhs_gradient(&forward, first, node->shape, second);
    case ATRI_DEPTHWISE: return atri_convolve(first, expand(second), &forward, atri_type(node));
    case ATRI_DEPTHWISE_INPUT: return atri_convolution_lhs_gradient(&forward, node->shape, expand(first), second);
    case ATRI_DEPTHWISE_FILTER:
        return take_diagonal(atri_convolution_rhs_gradient(&forward, first, dense_shape(node), second), node->shape);
    case ATRI_STOP_GRADIENT: break;
    }
    ATRI_UNREACHABLE();
}

/* It also respells the few forms that the verifier takes and XLA does not. */
static atr_value lower_node(atr_value node, void *context) {
    (void)context;
    bool is_unsigned = atri_is(atri_type(node), ATRI_UNSIGNED);
    switch (node->op) {
    case ATRI_STOP_GRADIENT: return atri_operand(node, 0);
    case ATRI_CONSTANT: return node->shape->elements ? NULL : atri_splat(node, 0);
    case ATRI_PAD: return atri_rank(node) ? NULL : atri_operand(node, 0);
    case ATRI_ABS: return is_unsigned ? atri_operand(node, 0) : NULL;
    case ATRI_SIGN: return is_unsigned ? atr_min(atri_operand(node, 0), atri_splat(node, 1)) : NULL;
    case ATRI_IOTA:
        if (atri_type(node) != ATR_PRED) return NULL;
        return atr_convert(atr_iota(node->graph, ATR_S64, node->shape->dims, (int)node->attrs->index), ATR_PRED);
    default: return atri_class_of(node) == ATRI_FRONTEND ? lower_conv(node) : atri_expand_special(node);
    }
}

const atri_function *atri_lower(const atri_function *function) {
    return atri_rewrite(function->root->graph, function, (atri_pass){.rule = lower_node});
}
