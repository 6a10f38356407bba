/* Folds a transpose or a slice into the convolution or dot before it, if nothing else reads that. */
#include "ir/build/convolve.h"
#include "ir/uses.h"
#include "ir/walk.h"
#include "lower/optimize/permute.h"
#include "lower/optimize/rules.h"

static atr_value transpose_convolution(atr_value x, const atr_dims *order) {
    atri_convolution conv = x->attrs->convolution;
    atr_dims places = atri_dims_inverse(order);
    conv.labels.out = atri_relabel(conv.labels.out, conv.labels.spatial_count, &places);
    return atri_convolve(atri_operand(x, 0), atri_operand(x, 1), &conv, atri_type(x));
}

/* The first of a dot's axes that comes from its rhs. */
static int first_rhs_axis(atr_value dot) {
    return atri_rank(atri_operand(dot, 0)) - dot->attrs->dot.lhs_contracting.count;
}

/* The one transpose that a dot can do is to exchange its operands. */
static atr_value transpose_dot(atr_value x, const atr_dims *order) {
    const atri_dot *dot = &x->attrs->dot;
    int batch = dot->lhs_batch.count, middle = first_rhs_axis(x);
    atr_dims exchange = atri_dims_join(atri_dims_range(0, batch), atri_dims_range(middle, order->count));
    exchange = atri_dims_join(exchange, atri_dims_range(batch, middle));
    if (!atri_dims_equal(order, &exchange)) return NULL;
    atri_dot exchanged = {dot->rhs_batch, dot->rhs_contracting, dot->lhs_batch, dot->lhs_contracting, dot->precision};
    return atri_reshaped_op(x, (atr_value[]){atri_operand(x, 1), atri_operand(x, 0)}, ATRI_ATTRS(.dot = exchanged),
                            atri_dims_pick(&x->shape->dims, order));
}

/* Fewer results along a spatial axis are less padding. This is the gradient of a pad before a convolution. */
static atr_value slice_convolution(atr_value x, atr_value node) {
    atri_convolution conv = x->attrs->convolution;
    const atri_layout *out = &conv.labels.out;
    const atri_slice *slice = &node->attrs->slice;
    if (atri_dim(node, out->batch) != atri_dim(x, out->batch)) return NULL;
    if (atri_dim(node, out->feature) != atri_dim(x, out->feature)) return NULL;
    for (int i = 0; i < conv.window.count; i++) {
        atri_window_axis *window = &conv.window.at[i];
        int64_t axis = out->spatial[i];
        window->low -= slice->starts.at[axis] * window->stride;
        window->high -= (atri_dim(x, axis) - slice->limits.at[axis]) * window->stride;
        if (atri_dim(node, axis) > 1)
            window->stride *= slice->strides.at[axis];
        else
            window->high -= (slice->limits.at[axis] - slice->starts.at[axis] - 1) * window->stride;
    }
    return atri_convolve(atri_operand(x, 0), atri_operand(x, 1), &conv, atri_type(x));
}

typedef struct fold_context {
    atri_uses uses;
    atr_value original;
} fold_context;

/* The gradient of a 1x1 filter may be reshaped to a matrix before it is transposed. */
static atr_value transpose_past_reshape(const fold_context *a, atr_value node) {
    atr_value reshape = atri_operand(node, 0), x = atri_operand(reshape, 0), original = atri_operand(a->original, 0);
    atr_dims order;
    if (x->op != ATRI_CONVOLUTION || original->op != ATRI_RESHAPE || atri_users(&a->uses, original).count != 1 ||
        atri_users(&a->uses, atri_operand(original, 0)).count != 1 ||
        !atri_order_past_units(&reshape->shape->dims, &node->attrs->axes, &x->shape->dims, &order))
        return NULL;
    atri_credit(x);
    return atr_reshape(transpose_convolution(x, &order), node->shape->dims);
}

static atr_value fold_user(atr_value node, void *context) {
    const fold_context *a = context;
    if (!node->operands.count) return NULL;
    atr_value x = atri_operand(node, 0), original = atri_operand(a->original, 0);
    if (node->op == ATRI_TRANSPOSE && x->op == ATRI_RESHAPE) return transpose_past_reshape(a, node);
    if (atri_class_of(x) != ATRI_CONTRACTION || atri_users(&a->uses, original).count != 1) return NULL;
    atri_credit(x);
    if (node->op == ATRI_SLICE && x->op == ATRI_CONVOLUTION) return slice_convolution(x, node);
    if (node->op != ATRI_TRANSPOSE) return NULL;
    return x->op == ATRI_DOT ? transpose_dot(x, &node->attrs->axes) : transpose_convolution(x, &node->attrs->axes);
}

const atri_function *atri_fold_users(const atri_function *function) {
    atr_graph *graph = function->root->graph;
    fold_context a = {atri_find_uses(&graph->arena, function)};
    return atri_rewrite(graph, function, (atri_pass){fold_user, &a, .control_only = true, .original = &a.original});
}
