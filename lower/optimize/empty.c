/* Removes the work on tensors that have no elements. */
#include "lower/optimize/rules.h"

static bool is_empty(atr_value x) { return !x->shape->bytes; }

static atr_value empty_constant(atr_graph *graph, const atri_shape *shape) {
    if (shape->type != ATR_TUPLE) return atri_constant(graph, shape, "");
    atr_value *items = ATRI_NEW(&graph->arena, atr_value, shape->count);
    for (int i = 0; i < shape->count; i++) items[i] = empty_constant(graph, shape->items[i]);
    return atr_tuple(graph, (atr_values){shape->count, items});
}

static atr_value *copy_operands(atr_value node) {
    return (atr_value *)atri_copy(&node->graph->arena, (const void *)node->operands.at,
                                  (size_t)node->operands.count * sizeof(atr_value));
}

static atr_value concatenate_rest(atr_value node) {
    atri_nodes parts = {0};
    ATRI_EACH (part, node->operands)
        if (!is_empty(*part)) ATRI_PUSH(&node->graph->arena, parts, *part);
    return parts.count == 1 ? parts.at[0] : atr_concatenate(atri_values(parts), (int)node->attrs->axes.at[0]);
}

static atr_value reduce_nothing(atr_value node) {
    int count = node->operands.count / 2;
    atr_value *results = copy_operands(node) + count;
    for (int i = 0; i < count; i++)
        results[i] = atr_broadcast(results[i], atri_leaf_shape(node->shape, i)->dims, ATR_NO_DIMS);
    return atri_pack(node->graph, (atr_values){count, results});
}

/* The windows see only padding, which is the initial value. So one element of padding can become the operand. */
static atr_value reduce_padding(atr_value node) {
    int count = node->operands.count / 2;
    atr_value *operands = copy_operands(node);
    atr_dims dims = operands[0]->shape->dims;
    atri_window window = node->attrs->window;
    for (int axis = 0; axis < dims.count; axis++) {
        if (dims.at[axis]) continue;
        dims.at[axis] = 1;
        window.at[axis].high--;
    }
    for (int i = 0; i < count; i++) operands[i] = atr_broadcast(operands[count + i], dims, ATR_NO_DIMS);
    atri_spec spec = {node->op, {2 * count, operands}, node->bodies, ATRI_ATTRS(.window = window)};
    return atri_make(node->graph, spec);
}

static atr_dims each_plus_one(atr_dims axes) {
    ATRI_EACH (axis, axes) ++*axis;
    return axes;
}

/* Index vectors of length 0 start every slice at the origin. An index of 0 into a new, first, axis does the same. */
static atr_value index_origin(atr_value node, int count) {
    atr_value *operands = copy_operands(node);
    atri_indexing indexing = node->attrs->indexing;
    atr_dims dims = operands[0]->shape->dims, index_dims = operands[count]->shape->dims;
    index_dims.at[indexing.index_vector_dim] = 1;
    operands[count] = atri_full(node->graph, ATR_S32, index_dims, 0);
    for (int i = 0; i < count; i++) operands[i] = atr_reshape(operands[i], atri_dims_join(ATR_DIMS(1), dims));
    indexing.index_map = ATR_DIMS(0);
    indexing.collapsed = atri_dims_join(ATR_DIMS(0), each_plus_one(indexing.collapsed));
    indexing.operand_batching = each_plus_one(indexing.operand_batching);
    if (node->op == ATRI_GATHER) indexing.slice_sizes = atri_dims_join(ATR_DIMS(1), node->attrs->indexing.slice_sizes);
    atri_spec spec = {node->op, {node->operands.count, operands}, node->bodies, ATRI_ATTRS(.indexing = indexing)};
    atr_value result = atri_make(node->graph, spec);
    if (node->op == ATRI_GATHER) return result;
    for (int i = 0; i < count; i++) operands[i] = atr_reshape(count == 1 ? result : atr_tuple_element(result, i), dims);
    return atri_pack(node->graph, (atr_values){count, operands});
}

static atr_value scatter_nothing(atr_value node) {
    int count = node->operands.count / 2;
    if (!is_empty(atri_operand(node, count + 1))) return index_origin(node, count);
    return atri_pack(node->graph, (atr_values){count, node->operands.at});
}

atr_value atri_remove_empty(atr_value node) {
    if (node->op == ATRI_CONSTANT || node->op == ATRI_PARAMETER || atri_class_of(node) == ATRI_CONTROL) return NULL;
    if (is_empty(node)) return empty_constant(node->graph, node->shape);
    bool reads_empty = false;
    ATRI_EACH (operand, node->operands) reads_empty |= is_empty(*operand);
    if (!reads_empty) return NULL;
    switch (node->op) {
    case ATRI_PAD: return atr_broadcast(atri_operand(node, 1), node->shape->dims, ATR_NO_DIMS);
    case ATRI_SELECT_SCATTER: return atr_broadcast(atri_operand(node, 2), node->shape->dims, ATR_NO_DIMS);
    case ATRI_CONCATENATE: return concatenate_rest(node);
    case ATRI_DYNAMIC_UPDATE: return atri_operand(node, 0);
    case ATRI_REDUCE: return reduce_nothing(node);
    case ATRI_REDUCE_WINDOW: return reduce_padding(node);
    case ATRI_SCATTER: return scatter_nothing(node);
    case ATRI_GATHER: return is_empty(atri_operand(node, 0)) ? atri_splat(node, 0) : index_origin(node, 1);
    default: return atri_splat(node, 0); /* a sum of no products */
    }
}
