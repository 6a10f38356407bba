/* Elementwise ops on registers: those that are a few instructions, and the way to the rest. */
#include "codegen/math/elementwise.h"

#include "codegen/math/floats.h"
#include "ir/walk.h"

static _Noreturn void unexpected(atri_op op, atr_type type) {
    atri_fail(ATR_INTERNAL, "internal error: no code for %s of %s", atri_ops[op].name, atr_type_name(type));
}

static atri_reg call2(atri_emitter *e, const char *name, atri_reg a, atri_reg b) {
    return atri_intrinsic(e, name, 2, (atri_reg[]){a, b});
}

/* ---- Integers and preds ---- */

/* Where the instruction would trap, it divides by 1 instead. For the lowest number over -1, that is the answer. */
static atri_reg divide(atri_emitter *e, atri_op op, atr_type type, atri_reg a, atri_reg b) {
    bool is_signed = atri_is(type, ATRI_SIGNED);
    atri_reg by_zero = atri_compare_to(e, b, ATR_EQ, 0), divisor = atri_select(e, by_zero, atri_like(b, 1), b);
    if (is_signed) {
        atri_reg lowest = atri_compare(e, a, ATR_EQ, atri_like_bits(a, UINT64_C(1) << (atri_type_bits(type) - 1)));
        divisor =
            atri_select(e, atri_compare_to(e, b, ATR_EQ, -1), atri_select(e, lowest, atri_like(b, 1), b), divisor);
    }
    if (op == ATRI_REM)
        return atri_select(e, by_zero, a, atri_binary(e, is_signed ? ATRI_MODULO : ATRI_MODULO_UNSIGNED, a, divisor));
    atri_reg quotient = atri_binary(e, is_signed ? ATRI_OVER : ATRI_OVER_UNSIGNED, a, divisor);
    return atri_select(e, by_zero, atri_like(a, -1), quotient);
}

static atri_reg shift(atri_emitter *e, atri_arithmetic how, atr_type type, atri_reg a, atri_reg places) {
    atri_reg most = atri_like(a, atri_type_bits(type) - 1), fits = atri_compare_unsigned(e, places, ATR_LE, most);
    atri_reg shifted = atri_binary(e, how, a, atri_select(e, fits, places, most));
    return how == ATRI_SHR ? shifted : atri_select(e, fits, shifted, atri_like(a, 0));
}

/* By squaring. To a negative power, all but 1 and -1 give 0. */
static atri_reg integer_power(atri_emitter *e, atr_type type, atri_reg base, atri_reg exponent) {
    atri_reg zero = atri_like(base, 0), one = atri_like(base, 1), start = one;
    if (atri_is(type, ATRI_SIGNED)) {
        atri_reg negative = atri_compare(e, exponent, ATR_LT, zero);
        atri_reg unit = atri_or(e, atri_compare_to(e, base, ATR_EQ, 1), atri_compare_to(e, base, ATR_EQ, -1));
        start = atri_select(e, atri_and(e, negative, atri_not(e, unit)), zero, one);
        exponent = atri_select(e, negative, atri_and(e, exponent, one), exponent);
    }
    atri_var product = atri_variable(e, start), square = atri_variable(e, base), left = atri_variable(e, exponent);
    atri_scope loop = atri_begin_do(e);
    atri_reg factor = atri_get(e, square), bits = atri_get(e, left);
    atri_reg even = atri_compare_to(e, atri_and(e, bits, one), ATR_EQ, 0);
    atri_set(e, product, atri_mul(e, atri_get(e, product), atri_select(e, even, one, factor)));
    atri_set(e, square, atri_mul(e, factor, factor));
    atri_set(e, left, atri_binary(e, ATRI_SHR_UNSIGNED, bits, one));
    atri_end_do_while(e, &loop, atri_any(e, atri_compare_unsigned(e, bits, ATR_GT, one)));
    return atri_get(e, product);
}

static atri_reg on_integers(atri_emitter *e, atri_op op, atr_type type, const atri_reg *x) {
    bool is_signed = atri_is(type, ATRI_SIGNED), is_pred = type == ATR_PRED;
    atri_reg no = atri_zero(e, ATR_PRED, 0);
    switch ((atri_integer_op)op) {
    case ATRI_ABS: return is_signed ? call2(e, "llvm.abs", x[0], no) : x[0];
    case ATRI_CLZ: return call2(e, "llvm.ctlz", x[0], no);
    case ATRI_NEG: return atri_neg(e, x[0]);
    case ATRI_NOT: return atri_not(e, x[0]);
    case ATRI_POPCOUNT: return atri_intrinsic(e, "llvm.ctpop", 1, x);
    case ATRI_SIGN:
        if (!is_signed) return call2(e, "llvm.umin", x[0], atri_like(x[0], 1));
        return on_integers(e, ATRI_CLAMP, type, (atri_reg[]){atri_like(x[0], -1), x[0], atri_like(x[0], 1)});
    case ATRI_ADD: return is_pred ? atri_or(e, x[0], x[1]) : atri_add(e, x[0], x[1]);
    case ATRI_AND: return atri_and(e, x[0], x[1]);
    case ATRI_DIV:
    case ATRI_REM: return divide(e, op, type, x[0], x[1]);
    case ATRI_MAX:
        return is_pred ? atri_or(e, x[0], x[1]) : call2(e, is_signed ? "llvm.smax" : "llvm.umax", x[0], x[1]);
    case ATRI_MIN:
        return is_pred ? atri_and(e, x[0], x[1]) : call2(e, is_signed ? "llvm.smin" : "llvm.umin", x[0], x[1]);
    case ATRI_MUL: return is_pred ? atri_and(e, x[0], x[1]) : atri_mul(e, x[0], x[1]);
    case ATRI_OR: return atri_or(e, x[0], x[1]);
    case ATRI_POW: return integer_power(e, type, x[0], x[1]);
    case ATRI_SHIFT_LEFT: return shift(e, ATRI_SHL, type, x[0], x[1]);
    case ATRI_SHIFT_ARITHMETIC: return shift(e, ATRI_SHR, type, x[0], x[1]);
    case ATRI_SHIFT_LOGICAL: return shift(e, ATRI_SHR_UNSIGNED, type, x[0], x[1]);
    case ATRI_SUB: return atri_sub(e, x[0], x[1]);
    case ATRI_XOR: return atri_xor(e, x[0], x[1]);
    case ATRI_CLAMP: return on_integers(e, ATRI_MIN, type, (atri_reg[]){on_integers(e, ATRI_MAX, type, x), x[2]});
    case ATRI_COMPARE:
    case ATRI_SELECT:
    case ATRI_CONVERT:
    case ATRI_BITCAST: break; /* atri_emit_operation does these */
    }
    unexpected(op, type);
}

/* ---- Floats ---- */

/* IEEE 754's maximum or minimum: a NaN wins, and +0 is above -0. Arm has that. x86 has only a > b ? a : b. */
static atri_reg extremum(floats f, bool largest, atri_reg a, atri_reg b) {
    atri_emitter *e = f->e;
    if (atri_is_arm(e->target)) return call2(e, largest ? "llvm.maximum" : "llvm.minimum", a, b);
    atri_reg (*better)(atri_emitter *, atri_reg, atri_reg) = largest ? atri_greater : atri_lesser;
    double bound = 0;
    if (atri_known_float(a, &bound) && !isnan(bound)) {
        bool wins_ties = bound == 0 && !signbit(bound) == largest;
        return wins_ties ? pick(f, atri_compare(e, a, largest ? ATR_GE : ATR_LE, b), a, b) : better(e, a, b);
    }
    if (atri_known_float(b, &bound) && !isnan(bound)) return extremum(f, largest, b, a);
    /* The two orders differ only for a NaN, which an `or` of bits keeps, and in the sign of a zero. */
    atri_reg one = to_bits(f, better(e, a, b)), other = to_bits(f, better(e, b, a)), either = atri_or(e, one, other);
    return largest ? flip(f, from_bits(f, either), from_bits(f, atri_xor(e, one, other))) : from_bits(f, either);
}

static atri_reg on_floats(floats f, atri_op op, const atri_reg *x) {
    switch ((atri_float_op)op) {
    case ATRI_ABS: return magnitude(f, x[0]);
    case ATRI_CBRT: return atri_cbrt(f, x[0]);
    case ATRI_CEIL: return atri_ceil(f, x[0]);
    case ATRI_COS: return atri_cos(f, x[0]);
    case ATRI_ERF: return atri_erf(f, x[0]);
    case ATRI_EXP: return atri_exp(f, x[0]);
    case ATRI_EXPM1: return atri_expm1(f, x[0]);
    case ATRI_FLOOR: return atri_floor(f, x[0]);
    case ATRI_IS_FINITE: return is(f, magnitude(f, x[0]), ATR_LT, INFINITY);
    case ATRI_LOG: return atri_log(f, x[0]);
    case ATRI_LOG1P: return atri_log1p(f, x[0]);
    case ATRI_LOGISTIC: return atri_logistic(f, x[0]);
    case ATRI_NEG: return neg(f, x[0]);
    case ATRI_ROUND: return atri_round_away(f, x[0]);
    case ATRI_ROUND_EVEN: return atri_round_even(f, x[0]);
    case ATRI_RSQRT: return over(f, number(f, 1), on_floats(f, ATRI_SQRT, x));
    case ATRI_SIGN: return pick(f, is(f, magnitude(f, x[0]), ATR_GT, 0), flip(f, number(f, 1), x[0]), x[0]);
    case ATRI_SIN: return atri_sin(f, x[0]);
    case ATRI_SQRT: return atri_intrinsic(f->e, "llvm.sqrt", 1, x);
    case ATRI_TAN: return atri_tan(f, x[0]);
    case ATRI_TANH: return atri_tanh(f, x[0]);
    case ATRI_ADD: return add(f, x[0], x[1]);
    case ATRI_ATAN2: return atri_atan2(f, x[0], x[1]);
    case ATRI_DIV: return over(f, x[0], x[1]);
    case ATRI_MAX: return extremum(f, true, x[0], x[1]);
    case ATRI_MIN: return extremum(f, false, x[0], x[1]);
    case ATRI_MUL: return mul(f, x[0], x[1]);
    case ATRI_POW: return atri_pow(f, x[0], x[1]);
    case ATRI_REM: return atri_remainder(f, x[0], x[1]);
    case ATRI_SUB: return sub(f, x[0], x[1]);
    case ATRI_CLAMP: return extremum(f, false, extremum(f, true, x[0], x[1]), x[2]);
    case ATRI_MULTIPLY_ADD: return mad(f, x[0], x[1], x[2]);
    case ATRI_ERFC:
    case ATRI_ERF_INV: /* lowering expands these */
    case ATRI_COMPARE:
    case ATRI_SELECT:
    case ATRI_CONVERT:
    case ATRI_BITCAST:
    case ATRI_REDUCE_PRECISION: break; /* atri_emit_operation does these */
    }
    unexpected(op, f->type);
}

/* ---- Ops that read a float as its bits, whatever its width ---- */

static atr_type integer_like(atr_type type) {
    if (atri_is(type, ATRI_HALF)) return ATR_S16;
    return type == ATR_F64 ? ATR_S64 : ATR_S32;
}

/* For a float, a signed integer of its width that orders as IEEE 754's total order does. Else x itself. */
static atri_reg order_key(atri_emitter *e, atri_reg x, atr_type type) {
    if (!atri_is(type, ATRI_FLOAT)) return x;
    atri_reg bits = atri_reinterpret(e, x, integer_like(type));
    atri_reg negative = atri_binary(e, ATRI_SHR, bits, atri_like(bits, atri_type_bits(type) - 1));
    return atri_xor(e, bits, atri_binary(e, ATRI_SHR_UNSIGNED, negative, atri_like(bits, 1)));
}

static atri_reg reduce_precision(atri_emitter *e, const atri_attrs *attrs, atr_type type, atri_reg x) {
    int mantissa = atri_mantissa_bits(type);
    uint64_t sign = UINT64_C(1) << (atri_type_bits(type) - 1), bias = (uint64_t)atri_exponent_bias(type);
    atri_reg bits = atri_reinterpret(e, x, integer_like(type));
    atri_reg size = atri_and(e, bits, atri_like_bits(bits, sign - 1)), kept = size;
    atri_reg infinity = atri_like_bits(bits, (2 * bias + 1) << mantissa);
    if (attrs->precision.mantissa_bits < mantissa) {
        int dropped = mantissa - (int)attrs->precision.mantissa_bits;
        kept = atri_and(e, atri_round_bits(e, size, dropped), atri_like_bits(bits, UINT64_MAX << dropped));
    }
    if (attrs->precision.exponent_bits < atri_exponent_bits(type)) {
        uint64_t reach = UINT64_C(1) << (attrs->precision.exponent_bits - 1);
        atri_reg too_large = atri_compare(e, kept, ATR_GE, atri_like_bits(bits, (bias + reach) << mantissa));
        atri_reg too_small = atri_compare(e, kept, ATR_LT, atri_like_bits(bits, (bias + 2 - reach) << mantissa));
        kept = atri_select(e, too_large, infinity, atri_select(e, too_small, atri_like(bits, 0), kept));
    }
    kept = atri_select(e, atri_compare(e, size, ATR_GT, infinity), size, kept);
    return atri_reinterpret(e, atri_or(e, kept, atri_xor(e, bits, size)), type);
}

static atr_type computed_as(atr_type type) {
    if (atri_is(type, ATRI_HALF)) return ATR_F32;
    return type;
}

static atri_reg compare(atri_emitter *e, const atri_attrs *attrs, atr_type type, const atri_reg *x) {
    atr_direction direction = (atr_direction)attrs->compare.direction;
    if (!atri_is(type, ATRI_FLOAT | ATRI_SIGNED)) return atri_compare_unsigned(e, x[0], direction, x[1]);
    atri_reg keys[2];
    for (int i = 0; i < 2; i++)
        keys[i] =
            attrs->compare.total_order ? order_key(e, x[i], type) : atri_emit_convert(e, x[i], type, computed_as(type));
    return atri_compare(e, keys[0], direction, keys[1]);
}

atri_reg atri_emit_operation(atri_emitter *e, atri_operation operation, const atri_reg *operands) {
    atr_type from = operation.from;
    switch (operation.op) {
    case ATRI_COMPARE: return compare(e, operation.attrs, from, operands);
    case ATRI_SELECT: return atri_select(e, operands[0], operands[1], operands[2]);
    case ATRI_CONVERT: return atri_emit_convert(e, operands[0], from, operation.to);
    case ATRI_BITCAST:
        if (from == ATR_PRED || operation.to == ATR_PRED) return atri_cast(e, operands[0], from, operation.to);
        return atri_reinterpret(e, operands[0], operation.to);
    case ATRI_REDUCE_PRECISION: return reduce_precision(e, operation.attrs, from, operands[0]);
    default: break;
    }
    if (!atri_is(from, ATRI_FLOAT)) return on_integers(e, operation.op, from, operands);
    atri_floats f = atri_floats_of(e, computed_as(from), atri_lanes(operands[0]));
    atri_reg wide[3] = {0};
    for (int i = 0; i < atri_ops[operation.op].arity; i++) wide[i] = atri_emit_convert(e, operands[i], from, f.type);
    atri_reg result = on_floats(&f, operation.op, wide);
    if (operation.to == ATR_BF16) return atri_result_as_bf16(&f, operation.op, result);
    return atri_emit_convert(e, result, computed_as(operation.to), operation.to);
}

static atri_reg emit_node(atri_emitter *e, atr_value node, int lanes, const atri_reg *arguments, const atri_map *done) {
    atr_type type = atri_type(node);
    if (node->op == ATRI_PARAMETER) return arguments[node->attrs->index];
    if (node->op == ATRI_CONSTANT) return atri_bits(e, type, lanes, atri_read_bits(type, node->attrs->literal));
    ATRI_ASSERT(atri_class_of(node) == ATRI_ELEMENTWISE);
    atri_reg operands[3] = {0};
    for (int i = 0; i < node->operands.count; i++) operands[i] = atri_map_get(done, atri_operand(node, i));
    atr_type from = atri_type(atri_operand(node, node->operands.count - 1));
    return atri_emit_operation(e, (atri_operation){node->op, from, type, node->attrs}, operands);
}

void atri_emit_body(atri_emitter *e, const atri_function *body, int lanes, const atri_reg *arguments,
                    atri_reg *results) {
    atr_values roots = body->root->op == ATRI_TUPLE ? body->root->operands : (atr_values){1, &body->root};
    atri_nodes order = atri_postorder(e->arena, roots);
    atri_map done = {0};
    ATRI_EACH (node, order) atri_map_put(e->arena, &done, *node, emit_node(e, *node, lanes, arguments, &done));
    for (int i = 0; i < roots.count; i++) results[i] = atri_map_get(&done, roots.at[i]);
}

int atri_operation_cost(atri_op op, atr_type type) {
    static const int on_f32[ATRI_OP_COUNT] = {
        [ATRI_CBRT] = 55,
        [ATRI_COS] = 28,
        [ATRI_ERF] = 25,
        [ATRI_EXP] = 16,
        [ATRI_EXPM1] = 20,
        [ATRI_LOG] = 32,
        [ATRI_LOG1P] = 42,
        [ATRI_LOGISTIC] = 20,
        [ATRI_ROUND] = 5,
        [ATRI_RSQRT] = 14,
        [ATRI_SIGN] = 4,
        [ATRI_SIN] = 28,
        [ATRI_SQRT] = 8,
        [ATRI_TAN] = 36,
        [ATRI_TANH] = 24,
        [ATRI_ATAN2] = 32,
        [ATRI_DIV] = 6,
        [ATRI_MAX] = 2,
        [ATRI_MIN] = 2,
        [ATRI_POW] = 140,
        [ATRI_REM] = 150,
        [ATRI_CLAMP] = 4,
        [ATRI_REDUCE_PRECISION] = 10,
    };
    if (!atri_is(type, ATRI_FLOAT)) return op == ATRI_DIV || op == ATRI_REM || op == ATRI_POW ? 40 : 1;
    int cost = on_f32[op] ? on_f32[op] : 1;
    if (atri_is(type, ATRI_HALF) && op != ATRI_SELECT && op != ATRI_BITCAST) return cost + 4;
    return type == ATR_F64 ? cost * 3 / 2 : cost;
}
