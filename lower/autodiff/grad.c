/* The sweep. Going forward, it finds the tensors that change with the chosen ones. Going back, it asks each op's rule
 * to pass its cotangent on to those of its operands. All that it adds is ordinary nodes. */
#include "lower/autodiff/grad.h"

#include "ir/walk.h"

#include <string.h>

atri_slots atri_slots_of(const atri_tape *tape, atr_value node) {
    return *(const atri_slots *)atri_map_get(&tape->slots, node);
}

void atri_accumulate(atri_slot *slot, atr_value cotangent) {
    slot->cotangent = slot->cotangent ? atr_add(slot->cotangent, cotangent) : cotangent;
}

void atri_no_rule(atr_value node, const char *why) {
    atr_error error;
    atri_report(&error, ATR_UNSUPPORTED, "cannot differentiate %s%s%s: %s", atri_ops[node->op].name,
                node->name ? " " : "", node->name ? node->name : "", why);
    atri_blame(&error, node->origin);
    atri_rethrow(&error);
}

static atri_slots input_slots(const atri_tape *tape, atr_value node) {
    if (node->operands.count == 1) return atri_slots_of(tape, atri_operand(node, 0));
    atri_slots slots = {0};
    ATRI_EACH (operand, node->operands) {
        atri_slots own = atri_slots_of(tape, *operand);
        ATRI_EACH (slot, own) ATRI_PUSH(&tape->graph->arena, slots, *slot);
    }
    return slots;
}

static bool only_forwards(atr_value node) {
    return node->op == ATRI_TUPLE || node->op == ATRI_TUPLE_ELEMENT || node->op == ATRI_BARRIER;
}

static void make_slots(atri_tape *tape, atr_value node) {
    atri_arena *arena = &tape->graph->arena;
    atri_slots slots = only_forwards(node) ? input_slots(tape, node) : (atri_slots){0};
    if (node->op == ATRI_TUPLE_ELEMENT) {
        if (slots.at) slots.at += atri_operand(node, 0)->shape->first_leaves[node->attrs->index];
        slots.count = node->shape->leaves;
    }
    while (slots.count < node->shape->leaves) ATRI_PUSH(arena, slots, ATRI_NEW(arena, atri_slot, 1));
    atri_map_put(arena, &tape->slots, node, atri_copy(arena, &slots, sizeof slots));
}

static atri_grad_step step_at(atri_tape *tape, atr_value node) {
    atri_slots outputs = atri_slots_of(tape, node);
    return (atri_grad_step){tape, node, input_slots(tape, node), outputs,
                            outputs.count ? outputs.at[0]->cotangent : NULL};
}

/* A change passes from floats to floats. It enters an integer only by a bitcast, and is then followed so that a
 * bitcast back to a float is an error, and not a silent zero. */
static bool carries(const atri_grad_step *s, int input, int output) {
    atr_value node = s->node;
    if (!s->inputs.at[input]->active) return false;
    switch (node->op) {
    case ATRI_STOP_GRADIENT:
    case ATRI_CEIL:
    case ATRI_FLOOR:
    case ATRI_ROUND:
    case ATRI_ROUND_EVEN:
    case ATRI_SIGN: return false;
    case ATRI_BITCAST: return true;
    case ATRI_SORT: return input == output;
    default: break;
    }
    atr_type from = atri_type(atri_operand(node, input)), to = atri_leaf_shape(node->shape, output)->type;
    return to != ATR_PRED && atri_is(from, ATRI_FLOAT) == atri_is(to, ATRI_FLOAT);
}

static void find_activity(atri_tape *tape, atr_value node) {
    atri_grad_step s = step_at(tape, node);
    bool any = false;
    ATRI_EACH (input, s.inputs) any |= (*input)->active;
    const bool *control = any && atri_class_of(node) == ATRI_CONTROL ? atri_control_activity(&s) : NULL;
    for (int k = 0; any && k < s.outputs.count; k++) {
        bool *active = &s.outputs.at[k]->active;
        for (int i = 0; i < s.inputs.count && !control && !*active; i++) *active = carries(&s, i, k);
        if (control) *active |= control[k];
    }
}

/* Returns the nodes that `ys` reach, operands first. */
static atri_nodes sweep_forward(atri_tape *tape, atr_values ys, atr_values wrt) {
    atr_values roots = ATR_VALUES(atr_tuple(tape->graph, wrt), atr_tuple(tape->graph, ys));
    atri_nodes order = atri_postorder(&tape->graph->arena, roots);
    ATRI_EACH (node, order) make_slots(tape, *node);
    ATRI_EACH (x, wrt) *atri_slots_of(tape, *x).at[0] = (atri_slot){.chosen = true, .active = true};
    ATRI_EACH (node, order)
        if (!only_forwards(*node)) find_activity(tape, *node);
    return order;
}

/* NULL for the ops that send nothing back, or that share their operands' slots. */
static atri_grad_rule *rule_for(atr_value node) {
    switch (atri_class_of(node)) {
    case ATRI_LEAF: return NULL;
    case ATRI_ELEMENTWISE: return atri_grad_elementwise;
    case ATRI_MOVEMENT: return atri_grad_movement;
    case ATRI_CONTRACTION: return atri_grad_contraction;
    case ATRI_FRONTEND: return node->op == ATRI_STOP_GRADIENT ? NULL : atri_grad_contraction;
    case ATRI_AGGREGATE:
        switch ((atri_aggregate_op)node->op) {
        case ATRI_REDUCE: return atri_grad_reduce;
        case ATRI_REDUCE_WINDOW: return atri_grad_reduce_window;
        case ATRI_SELECT_SCATTER: return atri_grad_select_scatter;
        case ATRI_SCATTER: return atri_grad_scatter;
        case ATRI_SORT:
        case ATRI_TOP_K: return atri_grad_sort;
        }
        break;
    case ATRI_CONTROL:
        switch ((atri_control_op)node->op) {
        case ATRI_CALL: return atri_grad_call;
        case ATRI_CONDITIONAL: return atri_grad_conditional;
        case ATRI_WHILE: return atri_grad_while;
        case ATRI_TUPLE:
        case ATRI_TUPLE_ELEMENT:
        case ATRI_BARRIER: return NULL;
        }
        break;
    }
    ATRI_UNREACHABLE();
}

static void sweep_node(atri_tape *tape, atr_value node) {
    atri_grad_rule *rule = rule_for(node);
    if (!rule) return;
    atri_grad_step s = step_at(tape, node);
    bool seeded = false, wanted = false;
    ATRI_EACH (output, s.outputs) seeded |= (*output)->cotangent != NULL;
    ATRI_EACH (input, s.inputs) wanted |= (*input)->active;
    if (!seeded || !wanted) return;
    const atri_origin *outer = tape->graph->origin;
    atri_credit(node);
    rule(&s);
    tape->graph->origin = outer;
}

atr_value *atri_backpropagate(atri_tape *tape, atr_values ys, const atr_value *cotangents, atr_values wrt) {
    atri_nodes order = sweep_forward(tape, ys, wrt);
    for (int i = 0; i < ys.count; i++) {
        atri_slot *slot = atri_slots_of(tape, ys.at[i]).at[0];
        if (cotangents[i] && slot->active) atri_accumulate(slot, cotangents[i]);
    }
    for (int i = order.count - 1; i >= 0; i--) sweep_node(tape, order.at[i]);
    atr_value *gradients = ATRI_NEW(&tape->graph->arena, atr_value, wrt.count);
    for (int i = 0; i < wrt.count; i++) gradients[i] = atri_slots_of(tape, wrt.at[i]).at[0]->cotangent;
    return gradients;
}

/* ---- Bodies ---- */

/* Where the answer to a question about a body is kept. Without `seeded` the question is its activity. */
static void **answer_to(const atri_tape *tape, const atri_function *body, const bool *active, const bool *seeded) {
    atri_arena *arena = &tape->graph->arena;
    size_t parameters = (size_t)body->parameters.count, results = seeded ? (size_t)body->root->operands.count : 0;
    size_t size = sizeof(uintptr_t) + parameters + results;
    char *key = atri_alloc(arena, size, 1);
    memcpy(key, &(uintptr_t){(uintptr_t)body}, sizeof(uintptr_t));
    memcpy(key + sizeof(uintptr_t), active, parameters);
    if (seeded) memcpy(key + sizeof(uintptr_t) + parameters, seeded, results);
    if (!atri_table_get(tape->memo, key, size))
        atri_table_put(arena, tape->memo, key, size, ATRI_NEW(arena, void *, 1));
    return (void **)atri_table_get(tape->memo, key, size);
}

static atr_values active_parameters(const atri_tape *tape, const atri_function *body, const bool *active) {
    atri_nodes chosen = {0};
    for (int i = 0; i < body->parameters.count; i++)
        if (active[i]) ATRI_PUSH(&tape->graph->arena, chosen, body->parameters.at[i]);
    return atri_values(chosen);
}

const bool *atri_active_results(const atri_tape *tape, const atri_function *body, const bool *active) {
    void **answer = answer_to(tape, body, active, NULL);
    if (*answer) return *answer;
    atri_tape inner = {tape->graph, .memo = tape->memo};
    atr_values results = body->root->operands;
    sweep_forward(&inner, results, active_parameters(tape, body, active));
    bool *flags = ATRI_NEW(&tape->graph->arena, bool, results.count);
    for (int k = 0; k < results.count; k++) flags[k] = atri_slots_of(&inner, results.at[k]).at[0]->active;
    return *answer = flags;
}

atri_pullback atri_pullback_of(const atri_tape *tape, const atri_function *body, const bool *active,
                               const bool *seeded) {
    void **answer = answer_to(tape, body, active, seeded);
    if (*answer) return *(const atri_pullback *)*answer;
    atr_graph *graph = tape->graph;
    atr_values results = body->root->operands;
    atri_nodes parameters = {0}, gradients = {0};
    ATRI_EACH (x, body->parameters) atri_next_parameter(graph, &parameters, (*x)->shape);
    atr_value *cotangents = ATRI_NEW(&graph->arena, atr_value, results.count);
    for (int k = 0; k < results.count; k++) {
        atr_value cotangent = atri_next_parameter(graph, &parameters, results.at[k]->shape);
        if (seeded[k]) cotangents[k] = cotangent;
    }

    atri_tape inner = {graph, .memo = tape->memo};
    const atr_value *found = atri_backpropagate(&inner, results, cotangents, active_parameters(tape, body, active));
    bool *reached = ATRI_NEW(&graph->arena, bool, body->parameters.count);
    for (int i = 0; i < body->parameters.count; i++) {
        atr_value gradient = active[i] ? *found++ : NULL;
        reached[i] = gradient != NULL;
        ATRI_PUSH(&graph->arena, gradients, gradient ? gradient : atri_splat(body->parameters.at[i], 0));
    }
    atr_value root = atr_tuple(graph, atri_values(gradients));
    atri_pullback pullback = {atri_define(graph, atri_values(parameters), root, NULL), reached};
    *answer = atri_copy(&graph->arena, &pullback, sizeof pullback);
    return pullback;
}
