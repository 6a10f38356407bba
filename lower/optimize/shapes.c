/* One form for broadcasts, reshapes, transposes and reverses.
 *
 * A broadcast adds elements, keeps its operand's axes in order, and has an operand with no axis of size 1.
 * Whatever leaves the elements in place is a reshape. Elementwise work comes before either, on the fewest axes. */
#include "ir/build/broadcast.h"
#include "lower/optimize/rules.h"

static atr_value simplify_broadcast(atr_value node) {
    atr_value x = atri_operand(node, 0);
    const atr_dims *dims = &node->shape->dims, *axes = &node->attrs->axes;
    if (x->op == ATRI_BROADCAST) return atr_broadcast(atri_operand(x, 0), *dims, atri_dims_pick(axes, &x->attrs->axes));

    atr_dims long_axes = atri_long_axes(&x->shape->dims);
    if (long_axes.count < axes->count) return atr_broadcast(atri_squeeze(x), *dims, atri_dims_pick(axes, &long_axes));

    atr_dims sorted = atri_axes_union(axes, axes, dims->count);
    if (!atri_dims_equal(&sorted, axes))
        return atr_broadcast(atr_transpose(x, atri_axes_places(&sorted, axes)), *dims, sorted);
    return x->shape->elements == node->shape->elements ? atr_reshape(x, *dims) : NULL;
}

/* A reshape that splits or merges only the axes that a broadcast added is another broadcast. */
static atr_value reshape_broadcast(atr_value x, const atr_dims *dims) {
    atr_dims before = atri_dims_strides(&x->shape->dims), after = atri_dims_strides(dims), axes = {0};
    ATRI_EACH (axis, x->attrs->axes)
        for (int i = 0; i < dims->count; i++)
            if (after.at[i] == before.at[*axis] && dims->at[i] == atri_dim(x, *axis)) atri_dims_push(&axes, i);
    return axes.count == x->attrs->axes.count ? atr_broadcast(atri_operand(x, 0), *dims, axes) : NULL;
}

static atr_value simplify_reshape(atr_value node) {
    atr_value x = atri_operand(node, 0);
    if (x->shape == node->shape) return x;
    if (x->op == ATRI_RESHAPE) return atr_reshape(atri_operand(x, 0), node->shape->dims);
    return x->op == ATRI_BROADCAST ? reshape_broadcast(x, &node->shape->dims) : NULL;
}

static atr_value simplify_transpose(atr_value node) {
    atr_value x = atri_operand(node, 0);
    const atr_dims *dims = &node->shape->dims, *order = &node->attrs->axes;
    if (atri_keeps_order(&x->shape->dims, order)) return atr_reshape(x, *dims);
    if (x->op == ATRI_TRANSPOSE) return atr_transpose(atri_operand(x, 0), atri_dims_pick(&x->attrs->axes, order));
    if (x->op == ATRI_IOTA) return atr_iota(x->graph, atri_type(x), *dims, atri_dims_find(order, x->attrs->index));
    if (x->op != ATRI_BROADCAST) return NULL;
    return atr_broadcast(atri_operand(x, 0), *dims, atri_axes_places(&x->attrs->axes, order));
}

atr_value atri_simplify_reverse(atr_value node) {
    atr_value x = atri_operand(node, 0);
    bool twice = x->op == ATRI_REVERSE;
    atr_dims axes = {0};
    for (int axis = 0; axis < atri_rank(node); axis++) {
        bool varies = x->op == ATRI_BROADCAST ? atri_dims_has(&x->attrs->axes, axis) : atri_dim(x, axis) > 1;
        bool before = twice && atri_dims_has(&x->attrs->axes, axis);
        if (varies && atri_dims_has(&node->attrs->axes, axis) != before) atri_dims_push(&axes, axis);
    }
    if (twice) x = atri_operand(x, 0);
    atr_value simpler = atri_mirrored(x, axes);
    return simpler == node ? NULL : simpler;
}

/* op(broadcast(a), broadcast(b)) is broadcast(op(a, b)), on the axes that either varies along. */
static atr_value hoist_elementwise(atr_value node) {
    const atr_dims *dims = &node->shape->dims;
    atri_broadcast broadcasts[3];
    atr_value operands[3];
    atr_dims axes = {0};
    for (int i = 0; i < node->operands.count; i++) {
        if (atri_rank(atri_operand(node, i)) != dims->count) return NULL; /* a bitcast between widths */
        broadcasts[i] = atri_match_broadcast(atri_operand(node, i));
        if (!broadcasts[i].source) return NULL;
        axes = atri_axes_union(&axes, &broadcasts[i].axes, dims->count);
    }
    if (axes.count == dims->count) return NULL;
    for (int i = 0; i < node->operands.count; i++) operands[i] = atri_broadcast_onto(broadcasts[i], dims, &axes);
    return atr_broadcast(atri_reshaped_op(node, operands, node->attrs, atri_dims_pick(dims, &axes)), *dims, axes);
}

atr_value atri_simplify_shapes(atr_value node, atri_simplifier *simplifier) {
    (void)simplifier;
    switch (node->op) {
    case ATRI_BROADCAST: return simplify_broadcast(node);
    case ATRI_RESHAPE: return simplify_reshape(node);
    case ATRI_TRANSPOSE: return simplify_transpose(node);
    case ATRI_REVERSE: return atri_simplify_reverse(node);
    default: return atri_class_of(node) == ATRI_ELEMENTWISE ? hoist_elementwise(node) : NULL;
    }
}
