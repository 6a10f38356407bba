/* Removes the items of a loop's state that nothing needs. Other dead code vanishes by itself, but such an item is read
 * by the next turn. JAX leaves them in any loop whose trip count it does not know. */
#include "ir/uses.h"
#include "ir/walk.h"
#include "lower/optimize/rules.h"

typedef struct pruner {
    atri_uses uses;
    atr_value original;
} pruner;

/* Marks the items that the waiting nodes need, in any turn. Returns false if one reads the state as a whole. */
static bool mark_live(atr_value next, atri_nodes waiting, bool *live) {
    atri_arena *arena = &next->graph->arena;
    atri_map seen = {0};
    while (waiting.count) {
        atr_value node = waiting.at[--waiting.count];
        if (node->op == ATRI_PARAMETER) return false;
        if (atri_map_get(&seen, node)) continue;
        atri_map_put(arena, &seen, node, node);
        if (atri_is_state_item(node)) {
            live[node->attrs->index] = true;
            ATRI_PUSH(arena, waiting, atri_operand(next, (int)node->attrs->index));
        } else {
            ATRI_EACH (operand, node->operands) ATRI_PUSH(arena, waiting, *operand);
        }
    }
    return true;
}

/* A function of the shorter `state`, where old item i is at `places[i]`. */
static const atri_function *on_state(atr_value root, atr_value state, const int *places) {
    atr_graph *graph = root->graph;
    atri_nodes order = atri_postorder(&graph->arena, ATR_VALUES(root));
    atri_map made = {0};
    ATRI_EACH (each, order) {
        atr_value node = *each, *operands = ATRI_NEW(&graph->arena, atr_value, node->operands.count);
        if (node->op == ATRI_PARAMETER) continue;
        for (int i = 0; i < node->operands.count; i++) operands[i] = atri_map_get(&made, atri_operand(node, i));
        atri_map_put(&graph->arena, &made, node,
                     atri_is_state_item(node) ? atr_tuple_element(state, places[node->attrs->index])
                                              : atri_remake(graph, node, operands, node->bodies.at));
    }
    return atri_define(graph, ATR_VALUES(state), atri_map_get(&made, root), NULL);
}

/* Straight from its tuple, so that an outer loop sees what it needs. */
static atr_value first_value(atr_value loop, int item) {
    atr_value start = atri_operand(loop, 0);
    return start->op == ATRI_TUPLE ? atri_operand(start, item) : atr_tuple_element(start, item);
}

static atr_value with_live_items(atr_value loop, const bool *live) {
    atr_graph *graph = loop->graph;
    int count = loop->shape->count, *places = ATRI_NEW(&graph->arena, int, count);
    atri_nodes firsts = {0}, nexts = {0}, lasts = {0};
    for (int i = 0; i < count; i++) {
        if (!live[i]) continue;
        places[i] = firsts.count;
        ATRI_PUSH(&graph->arena, firsts, first_value(loop, i));
        ATRI_PUSH(&graph->arena, nexts, atri_operand(loop->bodies.at[1]->root, i));
    }
    if (firsts.count == count) return NULL;
    atr_value start = atr_tuple(graph, atri_values(firsts)), state = atri_parameter(graph, 0, start->shape);
    atri_bodies bodies = ATRI_BODIES(on_state(loop->bodies.at[0]->root, state, places),
                                     on_state(atr_tuple(graph, atri_values(nexts)), state, places));
    atr_value shorter = atri_make(graph, (atri_spec){ATRI_WHILE, ATR_VALUES(start), bodies});
    for (int i = 0; i < count; i++)
        ATRI_PUSH(&graph->arena, lasts, live[i] ? atr_tuple_element(shorter, places[i]) : first_value(loop, i));
    return atr_tuple(graph, atri_values(lasts));
}

static atr_value prune(atr_value node, void *context) {
    const pruner *p = context;
    if (node->op != ATRI_WHILE || node->bodies.at[1]->root->op != ATRI_TUPLE) return atri_forward_tuple(node);
    atri_arena *arena = &node->graph->arena;
    atr_value next = node->bodies.at[1]->root;
    bool *live = ATRI_NEW(arena, bool, node->shape->count);
    atri_nodes users = atri_users(&p->uses, p->original), waiting = {0};
    ATRI_PUSH(arena, waiting, node->bodies.at[0]->root);
    ATRI_EACH (user, users) {
        if (!*user || (*user)->op != ATRI_TUPLE_ELEMENT) return NULL;
        live[(*user)->attrs->index] = true;
        ATRI_PUSH(arena, waiting, atri_operand(next, (int)(*user)->attrs->index));
    }
    return mark_live(next, waiting, live) ? with_live_items(node, live) : NULL;
}

const atri_function *atri_remove_dead_state(const atri_function *function) {
    atr_graph *graph = function->root->graph;
    pruner p = {atri_find_uses(&graph->arena, function)};
    return atri_rewrite(graph, function, (atri_pass){prune, &p, .control_only = true, .original = &p.original});
}
