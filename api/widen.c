/* Widening a function's floats. It changes shapes, which no rule of the rewrite driver may. */
#include "api/widen.h"

#include "ir/scalar.h"
#include "ir/walk.h"

#include <string.h>

void atri_convert_elements(atr_type type, void *to, const atri_shape *shape, const void *from) {
    if (type == shape->type && shape->bytes) memcpy(to, from, (size_t)shape->bytes);
    for (size_t i = 0; type != shape->type && i < (size_t)shape->elements; i++)
        atri_write_double(type, (char *)to + i * atr_type_size(type),
                          atri_read_double(shape->type, (const char *)from + i * atr_type_size(shape->type)));
}

static atr_value note_type(atr_value node, void *types) {
    *(int *)types |= 1 << atri_type(node);
    ATRI_EACH (operand, node->operands) *(int *)types |= 1 << atri_type(*operand);
    return NULL;
}

atr_type atri_coarsest_float(const atri_function *function) {
    int types = 0;
    atri_rewrite(function->root->graph, function, (atri_pass){note_type, &types});
    return atri_is(ATR_BF16, types)  ? ATR_BF16
           : atri_is(ATR_F16, types) ? ATR_F16
           : atri_is(ATR_F32, types) ? ATR_F32
                                     : ATR_F64;
}

typedef struct widener {
    atr_graph *graph;
    atr_type type;
    atri_map done; /* a node or function, to what it became */
} widener;

static const atri_shape *widen_shape(const widener *w, const atri_shape *shape) {
    if (atri_is(shape->type, ATRI_FLOAT) && atr_type_size(shape->type) < atr_type_size(w->type))
        return atri_array(w->graph, w->type, shape->dims);
    if (shape->type != ATR_TUPLE) return atri_array(w->graph, shape->type, shape->dims);
    const atri_shape **items = ATRI_NEW(&w->graph->arena, const atri_shape *, shape->count);
    for (int i = 0; i < shape->count; i++) items[i] = widen_shape(w, shape->items[i]);
    return atri_tuple_shape(w->graph, shape->count, items);
}

static const atri_function *widen_function(widener *w, const atri_function *function);

static atr_value widen_node(widener *w, atr_value node) {
    atri_arena *arena = &w->graph->arena;
    atr_value *operands = ATRI_NEW(arena, atr_value, node->operands.count);
    const atri_function **bodies = ATRI_NEW(arena, const atri_function *, node->bodies.count);
    for (int i = 0; i < node->operands.count; i++) operands[i] = atri_map_get(&w->done, atri_operand(node, i));
    for (int i = 0; i < node->bodies.count; i++) bodies[i] = widen_function(w, node->bodies.at[i]);
    const atri_shape *shape = widen_shape(w, node->shape);
    if (node->op == ATRI_CONSTANT) {
        void *elements = atri_alloc(arena, (size_t)shape->bytes, 1);
        atri_convert_elements(shape->type, elements, node->shape, node->attrs->literal);
        return atr_constant(w->graph, shape->type, shape->dims, elements);
    }
    if (node->op == ATRI_BITCAST && node->shape == atri_operand(node, 0)->shape) return operands[0];
    if (node->op == ATRI_BITCAST) /* bits mean something only in their own type */
        return atr_convert(atr_bitcast(atr_convert(operands[0], atri_type(atri_operand(node, 0))), atri_type(node)),
                           shape->type);
    return atri_make(
        w->graph,
        (atri_spec){node->op, {node->operands.count, operands}, {node->bodies.count, bodies}, node->attrs, shape});
}

static const atri_function *widen_function(widener *w, const atri_function *function) {
    const atri_function *made = atri_map_get(&w->done, function);
    if (made) return made;
    atri_arena *arena = &w->graph->arena;
    atri_nodes parameters = {0}, order = atri_postorder(arena, ATR_VALUES(function->root));
    ATRI_EACH (x, function->parameters) ATRI_PUSH(arena, parameters, widen_node(w, *x));
    ATRI_EACH (node, order) atri_map_put(arena, &w->done, *node, widen_node(w, *node));
    made = atri_define(w->graph, atri_values(parameters), atri_map_get(&w->done, function->root), function->name);
    atri_map_put(arena, &w->done, function, made);
    return made;
}

const atri_function *atri_widen(atr_graph *graph, const atri_function *function, atr_type type) {
    return widen_function(&(widener){graph, type}, function);
}
