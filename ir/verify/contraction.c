/* Shape rules of dot, convolution and the six frontend ops. */
#include "ir/conv.h"
#include "ir/verify/verify.h"

static const atri_shape *contracted(const atri_check *c, atr_dims dims) {
    atri_expect_type(c, "the rhs", atri_given(c, 1), atri_given(c, 0)->type);
    return atri_array(c->graph, c->declared ? atri_declared(c)->type : atri_given(c, 0)->type, dims);
}

static void expect_paired(const atri_check *c, const char *what, const atr_dims *lhs_axes, const atr_dims *rhs_axes) {
    atr_dims lhs = atri_dims_pick(&atri_given(c, 0)->dims, lhs_axes);
    atr_dims rhs = atri_dims_pick(&atri_given(c, 1)->dims, rhs_axes);
    ATRI_EXPECT(c, atri_dims_equal(&lhs, &rhs), "%s axes of the same sizes, given %s of %s and %s of %s", what,
                atri_dims_text(c->graph, lhs_axes), atri_spelt(c, atri_given(c, 0)), atri_dims_text(c->graph, rhs_axes),
                atri_spelt(c, atri_given(c, 1)));
}

/* The sizes of an operand's axes that are neither batch nor contracting. */
static atr_dims free_sizes(const atri_check *c, int operand, const atr_dims *batch, const atr_dims *contracting) {
    const atr_dims *dims = &atri_given(c, operand)->dims;
    atr_dims bound = atri_dims_join(*batch, *contracting);
    atri_expect_axes(c, operand ? "the rhs's batch and contracting dims" : "the lhs's batch and contracting dims",
                     &bound, dims->count);
    atr_dims unbound = atri_dims_others(&bound, dims->count);
    return atri_dims_pick(dims, &unbound);
}

const atri_shape *atri_infer_dot(const atri_check *c) {
    const atri_dot *dot = &c->attrs->dot;
    atr_dims rows = free_sizes(c, 0, &dot->lhs_batch, &dot->lhs_contracting);
    atr_dims columns = free_sizes(c, 1, &dot->rhs_batch, &dot->rhs_contracting);
    expect_paired(c, "batch", &dot->lhs_batch, &dot->rhs_batch);
    expect_paired(c, "contracting", &dot->lhs_contracting, &dot->rhs_contracting);
    atr_dims batch = atri_dims_pick(&atri_given(c, 0)->dims, &dot->lhs_batch);
    return contracted(c, atri_dims_join(batch, atri_dims_join(rows, columns)));
}

static void check_layout(const atri_check *c, const char *what, const atri_layout *layout, int spatial) {
    atr_dims axes = ATR_DIMS(layout->batch, layout->feature);
    for (int i = 0; i < spatial; i++) atri_dims_push(&axes, layout->spatial[i]);
    atri_expect_axes(c, what, &axes, axes.count);
}

static void expect_divides(const atri_check *c, const char *name, int64_t groups, const char *what, int64_t size) {
    ATRI_EXPECT(c, groups >= 1 && size % groups == 0, "%s to be a divisor of the %" PRId64 " %s, given %" PRId64, name,
                size, what, groups);
    atri_expect_step(c, name, groups);
}

static void check_feature_groups(const atri_check *c, const char *name, const atri_convolution *conv,
                                 const atri_shape *x, const atri_shape *w) {
    int64_t groups = conv->feature_groups, features = x->dims.at[conv->labels.lhs.feature];
    expect_divides(c, name, groups, "input features", features);
    ATRI_EXPECT(c, w->dims.at[conv->labels.rhs.feature] == features / groups,
                "a filter with %" PRId64 " input features, for the input %s and %s=%" PRId64 ", given %s with %" PRId64,
                features / groups, atri_spelt(c, x), name, groups, atri_spelt(c, w),
                w->dims.at[conv->labels.rhs.feature]);
    expect_divides(c, name, groups, "output features", w->dims.at[conv->labels.rhs.batch]);
}

static atr_dims convolved(const atri_check *c, const atri_convolution *conv, const atri_shape *x, int64_t features) {
    const atri_labels *labels = &conv->labels;
    atr_dims dims = x->dims;
    dims.at[labels->out.batch] = x->dims.at[labels->lhs.batch] / conv->batch_groups;
    dims.at[labels->out.feature] = features;
    for (int i = 0; i < labels->spatial_count; i++)
        dims.at[labels->out.spatial[i]] = atri_window_places(c, &conv->window.at[i], x, labels->lhs.spatial[i]);
    return dims;
}

const atri_shape *atri_infer_convolution(const atri_check *c) {
    const atri_shape *lhs = atri_given(c, 0), *rhs = atri_given(c, 1);
    atri_convolution *conv = &c->attrs->convolution;
    const atri_labels *labels = &conv->labels;
    atri_expect_range(c, "a number of spatial axes", labels->spatial_count, 0, ATRI_MAX_SPATIAL);
    int spatial = (int)labels->spatial_count;
    ATRI_EXPECT(c, lhs->dims.count == spatial + 2 && rhs->dims.count == spatial + 2,
                "operands of rank %d, as in dim_labels, given %s and %s", spatial + 2, atri_spelt(c, lhs),
                atri_spelt(c, rhs));
    check_layout(c, "the lhs's labels", &labels->lhs, spatial);
    check_layout(c, "the rhs's labels", &labels->rhs, spatial);
    check_layout(c, "the result's labels", &labels->out, spatial);
    ATRI_EXPECT(c, conv->window.count == spatial, "a window with %d axes, as in dim_labels, given %" PRId64, spatial,
                conv->window.count);
    for (int i = 0; i < spatial; i++) {
        int64_t *size = &conv->window.at[i].size, kernel = rhs->dims.at[labels->rhs.spatial[i]];
        ATRI_EXPECT(c, !*size || *size == kernel,
                    "a window of size %" PRId64 " along axis %d, as in %s, given %" PRId64, kernel, i,
                    atri_spelt(c, rhs), *size);
        *size = kernel; /* StableHLO and the builder leave it out */
    }

    int64_t features = rhs->dims.at[labels->rhs.batch];
    check_feature_groups(c, "feature_group_count", conv, lhs, rhs);
    expect_divides(c, "batch_group_count", conv->batch_groups, "images", lhs->dims.at[labels->lhs.batch]);
    expect_divides(c, "batch_group_count", conv->batch_groups, "output features", features);
    ATRI_EXPECT(c, conv->feature_groups == 1 || conv->batch_groups == 1,
                "feature groups or batch groups, given both: %" PRId64 " and %" PRId64, conv->feature_groups,
                conv->batch_groups);
    return contracted(c, convolved(c, conv, lhs, features));
}

/* Leaves one entry for each spatial axis. TensorFlow also lists the batch and feature axes, as `neutral`. */
static void normalize_list(const atri_check *c, const char *what, atr_dims *list, int spatial, int64_t neutral) {
    if (list->count == spatial + 2) {
        int first = c->attrs->conv.format >= ATRI_NCW ? 2 : 1;
        ATRI_EXPECT(c, list->at[0] == neutral && list->at[first == 2 ? 1 : spatial + 1] == neutral,
                    "%s to be %" PRId64 " on the batch and feature axes, given %s", what, neutral,
                    atri_dims_text(c->graph, list));
        atr_dims places = atri_dims_range(first, first + spatial);
        *list = atri_dims_pick(list, &places);
    }
    atri_expect_count(c, what, list, spatial);
}

static void normalize_steps(const atri_check *c, const char *what, atr_dims *steps, int spatial) {
    if (!steps->count) *steps = atri_dims_fill(spatial, 1);
    normalize_list(c, what, steps, spatial, 1);
    ATRI_EACH (step, *steps) atri_expect_step(c, what, *step);
}

static void normalize_conv(const atri_check *c, int spatial) {
    atri_conv *conv = &c->attrs->conv;
    if (conv->format == -1) conv->format = ATRI_NWC + spatial - 1;
    atri_expect_range(c, "a data_format", conv->format, ATRI_NWC, ATRI_NCDHW);
    ATRI_EXPECT(c, conv->format % 3 == spatial - 1, "data_format to be %s or %s for tensors of rank %d, given %s",
                atri_data_formats[spatial - 1], atri_data_formats[spatial + 2], spatial + 2,
                atri_data_formats[conv->format]);
    normalize_steps(c, "strides", &conv->strides, spatial);
    normalize_steps(c, "dilations", &conv->dilations, spatial);
    atri_expect_range(c, "a kind of padding", conv->padding.kind, ATR_VALID, ATR_EXPLICIT);
    if (conv->padding.kind == ATR_EXPLICIT) {
        normalize_list(c, "the low padding", &conv->padding.low, spatial, 0);
        normalize_list(c, "the high padding", &conv->padding.high, spatial, 0);
    } else {
        conv->padding.low = conv->padding.high = ATR_NO_DIMS;
    }
}

static void expect_rank(const atri_check *c, const char *what, const atri_shape *given, const atri_shape *first) {
    ATRI_EXPECT(c, given->dims.count == first->dims.count, "%s to have rank %d, like %s, given %s", what,
                first->dims.count, atri_spelt(c, first), atri_spelt(c, given));
    atri_expect_type(c, what, given, first->type);
}

/* The result of the forward op on x and w. */
static const atri_shape *forward_shape(const atri_check *c, const atri_shape *x, const atri_shape *w) {
    const atri_conv *conv = &c->attrs->conv;
    int spatial = x->dims.count - 2;
    for (int i = 0; i < spatial; i++) {
        ATRI_EXPECT(c, w->dims.at[i] >= 1, "kernel sizes of 1 or more, given the filter %s", atri_spelt(c, w));
        /* Resolving SAME needs a window that is within the limits. */
        atri_window_places(c, &(atri_window_axis){w->dims.at[i], 1, 0, 0, 1, conv->dilations.at[i], 0}, w, i);
    }
    atri_convolution forward = atri_resolve_conv(conv, &x->dims, &w->dims);
    int64_t in = w->dims.at[spatial], out = w->dims.at[spatial + 1], features = x->dims.at[forward.labels.lhs.feature];
    if (atri_is_depthwise(c->op)) {
        ATRI_EXPECT(c, in == features,
                    "a filter with %" PRId64 " input features, for the input %s, given %s with %" PRId64, features,
                    atri_spelt(c, x), atri_spelt(c, w), in);
        out *= in;
    } else {
        forward.feature_groups = conv->groups;
        check_feature_groups(c, "groups", &forward, x, w);
    }
    return atri_array(c->graph, x->type, convolved(c, &forward, x, out));
}

const atri_shape *atri_infer_frontend_conv(const atri_check *c) {
    bool forward = c->op == ATRI_CONV || c->op == ATRI_DEPTHWISE;
    const atri_shape *first = atri_given(c, 0);
    ATRI_EXPECT(c, first->dims.count >= 3 && first->dims.count <= 5, "operands of rank 3, 4 or 5, given %s",
                atri_spelt(c, first));
    expect_rank(c, forward ? "the filter" : "dy", atri_given(c, 1), first);
    if (!forward) expect_rank(c, "the result", atri_declared(c), first);
    normalize_conv(c, first->dims.count - 2);

    atri_conv_shapes shapes = atri_conv_shapes_of(c->op, c->operands, c->declared);
    const atri_shape *y = forward_shape(c, shapes.x, shapes.w);
    if (forward) return y;
    ATRI_EXPECT(c, shapes.y == y, "dy to be %s, which the forward op makes of the input %s and the filter %s, given %s",
                atri_spelt(c, y), atri_spelt(c, shapes.x), atri_spelt(c, shapes.w), atri_spelt(c, shapes.y));
    return c->declared;
}
