/* One form for reductions, so that equal ones are shared.
 *
 * A reduction takes every axis of size 1 with it. And the scale of a centred tensor moves out of its sum, so that the
 * sums in a normalization's gradient no longer wait for each other. */
#include "ir/build/broadcast.h"
#include "lower/optimize/rules.h"

/* The node's reduction, of another operand along other axes. */
static atr_value reduce_like(atr_value node, atr_value x, atr_dims axes) {
    atri_spec spec = {ATRI_REDUCE, ATR_VALUES(x, atri_operand(node, 1)), node->bodies, ATRI_ATTRS(.axes = axes)};
    return atr_reshape(atri_make(node->graph, spec), node->shape->dims);
}

static atr_value drop_degenerate_axes(atr_value node, atri_op op) {
    atr_value x = atri_operand(node, 0);
    if (x->shape->elements == node->shape->elements) {
        atr_value init = atr_broadcast(atri_operand(node, 1), node->shape->dims, ATR_NO_DIMS);
        return atri_make(node->graph, (atri_spec){op, ATR_VALUES(atr_reshape(x, node->shape->dims), init)});
    }
    atr_dims long_axes = atri_long_axes(&x->shape->dims);
    atri_broadcast broadcast = x->op == ATRI_RESHAPE ? atri_match_broadcast(x) : (atri_broadcast){0};
    if (broadcast.source) return reduce_like(node, broadcast.source, atri_dims_where(&long_axes, &node->attrs->axes));
    atr_dims degenerate = atri_dims_others(&long_axes, atri_rank(x));
    atr_dims axes = atri_axes_union(&node->attrs->axes, &degenerate, atri_rank(x));
    return atri_dims_equal(&axes, &node->attrs->axes) ? NULL : reduce_like(node, x, axes);
}

bool atri_is_loose_sum(atr_value node) {
    atri_op op;
    return node->op == ATRI_REDUCE && atri_is(atri_type(node), ATRI_FLOAT & ~ATRI_HALF) &&
           atri_body_op(node->bodies.at[0], &op) && op == ATRI_ADD && atri_is_splat(atri_operand(node, 1), 0);
}

bool atri_is_centred(atr_value x) {
    if (x->op != ATRI_SUB || atri_operand(x, 1)->op != ATRI_BROADCAST) return false;
    for (atr_value mean = atri_operand(x, 1);; mean = atri_operand(mean, 0)) {
        if (atri_is_loose_sum(mean) && atri_operand(mean, 0) == atri_operand(x, 0)) return true;
        bool scales = (mean->op == ATRI_MUL || mean->op == ATRI_DIV) && atri_splat_literal(atri_operand(mean, 1));
        if (!scales && mean->op != ATRI_BROADCAST && mean->op != ATRI_RESHAPE && !atri_is_loose_sum(mean)) return false;
    }
}

atr_value atri_along_sum(atr_value x, atr_value sum) {
    if (x->op != ATRI_BROADCAST) return NULL;
    ATRI_EACH (axis, x->attrs->axes)
        if (atri_dims_has(&sum->attrs->axes, *axis)) return NULL;
    atr_dims kept = atri_dims_others(&sum->attrs->axes, atri_rank(x));
    return atri_broadcast_onto(atri_match_broadcast(x), &x->shape->dims, &kept);
}

/* The sum of x, a centred tensor times at most `depth` invariant factors, with those applied afterwards. Another
 * tensor's sum might overflow without its scale. This one's terms have been summed unscaled already, for the mean. */
static atr_value sum_then_scale(atr_value sum, atr_value x, int depth) {
    if (atri_is_centred(x)) return reduce_like(sum, x, sum->attrs->axes);
    atr_value factor = depth && x->op == ATRI_MUL ? atri_along_sum(atri_operand(x, 1), sum) : NULL;
    atr_value rest = factor ? sum_then_scale(sum, atri_operand(x, 0), depth - 1) : NULL;
    return rest ? atr_mul(rest, factor) : NULL;
}

static atr_value factor_sum(atr_value sum) {
    atr_value x = atri_operand(sum, 0), total = x->op == ATRI_MUL ? sum_then_scale(sum, x, 3) : NULL;
    /* A negative factor would turn a sum of +0 into -0. */
    return total ? atr_add(total, atr_broadcast(atri_operand(sum, 1), sum->shape->dims, ATR_NO_DIMS)) : NULL;
}

atr_value atri_simplify_reductions(atr_value node, atri_simplifier *simplifier) {
    atri_op op;
    if (node->op != ATRI_REDUCE || !atri_body_op(node->bodies.at[0], &op)) return NULL;
    atr_value simpler = drop_degenerate_axes(node, op);
    return simpler || simplifier->exact || !atri_is_loose_sum(node) ? simpler : factor_sum(node);
}
