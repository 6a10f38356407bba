/* The gradients of ops that send elements to places which the data chooses: scatter, select-and-scatter, sort, top-k.
 */
#include "lower/autodiff/grad.h"

#include "ir/walk.h"

/* ---- Scatter and select-and-scatter: each combines updates into a base ---- */

typedef struct router {
    atr_value node;
    int base, updates; /* which operands */
    /* For each update, the element of `t` at its place, or 0 if it has none. */
    atr_value (*pull)(atr_value node, atr_value t);
    /* Sums values, one for each update, at their places. */
    atr_value (*push)(atr_value node, atr_value values);
} router;

/* The base of a select-and-scatter is one scalar. */
static atr_value for_base(const router *r, atr_value g) {
    bool scalar = atri_rank(atri_operand(r->node, r->base)) < atri_rank(g);
    return scalar ? atri_total(g) : g;
}

static void combined(const atri_grad_step *s, const router *r, const atri_function *body) {
    atr_value y = s->node, g = s->g;
    atri_op op;
    if (!atri_body_op(body, &op) || op == ATRI_MUL) atri_no_rule(y, "its body is not one add, maximum or minimum");
    if (op == ATRI_ADD) {
        ATRI_SEND(s, r->base, for_base(r, g));
        ATRI_SEND(s, r->updates, r->pull(y, g));
        return;
    }
    /* The winners at each place share evenly. */
    atr_value base_wins = atr_compare(atri_operand(y, r->base), ATR_EQ, y);
    atr_value update_wins = atr_compare(atri_operand(y, r->updates), ATR_EQ, r->pull(y, y));
    atr_value winners =
        atr_add(atr_convert(base_wins, atri_type(y)), r->push(y, atr_convert(update_wins, atri_type(y))));
    ATRI_SEND(s, r->base, for_base(r, atri_masked(base_wins, atr_div(g, winners))));
    ATRI_SEND(s, r->updates, atri_masked(update_wins, r->pull(y, atr_div(g, winners))));
}

static atr_value scatter_pull(atr_value node, atr_value t) {
    atr_value indices = atri_operand(node, 1), updates = atri_operand(node, 2);
    atri_attrs attrs = {.indexing = node->attrs->indexing};
    atri_indexing *n = &attrs.indexing;
    if (!t->shape->elements) return atri_full(t->graph, atri_type(t), updates->shape->dims, 0);
    for (int axis = 0, next = 0; axis < atri_rank(t); axis++) {
        bool dropped = atri_dims_has(&n->collapsed, axis) || atri_dims_has(&n->operand_batching, axis);
        atri_dims_push(&n->slice_sizes, dropped ? 1 : atri_dim(updates, n->window.at[next++]));
    }
    atr_value inside = atr_compare(indices, ATR_EQ, atri_clamp_indices(indices, n, &t->shape->dims));
    if (n->index_vector_dim < atri_rank(indices))
        inside = atri_reduce_with(inside, ATRI_AND, ATR_DIMS(n->index_vector_dim));
    inside = atr_broadcast(inside, updates->shape->dims, atri_dims_others(&n->window, atri_rank(updates)));
    return atri_masked(inside, atri_make(t->graph, (atri_spec){ATRI_GATHER, ATR_VALUES(t, indices), .attrs = &attrs}));
}

static atr_value rescatter(atr_value node, const atri_function *body, atr_value base, atr_value values) {
    return atri_make(node->graph, (atri_spec){ATRI_SCATTER, ATR_VALUES(base, atri_operand(node, 1), values),
                                              ATRI_BODIES(body), node->attrs});
}

static atr_value scatter_push(atr_value node, atr_value values) {
    return rescatter(node, atri_binary_body(node->graph, ATRI_ADD, atri_type(node)), atri_splat(node, 0), values);
}

/* Of several updates that overwrite one place, one is left. Scattering their numbers tells which. */
static void overwritten(const atri_grad_step *s) {
    atr_graph *graph = s->tape->graph;
    atr_value y = s->node, updates = atri_operand(y, 2);
    ATRI_SEND(s, 0, rescatter(y, y->bodies.at[0], s->g, atri_splat(updates, 0)));

    atr_type type = updates->shape->elements < INT32_MAX ? ATR_S32 : ATR_S64;
    atr_value numbers = atr_reshape(atr_iota(graph, type, ATR_DIMS(updates->shape->elements), 0), updates->shape->dims);
    atr_values pair = atri_binary_body(graph, ATRI_ADD, type)->parameters;
    atr_value left =
        rescatter(y, atri_define(graph, pair, pair.at[1], NULL), atri_full(graph, type, y->shape->dims, 0), numbers);
    ATRI_SEND(s, 2, atri_masked(atr_compare(numbers, ATR_EQ, scatter_pull(y, left)), scatter_pull(y, s->g)));
}

void atri_grad_scatter(const atri_grad_step *s) {
    const atri_function *body = s->node->bodies.at[0];
    if (s->outputs.count > 1) atri_no_rule(s->node, "it scatters into several tensors");
    if (body->root == body->parameters.at[1])
        overwritten(s);
    else
        combined(s, &(router){s->node, 0, 2, scatter_pull, scatter_push}, body);
}

/* Slides the window again over (x, t, is this an element and not padding?), and keeps the triple that is selected. */
static atr_value selected_pull(atr_value node, atr_value t) {
    atr_graph *graph = node->graph;
    atr_value x = atri_operand(node, 0), real = atri_full(graph, ATR_PRED, x->shape->dims, 1);
    atr_value zero = atr_scalar(graph, atri_type(x), 0), no = atr_scalar(graph, ATR_PRED, 0);
    atr_values operands = ATR_VALUES(x, t, real, zero, zero, no);
    atri_nodes p = {0};
    for (int i = 0; i < 6; i++) atri_next_parameter(graph, &p, operands.at[3 + i % 3]->shape);
    atr_value selected = atri_inline(node->bodies.at[0], (atr_value[]){p.at[0], p.at[3]});
    atr_value keep = atr_or(atr_not(p.at[5]), atr_and(p.at[2], selected)), kept[3];
    for (int k = 0; k < 3; k++) kept[k] = atr_select(keep, p.at[k], p.at[3 + k]);
    const atri_function *body = atri_define(graph, atri_values(p), atr_tuple(graph, (atr_values){3, kept}), NULL);
    return atr_tuple_element(
        atri_make(graph, (atri_spec){ATRI_REDUCE_WINDOW, operands, ATRI_BODIES(body), node->attrs}), 1);
}

static atr_value selected_push(atr_value node, atr_value values) {
    atr_graph *graph = node->graph;
    return atri_remake(graph, node, (atr_value[]){atri_operand(node, 0), values, atr_scalar(graph, atri_type(node), 0)},
                       ATRI_BODIES(node->bodies.at[0], atri_binary_body(graph, ATRI_ADD, atri_type(node))).at);
}

void atri_grad_select_scatter(const atri_grad_step *s) {
    combined(s, &(router){s->node, 2, 1, selected_pull, selected_push}, s->node->bodies.at[1]);
}

/* ---- Sort and top-k: the cotangent goes back to where each element came from ---- */

/* Sorts again, with an iota that the comparator ignores. */
static atr_value sorted_places(atr_value sort) {
    atr_graph *graph = sort->graph;
    atr_value x = atri_operand(sort, 0);
    int axis = (int)sort->attrs->axes.at[0];
    atr_type type = atri_dim(x, axis) < INT32_MAX ? ATR_S32 : ATR_S64;
    atri_nodes operands = {0}, parameters = {0};
    ATRI_EACH (operand, sort->operands) ATRI_PUSH(&graph->arena, operands, *operand);
    ATRI_PUSH(&graph->arena, operands, atr_iota(graph, type, x->shape->dims, axis));
    for (int i = 0; i < 2 * operands.count; i++)
        atri_next_parameter(graph, &parameters, atri_array(graph, atri_type(operands.at[i / 2]), ATR_NO_DIMS));
    const atri_function *less = atri_define(graph, atri_values(parameters), sort->bodies.at[0]->root, NULL);
    atr_value sorted = atri_make(graph, (atri_spec){ATRI_SORT, atri_values(operands), ATRI_BODIES(less), sort->attrs});
    return atr_tuple_element(sorted, sort->operands.count);
}

void atri_grad_sort(const atri_grad_step *s) {
    atr_value y = s->node;
    int rank = atri_rank(atri_operand(y, 0));
    atr_dims axis = y->op == ATRI_SORT ? y->attrs->axes : ATR_DIMS(rank - 1), others = atri_dims_others(&axis, rank);
    atri_indexing along = {.collapsed = axis, axis, others, others, rank};
    atr_value places = y->op == ATRI_SORT ? sorted_places(y) : atr_tuple_element(y, 1);
    for (int k = 0; k < s->inputs.count; k++) {
        atr_value g = s->outputs.at[k]->cotangent;
        if (g)
            ATRI_SEND(s, k,
                      atri_scatter_with(atri_binary_body(y->graph, ATRI_ADD, atri_type(g)),
                                        atri_splat(atri_operand(y, k), 0), places, g, &along));
    }
}
