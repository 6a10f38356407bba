/* Layers, as thin helpers over the builder. */
#include "ir/build/request.h"
#include "ir/conv.h"
#include "ir/verify/verify.h"

#include <math.h>

static atr_value float_operand(const atri_request *r, int index) {
    atr_value x = r->operands.at[index];
    ATRI_REQUIRE(atri_is(atri_type(x), ATRI_FLOAT), "%s: expected a tensor of floats, given %s", r->name,
                 atri_shape_text(r->graph, x->shape));
    return x;
}

/* A sum of 16-bit floats may overflow where their mean would not. */
static atr_value widened(atr_value x) { return atri_is(atri_type(x), ATRI_HALF) ? atr_convert(x, ATR_F32) : x; }

static atr_value sum(const atri_request *r) {
    atri_request_tensor(r, 0);
    return atri_reduce_with(r->operands.at[0], ATRI_ADD, r->dims[0]);
}

atr_value atr_sum(atr_value x, atr_dims axes) {
    return ATRI_BUILD(sum, .name = "sum", .operands = ATR_VALUES(x), .dims = {axes});
}

static atr_value mean(const atri_request *r) {
    atr_value x = float_operand(r, 0), total = atr_sum(widened(x), r->dims[0]);
    double count = (double)atri_dims_across(&x->shape->dims, &r->dims[0]);
    return atri_as_type(atr_div(total, atri_splat(total, count)), atri_type(x));
}

atr_value atr_mean(atr_value x, atr_dims axes) {
    return ATRI_BUILD(mean, .name = "mean", .operands = ATR_VALUES(x), .dims = {axes});
}

/* Operand `index` has an element for each feature of operand 0. Returns the feature axis. */
static atr_dims feature_axis_for(const atri_request *r, int index) {
    const atri_shape *x = atri_request_tensor(r, 0), *given = r->operands.at[index]->shape;
    int64_t axis = r->numbers[0];
    ATRI_REQUIRE(axis >= 0 && axis < x->dims.count, "%s: expected an axis of %s, given %" PRId64, r->name,
                 atri_shape_text(r->graph, x), axis);
    const atri_shape *features = atri_array(r->graph, x->type, ATR_DIMS(x->dims.at[axis]));
    ATRI_REQUIRE(given == features, "%s: expected %s for axis %" PRId64 " of %s, given %s", r->name,
                 atri_shape_text(r->graph, features), axis, atri_shape_text(r->graph, x),
                 atri_shape_text(r->graph, given));
    return ATR_DIMS(axis);
}

static atr_value add_bias(const atri_request *r) {
    atr_value x = r->operands.at[0];
    return atr_add(x, atr_broadcast(r->operands.at[1], x->shape->dims, feature_axis_for(r, 1)));
}

atr_value atr_bias(atr_value x, atr_value bias, int feature_axis) {
    return ATRI_BUILD(add_bias, .name = "bias", .operands = ATR_VALUES(x, bias), .numbers = {feature_axis});
}

/* Not max(x, 0), whose gradient at 0 is a half. A NaN stays a NaN. */
static atr_value relu(const atri_request *r) {
    atri_request_tensor(r, 0);
    atr_value x = r->operands.at[0], zero = atri_splat(x, 0);
    return atr_select(atr_compare(x, ATR_LE, zero), zero, x);
}

atr_value atr_relu(atr_value x) { return ATRI_BUILD(relu, .name = "relu", .operands = ATR_VALUES(x)); }

/* The geometry of the request's options on operand 0, checked before any arithmetic is done on it. */
static atri_convolution geometry(const atri_request *r, const atr_dims *kernel) {
    const atri_shape *x = atri_request_tensor(r, 0);
    atri_conv conv = atri_request_conv(r, x->dims.count);
    const atri_check c = {r->graph, r->op};
    atri_expect_count(&c, "the window", kernel, x->dims.count - 2);
    atri_expect_range(&c, "a kind of padding", conv.padding.kind, ATR_VALID, ATR_EXPLICIT);
    atri_expect_step(&c, "groups", conv.groups);
    for (int i = 0; i < kernel->count; i++) {
        atri_expect_step(&c, "window sizes", kernel->at[i]);
        atri_window_axis axis = {kernel->at[i],
                                 conv.strides.at[i],
                                 conv.padding.low.at[i],
                                 conv.padding.high.at[i],
                                 .lhs_dilation = r->op == ATRI_CONV_INPUT ? conv.strides.at[i] : 1,
                                 conv.dilations.at[i]};
        atri_window_places(&c, &axis, x, i + 1 + (conv.format >= ATRI_NCW));
    }
    return atri_resolve_conv(&conv, &x->dims, kernel);
}

static atr_value slide(atr_value x, atri_op op, const atri_convolution *spatial) {
    atri_window window = {.count = atri_rank(x)};
    for (int i = 0; i < window.count; i++) window.at[i] = (atri_window_axis){1, 1, 0, 0, 1, 1, 0};
    for (int i = 0; i < spatial->window.count; i++) window.at[spatial->labels.lhs.spatial[i]] = spatial->window.at[i];
    atr_value init = op == ATRI_ADD ? atr_scalar(x->graph, atri_type(x), 0) : atri_identity(x->graph, op, atri_type(x));
    return atri_make(x->graph, (atri_spec){ATRI_REDUCE_WINDOW, ATR_VALUES(x, init),
                                           ATRI_BODIES(atri_binary_body(x->graph, op, atri_type(x))),
                                           ATRI_ATTRS(.window = window)});
}

static atr_value max_pool(const atri_request *r) {
    atri_convolution spatial = geometry(r, &r->dims[0]);
    return slide(r->operands.at[0], ATRI_MAX, &spatial);
}

atr_value atr_max_pool(atr_value x, atr_dims window, const atr_conv_options *options) {
    return ATRI_BUILD(max_pool, ATRI_REDUCE_WINDOW, "max-pool", .operands = ATR_VALUES(x), .dims = {window},
                      .options = options);
}

static atr_value average_pool(const atri_request *r) {
    atr_value x = widened(float_operand(r, 0));
    atri_convolution spatial = geometry(r, &r->dims[0]);
    atr_dims one_plane = x->shape->dims;
    one_plane.at[spatial.labels.lhs.batch] = one_plane.at[spatial.labels.lhs.feature] = 1;
    atr_value counts = slide(atri_full(r->graph, atri_type(x), one_plane, 1), ATRI_ADD, &spatial);
    atr_value average = atr_div(slide(x, ATRI_ADD, &spatial), atr_max(counts, atri_splat(counts, 1)));
    return atri_as_type(average, atri_type(r->operands.at[0]));
}

atr_value atr_average_pool(atr_value x, atr_dims window, const atr_conv_options *options) {
    return ATRI_BUILD(average_pool, ATRI_REDUCE_WINDOW, "average-pool", .operands = ATR_VALUES(x), .dims = {window},
                      .options = options);
}

static atr_value batch_norm(const atri_request *r) {
    atr_type type = atri_type(float_operand(r, 0));
    feature_axis_for(r, 1);
    atr_value x = widened(r->operands.at[0]), scale = widened(r->operands.at[1]), shift = widened(r->operands.at[2]);
    atr_dims dims = x->shape->dims, axis = feature_axis_for(r, 2), others = atri_dims_others(&axis, dims.count);
    atr_value average = atr_mean(x, others), centred = atr_sub(x, atr_broadcast(average, dims, axis));
    atr_value variance = atr_mean(atr_square(centred), others);
    atr_value factor = atr_mul(scale, atr_rsqrt(atr_add(variance, atri_splat(variance, r->real))));
    atr_value y = atr_add(atr_mul(centred, atr_broadcast(factor, dims, axis)), atr_broadcast(shift, dims, axis));
    return atr_tuple(r->graph,
                     ATR_VALUES(atri_as_type(y, type), atri_as_type(average, type), atri_as_type(variance, type)));
}

atr_value atr_batch_norm(atr_value x, atr_value scale, atr_value shift, int feature_axis, double epsilon) {
    return ATRI_BUILD(batch_norm, .name = "batch-norm", .operands = ATR_VALUES(x, scale, shift),
                      .numbers = {feature_axis}, .real = epsilon);
}

/* Of the sizes that the forward op takes to n, SAME gives n * stride, and the other kinds the least. */
static atr_value conv_transpose(const atri_request *r) {
    atr_value x = float_operand(r, 0), w = float_operand(r, 1);
    atri_conv conv = atri_request_conv(r, atri_rank(x));
    ATRI_REQUIRE(atri_rank(w) == atri_rank(x), "%s: expected a filter of rank %d, given %s", r->name, atri_rank(x),
                 atri_shape_text(r->graph, w->shape));
    atr_dims kernel = w->shape->dims, dims = x->shape->dims;
    kernel.count -= 2;
    atri_convolution forward = geometry(r, &kernel);
    if (__builtin_mul_overflow(atri_dim(w, kernel.count), conv.groups, &dims.at[forward.labels.lhs.feature]))
        atri_fail(ATR_UNSUPPORTED, "%s: the result is past the limit of 2^40 bytes for a tensor", r->name);
    for (int i = 0; i < kernel.count; i++) {
        const atri_window_axis *axis = &forward.window.at[i];
        int64_t *n = &dims.at[forward.labels.lhs.spatial[i]], span = (axis->size - 1) * axis->rhs_dilation + 1;
        *n = conv.padding.kind == ATR_SAME || !*n ? *n * axis->stride
                                                  : (*n - 1) * axis->stride + span - axis->low - axis->high;
    }
    return atr_conv_backprop_input(w, x, dims, r->options);
}

atr_value atr_conv_transpose(atr_value x, atr_value w, const atr_conv_options *options) {
    return ATRI_BUILD(conv_transpose, ATRI_CONV_INPUT, "conv-transpose", .operands = ATR_VALUES(x, w),
                      .options = options);
}

static atr_value cross_entropy(const atri_request *r) {
    atr_value logits = widened(float_operand(r, 0)), labels = r->operands.at[1];
    atr_dims dims = logits->shape->dims, last = ATR_DIMS(dims.count - 1), outer = atri_dims_range(0, dims.count - 1);
    atr_dims rows = atri_dims_pick(&dims, &outer);
    ATRI_REQUIRE(dims.count && atri_is(atri_type(labels), ATRI_INTEGER) && atri_dims_equal(&rows, &labels->shape->dims),
                 "%s: expected an integer label for each row of %s, given %s", r->name,
                 atri_shape_text(r->graph, r->operands.at[0]->shape), atri_shape_text(r->graph, labels->shape));
    labels = atri_as_type(labels, atr_type_size(atri_type(labels)) == 8 ? ATR_S64 : ATR_S32);
    atr_value largest = atr_stop_gradient(atri_reduce_with(logits, ATRI_MAX, last));
    atr_value shifted = atr_sub(logits, atr_broadcast(largest, dims, outer));
    atr_value is_label = atr_compare(atr_iota(r->graph, atri_type(labels), dims, dims.count - 1), ATR_EQ,
                                     atr_broadcast(labels, dims, outer));
    atr_value picked = atr_sum(atr_select(is_label, shifted, atri_splat(shifted, 0)), last);
    atr_value loss = atr_sub(atr_log(atr_sum(atr_exp(shifted), last)), picked);
    /* A label that is no class must not pass for one. */
    return atri_as_type(atr_select(atri_reduce_with(is_label, ATRI_OR, last), loss, atri_splat(loss, NAN)),
                        atri_type(r->operands.at[0]));
}

atr_value atr_softmax_cross_entropy(atr_value logits, atr_value labels) {
    return ATRI_BUILD(cross_entropy, .name = "softmax-cross-entropy", .operands = ATR_VALUES(logits, labels));
}
