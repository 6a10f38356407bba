/* The gradients of elementwise ops. Where a function has a kink, they follow jax.lax. */
#include "lower/autodiff/grad.h"

#include <math.h>

static atr_value times(double factor, atr_value x) { return atr_mul(atri_splat(x, factor), x); }
static atr_value one_plus(atr_value x) { return atr_add(atri_splat(x, 1), x); }
static atr_value one_minus(atr_value x) { return atr_sub(atri_splat(x, 1), x); }
static atr_value is_zero(atr_value x) { return atr_compare(x, ATR_EQ, atri_splat(x, 0)); }

/* What `a` gets of max(a, b) or min(a, b): all where it wins, and half in a tie. */
static atr_value share(atr_value y, atr_value a, atr_value b, atr_value g) {
    atr_value weight = atr_select(atr_compare(a, ATR_EQ, b), atri_splat(g, 0.5), atri_splat(g, 1));
    return atri_masked(atr_compare(a, y->op == ATRI_MAX ? ATR_GE : ATR_LE, b), atr_mul(g, weight));
}

static atr_value operand_if(atr_value node, atri_op op, int index) {
    return node && node->op == op ? atri_operand(node, index) : NULL;
}

/* Takes a / (1 + exp(t)) as a * logistic(-t), in one step. Op by op, a large t gives 0 * Inf. */
static bool through_logistic(const atri_grad_step *s, atr_value a, atr_value sum) {
    if (sum->op != ATRI_ADD) return false;
    int side = atri_is_splat(atri_operand(sum, 0), 1);
    atr_value one = atri_operand(sum, !side), power = atri_operand(sum, side), t = operand_if(power, ATRI_EXP, 0);
    if (!t || !atri_is_splat(one, 1) || atri_slots_of(s->tape, one).at[0]->active) return false;
    if (atri_slots_of(s->tape, sum).at[0]->chosen || atri_slots_of(s->tape, power).at[0]->chosen) return false;

    atr_value logistic = atri_is_splat(a, 1) ? s->node : atr_div(one, sum);
    atr_value slope = atr_mul(s->g, atr_mul(s->node, one_minus(logistic)));
    atri_slot *slot = atri_slots_of(s->tape, t).at[0];
    if (t->op == ATRI_NEG && !slot->chosen)
        atri_accumulate(atri_slots_of(s->tape, atri_operand(t, 0)).at[0], slope);
    else
        atri_accumulate(slot, atr_neg(slope));
    return true;
}

static atr_value less(atr_value a, atr_value b) { return atr_compare(a, ATR_LT, b); }

static void clamp(const atri_grad_step *s, atr_value low, atr_value x, atr_value high) {
    ATRI_SEND(s, 0, atri_masked(atr_and(less(x, low), less(low, high)), s->g));
    ATRI_SEND(s, 1, atri_masked(atr_and(less(low, x), less(x, high)), s->g));
    ATRI_SEND(s, 2, atri_masked(less(high, atr_max(low, x)), s->g));
}

/* For y = op(a), or op(a, b). */
void atri_grad_elementwise(const atri_grad_step *s) {
    atr_value y = s->node, g = s->g, a = atri_operand(y, 0), b = atri_operand(y, y->operands.count > 1);
    switch ((atri_elementwise_op)y->op) {
    case ATRI_ABS: ATRI_SEND(s, 0, atr_select(atr_compare(a, ATR_GE, atri_splat(a, 0)), g, atr_neg(g))); break;
    case ATRI_CBRT: ATRI_SEND(s, 0, atr_div(g, times(3, atr_square(y)))); break;
    case ATRI_COS: ATRI_SEND(s, 0, atr_neg(atr_mul(g, atr_sin(a)))); break;
    case ATRI_ERF: ATRI_SEND(s, 0, atr_mul(g, times(M_2_SQRTPI, atr_exp(atr_neg(atr_square(a)))))); break;
    case ATRI_ERFC: ATRI_SEND(s, 0, atr_mul(g, times(-M_2_SQRTPI, atr_exp(atr_neg(atr_square(a)))))); break;
    case ATRI_ERF_INV: ATRI_SEND(s, 0, atr_mul(g, times(1 / M_2_SQRTPI, atr_exp(atr_square(y))))); break;
    case ATRI_EXP: ATRI_SEND(s, 0, atr_mul(g, y)); break;
    case ATRI_EXPM1: ATRI_SEND(s, 0, atr_mul(g, one_plus(y))); break;
    case ATRI_LOG: ATRI_SEND(s, 0, atr_div(g, a)); break;
    case ATRI_LOG1P: ATRI_SEND(s, 0, atr_div(g, one_plus(a))); break;
    case ATRI_LOGISTIC: ATRI_SEND(s, 0, atr_mul(g, atr_mul(y, one_minus(y)))); break;
    case ATRI_NEG: ATRI_SEND(s, 0, atr_neg(g)); break;
    case ATRI_RSQRT: ATRI_SEND(s, 0, atr_mul(g, times(-0.5, atr_div(y, a)))); break;
    case ATRI_SIN: ATRI_SEND(s, 0, atr_mul(g, atr_cos(a))); break;
    case ATRI_SQRT: ATRI_SEND(s, 0, atr_div(times(0.5, g), y)); break;
    case ATRI_TAN: ATRI_SEND(s, 0, atr_mul(g, one_plus(atr_square(y)))); break;
    case ATRI_TANH: ATRI_SEND(s, 0, atr_mul(g, atr_mul(one_plus(y), one_minus(y)))); break;
    case ATRI_CONVERT:
        if (atri_is(atri_type(a), ATRI_FLOAT)) ATRI_SEND(s, 0, atr_convert(g, atri_type(a)));
        break;
    case ATRI_REDUCE_PRECISION: ATRI_SEND(s, 0, atri_remake(y->graph, y, &g, NULL)); break;
    case ATRI_BITCAST:
        if (a->shape != y->shape) atri_no_rule(y, "a float is made from bits that depend on a chosen value");
        ATRI_SEND(s, 0, g);
        break;
    case ATRI_ADD:
    case ATRI_SUB:
        ATRI_SEND(s, 0, g);
        ATRI_SEND(s, 1, y->op == ATRI_ADD ? g : atr_neg(g));
        break;
    case ATRI_MUL:
        ATRI_SEND(s, 0, atr_mul(g, a == b ? times(2, b) : b));
        if (a != b) ATRI_SEND(s, 1, atr_mul(g, a));
        break;
    case ATRI_DIV:
        ATRI_SEND(s, 0, atr_div(g, b));
        if (s->inputs.at[1]->active && !through_logistic(s, a, b)) ATRI_SEND(s, 1, atr_neg(atr_mul(atr_div(g, b), y)));
        break;
    case ATRI_MAX:
    case ATRI_MIN:
        ATRI_SEND(s, 0, share(y, a, b, g));
        ATRI_SEND(s, 1, share(y, b, a, g));
        break;
    case ATRI_POW: { /* the selects keep 0^0 and 0^b from giving 0 * Inf */
        atr_value one = atri_splat(y, 1);
        ATRI_SEND(
            s, 0,
            atr_mul(g, atr_mul(b, atr_pow(a, atr_select(atr_and(is_zero(a), is_zero(b)), one, atr_sub(b, one))))));
        ATRI_SEND(s, 1, atr_mul(g, atr_mul(y, atr_log(atr_select(is_zero(a), one, a)))));
        break;
    }
    case ATRI_ATAN2: {
        atr_value scaled = atr_div(g, atr_add(atr_square(a), atr_square(b)));
        ATRI_SEND(s, 0, atr_mul(scaled, b));
        ATRI_SEND(s, 1, atr_neg(atr_mul(scaled, a)));
        break;
    }
    case ATRI_REM: /* y = a - b * quotient */
        ATRI_SEND(s, 0, g);
        ATRI_SEND(s, 1, atr_mul(g, atr_round_even(atr_div(atr_sub(y, a), b))));
        break;
    case ATRI_SELECT:
        ATRI_SEND(s, 1, atri_masked(a, g));
        ATRI_SEND(s, 2, atr_select(a, atri_splat(g, 0), g));
        break;
    case ATRI_CLAMP: clamp(s, a, b, atri_operand(y, 2)); break;
    case ATRI_CEIL:
    case ATRI_FLOOR:
    case ATRI_ROUND:
    case ATRI_ROUND_EVEN:
    case ATRI_SIGN:
    case ATRI_IS_FINITE:
    case ATRI_CLZ:
    case ATRI_NOT:
    case ATRI_POPCOUNT: break; /* piecewise constant */
    case ATRI_AND:
    case ATRI_OR:
    case ATRI_XOR:
    case ATRI_SHIFT_LEFT:
    case ATRI_SHIFT_ARITHMETIC:
    case ATRI_SHIFT_LOGICAL:
    case ATRI_COMPARE:
    case ATRI_MULTIPLY_ADD: atri_no_rule(y, "it has no derivative");
    }
}
