/* Doing an op on transposed tensors. */
#include "lower/optimize/permute.h"

/* Ties go to the first element of a window in row-major order, so the axes that it spans must stay in theirs. */
static bool keeps_window(const atri_window *window, const atr_dims *order) {
    atr_dims sizes = {0};
    for (int axis = 0; axis < window->count; axis++) atri_dims_push(&sizes, window->at[axis].size);
    return atri_keeps_order(&sizes, order);
}

/* Does a gather or a scatter take whole slices along one axis, as a nearest resize does, by a list of indices? They
 * would be single elements if that axis came last. */
static bool takes_slices(atr_value node, const atr_dims *order) {
    const atri_indexing *numbers = &node->attrs->indexing;
    atr_value x = atri_operand(node, 0);
    if (numbers->index_map.count != 1 || numbers->operand_batching.count) return false;
    atr_dims others = atri_dims_others(&numbers->index_map, atri_rank(x));
    return atri_rank(node->op == ATRI_GATHER ? node : atri_operand(node, 2)) == atri_rank(x) &&
           atri_dims_equal(&numbers->collapsed, &numbers->index_map) && atri_dims_equal(&numbers->window, &others) &&
           order->count == atri_rank(x) && order->at[order->count - 1] != numbers->index_map.at[0];
}

bool atri_has_axes_of(atr_value node, int operand) {
    bool is_indices = operand == 1 && (node->op == ATRI_GATHER || node->op == ATRI_SCATTER);
    return atri_rank(atri_operand(node, operand)) && !is_indices;
}

bool atri_can_permute(atr_value node, const atr_dims *order) {
    atri_op op;
    if (atri_type(node) == ATR_TUPLE) return false;
    switch (node->op) {
    case ATRI_REVERSE:
    case ATRI_SLICE:
    case ATRI_PAD:
    case ATRI_CONCATENATE: return true;
    case ATRI_GATHER:
    case ATRI_SCATTER: return takes_slices(node, order);
    case ATRI_REDUCE: return atri_body_op(node->bodies.at[0], &op);
    case ATRI_REDUCE_WINDOW:
    case ATRI_SELECT_SCATTER: return keeps_window(&node->attrs->window, order);
    default: return atri_class_of(node) == ATRI_ELEMENTWISE && atri_rank(node) == atri_rank(atri_operand(node, 0));
    }
}

static atri_attrs permuted_attrs(atr_value node, const atr_dims *order) {
    const atri_attrs *old = node->attrs;
    atri_attrs attrs = {0};
    atri_attrs_copy(node->op, &attrs, old);
    switch (node->op) {
    case ATRI_SLICE:
        attrs.slice = (atri_slice){atri_dims_pick(&old->slice.starts, order), atri_dims_pick(&old->slice.limits, order),
                                   atri_dims_pick(&old->slice.strides, order)};
        break;
    case ATRI_PAD:
        attrs.pad = (atri_pad){atri_dims_pick(&old->pad.low, order), atri_dims_pick(&old->pad.high, order),
                               atri_dims_pick(&old->pad.interior, order)};
        break;
    case ATRI_REDUCE_WINDOW:
    case ATRI_SELECT_SCATTER:
        for (int i = 0; i < order->count; i++) attrs.window.at[i] = old->window.at[order->at[i]];
        break;
    case ATRI_GATHER:
    case ATRI_SCATTER:
        attrs.indexing.collapsed = attrs.indexing.index_map = atri_axes_places(&old->indexing.index_map, order);
        attrs.indexing.window = atri_dims_others(&attrs.indexing.index_map, order->count);
        if (node->op == ATRI_GATHER) attrs.indexing.slice_sizes = atri_dims_pick(&old->indexing.slice_sizes, order);
        break;
    case ATRI_REVERSE:
    case ATRI_CONCATENATE:
    case ATRI_REDUCE: attrs.axes = atri_axes_places(&old->axes, order); break;
    default: break;
    }
    return attrs;
}

atr_dims atri_order_among(const atr_dims *order, const atr_dims *axes) {
    atr_dims result = {0};
    ATRI_EACH (axis, *order)
        if (atri_dims_has(axes, *axis)) atri_dims_push(&result, atri_dims_find(axes, *axis));
    return result;
}

atr_dims atri_result_order(atr_value node, const atr_dims *order) {
    if (node->op != ATRI_REDUCE) return *order;
    atr_dims kept = atri_dims_others(&node->attrs->axes, order->count);
    return atri_order_among(order, &kept);
}

atr_value atri_permute(atr_value node, const atr_dims *order) {
    atr_value *operands = ATRI_NEW(&node->graph->arena, atr_value, node->operands.count);
    for (int i = 0; i < node->operands.count; i++) {
        atr_value operand = atri_operand(node, i);
        operands[i] = atri_has_axes_of(node, i) ? atr_transpose(operand, *order) : operand;
    }
    atri_attrs attrs = permuted_attrs(node, order);
    atr_dims out = atri_result_order(node, order);
    atr_value result = atri_reshaped_op(node, operands, &attrs, atri_dims_pick(&node->shape->dims, &out));
    return atr_transpose(result, atri_dims_inverse(&out));
}

/* A reshape's two sides fall into groups of axes with equal products. The groups are numbered by the stride at which
 * each ends, which both sides have. */
static atr_dims reshape_groups(const atr_dims *dims, const atr_dims *other) {
    atr_dims groups = atri_dims_strides(dims), shared = atri_dims_strides(other);
    for (int axis = dims->count - 2; axis >= 0; axis--)
        if (!atri_dims_has(&shared, groups.at[axis])) groups.at[axis] = groups.at[axis + 1];
    return groups;
}

bool atri_reshape_order(const atr_dims *from, const atr_dims *order, const atr_dims *to, atr_dims *result) {
    atr_dims from_groups = reshape_groups(from, to), to_groups = reshape_groups(to, from);
    atr_dims long_axes = atri_long_axes(to), met = {0};
    *result = atri_dims_others(&long_axes, to->count);
    int64_t last = -1;
    ATRI_EACH (axis, *order) {
        if (from->at[*axis] == 1) continue;
        int64_t group = from_groups.at[*axis];
        if (!atri_dims_has(&met, group)) {
            atri_dims_push(&met, group);
            ATRI_EACH (partner, long_axes)
                if (to_groups.at[*partner] == group) atri_dims_push(result, *partner);
        } else if (group != met.at[met.count - 1] || *axis < last) {
            return false;
        }
        last = *axis;
    }
    return result->count == to->count;
}

bool atri_order_past_units(const atr_dims *from, const atr_dims *order, const atr_dims *to, atr_dims *result) {
    atr_dims before = atri_long_dims(from), after = atri_long_dims(to);
    return atri_dims_equal(&before, &after) && atri_reshape_order(from, order, to, result);
}
