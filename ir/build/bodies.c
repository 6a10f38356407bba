/* The builder: reductions, scatters, sorts, tuples and control flow. */
#include "ir/build/request.h"
#include "ir/walk.h"

atr_value atr_reduce(atr_values xs, atr_values inits, atr_dims axes, const atr_graph *body) {
    return ATRI_BUILD(atri_plain, ATRI_REDUCE, .operands = xs, .more = {inits}, .attrs = ATRI_ATTRS(.axes = axes),
                      ATRI_GRAPHS(body));
}

static atr_value windowed(const atri_request *r) {
    return atri_requested(r, ATRI_ATTRS(.window = atri_request_window(r, atri_request_tensor(r, 0)->dims.count)), NULL);
}

atr_value atr_reduce_window(atr_values xs, atr_values inits, const atr_window *window, const atr_graph *body) {
    return ATRI_BUILD(windowed, ATRI_REDUCE_WINDOW, .operands = xs, .more = {inits}, .window = window,
                      ATRI_GRAPHS(body));
}

atr_value atr_select_and_scatter(atr_value x, atr_value source, atr_value init, const atr_window *window,
                                 const atr_graph *select, const atr_graph *scatter) {
    return ATRI_BUILD(windowed, ATRI_SELECT_SCATTER, .operands = ATR_VALUES(x, source, init), .window = window,
                      ATRI_GRAPHS(select, scatter));
}

atr_value atr_sort(atr_values xs, int axis, const atr_graph *less) {
    return ATRI_BUILD(atri_plain, ATRI_SORT, .operands = xs, .attrs = ATRI_ATTRS(.axes = ATR_DIMS(axis)),
                      ATRI_GRAPHS(less));
}

atr_value atr_top_k(atr_value x, int64_t k) {
    return ATRI_BUILD(atri_plain, ATRI_TOP_K, .operands = ATR_VALUES(x), .attrs = ATRI_ATTRS(.top_k = {k, true}));
}

atr_value atr_tuple(atr_graph *graph, atr_values items) {
    return ATRI_BUILD(atri_plain, ATRI_TUPLE, .graph = graph, .operands = items);
}

atr_value atr_tuple_element(atr_value tuple, int index) {
    return ATRI_BUILD(atri_plain, ATRI_TUPLE_ELEMENT, .operands = ATR_VALUES(tuple),
                      .attrs = ATRI_ATTRS(.index = index));
}

atr_value atr_optimization_barrier(atr_value x) {
    return ATRI_BUILD(atri_plain, ATRI_BARRIER, .operands = ATR_VALUES(x));
}

atr_value atr_call(const atr_graph *body, atr_values arguments) {
    return ATRI_BUILD(atri_plain, ATRI_CALL, .operands = arguments, ATRI_GRAPHS(body));
}

/* A body with one parameter for each item of `tuple`, as one that takes the tuple. With `wrap` its result goes into a
 * tuple of one. */
static const atri_function *on_tuple(const atri_request *r, const atri_function *body, atr_value tuple, bool wrap) {
    atr_value taken = atr_tuple(r->graph, body->parameters);
    ATRI_REQUIRE(taken->shape == tuple->shape, "%s: expected a graph with the parameters %s, given one with %s",
                 r->name, atri_shape_text(r->graph, tuple->shape), atri_shape_text(r->graph, taken->shape));
    atr_value parameter = atri_parameter(r->graph, 0, tuple->shape);
    atr_value *items = ATRI_NEW(&r->graph->arena, atr_value, tuple->shape->count);
    for (int i = 0; i < tuple->shape->count; i++) items[i] = atr_tuple_element(parameter, i);
    atr_value root = atri_inline(body, items);
    return atri_define(r->graph, ATR_VALUES(parameter), wrap ? atr_tuple(r->graph, ATR_VALUES(root)) : root,
                       body->name);
}

static atr_value loop(const atri_request *r) {
    atr_value state = atr_tuple(r->graph, r->operands);
    const atri_function *condition = on_tuple(r, r->bodies.at[0], state, false), *body = r->bodies.at[1];
    body = on_tuple(r, body, state, r->operands.count == 1 && body->root->shape != state->shape);
    return atri_make(r->graph, (atri_spec){ATRI_WHILE, ATR_VALUES(state), ATRI_BODIES(condition, body)});
}

atr_value atr_while(atr_values state, const atr_graph *condition, const atr_graph *body) {
    return ATRI_BUILD(loop, ATRI_WHILE, .operands = state, ATRI_GRAPHS(condition, body));
}

static atr_value conditional(const atri_request *r) {
    int count = r->bodies.count;
    atr_value arguments = atr_tuple(r->graph, (atr_values){r->operands.count - 1, r->operands.at + 1});
    atr_value *operands = ATRI_NEW(&r->graph->arena, atr_value, count + 1);
    const atri_function **branches = ATRI_NEW(&r->graph->arena, const atri_function *, count);
    operands[0] = r->operands.at[0];
    for (int i = 0; i < count; i++) {
        operands[i + 1] = arguments;
        branches[i] = on_tuple(r, r->bodies.at[i], arguments, false);
    }
    return atri_make(r->graph, (atri_spec){ATRI_CONDITIONAL, {count + 1, operands}, {count, branches}});
}

atr_value atr_conditional(atr_value selector, atr_values arguments, int count, const atr_graph *const *branches) {
    return ATRI_BUILD(conditional, ATRI_CONDITIONAL, .operands = ATR_VALUES(selector), .more = {arguments},
                      .graphs = branches, .bodies.count = count);
}
