/* The definitions of the ops that are read as compositions of ours. */
#include "ir/text/compose.h"

#include "ir/build/build.h"
#include "ir/build/functions.h"
#include "ir/build/random.h"
#include "support/integer.h"

#include <inttypes.h>

static atr_value copy(const atr_value *operands, atri_composed_attrs given) {
    (void)given;
    return operands[0];
}

static atr_value square(const atr_value *operands, atri_composed_attrs given) {
    return atr_square(copy(operands, given));
}

static atr_value imaginary_part(const atr_value *operands, atri_composed_attrs given) {
    return atri_splat(copy(operands, given), 0);
}

/* TensorFlow's top-k sets an axis to the size that it already has. */
static atr_value resize(const atr_value *operands, atri_composed_attrs given) {
    if (!atri_is_splat(operands[1], (double)atri_dim(operands[0], given.axis)))
        atri_fail(ATR_UNSUPPORTED, "dynamic shapes are not supported: export with fixed sizes");
    return operands[0];
}

/* One value for each feature, repeated to the shape of x. */
static atr_value each(atr_value x, atri_composed_attrs given, atr_value features) {
    ATRI_REQUIRE(atri_rank(features) == 1 && atri_dim(features, 0) == atri_dim(x, given.axis),
                 "expected one value for each of %" PRId64 " features, given %s", atri_dim(x, given.axis),
                 atri_shape_text(x->graph, features->shape));
    return atr_broadcast(features, x->shape->dims, ATR_DIMS(given.axis));
}

static atr_value feature_sum(atr_value x, atri_composed_attrs given) {
    return atri_reduce_with(x, ATRI_ADD, atri_dims_others(&ATR_DIMS(given.axis), atri_rank(x)));
}

static atr_value feature_mean(atr_value x, atri_composed_attrs given) {
    atr_value sum = feature_sum(x, given);
    return atr_div(sum, atri_splat(sum, (double)x->shape->elements / (double)max64(sum->shape->elements, 1)));
}

static atr_value inverse_deviation(atr_value x, atri_composed_attrs given, atr_value variance) {
    return each(x, given, atr_rsqrt(atr_add(variance, atr_convert(given.epsilon, atri_type(x)))));
}

static atr_value standardize(atr_value x, atri_composed_attrs given, atr_value mean, atr_value variance) {
    return atr_mul(atr_sub(x, each(x, given, mean)), inverse_deviation(x, given, variance));
}

/* x, scale, offset, mean, variance */
static atr_value norm_inference(const atr_value *operands, atri_composed_attrs given) {
    atr_value x = operands[0], normalized = standardize(x, given, operands[3], operands[4]);
    return atr_add(atr_mul(normalized, each(x, given, operands[1])), each(x, given, operands[2]));
}

/* x, scale, offset */
static atr_value norm_training(const atr_value *operands, atri_composed_attrs given) {
    atr_value x = operands[0], mean = feature_mean(x, given);
    atr_value variance = feature_mean(atr_square(atr_sub(x, each(x, given, mean))), given);
    atr_value y = norm_inference((atr_value[]){x, operands[1], operands[2], mean, variance}, given);
    return atr_tuple(x->graph, ATR_VALUES(y, mean, variance));
}

/* x, scale, mean, variance, dy. The part of dy that would only move the mean and the variance does not reach x. */
static atr_value norm_gradient(const atr_value *operands, atri_composed_attrs given) {
    atr_value x = operands[0], dy = operands[4];
    ATRI_REQUIRE(dy->shape == x->shape, "expected a gradient of the shape %s, given %s",
                 atri_shape_text(x->graph, x->shape), atri_shape_text(x->graph, dy->shape));
    atr_value normalized = standardize(x, given, operands[2], operands[3]), product = atr_mul(dy, normalized);
    atr_value by_mean = each(x, given, feature_mean(dy, given));
    atr_value by_variance = atr_mul(normalized, each(x, given, feature_mean(product, given)));
    atr_value gain = atr_mul(each(x, given, operands[1]), inverse_deviation(x, given, operands[3]));
    atr_value dx = atr_mul(atr_sub(dy, atr_add(by_mean, by_variance)), gain);
    return atr_tuple(x->graph, ATR_VALUES(dx, feature_sum(product, given), feature_sum(dy, given)));
}

static atr_value random_bits(const atr_value *operands, atri_composed_attrs given) {
    ATRI_REQUIRE(given.declared->type == ATR_TUPLE && given.declared->count == 2,
                 "expected two results: the next state, and the bits");
    return atri_random_bits(operands[0], (atri_generator)given.generator, given.declared->items[1]);
}

static const atri_composition compositions[] = {
    {"copy", "copy mhlo.copy sdy.sharding_constraint sdy.reshard", 1, ATRI_TAKES_NOTHING, copy},
    {"bitcast", "bitcast", 1, ATRI_TAKES_NOTHING, copy}, /* but for the layouts, which the HLO reader sees to */
    {"real", "real stablehlo.real chlo.conj", 1, ATRI_TAKES_NOTHING, copy},
    {"imag", "imag stablehlo.imag", 1, ATRI_TAKES_NOTHING, imaginary_part},
    {"square", "chlo.square", 1, ATRI_TAKES_NOTHING, square},
    {"set-dimension-size", "set-dimension-size stablehlo.set_dimension_size", 2, ATRI_TAKES_AXIS, resize},
    {"batch-norm-inference", "batch-norm-inference stablehlo.batch_norm_inference", 5, ATRI_TAKES_EPSILON_AND_AXIS,
     norm_inference},
    {"batch-norm-training", "batch-norm-training stablehlo.batch_norm_training", 3, ATRI_TAKES_EPSILON_AND_AXIS,
     norm_training},
    {"batch-norm-grad", "batch-norm-grad stablehlo.batch_norm_grad", 5, ATRI_TAKES_EPSILON_AND_AXIS, norm_gradient},
    {"rng-bit-generator", "rng-bit-generator stablehlo.rng_bit_generator", 1, ATRI_TAKES_GENERATOR, random_bits},
    {"acos", "acos chlo.acos", 1, .types = ATRI_FLOAT, ATR_F32, .unary = atri_acos},
    {"asin", "asin chlo.asin", 1, .types = ATRI_FLOAT, ATR_F32, .unary = atri_asin},
    {"atan", "chlo.atan", 1, .types = ATRI_FLOAT, ATR_F32, .unary = atri_atan},
    {"acosh", "acosh chlo.acosh", 1, .types = ATRI_FLOAT, ATR_F32, .unary = atri_acosh},
    {"asinh", "asinh chlo.asinh", 1, .types = ATRI_FLOAT, ATR_F32, .unary = atri_asinh},
    {"atanh", "atanh chlo.atanh", 1, .types = ATRI_FLOAT, ATR_F32, .unary = atri_atanh},
    {"cosh", "cosh chlo.cosh", 1, .types = ATRI_FLOAT, ATR_F32, .unary = atri_cosh},
    {"sinh", "sinh chlo.sinh", 1, .types = ATRI_FLOAT, ATR_F32, .unary = atri_sinh},
    {"bessel-i1e", "chlo.bessel_i1e", 1, .types = ATRI_FLOAT, ATR_F32, .unary = atri_bessel_i1e},
    {"lgamma", "chlo.lgamma", 1, .types = ATRI_FLOAT, ATR_F64, .unary = atri_lgamma},
    {"digamma", "chlo.digamma", 1, .types = ATRI_FLOAT, ATR_F64, .unary = atri_digamma},
    {"polygamma", "chlo.polygamma", 2, .types = ATRI_FLOAT, ATR_F64, .binary = atri_polygamma},
    {"zeta", "chlo.zeta", 2, .types = ATRI_FLOAT, ATR_F64, .binary = atri_zeta},
    {"is-inf", "chlo.is_inf", 1, .types = ATRI_FLOAT, .unary = atri_is_inf},
    {"is-pos-inf", "chlo.is_pos_inf", 1, .types = ATRI_FLOAT, .unary = atri_is_pos_inf},
    {"is-neg-inf", "chlo.is_neg_inf", 1, .types = ATRI_FLOAT, .unary = atri_is_neg_inf},
    {"next-after", "chlo.next_after", 2, .types = ATRI_FLOAT, .binary = atri_next_after},
    {"mulhi", "chlo.mulhi", 2, .types = ATRI_INTEGER, .binary = atri_mulhi},
};

const atri_composition *atri_find_composition(atri_span name) {
    for (int i = 0; i < ATRI_LENGTH(compositions); i++)
        if (atri_span_in(name, compositions[i].spellings)) return &compositions[i];
    return NULL;
}

static atr_value apply_function(const atri_composition *function, atr_value a, atr_value b) {
    atr_type type = atri_type(a);
    ATRI_REQUIRE(atri_is(type, function->types), "expected %s, given %s",
                 function->types == ATRI_FLOAT ? "floats" : "integers", atri_shape_text(a->graph, a->shape));
    ATRI_REQUIRE(a->shape == b->shape, "expected operands of one shape, given %s and %s",
                 atri_shape_text(a->graph, a->shape), atri_shape_text(a->graph, b->shape));
    atr_type working = atr_type_size(function->narrowest) > atr_type_size(type) ? function->narrowest : type;
    a = atri_as_type(a, working);
    atr_value y = function->unary ? function->unary(a) : function->binary(a, atri_as_type(b, working));
    return working == type ? y : atr_convert(y, type);
}

atr_value atri_compose(const atri_composition *composition, atr_values operands, atri_composed_attrs given) {
    ATRI_REQUIRE(operands.count == composition->arity, "expected %d operand%s, given %d", composition->arity,
                 composition->arity == 1 ? "" : "s", operands.count);
    ATRI_EACH (operand, operands)
        ATRI_REQUIRE(atri_type(*operand) != ATR_TUPLE || composition->make == copy, "expected a tensor, given a tuple");
    if (!composition->make) return apply_function(composition, operands.at[0], operands.at[operands.count - 1]);
    int rank = atri_rank(operands.at[0]);
    ATRI_REQUIRE(composition->takes < ATRI_TAKES_AXIS || (given.axis >= 0 && given.axis < rank),
                 "expected an axis below the rank, %d, given %" PRId64, rank, given.axis);
    return composition->make(operands.at, given);
}
