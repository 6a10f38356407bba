/* The builder: elementwise ops, whose operands broadcast as in NumPy. */
#include "ir/build/request.h"

/* The dims of all operands, aligned at their last axis. */
static atr_dims common_dims(const atri_request *r) {
    int rank = 0;
    for (int i = 0; i < r->operands.count; i++)
        if (atri_request_tensor(r, i)->dims.count > rank) rank = atri_rank(r->operands.at[i]);
    atr_dims dims = atri_dims_fill(rank, 1);
    atr_value source[ATR_MAX_RANK] = {0}; /* of each size, for the message */
    ATRI_EACH (x, r->operands)
        for (int i = 0, axis = rank - atri_rank(*x); axis < rank; i++, axis++) {
            if (atri_dim(*x, i) == 1) continue;
            ATRI_REQUIRE(!source[axis] || dims.at[axis] == atri_dim(*x, i),
                         "%s: expected shapes that broadcast together, given %s and %s", r->name,
                         atri_shape_text(r->graph, source[axis]->shape), atri_shape_text(r->graph, (*x)->shape));
            dims.at[axis] = atri_dim(*x, i);
            source[axis] = *x;
        }
    return dims;
}

/* HLO's broadcast only adds axes, so an axis of size 1 that must grow is dropped first. */
static atr_value stretch(atr_value x, const atr_dims *dims) {
    if (atri_dims_equal(&x->shape->dims, dims)) return x;
    atr_dims axes = {0};
    for (int i = 0, axis = dims->count - atri_rank(x); axis < dims->count; i++, axis++)
        if (atri_dim(x, i) == dims->at[axis]) atri_dims_push(&axes, axis);
    if (axes.count < atri_rank(x)) x = atr_reshape(x, atri_dims_pick(dims, &axes));
    return atr_broadcast(x, *dims, axes);
}

static atr_value elementwise(const atri_request *r) {
    atr_dims dims = common_dims(r);
    atr_value operands[3];
    for (int i = 0; i < r->operands.count; i++) operands[i] = stretch(r->operands.at[i], &dims);
    return atri_make(r->graph, (atri_spec){r->op, {r->operands.count, operands}, .attrs = r->attrs});
}

#define UNARY(name, op)                                                                                                \
    atr_value atr_##name(atr_value x) { return ATRI_BUILD(atri_plain, ATRI_##op, .operands = ATR_VALUES(x)); }
#define BINARY(name, op)                                                                                               \
    atr_value atr_##name(atr_value a, atr_value b) {                                                                   \
        return ATRI_BUILD(elementwise, ATRI_##op, .operands = ATR_VALUES(a, b));                                       \
    }

UNARY(abs, ABS)
UNARY(cbrt, CBRT)
UNARY(ceil, CEIL)
UNARY(clz, CLZ)
UNARY(cos, COS)
UNARY(erf, ERF)
UNARY(erfc, ERFC)
UNARY(erf_inv, ERF_INV)
UNARY(exp, EXP)
UNARY(expm1, EXPM1)
UNARY(floor, FLOOR)
UNARY(is_finite, IS_FINITE)
UNARY(log, LOG)
UNARY(log1p, LOG1P)
UNARY(logistic, LOGISTIC)
UNARY(neg, NEG)
UNARY(not, NOT)
UNARY(popcount, POPCOUNT)
UNARY(round, ROUND)
UNARY(round_even, ROUND_EVEN)
UNARY(rsqrt, RSQRT)
UNARY(sign, SIGN)
UNARY(sin, SIN)
UNARY(sqrt, SQRT)
UNARY(stop_gradient, STOP_GRADIENT)
UNARY(tan, TAN)
UNARY(tanh, TANH)

BINARY(add, ADD)
BINARY(and, AND)
BINARY(atan2, ATAN2)
BINARY(div, DIV)
BINARY(max, MAX)
BINARY(min, MIN)
BINARY(mul, MUL)
BINARY(or, OR)
BINARY(pow, POW)
BINARY(rem, REM)
BINARY(shift_left, SHIFT_LEFT)
BINARY(shift_right_arithmetic, SHIFT_ARITHMETIC)
BINARY(shift_right_logical, SHIFT_LOGICAL)
BINARY(sub, SUB)
BINARY(xor, XOR)

atr_value atr_square(atr_value x) { return atr_mul(x, x); }

static atr_value compare(atr_value a, atr_direction direction, atr_value b, bool total_order) {
    return ATRI_BUILD(elementwise, ATRI_COMPARE, .operands = ATR_VALUES(a, b),
                      .attrs = ATRI_ATTRS(.compare = {direction, total_order}));
}

atr_value atr_compare(atr_value a, atr_direction direction, atr_value b) { return compare(a, direction, b, false); }

atr_value atr_compare_total(atr_value a, atr_direction direction, atr_value b) {
    return compare(a, direction, b, true);
}

atr_value atr_select(atr_value condition, atr_value on_true, atr_value on_false) {
    return ATRI_BUILD(elementwise, ATRI_SELECT, .operands = ATR_VALUES(condition, on_true, on_false));
}

atr_value atr_clamp(atr_value low, atr_value x, atr_value high) {
    return ATRI_BUILD(elementwise, ATRI_CLAMP, .operands = ATR_VALUES(low, x, high));
}

static atr_value cast(const atri_request *r) {
    const atri_shape *x = atri_request_tensor(r, 0);
    atr_dims dims = x->dims;
    size_t from = atr_type_size(x->type), to = atr_type_size(r->type);
    if (r->op == ATRI_BITCAST && to && from > to) atri_dims_push(&dims, (int64_t)(from / to));
    if (r->op == ATRI_BITCAST && from < to && dims.count) dims.count--;
    return atri_requested(r, NULL, atri_array(r->graph, r->type, dims));
}

atr_value atr_convert(atr_value x, atr_type type) {
    return ATRI_BUILD(cast, ATRI_CONVERT, .operands = ATR_VALUES(x), .type = type);
}

atr_value atr_bitcast(atr_value x, atr_type type) {
    return ATRI_BUILD(cast, ATRI_BITCAST, .operands = ATR_VALUES(x), .type = type);
}

atr_value atr_reduce_precision(atr_value x, int exponent_bits, int mantissa_bits) {
    return ATRI_BUILD(atri_plain, ATRI_REDUCE_PRECISION, .operands = ATR_VALUES(x),
                      .attrs = ATRI_ATTRS(.precision = {exponent_bits, mantissa_bits}));
}
