/* The helpers that passes build with, on top of the public builder. */
#include "ir/build/build.h"

#include "ir/scalar.h"
#include "ir/walk.h"

#include <math.h>
#include <string.h>

atr_value atri_filled(atr_value scalar, atr_dims dims) {
    return dims.count ? atr_broadcast(scalar, dims, ATR_NO_DIMS) : scalar;
}

atr_value atri_full(atr_graph *graph, atr_type type, atr_dims dims, double value) {
    return atri_filled(atr_scalar(graph, type, value), dims);
}

atr_value atri_splat(atr_value like, double value) {
    return atri_full(like->graph, atri_type(like), like->shape->dims, value);
}

atr_value atri_as_type(atr_value x, atr_type type) { return atri_type(x) == type ? x : atr_convert(x, type); }

atr_value atri_as_dims(atr_value x, atr_dims dims) {
    return atri_dims_equal(&x->shape->dims, &dims) ? x : atr_reshape(x, dims);
}

atr_value atri_in_order(atr_value x, atr_dims order) {
    atr_dims same = atri_dims_range(0, order.count);
    return atri_dims_equal(&order, &same) ? x : atr_transpose(x, order);
}

atr_value atri_mirrored(atr_value x, atr_dims axes) { return axes.count ? atr_reverse(x, axes) : x; }

atr_value atri_repeated(atr_value x, int axis, int64_t times) {
    if (times == 1) return x;
    atr_dims split = {0}, merged = x->shape->dims;
    for (int i = 0; i < merged.count; i++) {
        atri_dims_push(&split, merged.at[i]);
        if (i == axis) atri_dims_push(&split, times);
    }
    merged.at[axis] *= times;
    return atr_reshape(atr_broadcast(x, split, atri_dims_others(&ATR_DIMS(axis + 1), split.count)), merged);
}

atr_value atri_pack(atr_graph *graph, atr_values values) {
    return values.count == 1 ? values.at[0] : atr_tuple(graph, values);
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

bool atri_is_commutative(atri_op op) {
    return op == ATRI_ADD || op == ATRI_MUL || op == ATRI_MAX || op == ATRI_MIN || op == ATRI_AND || op == ATRI_OR ||
           op == ATRI_XOR;
}

const atri_function *atri_binary_body(atr_graph *graph, atri_op op, atr_type type) {
    const atri_shape *scalar = atri_array(graph, type, ATR_NO_DIMS);
    atr_values pair = ATR_VALUES(atri_parameter(graph, 0, scalar), atri_parameter(graph, 1, scalar));
    return atri_define(graph, pair, atri_make(graph, (atri_spec){op, pair}), NULL);
}

bool atri_body_op(const atri_function *body, atri_op *op) {
    atr_value root = body->root;
    if (!atri_is_commutative(root->op) || body->parameters.count != 2) return false;
    atr_value a = atri_operand(root, 0), b = atri_operand(root, 1);
    if (a == b || a->op != ATRI_PARAMETER || b->op != ATRI_PARAMETER) return false;
    *op = root->op;
    return true;
}

atr_value atri_identity(atr_graph *graph, atri_op op, atr_type type) {
    if (type == ATR_PRED) return atr_scalar(graph, type, op == ATRI_MUL || op == ATRI_MIN || op == ATRI_AND);
    switch (op) {
    case ATRI_MUL: return atr_scalar(graph, type, 1);
    case ATRI_MAX: return atr_scalar(graph, type, -INFINITY); /* an integer saturates */
    case ATRI_MIN: return atr_scalar(graph, type, INFINITY);
    case ATRI_AND: return atr_scalar(graph, type, atri_is(type, ATRI_SIGNED) ? -1 : INFINITY);
    default: return atr_scalar(graph, type, -0.0);
    }
}

atr_value atri_reduce_with(atr_value x, atri_op op, atr_dims axes) {
    atr_graph *graph = x->graph;
    atr_type type = atri_type(x);
    atr_value init = op == ATRI_ADD ? atr_scalar(graph, type, 0) : atri_identity(graph, op, type);
    const atri_function *body = atri_binary_body(graph, op, type);
    return atri_make(graph, (atri_spec){ATRI_REDUCE, ATR_VALUES(x, init), ATRI_BODIES(body), ATRI_ATTRS(.axes = axes)});
}

const void *atri_splat_literal(atr_value node) {
    while (node->op == ATRI_BROADCAST || node->op == ATRI_RESHAPE) node = atri_operand(node, 0);
    if (node->op != ATRI_CONSTANT || !node->shape->elements) return NULL;
    /* All elements are equal if the bytes equal themselves, shifted by one element. */
    const char *bytes = node->attrs->literal;
    size_t size = atr_type_size(atri_type(node));
    return memcmp(bytes, bytes + size, (size_t)node->shape->bytes - size) == 0 ? bytes : NULL;
}

bool atri_is_splat(atr_value node, double value) {
    const void *element = atri_splat_literal(node);
    return element && atri_read_double(atri_type(node), element) == value;
}
