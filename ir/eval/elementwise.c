/* The evaluator's elementwise ops. A float op is computed in double and rounded once. */
#include "ir/eval/ops.h"

#include <math.h>
#include <string.h>

/* Newton's method. Near 1 it solves log(erfc(y)) = log(1 - x), where erf itself has no digits left. */
static double erf_inv(double x) {
    double a = fabs(x);
    if (!(a < 1)) return a == 1 ? copysign(INFINITY, x) : NAN;
    double y = a < 0.5 ? a / M_2_SQRTPI : sqrt(-log1p(-a * a));
    for (int round = 0; round < 7; round++) {
        double slope = M_2_SQRTPI * exp(-y * y);
        y += (a < 0.5 ? a - erf(y) : log(erfc(y) / (1 - a)) * erfc(y)) / slope;
    }
    return copysign(y, x);
}

/* IEEE 754's maximum: a NaN wins, and +0 is above -0. */
static double maximum(double a, double b) { return isnan(a) || a > b || (a == b && signbit(b)) ? a : b; }
static double minimum(double a, double b) { return -maximum(-a, -b); }

static double on_floats(atri_op op, double a, double b, double c) {
    switch ((atri_float_op)op) {
    case ATRI_ABS: return fabs(a);
    case ATRI_CBRT: return cbrt(a);
    case ATRI_CEIL: return ceil(a);
    case ATRI_COS: return cos(a);
    case ATRI_ERF: return erf(a);
    case ATRI_ERFC: return erfc(a);
    case ATRI_ERF_INV: return erf_inv(a);
    case ATRI_EXP: return exp(a);
    case ATRI_EXPM1: return expm1(a);
    case ATRI_FLOOR: return floor(a);
    case ATRI_IS_FINITE: return isfinite(a);
    case ATRI_LOG: return log(a);
    case ATRI_LOG1P: return log1p(a);
    case ATRI_LOGISTIC: return a < 0 ? exp(a) / (1 + exp(a)) : 1 / (1 + exp(-a));
    case ATRI_NEG: return -a;
    case ATRI_ROUND: return round(a);
    case ATRI_ROUND_EVEN: return nearbyint(a);
    case ATRI_RSQRT: return 1 / sqrt(a);
    case ATRI_SIGN: return a == 0 || isnan(a) ? a : copysign(1, a);
    case ATRI_SIN: return sin(a);
    case ATRI_SQRT: return sqrt(a);
    case ATRI_TAN: return tan(a);
    case ATRI_TANH: return tanh(a);
    case ATRI_ADD: return a + b;
    case ATRI_ATAN2: return atan2(a, b);
    case ATRI_DIV: return a / b;
    case ATRI_MAX: return maximum(a, b);
    case ATRI_MIN: return minimum(a, b);
    case ATRI_MUL: return a * b;
    case ATRI_POW: return pow(a, b);
    case ATRI_REM: return fmod(a, b);
    case ATRI_SUB: return a - b;
    case ATRI_CLAMP: return minimum(maximum(a, b), c);
    case ATRI_COMPARE:
    case ATRI_SELECT:
    case ATRI_CONVERT:
    case ATRI_BITCAST:
    case ATRI_REDUCE_PRECISION:
    case ATRI_MULTIPLY_ADD: break; /* not arithmetic on numbers, or only in kernels */
    }
    atri_fail(ATR_INTERNAL, "internal error: %s of floats", atri_ops[op].name);
}

/* Integers are 64 bits here, extended as their type asks, and wrap when they are stored. */

static bool is_negative(atr_type type, uint64_t a) { return atri_is(type, ATRI_SIGNED) && (int64_t)a < 0; }
static uint64_t magnitude(atr_type type, uint64_t a) { return is_negative(type, a) ? -a : a; }
static bool is_below(atr_type type, uint64_t a, uint64_t b) {
    return atri_is(type, ATRI_SIGNED) ? (int64_t)a < (int64_t)b : a < b;
}

static uint64_t quotient(atr_type type, uint64_t a, uint64_t b) {
    if (!b) return UINT64_MAX;
    uint64_t whole = magnitude(type, a) / magnitude(type, b);
    return is_negative(type, a) == is_negative(type, b) ? whole : -whole;
}

static uint64_t power(atr_type type, uint64_t base, uint64_t exponent) {
    if (is_negative(type, exponent) && magnitude(type, base) != 1) return 0;
    uint64_t product = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) product *= base;
    return product;
}

static uint64_t on_integers(atri_op op, atr_type type, uint64_t a, uint64_t b, uint64_t c) {
    uint64_t width = (uint64_t)atri_type_bits(type), unused = 64 - width, pattern = a << unused >> unused;
    switch ((atri_integer_op)op) {
    case ATRI_ABS: return magnitude(type, a);
    case ATRI_CLZ: return pattern ? (uint64_t)__builtin_clzll(pattern) - unused : width;
    case ATRI_NEG: return -a;
    case ATRI_NOT: return type == ATR_PRED ? !a : ~a;
    case ATRI_POPCOUNT: return (uint64_t)__builtin_popcountll(pattern);
    case ATRI_SIGN: return is_negative(type, a) ? UINT64_MAX : a != 0;
    case ATRI_ADD: return a + b;
    case ATRI_AND: return a & b;
    case ATRI_DIV: return quotient(type, a, b);
    case ATRI_MAX: return is_below(type, a, b) ? b : a;
    case ATRI_MIN: return is_below(type, a, b) ? a : b;
    case ATRI_MUL: return a * b;
    case ATRI_OR: return a | b;
    case ATRI_POW: return power(type, a, b);
    case ATRI_REM: return a - quotient(type, a, b) * b;
    case ATRI_SHIFT_LEFT: return b < width ? a << b : 0;
    case ATRI_SHIFT_ARITHMETIC: return (uint64_t)((int64_t)(a << unused) >> (b < width ? b + unused : 63));
    case ATRI_SHIFT_LOGICAL: return b < width ? pattern >> b : 0;
    case ATRI_SUB: return a - b;
    case ATRI_XOR: return a ^ b;
    case ATRI_CLAMP: return on_integers(ATRI_MIN, type, on_integers(ATRI_MAX, type, a, b, 0), c, 0);
    case ATRI_COMPARE:
    case ATRI_SELECT:
    case ATRI_CONVERT:
    case ATRI_BITCAST: break; /* not arithmetic on numbers */
    }
    atri_fail(ATR_INTERNAL, "internal error: %s of integers", atri_ops[op].name);
}

int64_t atri_order_key(atr_type type, const void *element) {
    uint64_t bits = atri_read_bits(type, element), sign = UINT64_C(1) << (atri_type_bits(type) - 1);
    if (atri_is(type, ATRI_FLOAT)) return (int64_t)(bits & sign ? ~(bits ^ sign) : bits);
    return (int64_t)(type == ATR_U64 ? bits ^ sign : bits);
}

static bool compare(const atri_attrs *attrs, atr_type type, const void *a, const void *b) {
    int64_t left = atri_order_key(type, a), right = atri_order_key(type, b);
    bool less = left < right, equal = left == right, greater = left > right;
    if (atri_is(type, ATRI_FLOAT) && !attrs->compare.total_order) {
        double x = atri_read_double(type, a), y = atri_read_double(type, b);
        less = x < y;
        equal = x == y;
        greater = x > y;
    }
    bool answers[] = {[ATR_EQ] = equal,         [ATR_NE] = !equal,  [ATR_LT] = less,
                      [ATR_LE] = less || equal, [ATR_GT] = greater, [ATR_GE] = greater || equal};
    return answers[attrs->compare.direction];
}

/* An integer reaches a 16-bit float through f32, as in XLA. */
void atri_convert_element(atr_type from, const void *element, atr_type to, void *result) {
    if (atri_is(from, ATRI_FLOAT) || to == ATR_F64) {
        atri_write_double(to, result, atri_read_double(from, element));
        return;
    }
    uint64_t bits = atri_read_bits(from, element);
    if (atri_is(to, ATRI_FLOAT))
        atri_write_double(to, result, atri_is(from, ATRI_SIGNED) ? (float)(int64_t)bits : (float)bits);
    else
        atri_write_bits(to, result, bits);
}

static double reduce_precision(const atri_attrs *attrs, atr_type type, double x) {
    if (!isfinite(x) || x == 0) return x;
    if (attrs->precision.mantissa_bits < atri_mantissa_bits(type)) {
        int bias = atri_exponent_bias(type), exponent = (int)fmax(ilogb(x), 1 - bias);
        int unit = exponent - (int)attrs->precision.mantissa_bits;
        double units = ldexp(x, -unit);
        /* With no mantissa left, a tie goes to the even exponent field. */
        bool stays = !attrs->precision.mantissa_bits && fabs(units) == 1.5 && (exponent + bias) % 2 == 0;
        x = ldexp(stays ? trunc(units) : nearbyint(units), unit);
    }
    if (attrs->precision.exponent_bits >= atri_exponent_bits(type)) return x;
    int bias = (1 << (attrs->precision.exponent_bits - 1)) - 1;
    if (fabs(x) >= ldexp(1, bias + 1)) return copysign(INFINITY, x);
    return fabs(x) < ldexp(1, 1 - bias) ? copysign(0, x) : x;
}

static void one_element(atr_value node, atr_type type, const char *const x[3], char *result) {
    atr_type to = atri_type(node);
    switch (node->op) {
    case ATRI_COMPARE: *result = (char)compare(node->attrs, type, x[0], x[1]); break;
    case ATRI_SELECT: memcpy(result, *x[0] ? x[1] : x[2], atr_type_size(to)); break;
    case ATRI_CONVERT: atri_convert_element(type, x[0], to, result); break;
    case ATRI_REDUCE_PRECISION:
        atri_write_double(to, result, reduce_precision(node->attrs, type, atri_read_double(type, x[0])));
        break;
    default:
        if (atri_is(type, ATRI_FLOAT)) {
            double v[3] = {0};
            for (int i = 0; i < 3 && i < node->operands.count; i++) v[i] = atri_read_double(type, x[i]);
            atri_write_double(to, result, on_floats(node->op, v[0], v[1], v[2]));
        } else {
            uint64_t v[3] = {0};
            for (int i = 0; i < 3 && i < node->operands.count; i++) v[i] = atri_read_bits(type, x[i]);
            atri_write_bits(to, result, on_integers(node->op, type, v[0], v[1], v[2]));
        }
    }
}

void atri_eval_elementwise(const atri_eval_call *call) {
    atr_value node = call->node;
    int last = node->operands.count - 1;
    const char *x[3];
    int64_t sizes[3], size = atri_element_size(node);
    for (int k = 0; k < 3; k++) {
        x[k] = call->in[k < last ? k : last];
        sizes[k] = atri_element_size(atri_operand(node, k < last ? k : last));
    }
    for (int64_t i = 0; i < node->shape->elements; i++) {
        one_element(node, atri_type(atri_operand(node, last)), x, call->out[0] + i * size);
        for (int k = 0; k < 3; k++) x[k] += sizes[k];
    }
}

void atri_eval_iota(const atri_eval_call *call) {
    atr_value node = call->node;
    char *out = call->out[0];
    ATRI_EACH_INDEX (index, &node->shape->dims) {
        atri_convert_element(ATR_S64, &index[node->attrs->index], atri_type(node), out);
        out += atri_element_size(node);
    }
}
