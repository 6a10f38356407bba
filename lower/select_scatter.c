/* select-and-scatter, in ops that vectorize.
 *
 * A reduce-window finds the position that wins each window. Then, instead of each window writing to its winner, each
 * element asks the few windows that cover it whether it won. With a window of 3 and a stride of 2:
 *
 *     element             0  1  2  3  4  5  6
 *     window, 0 back      0  0  1  1  2  2  .       each window's result, repeated `stride` times
 *     window, 1 back      .  .  0  0  1  1  2       and moved on by one stride */
#include "lower/select_scatter.h"
#include "ir/build/build.h"
#include "ir/walk.h"
#include "support/integer.h"

enum {
    NOWHERE = -1,   /* the position of padding */
    MAX_COVERS = 16 /* past this many windows over one element, a scatter does less work */
};

/* Numbers the elements of x along `axes`, in row-major order. */
static atr_value positions(atr_value x, const atr_dims *axes) {
    atr_dims sizes = atri_dims_pick(&x->shape->dims, axes), steps = atri_dims_strides(&sizes);
    atr_type type = atri_dims_product(&sizes) <= INT32_MAX ? ATR_S32 : ATR_S64;
    atr_value sum = axes->count ? NULL : atr_scalar(x->graph, type, 0);
    for (int i = 0; i < axes->count; i++) {
        atr_value term = atr_iota(x->graph, type, sizes, i);
        if (steps.at[i] != 1) term = atr_mul(term, atri_splat(term, (double)steps.at[i]));
        sum = sum ? atr_add(sum, term) : term;
    }
    return axes->count == atri_rank(x) ? sum : atr_broadcast(sum, x->shape->dims, *axes);
}

/* (best, its position, next, its position) gives the better pair. Padding never wins. */
static const atri_function *contest(const atri_function *select, atr_type position_type, bool is_padded) {
    atr_graph *graph = select->root->graph;
    const atri_shape *value = select->parameters.at[0]->shape,
                     *position = atri_array(graph, position_type, ATR_NO_DIMS);
    atr_value best = atri_parameter(graph, 0, value), best_at = atri_parameter(graph, 1, position);
    atr_value next = atri_parameter(graph, 2, value), next_at = atri_parameter(graph, 3, position);
    atr_value nowhere = atr_scalar(graph, position_type, NOWHERE);
    atr_value holds = atr_and(atr_compare(best_at, ATR_NE, nowhere), atri_inline(select, (atr_value[]){best, next}));
    atr_value keep = is_padded ? atr_or(holds, atr_compare(next_at, ATR_EQ, nowhere)) : holds;
    atr_value root = atr_tuple(graph, ATR_VALUES(atr_select(keep, best, next), atr_select(keep, best_at, next_at)));
    return atri_define(graph, ATR_VALUES(best, best_at, next, next_at), root, "winner");
}

static atr_value winners(atr_value node, atr_value position) {
    atr_value x = atri_operand(node, 0);
    atr_value zero = atr_scalar(x->graph, atri_type(x), 0),
              nowhere = atr_scalar(x->graph, atri_type(position), NOWHERE);
    bool is_padded = false;
    ATRI_EACH (axis, node->attrs->window) is_padded |= axis->low > 0 || axis->high > 0;
    atri_spec spec = {ATRI_REDUCE_WINDOW, ATR_VALUES(x, position, zero, nowhere),
                      ATRI_BODIES(contest(node->bodies.at[0], atri_type(position), is_padded)), node->attrs};
    return atr_tuple_element(atri_make(x->graph, spec), 1);
}

/* For each element of the node, the value of the window that is `back` before the last one to start at or before it. */
static atr_value at_elements(atr_value node, atr_value per_window, const atr_dims *back, double fill) {
    atr_dims low = {0}, high = {0};
    for (int axis = 0; axis < back->count; axis++) {
        const atri_window_axis *window = &node->attrs->window.at[axis];
        per_window = atri_repeated(per_window, axis, window->stride);
        atri_dims_push(&low, back->at[axis] * window->stride - window->low);
        atri_dims_push(&high, atri_dim(node, axis) - atri_dim(per_window, axis) - low.at[axis]);
    }
    if (atri_dims_all(&low, 0) && atri_dims_all(&high, 0)) return per_window;
    return atr_pad(per_window, atr_scalar(node->graph, atri_type(per_window), fill), low, high, ATR_NO_DIMS);
}

static atr_value ask_covering_windows(atr_value node, const atr_dims *covers) {
    atr_dims moving = {0}, steps = atri_dims_strides(covers), back = *covers;
    for (int axis = 0; axis < covers->count; axis++) {
        const atri_window_axis *window = &node->attrs->window.at[axis];
        if (window->size > 1 || window->stride > 1) atri_dims_push(&moving, axis);
    }
    atr_value position = positions(node, &moving), winner = winners(node, position);
    atr_value result = atr_broadcast(atri_operand(node, 2), node->shape->dims, ATR_NO_DIMS);
    for (int64_t cover = atri_dims_product(covers) - 1; cover >= 0; cover--) { /* the earliest window first */
        for (int axis = 0; axis < covers->count; axis++) back.at[axis] = cover / steps.at[axis] % covers->at[axis];
        atr_value won = atr_compare(at_elements(node, winner, &back, NOWHERE), ATR_EQ, position);
        atr_value source = at_elements(node, atri_operand(node, 1), &back, 0);
        result = atr_select(won, atri_map_body(node->bodies.at[1], (atr_value[]){result, source}), result);
    }
    return result;
}

/* A window of only padding has a position that is out of range, which a scatter skips. */
static atr_value scatter_to_winners(atr_value node) {
    atr_value source = atri_operand(node, 1);
    atr_dims all = atri_dims_range(0, atri_rank(node)), windows = ATR_DIMS(source->shape->elements);
    atr_value flat = atr_broadcast(atri_operand(node, 2), ATR_DIMS(node->shape->elements), ATR_NO_DIMS);
    atr_value indices = atr_reshape(winners(node, positions(node, &all)), windows);
    atri_indexing indexing = {.collapsed = ATR_DIMS(0), .index_map = ATR_DIMS(0), .index_vector_dim = 1};
    atri_spec spec = {ATRI_SCATTER, ATR_VALUES(flat, indices, atr_reshape(source, windows)),
                      ATRI_BODIES(node->bodies.at[1]), ATRI_ATTRS(.indexing = indexing)};
    return atr_reshape(atri_make(node->graph, spec), node->shape->dims);
}

atr_value atri_expand_select_scatter(atr_value node) {
    atr_dims covers = {0};
    int64_t total = 1;
    for (int axis = 0; axis < atri_rank(node); axis++) {
        const atri_window_axis *window = &node->attrs->window.at[axis];
        atri_dims_push(&covers, ceil_div(window->size, window->stride));
        total *= min64(covers.at[axis], MAX_COVERS + 1);
        if (total > MAX_COVERS || window->stride > atri_dim(node, axis)) return scatter_to_winners(node);
    }
    return atri_rank(node) < ATR_MAX_RANK ? ask_covering_windows(node, &covers) : scatter_to_winners(node);
}
