/* Matching broadcasts however a graph spells them, and the arithmetic on lists of axes that goes with that. */
#include "ir/build/broadcast.h"

#include "ir/walk.h"

atr_dims atri_long_axes(const atr_dims *dims) {
    atr_dims axes = {0};
    for (int axis = 0; axis < dims->count; axis++)
        if (dims->at[axis] != 1) atri_dims_push(&axes, axis);
    return axes;
}

static atr_dims long_dims(atr_value x) {
    atr_dims axes = atri_long_axes(&x->shape->dims);
    return atri_dims_pick(&x->shape->dims, &axes);
}

atr_value atri_squeeze(atr_value x) { return atri_as_dims(x, long_dims(x)); }

atri_broadcast atri_match_broadcast(atr_value node) {
    atr_dims axes = atri_long_axes(&node->shape->dims);
    if (node->op == ATRI_BROADCAST) return (atri_broadcast){atri_operand(node, 0), node->attrs->axes};
    if (axes.count == atri_rank(node)) return (atri_broadcast){0};
    if (!axes.count) return (atri_broadcast){atri_squeeze(node)};
    if (node->op != ATRI_RESHAPE) return (atri_broadcast){0};
    atr_dims before = long_dims(atri_operand(node, 0)), after = long_dims(node);
    return (atri_broadcast){atri_dims_equal(&before, &after) ? atri_squeeze(atri_operand(node, 0)) : NULL, axes};
}

atr_value atri_broadcast_onto(atri_broadcast broadcast, const atr_dims *dims, const atr_dims *axes) {
    if (broadcast.axes.count == axes->count) return broadcast.source;
    return atr_broadcast(broadcast.source, atri_dims_pick(dims, axes), atri_axes_places(&broadcast.axes, axes));
}

atr_dims atri_axes_union(const atr_dims *a, const atr_dims *b, int rank) {
    atr_dims both = {0};
    for (int axis = 0; axis < rank; axis++)
        if (atri_dims_has(a, axis) || atri_dims_has(b, axis)) atri_dims_push(&both, axis);
    return both;
}

atr_dims atri_axes_places(const atr_dims *axes, const atr_dims *list) {
    atr_dims places = {0};
    ATRI_EACH (axis, *axes) atri_dims_push(&places, atri_dims_find(list, *axis));
    return places;
}

bool atri_keeps_order(const atr_dims *dims, const atr_dims *permutation) {
    int64_t last = -1;
    ATRI_EACH (axis, *permutation) {
        if (dims->at[*axis] == 1) continue;
        if (*axis < last) return false;
        last = *axis;
    }
    return true;
}

atr_value atri_reshaped_op(atr_value node, const atr_value *operands, const atri_attrs *attrs, atr_dims dims) {
    const atri_shape *shape = atri_array(node->graph, atri_type(node), dims);
    return atri_make(node->graph, (atri_spec){node->op, {node->operands.count, operands}, node->bodies, attrs, shape});
}

atr_value atri_map_body(const atri_function *body, const atr_value *arguments) {
    atr_graph *graph = body->root->graph;
    atr_dims dims = arguments[0]->shape->dims;
    atri_map mapped = {0};
    atri_nodes order = atri_postorder(&graph->arena, ATR_VALUES(body->root));
    ATRI_EACH (each, order) {
        atr_value node = *each, made, *operands = ATRI_NEW(&graph->arena, atr_value, node->operands.count);
        for (int i = 0; i < node->operands.count; i++) operands[i] = atri_map_get(&mapped, atri_operand(node, i));
        if (atri_rank(node)) return NULL;
        switch (node->op) {
        case ATRI_PARAMETER: made = arguments[node->attrs->index]; break;
        case ATRI_CONSTANT: made = atr_broadcast(node, dims, ATR_NO_DIMS); break;
        case ATRI_BROADCAST:
        case ATRI_RESHAPE: made = operands[0]; break;
        case ATRI_TUPLE: made = atr_tuple(graph, (atr_values){node->operands.count, operands}); break;
        default:
            if (atri_class_of(node) != ATRI_ELEMENTWISE && node->op != ATRI_STOP_GRADIENT) return NULL;
            made = atri_reshaped_op(node, operands, node->attrs, dims);
        }
        atri_map_put(&graph->arena, &mapped, node, made);
    }
    return atri_map_get(&mapped, body->root);
}
