/* Flattening tuples and calls out of a function, and putting tuples back. */
#include "lower/autodiff/flat.h"

#include "ir/walk.h"
#include "lower/optimize/rules.h"

static void unpack(atr_value value, atri_nodes *leaves) {
    if (atri_type(value) != ATR_TUPLE) ATRI_PUSH(&value->graph->arena, *leaves, value);
    for (int i = 0; i < value->shape->count; i++)
        unpack(value->op == ATRI_TUPLE ? atri_operand(value, i) : atr_tuple_element(value, i), leaves);
}

atr_values atri_unpack(atr_graph *graph, atr_values values) {
    atri_nodes leaves = {.at = ATRI_NEW(&graph->arena, atr_value, values.count), .capacity = values.count};
    ATRI_EACH (value, values) unpack(*value, &leaves);
    return atri_values(leaves);
}

/* A value of this shape, from the tensors at `*leaves`, which moves past them. */
static atr_value repack(atr_graph *graph, const atri_shape *shape, const atr_value **leaves) {
    if (shape->type != ATR_TUPLE) return *(*leaves)++;
    atr_value *items = ATRI_NEW(&graph->arena, atr_value, shape->count);
    for (int i = 0; i < shape->count; i++) items[i] = repack(graph, shape->items[i], leaves);
    return atr_tuple(graph, (atr_values){shape->count, items});
}

atr_value atri_next_parameter(atr_graph *graph, atri_nodes *parameters, const atri_shape *shape) {
    atr_value parameter = atri_parameter(graph, parameters->count, shape);
    ATRI_PUSH(&graph->arena, *parameters, parameter);
    return parameter;
}

const atri_function *atri_flatten(const atri_function *function, const atr_value *known) {
    atr_graph *graph = function->root->graph;
    atr_values taken = atri_unpack(graph, function->parameters);
    atri_nodes parameters = {0};
    atr_value *leaves = ATRI_NEW(&graph->arena, atr_value, taken.count);
    for (int i = 0; i < taken.count; i++) {
        leaves[i] = atri_next_parameter(graph, &parameters, taken.at[i]->shape);
        if (known && known[i] && known[i]->op == ATRI_CONSTANT) leaves[i] = known[i];
    }
    const atr_value *next = leaves;
    atr_value arguments = repack(graph, atr_tuple(graph, function->parameters)->shape, &next);
    atr_value root = atr_tuple(graph, atri_unpack(graph, ATR_VALUES(atri_inline(function, arguments->operands.at))));
    return atri_inline_calls(atri_define(graph, atri_values(parameters), root, function->name));
}

atr_values atri_apply(const atri_function *flat, const atr_value *arguments) {
    return atri_inline(flat, arguments)->operands;
}

const atri_function *atri_on_tuple(atr_graph *graph, atr_values parameters, atr_value root) {
    atr_value tuple = atri_parameter(graph, 0, atr_tuple(graph, parameters)->shape);
    root = atri_inline(atri_define(graph, parameters, root, NULL), atri_unpack(graph, ATR_VALUES(tuple)).at);
    return atri_define(graph, ATR_VALUES(tuple), root, NULL);
}
