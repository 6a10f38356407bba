/* The definitions of the ops that are read as compositions of ours. */
#include "ir/compose.h"

#include "ir/build.h"
#include "support/integer.h"

#include <inttypes.h>

static atr_value copy(const atr_value *operands, atri_norm norm) {
    (void)norm;
    return operands[0];
}

static atr_value square(const atr_value *operands, atri_norm norm) { return atr_square(copy(operands, norm)); }

static atr_value imaginary_part(const atr_value *operands, atri_norm norm) {
    return atri_splat(copy(operands, norm), 0);
}

/* One value for each feature, repeated to the shape of x. */
static atr_value each(atr_value x, atri_norm norm, atr_value features) {
    ATRI_REQUIRE(atri_rank(features) == 1 && atri_dim(features, 0) == atri_dim(x, norm.feature_index),
                 "expected one value for each of %" PRId64 " features, given %s", atri_dim(x, norm.feature_index),
                 atri_shape_text(x->graph, features->shape));
    return atr_broadcast(features, x->shape->dims, ATR_DIMS(norm.feature_index));
}

static atr_value feature_sum(atr_value x, atri_norm norm) {
    return atri_fold(x, ATRI_ADD, atri_dims_others(&ATR_DIMS(norm.feature_index), atri_rank(x)));
}

static atr_value feature_mean(atr_value x, atri_norm norm) {
    atr_value sum = feature_sum(x, norm);
    return atr_div(sum, atri_splat(sum, (double)x->shape->elements / (double)max64(sum->shape->elements, 1)));
}

static atr_value inverse_deviation(atr_value x, atri_norm norm, atr_value variance) {
    return each(x, norm, atr_rsqrt(atr_add(variance, atr_convert(norm.epsilon, atri_type(x)))));
}

static atr_value standardize(atr_value x, atri_norm norm, atr_value mean, atr_value variance) {
    return atr_mul(atr_sub(x, each(x, norm, mean)), inverse_deviation(x, norm, variance));
}

/* x, scale, offset, mean, variance */
static atr_value norm_inference(const atr_value *operands, atri_norm norm) {
    atr_value x = operands[0], unit = standardize(x, norm, operands[3], operands[4]);
    return atr_add(atr_mul(unit, each(x, norm, operands[1])), each(x, norm, operands[2]));
}

/* x, scale, offset */
static atr_value norm_training(const atr_value *operands, atri_norm norm) {
    atr_value x = operands[0], mean = feature_mean(x, norm);
    atr_value variance = feature_mean(atr_square(atr_sub(x, each(x, norm, mean))), norm);
    atr_value y = norm_inference((atr_value[]){x, operands[1], operands[2], mean, variance}, norm);
    return atr_tuple(x->graph, ATR_VALUES(y, mean, variance));
}

/* x, scale, mean, variance, dy. The part of dy that would only move the mean and the variance does not reach x. */
static atr_value norm_gradient(const atr_value *operands, atri_norm norm) {
    atr_value x = operands[0], dy = operands[4];
    ATRI_REQUIRE(dy->shape == x->shape, "expected a gradient of the shape %s, given %s",
                 atri_shape_text(x->graph, x->shape), atri_shape_text(x->graph, dy->shape));
    atr_value unit = standardize(x, norm, operands[2], operands[3]), product = atr_mul(dy, unit);
    atr_value by_mean = each(x, norm, feature_mean(dy, norm));
    atr_value by_variance = atr_mul(unit, each(x, norm, feature_mean(product, norm)));
    atr_value gain = atr_mul(each(x, norm, operands[1]), inverse_deviation(x, norm, operands[3]));
    atr_value dx = atr_mul(atr_sub(dy, atr_add(by_mean, by_variance)), gain);
    return atr_tuple(x->graph, ATR_VALUES(dx, feature_sum(product, norm), feature_sum(dy, norm)));
}

static const atri_composition compositions[] = {
    {"copy", "copy mhlo.copy sdy.sharding_constraint sdy.reshard", 1, false, copy},
    {"bitcast", "bitcast", 1, false, copy}, /* but for the layouts, which the HLO reader sees to */
    {"real", "real stablehlo.real", 1, false, copy},
    {"imag", "imag stablehlo.imag", 1, false, imaginary_part},
    {"square", "chlo.square", 1, false, square},
    {"batch-norm-inference", "batch-norm-inference stablehlo.batch_norm_inference", 5, true, norm_inference},
    {"batch-norm-training", "batch-norm-training stablehlo.batch_norm_training", 3, true, norm_training},
    {"batch-norm-grad", "batch-norm-grad stablehlo.batch_norm_grad", 5, true, norm_gradient},
};

const atri_composition *atri_find_composition(atri_span name) {
    for (int i = 0; i < ATRI_LENGTH(compositions); i++)
        if (atri_span_in(name, compositions[i].spellings)) return &compositions[i];
    return NULL;
}

atr_value atri_compose(const atri_composition *composition, atr_values operands, atri_norm norm) {
    ATRI_REQUIRE(operands.count == composition->arity, "expected %d operand%s, given %d", composition->arity,
                 composition->arity == 1 ? "" : "s", operands.count);
    int rank = atri_rank(operands.at[0]);
    ATRI_REQUIRE(!composition->is_norm || (norm.feature_index >= 0 && norm.feature_index < rank),
                 "expected a feature_index below the rank, %d, given %" PRId64, rank, norm.feature_index);
    return composition->make(operands.at, norm);
}
