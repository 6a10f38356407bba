/* Loop-invariant code motion. What a while loop would compute alike in every turn is computed before it, and rides
 * along in its state. This runs after the kernels are chosen, so that it also finds the packing of a weight. */
#include "codegen/plan/planner.h"
#include "ir/walk.h"
#include "lower/optimize/rules.h"
#include "support/integer.h"

enum { MOST_GROWTH = 4 }; /* a value much larger than what it is made from is cheaper to compute than to load */

typedef struct fact {
    bool invariant;
    bool wanted, only_in_part; /* by what stays in the loop */
    int64_t source_elements;   /* of the largest tensor in memory that it is made from */
} fact;

typedef struct hoister {
    atr_value loop;
    atri_arena *arena;
    atri_nodes hoisted;
    atri_map places; /* of those in the new state, plus one */
} hoister;

static bool is_item(atr_value node) {
    return node->op == ATRI_TUPLE_ELEMENT && atri_operand(node, 0)->op == ATRI_PARAMETER;
}

bool atri_is_invariant_item(atr_value loop, int64_t item) {
    atr_value root = loop->bodies.at[1]->root;
    if (root->op != ATRI_TUPLE) return false;
    atr_value next = atri_operand(root, (int)item);
    return is_item(next) && next->attrs->index == item;
}

static bool is_map(atr_value node) {
    return atri_class_of(node) == ATRI_ELEMENTWISE || atri_class_of(node) == ATRI_MOVEMENT;
}

/* A nested loop is not moved: it might never end, where the outer one would not have begun. */
static fact learn(const hoister *h, atr_value node, const atri_map *facts) {
    fact f = {node->op != ATRI_PARAMETER && (atri_class_of(node) != ATRI_CONTROL || node->op == ATRI_TUPLE_ELEMENT)};
    ATRI_EACH (operand, node->operands) {
        const fact *its = atri_map_get(facts, *operand);
        f.invariant &= its->invariant;
        f.source_elements = max64(f.source_elements, its->source_elements);
    }
    if (is_item(node)) f.invariant = atri_is_invariant_item(h->loop, node->attrs->index);
    if (!is_map(node) && node->op != ATRI_IOTA) f.source_elements = node->shape->elements;
    return f;
}

static bool is_worth_storing(atr_value node, const fact *f) {
    if (!node->operands.count || is_item(node) || !node->shape->elements) return false;
    if (node->op == ATRI_BROADCAST || node->op == ATRI_RESHAPE || node->op == ATRI_SLICE) return false;
    return !is_map(node) || (!f->only_in_part && node->shape->elements <= MOST_GROWTH * f->source_elements);
}

static void find_invariants(hoister *h, const atri_function *function) {
    atri_nodes order = atri_postorder(h->arena, ATR_VALUES(function->root));
    atri_map facts = {0};
    ATRI_EACH (node, order) {
        fact f = learn(h, *node, &facts);
        atri_map_put(h->arena, &facts, *node, atri_copy(h->arena, &f, sizeof f));
    }
    for (int n = order.count - 1; n >= 0; n--) {
        atr_value node = order.at[n];
        const fact *f = atri_map_get(&facts, node);
        if (f->invariant && (!f->wanted || atri_map_get(&h->places, node))) continue;
        if (f->invariant && is_worth_storing(node, f)) {
            ATRI_PUSH(h->arena, h->hoisted, node);
            atri_map_put(h->arena, &h->places, node, atri_copy(h->arena, &h->hoisted.count, sizeof(int)));
            continue;
        }
        for (int i = 0; i < node->operands.count; i++) {
            fact *its = atri_map_get(&facts, atri_operand(node, i));
            bool in_part =
                f->invariant ? f->only_in_part : !i && (node->op == ATRI_DYNAMIC_SLICE || node->op == ATRI_GATHER);
            its->only_in_part = in_part && (its->only_in_part || !its->wanted);
            its->wanted = true;
        }
    }
}

static atri_nodes items_of(atr_value tuple, int first, int end) {
    atri_nodes items = {0};
    for (int i = first; i < end; i++) ATRI_PUSH(&tuple->graph->arena, items, atr_tuple_element(tuple, i));
    return items;
}

/* The function's root, on the longer state. */
static atr_value on_state(const hoister *h, const atri_function *function, atr_value state) {
    int count = h->loop->shape->count;
    atri_nodes order = atri_postorder(h->arena, ATR_VALUES(function->root));
    atri_map made = {0};
    ATRI_EACH (each, order) {
        atr_value node = *each, *operands = ATRI_NEW(h->arena, atr_value, node->operands.count);
        for (int i = 0; i < node->operands.count; i++) operands[i] = atri_map_get(&made, atri_operand(node, i));
        const int *place = atri_map_get(&h->places, node);
        atr_value copy = place                        ? atr_tuple_element(state, count + *place - 1)
                         : node->op == ATRI_PARAMETER ? atr_tuple(node->graph, atri_values(items_of(state, 0, count)))
                                                      : atri_remake(node->graph, node, operands, node->bodies.at);
        atri_map_put(h->arena, &made, node, copy);
    }
    return atri_map_get(&made, function->root);
}

static atr_value followed_by(atr_value tuple, atr_values more) {
    atri_nodes items = items_of(tuple, 0, tuple->shape->count);
    ATRI_EACH (item, more) ATRI_PUSH(&tuple->graph->arena, items, *item);
    return atr_tuple(tuple->graph, atri_values(items));
}

static atr_value hoist(atr_value node, void *context) {
    (void)context;
    atr_graph *graph = node->graph;
    if (node->op == ATRI_TUPLE_ELEMENT) {
        atr_value of = atri_operand(node, 0);
        bool is_kept = of->op == ATRI_WHILE && atri_is_invariant_item(of, node->attrs->index);
        return is_kept ? atr_tuple_element(atri_operand(of, 0), (int)node->attrs->index) : atri_forward_tuple(node);
    }
    if (node->op != ATRI_WHILE || atri_type(node) != ATR_TUPLE) return NULL;
    hoister h = {node, &graph->arena};
    ATRI_EACH (body, node->bodies) find_invariants(&h, *body);
    if (!h.hoisted.count) return NULL;

    const atri_function *before =
        atri_define(graph, node->bodies.at[1]->parameters, atr_tuple(graph, atri_values(h.hoisted)), NULL);
    atr_value start = followed_by(atri_operand(node, 0), atri_inline(before, node->operands.at)->operands);
    atr_value state = atri_parameter(graph, 0, start->shape);
    atri_nodes riders = items_of(state, node->shape->count, start->shape->count);
    atr_value next = followed_by(on_state(&h, node->bodies.at[1], state), atri_values(riders));
    atri_bodies bodies =
        ATRI_BODIES(atri_define(graph, ATR_VALUES(state), on_state(&h, node->bodies.at[0], state), NULL),
                    atri_define(graph, ATR_VALUES(state), next, NULL));
    atr_value longer = atri_make(graph, (atri_spec){ATRI_WHILE, ATR_VALUES(start), bodies});
    return atr_tuple(graph, atri_values(items_of(longer, 0, node->shape->count)));
}

const atri_function *atri_hoist_invariants(const atri_function *function) {
    return atri_rewrite(function->root->graph, function, (atri_pass){hoist, .repeat = true, .control_only = true});
}
