/* Folds a transpose, a slice or a constant scale into the convolution or dot before it, if nothing else reads that. */
#include "ir/build/broadcast.h"
#include "ir/build/convolve.h"
#include "ir/scalar.h"
#include "ir/uses.h"
#include "ir/walk.h"
#include "lower/optimize/rules.h"
#include "lower/optimize/terms.h"

#include <math.h>

/* ---- Transposes and slices ---- */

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
    atri_dot exchanged = {dot->rhs_batch, dot->rhs_contracting, dot->lhs_batch, dot->lhs_contracting};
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

/* ---- A constant scale on a constant filter ---- */

/* Zero or Inf in the filter would give NaN where the scale after it does not. */
static bool is_plain_scale(atr_value scale) {
    if (scale->op != ATRI_BROADCAST || atri_operand(scale, 0)->op != ATRI_CONSTANT) return false;
    atr_value values = atri_operand(scale, 0);
    for (int64_t at = 0; at < values->shape->bytes; at += (int64_t)atr_type_size(atri_type(values)))
        if (!isnormal(atri_read_double(atri_type(values), (const char *)values->attrs->literal + at))) return false;
    return true;
}

/* The axis of the rhs that an axis of the result runs along, or -1. */
static int64_t filter_axis(atr_value x, int64_t axis) {
    if (x->op == ATRI_CONVOLUTION) {
        const atri_labels *labels = &x->attrs->convolution.labels;
        return axis == labels->out.feature ? labels->rhs.batch : -1;
    }
    const atri_dot *dot = &x->attrs->dot;
    atr_dims free_axes = atri_dims_neither(&dot->rhs_batch, &dot->rhs_contracting, atri_rank(atri_operand(x, 1)));
    return axis < first_rhs_axis(x) ? -1 : free_axes.at[axis - first_rhs_axis(x)];
}

static atr_value scale_filter(atr_value x, atr_value scale) {
    if (atri_class_of(x) != ATRI_CONTRACTION) return NULL;
    atr_value filter = atri_operand(x, 1);
    if (filter->op != ATRI_CONSTANT || atri_type(filter) != atri_type(x) || !is_plain_scale(scale)) return NULL;
    atr_dims axes = scale->attrs->axes;
    for (int i = 0; i < axes.count; i++)
        if ((axes.at[i] = filter_axis(x, axes.at[i])) < 0) return NULL;
    atr_value scaled = atr_mul(filter, atr_broadcast(atri_operand(scale, 0), filter->shape->dims, axes));
    return atri_remake(x->graph, x, (atr_value[]){atri_operand(x, 0), scaled}, NULL);
}

/* ---- The pass ---- */

typedef struct fold_context {
    atri_uses uses;
    atr_value original;
    bool exact;
} fold_context;

/* An inference batch norm takes a mean away before it scales, and a bias may come before that. */
static atr_value fold_scale(const fold_context *a, atr_value x, atr_value original, atr_value scale, int offsets) {
    if (atri_users(&a->uses, original).count != 1) return NULL;
    if ((x->op != ATRI_ADD && x->op != ATRI_SUB) || x->op != original->op) return scale_filter(x, scale);
    if (!offsets || atri_operand(x, 1)->op != ATRI_BROADCAST) return NULL;
    atr_value scaled = fold_scale(a, atri_operand(x, 0), atri_operand(original, 0), scale, offsets - 1);
    return scaled ? atri_remake(x->graph, x, (atr_value[]){scaled, atr_mul(atri_operand(x, 1), scale)}, NULL) : NULL;
}

static atr_value fold_user(atr_value node, void *context) {
    const fold_context *a = context;
    if (!node->operands.count) return NULL;
    atr_value x = atri_operand(node, 0), original = atri_operand(a->original, 0);
    if (node->op == ATRI_MUL && atri_may_regroup(node, a->exact))
        return fold_scale(a, x, original, atri_operand(node, 1), 2);
    if (atri_class_of(x) != ATRI_CONTRACTION || atri_users(&a->uses, original).count != 1) return NULL;
    if (node->op == ATRI_SLICE && x->op == ATRI_CONVOLUTION) return slice_convolution(x, node);
    if (node->op != ATRI_TRANSPOSE) return NULL;
    return x->op == ATRI_DOT ? transpose_dot(x, &node->attrs->axes) : transpose_convolution(x, &node->attrs->axes);
}

const atri_function *atri_fold_users(const atri_function *function, bool exact) {
    atr_graph *graph = function->root->graph;
    fold_context a = {atri_find_uses(&graph->arena, function), .exact = exact};
    return atri_rewrite(graph, function, (atri_pass){fold_user, &a, .control_only = true, .original = &a.original});
}
