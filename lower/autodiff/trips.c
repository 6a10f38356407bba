/* A loop's trip count. The part of the state that the condition depends on is cut out as a loop of its own, which the
 * evaluator runs. So a counter may start anywhere and move by any rule, as long as constants decide it. */
#include "lower/autodiff/grad.h"

#include "ir/eval/eval.h"
#include "ir/scalar.h"
#include "ir/walk.h"

enum { MAX_TRIPS = 1 << 20 };

/* Flags the tensors of the state that the condition reads, in this turn or through the body in a later one. */
static const bool *find_counters(atr_graph *graph, const atri_function *condition, const atri_function *body) {
    bool *counts = ATRI_NEW(&graph->arena, bool, body->parameters.count);
    atri_nodes todo = {0};
    ATRI_PUSH(&graph->arena, todo, condition->root);
    while (todo.count) {
        atri_nodes reached = atri_postorder(&graph->arena, atri_values(todo));
        todo.count = 0;
        ATRI_EACH (node, reached) {
            if ((*node)->op != ATRI_PARAMETER || counts[(*node)->attrs->index]) continue;
            counts[(*node)->attrs->index] = true;
            ATRI_PUSH(&graph->arena, todo, atri_operand(body->root, (int)(*node)->attrs->index));
        }
    }
    return counts;
}

static bool is_constant(atr_value value) {
    atri_nodes reached = atri_postorder(&value->graph->arena, ATR_VALUES(value));
    ATRI_EACH (node, reached)
        if ((*node)->op == ATRI_PARAMETER) return false;
    return true;
}

int64_t atri_trip_count(atr_value loop, const atri_function *condition, const atri_function *body, atr_values state) {
    atr_graph *graph = loop->graph;
    const bool *counts = find_counters(graph, condition, body);
    atri_nodes parameters = {0}, starts = {0}, next = {0};
    atr_value zero = atr_scalar(graph, ATR_S32, 0), turn = atri_next_parameter(graph, &parameters, zero->shape);
    ATRI_PUSH(&graph->arena, starts, zero);
    atr_value *now = ATRI_NEW(&graph->arena, atr_value, state.count);
    for (int i = 0; i < state.count; i++) {
        now[i] = counts[i] ? atri_next_parameter(graph, &parameters, state.at[i]->shape) : atri_splat(state.at[i], 0);
        if (!counts[i]) continue;
        if (state.at[i]->shape->elements > 1 || !is_constant(state.at[i]))
            atri_no_rule(loop,
                         "its trip count is not known, because its condition depends on more than constant scalars");
        ATRI_PUSH(&graph->arena, starts, state.at[i]);
    }

    atr_values after = atri_apply(body, now);
    ATRI_PUSH(&graph->arena, next, atr_add(turn, atri_splat(turn, 1)));
    for (int i = 0; i < state.count; i++)
        if (counts[i]) ATRI_PUSH(&graph->arena, next, after.at[i]);
    atr_value more = atr_and(atri_apply(condition, now).at[0], atr_compare(turn, ATR_LE, atri_splat(turn, MAX_TRIPS)));
    atri_spec counting = {
        ATRI_WHILE, ATR_VALUES(atr_tuple(graph, atri_values(starts))),
        ATRI_BODIES(atri_on_tuple(graph, atri_values(parameters), more),
                    atri_on_tuple(graph, atri_values(parameters), atr_tuple(graph, atri_values(next))))};
    atr_value count = atri_evaluate_constant(atr_tuple_element(atri_make(graph, counting), 0));
    int64_t trips = (int64_t)atri_read_bits(ATR_S32, count->attrs->literal);
    if (trips > MAX_TRIPS) atri_no_rule(loop, "its trip count is past the limit of 2^20");
    return trips;
}
