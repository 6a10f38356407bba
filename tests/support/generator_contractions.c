/* The random generator's dots and convolutions, among the ops that get folded or fused into them. */
#include "tests/support/generator.h"

#include <math.h>

static item along_one_axis(generator *g, item y) {
    atr_dims dims = dims_of(y), axis = {0};
    if (dims.count) axis = ATR_DIMS(one_in(g, 3) ? between(g, 0, dims.count - 1) : dims.count - 1);
    item values = within(value_of(g, atri_type(y.node), atri_dims_pick(&dims, &axis)), SMALL);
    return (item){atr_broadcast(values.node, dims, axis), values.bound};
}

static item followed(generator *g, item y) {
    int rank = atri_rank(y.node);
    bool has_room = atri_type(y.node) != ATR_PRED && SMALL * (y.bound + 1) <= exact_limit(atri_type(y.node));
    switch (between(g, 0, has_room ? 5 : 2)) {
    case 0: return (item){atr_transpose(y.node, shuffled(g, atri_dims_range(0, rank))), y.bound};
    case 1: return (item){any_slice(g, y.node, some_axes(g, rank)), y.bound};
    case 2: return (item){atr_max(y.node, atri_splat(y.node, 0)), y.bound};
    case 3: return (item){atr_mul(y.node, along_one_axis(g, y).node), y.bound * SMALL};
    default: return (item){atr_add(y.node, along_one_axis(g, y).node), y.bound + SMALL};
    }
}

/* Sums are exact in f32, and a 16-bit result is rounded once. An approximate sum is off by far less than a half. */
static void keep_contraction(generator *g, atr_value sums, int64_t terms) {
    if (!fits(g, sums->shape->dims)) return;
    item y = {sums, SMALL * SMALL * (double)terms};
    for (int64_t steps = between(g, -1, 2); steps > 0; steps--) y = followed(g, y);
    if (!is_float(y) || !g->approximate)
        keep(g, y.node, y.bound);
    else if (y.bound <= fmin(exact_limit(atri_type(sums)), 40000))
        keep(g, atr_round_even(y.node), y.bound);
}

/* Now and then, with zeros around it and inside it. */
static atr_value padded(generator *g, atr_value x, atr_dims axes) {
    if (!one_in(g, 5)) return x;
    atr_value larger = any_pad(g, x, atr_scalar(g->graph, atri_type(x), 0), axes);
    return fits(g, larger->shape->dims) && larger->shape->elements ? larger : x;
}

static atr_type result_type(generator *g, item x) {
    if (!one_in(g, 4)) return ATR_NO_TYPE;
    static const atr_type wider[ATR_TUPLE] = {
        [ATR_S8] = ATR_S32, [ATR_U8] = ATR_S32, [ATR_F16] = ATR_F32, [ATR_BF16] = ATR_F32, [ATR_F32] = ATR_F64};
    return wider[atri_type(x.node)];
}

static atr_value factor(generator *g, item x, atr_dims dims) {
    return within(value_of(g, atri_type(x.node), dims), SMALL).node;
}

void make_dot(generator *g, item x) {
    atr_dims axes = shuffled(g, some_axes(g, atri_rank(x.node))), dims = dims_of(x);
    atr_dims other = atri_dims_pick(&dims, &axes), result = dims;
    for (int64_t extra = between(g, 0, 2); extra; extra--) {
        atri_dims_push(&other, any_size(g));
        atri_dims_push(&result, other.at[other.count - 1]);
    }
    atr_dims order = shuffled(g, atri_dims_range(0, other.count)), places = atri_dims_inverse(&order);
    atr_dot_options options = {.size = sizeof options, .type = result_type(g, x)};
    int64_t terms = 1;
    for (int i = 0; i < axes.count; i++) {
        bool batch = one_in(g, 4);
        atri_dims_push(batch ? &options.lhs_batch : &options.lhs_contracting, axes.at[i]);
        atri_dims_push(batch ? &options.rhs_batch : &options.rhs_contracting, places.at[i]);
        if (batch) continue;
        terms *= other.at[i];
        result.at[axes.at[i]] = 1;
    }
    if (!fits(g, other) || !fits(g, result)) return;
    keep_contraction(g, atr_dot(within(x, SMALL).node, factor(g, x, atri_dims_pick(&other, &order)), &options), terms);
}

/* Labels for axes whose roles are numbered: the two letters first, and then the spatial ones. */
static const char *labels_for(const atr_dims *roles, const char *letters) {
    char *text = ATRI_NEW(&test_arena, char, roles->count + 1);
    for (int i = 0; i < roles->count; i++) text[i] = letters[roles->at[i]];
    return text;
}

void make_convolution(generator *g, item x) {
    int rank = atri_rank(x.node);
    if (rank < 2 || rank > 5 || atri_type(x.node) == ATR_PRED) return;
    atr_dims roles[3], dims = dims_of(x);
    for (int i = 0; i < 3; i++) roles[i] = shuffled(g, atri_dims_range(0, rank));
    atr_dims places = atri_dims_inverse(&roles[0]), sizes = atri_dims_pick(&dims, &places);
    bool by_batch = one_in(g, 4);
    int64_t grouped = sizes.at[!by_batch], groups = gcd64(grouped, ONE_OF(g, int64_t, 1, 6, max64(grouped, 1)));
    atr_convolution_options options = {sizeof options, by_batch ? 1 : groups, by_batch ? groups : 1, result_type(g, x)};
    atr_dims filter =
        ATR_DIMS(groups * between(g, 1, groups > 1 ? 2 : 18), sizes.at[1] / max64(options.feature_groups, 1));
    atr_window window = {.size = sizeof window};
    int64_t terms = filter.at[1];
    for (int i = 0; i < rank - 2; i++) {
        atri_dims_push(&filter, between(g, 1, 3));
        terms *= filter.at[i + 2];
        move_along(g, &window, i, sizes.at[i + 2], true);
        window.reversed[i] = one_in(g, 5);
    }
    if (!fits(g, filter)) return;
    const char *labels = atri_format(&test_arena, "%s_%s->%s", labels_for(&roles[0], "bf012"),
                                     labels_for(&roles[1], "oi012"), labels_for(&roles[2], "bf012"));
    atr_dims spatial = atri_dims_range(2, rank), filter_places = atri_dims_inverse(&roles[1]);
    atr_value w = padded(g, factor(g, x, atri_dims_pick(&filter, &roles[1])), atri_dims_pick(&filter_places, &spatial));
    if (one_in(g, 5)) w = atr_reverse(w, some_axes(g, rank));
    atr_value input = padded(g, within(x, SMALL).node, atri_dims_pick(&places, &spatial));
    keep_contraction(g, atr_convolution(input, w, labels, &window, &options), terms);
}

void make_layer(generator *g, item x) {
    int rank = atri_rank(x.node);
    if (rank < 3 || rank > 5 || !is_float(x)) return;
    atr_conv_options options = {.size = sizeof options, .padding = ONE_OF(g, atr_padding, ATR_VALID, ATR_SAME)};
    options.channels_first = one_in(g, 3);
    x = within(x, SMALL);
    x.node = padded(g, x.node, atri_dims_range(1, rank - 1));
    if (options.channels_first && g->network)
        x.node = atr_transpose(x.node, atri_dims_join(ATR_DIMS(0, rank - 1), atri_dims_range(1, rank - 1)));
    atr_dims filter = {0};
    for (int i = 0; i < rank - 2; i++) {
        atri_dims_push(&filter, i && !one_in(g, 4) ? filter.at[0] : ONE_OF(g, int64_t, 1, 1, 2, 3, 3, 3, 3, 5));
        options.strides[i] = one_in(g, 4) ? 2 : 1;
        options.dilations[i] = one_in(g, 6) ? 2 : 1;
    }
    int64_t features = atri_dim(x.node, options.channels_first ? 1 : rank - 1), taps = atri_dims_product(&filter);
    bool depthwise = features <= 67 && one_in(g, 3);
    options.groups = depthwise || !one_in(g, 4) ? 1 : gcd64(features, 4);
    int64_t outputs = depthwise ? between(g, 1, 2) : any_size(g) * options.groups;
    filter = atri_dims_join(filter, ATR_DIMS(features / max64(options.groups, 1), outputs));
    if (!fits(g, filter)) return;
    atr_value input = x.node, w = factor(g, x, filter);
    atr_value y = (depthwise ? atr_depthwise_conv : atr_conv)(input, w, &options);
    if (one_in(g, 2) || !fits(g, y->shape->dims)) {
        keep_contraction(g, y, taps * features);
        return;
    }
    atr_value dy = factor(g, x, y->shape->dims);
    if (one_in(g, 2)) {
        y = (depthwise ? atr_depthwise_conv_backprop_input : atr_conv_backprop_input)(w, dy, dims_of(x), &options);
        keep_contraction(g, y, taps * filter.at[rank - 1]);
    } else {
        y = (depthwise ? atr_depthwise_conv_backprop_filter : atr_conv_backprop_filter)(input, dy, filter, &options);
        keep_contraction(g, y, x.node->shape->elements / max64(features, 1));
    }
}
