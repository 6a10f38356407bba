/* Brings broadcast coefficients together, so that their arithmetic is done once, on the small operands:
 *
 *     (x * a) * b                   becomes   x * (a * b)
 *     x * a + b + y * c + x * d + e           x * (a + d) + (b + e) + y * c
 *
 * Nothing is multiplied out, and a bare tensor ends the sum, so a difference such as x - mean stays whole. */
#include "lower/optimize/terms.h"

#include "ir/build/broadcast.h"
#include "ir/scalar.h"
#include "lower/optimize/rules.h"

#include <float.h>
#include <math.h>

static bool is_coefficient(atr_value x) { return x->op == ATRI_BROADCAST; }
static bool is_scaled(atr_value x) { return x->op == ATRI_MUL && is_coefficient(atri_operand(x, 1)); }

/* Is an op on these two a broadcast as well? */
static bool stay_small(atr_value a, atr_value b) {
    atr_dims axes = atri_axes_union(&a->attrs->axes, &b->attrs->axes, atri_rank(a));
    return atri_dims_across(&a->shape->dims, &axes) < a->shape->elements;
}

/* A scale is sometimes applied in two steps because no float could hold it. */
static bool product_is_in_range(atr_value a, atr_value b) {
    const void *first = atri_splat_literal(a), *second = atri_splat_literal(b);
    if (!first || !second) return true;
    double size = fabs(atri_read_double(atri_type(a), first) * atri_read_double(atri_type(b), second));
    return size >= FLT_MIN && size <= FLT_MAX;
}

static atr_value merge_factors(atr_value node) {
    if (!is_scaled(node) || !is_scaled(atri_operand(node, 0))) return NULL;
    atr_value x = atri_operand(node, 0), outer = atri_operand(node, 1), inner = atri_operand(x, 1);
    if (!stay_small(inner, outer) || !product_is_in_range(inner, outer)) return NULL;
    return atr_mul(atri_operand(x, 0), atr_mul(inner, outer));
}

atri_summands atri_summands_of(atr_value node) {
    struct {
        atr_value node;
        bool negated;
    } todo[ATRI_MAX_SUMMANDS] = {{node, false}};
    atri_summands terms = {0};
    for (int waiting = 1; waiting;) {
        atr_value x = todo[--waiting].node;
        bool negated = todo[waiting].negated;
        if (x->op == ATRI_ADD || x->op == ATRI_SUB) {
            if (terms.count + waiting + 2 > ATRI_MAX_SUMMANDS) return (atri_summands){0};
            todo[waiting].node = atri_operand(x, 1);
            todo[waiting++].negated = negated != (x->op == ATRI_SUB);
            todo[waiting].node = atri_operand(x, 0);
            todo[waiting++].negated = negated;
            continue;
        }
        if (!is_coefficient(x) && !is_scaled(x)) return (atri_summands){0};
        atri_summand term =
            is_scaled(x) ? (atri_summand){atri_operand(x, 0), atri_operand(x, 1)} : (atri_summand){NULL, x};
        if (negated) {
            atr_value small = atr_neg(atri_operand(term.coefficient, 0));
            term.coefficient = atr_broadcast(small, x->shape->dims, term.coefficient->attrs->axes);
        }
        terms.at[terms.count++] = term;
    }
    return terms;
}

/* Adding a constant and taking it away again is a way to round. And Inf * a + Inf * b is NaN where the signs differ,
 * so a tensor's terms merge only if they are the same, as the two halves of a square's gradient are. */
static bool are_alike(atri_summand a, atri_summand b) {
    if (a.tensor || b.tensor) return a.tensor == b.tensor && a.coefficient == b.coefficient;
    return !atri_splat_literal(a.coefficient) && !atri_splat_literal(b.coefficient) &&
           stay_small(a.coefficient, b.coefficient);
}

static atr_value add_up(const atri_summands *terms) {
    atr_value sum = NULL;
    ATRI_EACH (term, *terms) {
        if (!term->coefficient) continue;
        atr_value value = term->tensor ? atr_mul(term->tensor, term->coefficient) : term->coefficient;
        sum = sum ? atr_add(sum, value) : value;
    }
    return sum;
}

static atr_value merge_terms(atr_value node) {
    atri_summands terms = atri_summands_of(node);
    for (int i = 0; i < terms.count; i++)
        for (int j = i + 1; j < terms.count; j++) {
            if (!are_alike(terms.at[i], terms.at[j])) continue;
            terms.at[j].coefficient = atr_add(terms.at[i].coefficient, terms.at[j].coefficient);
            terms.at[i].coefficient = NULL;
            return add_up(&terms);
        }
    return NULL;
}

atr_value atri_gather_coefficients(atr_value node, atri_simplifier *simplifier) {
    if (!atri_may_regroup(node, simplifier->exact)) return NULL;
    return node->op == ATRI_ADD || node->op == ATRI_SUB ? merge_terms(node) : merge_factors(node);
}
