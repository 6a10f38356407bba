/* The builder: data movement and contractions. */
#include "ir/build/request.h"
#include "ir/conv.h"
#include "ir/labels.h"

#include <inttypes.h>
#include <string.h>

/* For an op whose result has the type of its first operand, and dims that the caller states. */
static const atri_shape *stated_shape(const atri_request *r) {
    return atri_array(r->graph, atri_request_tensor(r, 0)->type, r->dims[0]);
}

static atr_value resize(const atri_request *r) { return atri_requested(r, r->attrs, stated_shape(r)); }

atr_value atr_broadcast(atr_value x, atr_dims dims, atr_dims axes) {
    return ATRI_BUILD(resize, ATRI_BROADCAST, .operands = ATR_VALUES(x), .dims = {dims},
                      .attrs = ATRI_ATTRS(.axes = axes));
}

atr_value atr_reshape(atr_value x, atr_dims dims) {
    return ATRI_BUILD(resize, ATRI_RESHAPE, .operands = ATR_VALUES(x), .dims = {dims});
}

atr_value atr_transpose(atr_value x, atr_dims permutation) {
    return ATRI_BUILD(atri_plain, ATRI_TRANSPOSE, .operands = ATR_VALUES(x), .attrs = ATRI_ATTRS(.axes = permutation));
}

atr_value atr_reverse(atr_value x, atr_dims axes) {
    return ATRI_BUILD(atri_plain, ATRI_REVERSE, .operands = ATR_VALUES(x), .attrs = ATRI_ATTRS(.axes = axes));
}

static atr_dims or_fill(atr_dims list, atr_value x, int64_t value) {
    return list.count || !x ? list : atri_dims_fill(atri_rank(x), value);
}

atr_value atr_slice(atr_value x, atr_dims starts, atr_dims limits, atr_dims strides) {
    return ATRI_BUILD(atri_plain, ATRI_SLICE, .operands = ATR_VALUES(x),
                      .attrs = ATRI_ATTRS(.slice = {starts, limits, or_fill(strides, x, 1)}));
}

atr_value atr_pad(atr_value x, atr_value fill, atr_dims low, atr_dims high, atr_dims interior) {
    return ATRI_BUILD(atri_plain, ATRI_PAD, .operands = ATR_VALUES(x, fill),
                      .attrs = ATRI_ATTRS(.pad = {low, high, or_fill(interior, x, 0)}));
}

atr_value atr_concatenate(atr_values parts, int axis) {
    return ATRI_BUILD(atri_plain, ATRI_CONCATENATE, .operands = parts, .attrs = ATRI_ATTRS(.axes = ATR_DIMS(axis)));
}

atr_value atr_dynamic_slice(atr_value x, atr_values starts, atr_dims sizes) {
    return ATRI_BUILD(atri_plain, ATRI_DYNAMIC_SLICE, .operands = ATR_VALUES(x), .more = {starts},
                      .attrs = ATRI_ATTRS(.sizes = sizes));
}

atr_value atr_dynamic_update_slice(atr_value x, atr_value update, atr_values starts) {
    return ATRI_BUILD(atri_plain, ATRI_DYNAMIC_UPDATE, .operands = ATR_VALUES(x, update), .more = {starts});
}

static atr_value indexed(const atri_request *r) {
    atr_indexing n;
    atri_request_options(r, &n, sizeof n, r->options);
    return atri_requested(r,
                          ATRI_ATTRS(.indexing = {n.window, n.collapsed, n.index_map, n.operand_batching,
                                                  n.index_batching, n.index_vector_dim, r->dims[0]}),
                          NULL);
}

atr_value atr_gather(atr_value x, atr_value indices, atr_dims slice_sizes, const atr_indexing *indexing) {
    return ATRI_BUILD(indexed, ATRI_GATHER, .operands = ATR_VALUES(x, indices), .dims = {slice_sizes},
                      .options = indexing);
}

atr_value atr_scatter(atr_values xs, atr_value indices, atr_values updates, const atr_indexing *indexing,
                      const atr_graph *body) {
    return ATRI_BUILD(indexed, ATRI_SCATTER, .operands = xs, .more = {ATR_VALUES(indices), updates},
                      .options = indexing, ATRI_GRAPHS(body));
}

static atr_value frontend(const atri_request *r) {
    atri_conv conv = atri_request_conv(r, atri_request_tensor(r, 0)->dims.count);
    ATRI_REQUIRE(conv.groups == 1 || !atri_is_depthwise(r->op), "%s: expected no groups, given %" PRId64, r->name,
                 conv.groups);
    bool forward = r->op == ATRI_CONV || r->op == ATRI_DEPTHWISE;
    return atri_requested(r, ATRI_ATTRS(.conv = conv), forward ? NULL : stated_shape(r));
}

static atr_value conv_pass(atri_op op, atr_value a, atr_value b, atr_dims dims, const atr_conv_options *options) {
    return ATRI_BUILD(frontend, op, .operands = ATR_VALUES(a, b), .dims = {dims}, .options = options);
}

atr_value atr_conv(atr_value x, atr_value w, const atr_conv_options *options) {
    return conv_pass(ATRI_CONV, x, w, ATR_NO_DIMS, options);
}

atr_value atr_conv_backprop_input(atr_value w, atr_value dy, atr_dims x_dims, const atr_conv_options *options) {
    return conv_pass(ATRI_CONV_INPUT, w, dy, x_dims, options);
}

atr_value atr_conv_backprop_filter(atr_value x, atr_value dy, atr_dims w_dims, const atr_conv_options *options) {
    return conv_pass(ATRI_CONV_FILTER, x, dy, w_dims, options);
}

atr_value atr_depthwise_conv(atr_value x, atr_value w, const atr_conv_options *options) {
    return conv_pass(ATRI_DEPTHWISE, x, w, ATR_NO_DIMS, options);
}

atr_value atr_depthwise_conv_backprop_input(atr_value w, atr_value dy, atr_dims x_dims,
                                            const atr_conv_options *options) {
    return conv_pass(ATRI_DEPTHWISE_INPUT, w, dy, x_dims, options);
}

atr_value atr_depthwise_conv_backprop_filter(atr_value x, atr_value dy, atr_dims w_dims,
                                             const atr_conv_options *options) {
    return conv_pass(ATRI_DEPTHWISE_FILTER, x, dy, w_dims, options);
}

/* A contraction takes its result's type from a declared shape, whose dims only the verifier can work out. */
static atr_value contract(const atri_request *r, const atri_attrs *attrs, atr_type type) {
    atr_value node = atri_requested(r, attrs, NULL);
    return type ? atri_requested(r, attrs, atri_array(r->graph, type, node->shape->dims)) : node;
}

static atr_value convolution(const atri_request *r) {
    atr_convolution_options given;
    atri_request_options(r, &given, sizeof given, r->options);
    ATRI_REQUIRE(r->data, "convolution: expected labels such as b01f_01io->b01f, given NULL");
    atri_convolution conv = {.labels = atri_parse_labels(r->data, strlen(r->data)),
                             .feature_groups = given.feature_groups ? given.feature_groups : 1,
                             .batch_groups = given.batch_groups ? given.batch_groups : 1,
                             .precision = atri_request_precision(r, given.precision)};
    conv.window = atri_request_window(r, (int)conv.labels.spatial_count);
    return contract(r, ATRI_ATTRS(.convolution = conv), given.type);
}

atr_value atr_convolution(atr_value lhs, atr_value rhs, const char *labels, const atr_window *window,
                          const atr_convolution_options *options) {
    return ATRI_BUILD(convolution, ATRI_CONVOLUTION, .operands = ATR_VALUES(lhs, rhs), .data = labels, .window = window,
                      .options = options);
}

static atr_value dot(const atri_request *r) {
    atr_dot_options given;
    atri_request_options(r, &given, sizeof given, r->options);
    if (!r->options) {
        given.lhs_contracting = ATR_DIMS(atri_rank(r->operands.at[0]) - 1);
        given.rhs_contracting = ATR_DIMS(0);
    }
    atri_dot numbers = {given.lhs_batch, given.lhs_contracting, given.rhs_batch, given.rhs_contracting,
                        atri_request_precision(r, given.precision)};
    return contract(r, ATRI_ATTRS(.dot = numbers), given.type);
}

atr_value atr_dot(atr_value lhs, atr_value rhs, const atr_dot_options *options) {
    return ATRI_BUILD(dot, ATRI_DOT, .operands = ATR_VALUES(lhs, rhs), .options = options);
}
