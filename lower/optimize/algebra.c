/* Identities of elementwise ops. Each keeps NaN, the infinities and the sign of zero: so in floats x * 0 and x - x stay
 * as they are, as does x + 0 unless x is a sum from +0. Of a commutative op's operands, the one that is broadcast comes
 * second. */
#include "ir/scalar.h"
#include "lower/optimize/rules.h"

#include <float.h>
#include <math.h>
#include <string.h>

static bool is_float(atr_value x) { return atri_is(atri_type(x), ATRI_FLOAT); }

static atr_value commuted(atr_value node) {
    return atri_remake(node->graph, node, (atr_value[]){atri_operand(node, 1), atri_operand(node, 0)}, NULL);
}

/* Operands that vary more come first. */
static int variety(atr_value x) { return atri_splat_literal(x) ? 0 : x->op == ATRI_BROADCAST ? 1 : 2; }

static bool is_identity(atr_value x, atri_op op) {
    const void *literal = atri_splat_literal(x);
    return literal &&
           !memcmp(literal, atri_identity(x->graph, op, atri_type(x))->attrs->literal, atr_type_size(atri_type(x)));
}

/* A sum that starts from +0 cannot end at -0. A contraction can, but only where its result underflows. */
static bool is_never_negative_zero(atr_value x, bool exact) {
    atri_op op;
    if (x->op == ATRI_RESHAPE || x->op == ATRI_TRANSPOSE || x->op == ATRI_REVERSE) x = atri_operand(x, 0);
    if (x->op == ATRI_RESHAPE || x->op == ATRI_TRANSPOSE) x = atri_operand(x, 0);
    if (atri_class_of(x) == ATRI_CONTRACTION) return !exact;
    bool sums = x->op == ATRI_ADD || (x->op == ATRI_REDUCE && atri_body_op(x->bodies.at[0], &op) && op == ATRI_ADD);
    return sums && atri_is_splat(atri_operand(x, 1), 0) && !is_identity(atri_operand(x, 1), ATRI_ADD);
}

static atr_value simplify_add(atr_value a, atr_value b, bool exact) {
    if (atri_is_splat(b, 0) && is_never_negative_zero(a, exact)) return a;
    if (b->op == ATRI_NEG) return atr_sub(a, atri_operand(b, 0));
    return a->op == ATRI_NEG ? atr_sub(b, atri_operand(a, 0)) : NULL;
}

static atr_value simplify_subtract(atr_value a, atr_value b) {
    if (atri_is_splat(b, 0) && (!is_float(b) || !is_identity(b, ATRI_ADD))) return a;
    return b->op == ATRI_NEG ? atr_add(a, atri_operand(b, 0)) : NULL;
}

static atr_value simplify_multiply(atr_value a, atr_value b) {
    if (!is_float(a) && atri_is_splat(b, 0)) return b;
    if (atri_is_splat(b, -1)) return atr_neg(a);
    return a->op == ATRI_NEG && b->op == ATRI_BROADCAST ? atr_mul(atri_operand(a, 0), atr_neg(b)) : NULL;
}

static atr_value simplify_negate(atr_value x) {
    if (x->op == ATRI_NEG) return atri_operand(x, 0);
    if (x->op != ATRI_MUL || atri_operand(x, 1)->op != ATRI_BROADCAST) return NULL;
    return atr_mul(atri_operand(x, 0), atr_neg(atri_operand(x, 1)));
}

/* 1 / (exp(x) + 1) */
static atr_value find_logistic(atr_value a, atr_value b) {
    if (!atri_is_splat(a, 1) || b->op != ATRI_ADD || !atri_is_splat(atri_operand(b, 1), 1)) return NULL;
    atr_value power = atri_operand(b, 0);
    return power->op == ATRI_EXP ? atr_logistic(atr_neg(atri_operand(power, 0))) : NULL;
}

/* Only a power of two has an exact reciprocal. With any other, 49 * (1 / 49) is below 1. */
static bool has_exact_reciprocal(atr_value b) {
    const void *literal = atri_splat_literal(b);
    if (!literal || !atri_is(atri_type(b), ATRI_FLOAT & ~ATRI_HALF)) return false;
    int exponent;
    double size = fabs(atri_read_double(atri_type(b), literal));
    return size >= FLT_MIN && size <= 1 / FLT_MIN && frexp(size, &exponent) == 0.5;
}

static atr_value simplify_divide(atr_value a, atr_value b, bool exact) {
    if (atri_is_splat(b, 1)) return a;
    if (has_exact_reciprocal(b) && !atri_is_splat(a, 1)) return atr_mul(a, atr_div(atri_splat(b, 1), b));
    return exact ? NULL : find_logistic(a, b);
}

/* A power of 0.5 is not a square root: they differ at -0 and at -Inf. */
static atr_value simplify_power(atr_value a, atr_value b, bool exact) {
    if (atri_is_splat(b, 0)) return atri_splat(a, 1);
    if (atri_is_splat(b, 1)) return a;
    if (atri_is_splat(b, 2)) return atr_mul(a, a);
    if (is_float(a) && atri_is_splat(b, -1)) return atr_div(atri_splat(a, 1), a);
    if (atri_is(atri_type(a), exact ? ATRI_FLOAT : ATRI_HALF)) return NULL;
    if (atri_is_splat(b, 3)) return atr_mul(atr_mul(a, a), a);
    return atri_is_splat(b, 4) ? atr_mul(atr_mul(a, a), atr_mul(a, a)) : NULL;
}

static atr_value simplify_select(atr_value test, atr_value a, atr_value b) {
    if (a == b || atri_is_splat(test, 1)) return a;
    if (atri_is_splat(test, 0)) return b;
    return test->op == ATRI_NOT ? atr_select(atri_operand(test, 0), b, a) : NULL;
}

/* Widening a float loses nothing, so a conversion after it can start from the narrow value. */
static atr_value simplify_convert(atr_value x, atr_type type) {
    if (atri_type(x) == type) return x;
    if (x->op != ATRI_CONVERT) return NULL;
    atr_value narrow = atri_operand(x, 0);
    bool widened = is_float(narrow) && is_float(x) && atr_type_size(atri_type(narrow)) < atr_type_size(atri_type(x));
    return widened ? atr_convert(narrow, type) : NULL;
}

atr_value atri_simplify_algebra(atr_value node, atri_simplifier *simplifier) {
    if (atri_class_of(node) != ATRI_ELEMENTWISE) return NULL;
    atr_value a = atri_operand(node, 0), b = atri_operand(node, node->operands.count > 1);
    if (atri_is_commutative(node->op) && variety(a) < variety(b)) return commuted(node);
    if (atri_is_commutative(node->op) && is_identity(b, node->op)) return a;
    switch (node->op) {
    case ATRI_ADD: return simplify_add(a, b, simplifier->exact);
    case ATRI_SUB: return simplify_subtract(a, b);
    case ATRI_MUL: return simplify_multiply(a, b);
    case ATRI_DIV: return simplify_divide(a, b, simplifier->exact);
    case ATRI_POW: return simplify_power(a, b, simplifier->exact);
    case ATRI_NEG: return simplify_negate(a);
    case ATRI_NOT: return a->op == ATRI_NOT ? atri_operand(a, 0) : NULL;
    case ATRI_AND: return a == b || atri_is_splat(b, 0) ? b : NULL;
    case ATRI_OR: return a == b || is_identity(b, ATRI_AND) ? b : NULL;
    case ATRI_MAX:
    case ATRI_MIN: return a == b ? a : NULL;
    case ATRI_SELECT: return simplify_select(a, b, atri_operand(node, 2));
    case ATRI_CONVERT: return simplify_convert(a, atri_type(node));
    case ATRI_BITCAST: return a->shape == node->shape ? a : NULL;
    default: return NULL;
    }
}

/* Nodes have no order that is the same from run to run, so a * b and b * a both become whichever came first. */
atr_value atri_share_commuted(atr_value node, atri_simplifier *simplifier) {
    if (!atri_is_commutative(node->op)) return NULL;
    atr_value first = atri_map_get(&simplifier->commuted, node);
    if (!first) atri_map_put(simplifier->arena, &simplifier->commuted, commuted(node), node);
    return first == node ? NULL : first;
}
