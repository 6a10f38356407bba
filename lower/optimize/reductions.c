/* One form for reductions, so that equal ones are shared.
 *
 * A reduction takes every axis of size 1 with it. What is constant along the axes of a float sum moves out of it.
 * The sums in a normalization's gradient then no longer wait for each other, and most turn out to be the same. */
#include "ir/build/broadcast.h"
#include "lower/optimize/rules.h"
#include "lower/optimize/terms.h"

/* The node's reduction, of another operand along other axes. */
static atr_value reduce_like(atr_value node, atr_value x, atr_dims axes) {
    atri_spec spec = {ATRI_REDUCE, ATR_VALUES(x, atri_operand(node, 1)), node->bodies, ATRI_ATTRS(.axes = axes)};
    return atr_reshape(atri_make(node->graph, spec), node->shape->dims);
}

static atr_value drop_degenerate_axes(atr_value node, atri_op op) {
    atr_value x = atri_operand(node, 0);
    if (x->shape->elements == node->shape->elements) {
        atr_value init = atr_broadcast(atri_operand(node, 1), node->shape->dims, ATR_NO_DIMS);
        return atri_make(node->graph, (atri_spec){op, ATR_VALUES(atr_reshape(x, node->shape->dims), init)});
    }
    atr_dims long_axes = atri_long_axes(&x->shape->dims), axes = {0};
    atri_broadcast broadcast = x->op == ATRI_RESHAPE ? atri_match_broadcast(x) : (atri_broadcast){0};
    if (broadcast.source) {
        for (int i = 0; i < long_axes.count; i++)
            if (atri_dims_has(&node->attrs->axes, long_axes.at[i])) atri_dims_push(&axes, i);
        return reduce_like(node, broadcast.source, axes);
    }
    atr_dims degenerate = atri_dims_others(&long_axes, atri_rank(x));
    axes = atri_axes_union(&node->attrs->axes, &degenerate, atri_rank(x));
    return atri_dims_equal(&axes, &node->attrs->axes) ? NULL : reduce_like(node, x, axes);
}

/* ---- Factors of a sum ---- */

/* If x is constant along the axes of `sum`, its value in the shape of the sum. */
static atr_value invariant(atr_value x, atr_value sum) {
    if (x->op != ATRI_BROADCAST) return NULL;
    ATRI_EACH (axis, x->attrs->axes)
        if (atri_dims_has(&sum->attrs->axes, *axis)) return NULL;
    atr_dims kept = atri_dims_others(&sum->attrs->axes, atri_rank(x));
    return atri_broadcast_onto(atri_match_broadcast(x), &x->shape->dims, &kept);
}

typedef struct factored {
    atr_value rest;
    atr_value factor; /* in the shape of the sum, or NULL */
} factored;

static atr_value times(atr_value a, atr_value b) { return a ? atr_mul(a, b) : b; }

/* Looks through `depth` products. Two sides that are both scaled are left so: that is how a square is kept in range. */
static factored factor_out(atr_value x, atr_value sum, int depth) {
    if (!depth || (x->op != ATRI_MUL && x->op != ATRI_NEG)) return (factored){x};
    factored a = factor_out(atri_operand(x, 0), sum, depth - 1);
    if (x->op == ATRI_NEG) return (factored){a.rest, times(a.factor, atri_splat(sum, -1))};
    atr_value constant = invariant(atri_operand(x, 1), sum);
    if (constant) return (factored){a.rest, times(a.factor, constant)};
    factored b = factor_out(atri_operand(x, 1), sum, depth - 1);
    if (!a.factor == !b.factor) return (factored){x};
    return (factored){atr_mul(a.rest, b.rest), a.factor ? a.factor : b.factor};
}

static atr_value scaled_sum(atr_value sum, atr_value x, atr_value factor) {
    if (x) return atr_mul(reduce_like(sum, x, sum->attrs->axes), factor);
    int64_t count = atri_operand(sum, 0)->shape->elements / sum->shape->elements;
    return atr_mul(factor, atri_splat(factor, (double)count));
}

/* The terms of x with their coefficients in the shape of `sum`, if a sum of x is better made term by term.
 * That is worth the extra sums only if a coefficient is computed, since they then need not wait for it. */
static atri_summands separable_terms(atr_value x, atr_value sum) {
    atri_summands terms = atri_summands_of(x);
    bool worthwhile = terms.count == 1;
    ATRI_EACH (term, terms) {
        worthwhile |= term->tensor && !atri_splat_literal(term->coefficient);
        term->coefficient = invariant(term->coefficient, sum);
        if (!term->coefficient) return (atri_summands){0};
    }
    return worthwhile ? terms : (atri_summands){0};
}

/* sum(x * a + y * b + c) is sum(x) * a + sum(y) * b + n * c. A recurrence is left whole, or it would all unravel. */
static atr_value sum_terms(atr_value sum) {
    atri_summands terms = separable_terms(atri_operand(sum, 0), sum);
    atr_value total = NULL;
    ATRI_EACH (term, terms) {
        if (term->tensor && separable_terms(term->tensor, sum).count > 1) return NULL;
        atr_value part = scaled_sum(sum, term->tensor, term->coefficient);
        total = total ? atr_add(total, part) : part;
    }
    return total;
}

static atr_value factor_sum(atr_value sum) {
    enum { DEPTH = 4 };
    factored product = factor_out(atri_operand(sum, 0), sum, DEPTH);
    atr_value total = product.factor ? scaled_sum(sum, product.rest, product.factor) : sum_terms(sum);
    /* A negative factor would turn a sum of +0 into -0. */
    return total ? atr_add(total, atr_broadcast(atri_operand(sum, 1), sum->shape->dims, ATR_NO_DIMS)) : NULL;
}

atr_value atri_simplify_reductions(atr_value node, atri_simplifier *simplifier) {
    atri_op op;
    if (node->op != ATRI_REDUCE || !atri_body_op(node->bodies.at[0], &op)) return NULL;
    atr_value simpler = drop_degenerate_axes(node, op);
    return simpler || simplifier->exact || !atri_is_loose_sum(node) ? simpler : factor_sum(node);
}
