/* JAX finds an argmax by one reduction of values and places together, which must take its terms in order. Along a row
 * that leaves the lanes nothing to do. Two plain reductions fill them: the maximum, and the least place that holds it.
 */
#include "lower/optimize/rules.h"

/* The first of the best wins, and a NaN beats all. */
static atr_value arg_body(const atr_value *parameters, atr_direction better) {
    atr_value a = parameters[0], at_a = parameters[1], b = parameters[2], at_b = parameters[3];
    atr_value a_wins = atr_or(atr_compare(a, better, b), atr_compare(a, ATR_NE, a));
    atr_value a_is_first = atr_and(atr_compare(a, ATR_EQ, b), atr_compare(at_a, ATR_LT, at_b));
    return atr_tuple(a->graph,
                     ATR_VALUES(atr_select(a_wins, a, b), atr_select(atr_or(a_wins, a_is_first), at_a, at_b)));
}

static bool is_long_row(atr_value reduce) {
    enum { SHORTEST = 28 }; /* a shorter one is unrolled, with a row in each lane */
    atr_value x = atri_operand(reduce, 0), places = atri_operand(reduce, 1);
    const atr_dims *axes = &reduce->attrs->axes;
    if (axes->count != 1 || places->op != ATRI_IOTA || places->attrs->index != axes->at[0]) return false;
    return atri_dims_strides(&x->shape->dims).at[axes->at[0]] == 1 && atri_dim(x, axes->at[0]) >= SHORTEST;
}

atr_value atri_split_argmax(atr_value node, atri_simplifier *simplifier) {
    (void)simplifier;
    if (node->op != ATRI_TUPLE_ELEMENT || node->attrs->index != 1) return NULL;
    atr_value reduce = atri_operand(node, 0);
    if (reduce->op != ATRI_REDUCE || reduce->operands.count != 4 || !is_long_row(reduce)) return NULL;
    atr_value x = atri_operand(reduce, 0), places = atri_operand(reduce, 1);
    bool places_fit = atri_is(atri_type(places), ATRI_SIGNED) && atr_type_size(atri_type(places)) >= 4;
    if (!places_fit || x->shape->elements > INT32_MAX || !atri_is_splat(atri_operand(reduce, 3), 0)) return NULL;
    const atri_function *body = reduce->bodies.at[0];
    bool is_max = body->root == arg_body(body->parameters.at, ATR_GT);
    if (!is_max && body->root != arg_body(body->parameters.at, ATR_LT)) return NULL;
    atri_op op = is_max ? ATRI_MAX : ATRI_MIN;
    if (atri_operand(reduce, 2) != atri_identity(node->graph, op, atri_type(x))) return NULL;

    const atr_dims *axes = &reduce->attrs->axes;
    atr_value best =
        atr_broadcast(atri_reduce_with(x, op, *axes), x->shape->dims, atri_dims_others(axes, atri_rank(x)));
    atr_value is_best = atr_or(atr_compare(x, ATR_EQ, best), atr_compare(x, ATR_NE, x));
    return atri_reduce_with(atr_select(is_best, places, atri_splat(places, INT32_MAX)), ATRI_MIN, *axes);
}
