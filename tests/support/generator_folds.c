/* The random generator's reductions, windows, sorts and contractions. */
#include "tests/support/generator.h"

#include <math.h>

static atr_value scalar_parameter(atr_graph *body, item like) {
    return atr_parameter(body, atri_type(like.node), ATR_NO_DIMS);
}

static atr_graph *body_of(atri_op op, item like, const atri_attrs *attrs) {
    atr_graph *body = new_graph();
    atr_value a = scalar_parameter(body, like), b = scalar_parameter(body, like);
    atr_return(body, ATR_VALUES(atri_make(body, (atri_spec){op, ATR_VALUES(a, b), .attrs = attrs})));
    return body;
}

/* The operands of a reduce or a reduce-window, whose body does not care for the order of the elements. */
typedef struct fold {
    int count;
    atr_value xs[2], inits[2];
    atr_graph *body;
    double bound;
} fold;

/* The largest value, and the least of the indices that it has. */
static fold argmax(generator *g, item x) {
    item index = value_of(g, ATR_S32, dims_of(x));
    atr_graph *body = new_graph();
    atr_value a = scalar_parameter(body, x), i = scalar_parameter(body, index);
    atr_value b = scalar_parameter(body, x), j = scalar_parameter(body, index);
    atr_value first = atr_or(atr_compare(a, ATR_GT, b), atr_and(atr_compare(a, ATR_EQ, b), atr_compare(i, ATR_LT, j)));
    atr_return(body, ATR_VALUES(atr_select(first, a, b), atr_select(first, i, j)));
    atr_value lowest = atri_identity(g->graph, ATRI_MAX, atri_type(x.node));
    return (fold){2, {x.node, index.node}, {lowest, atr_scalar(g->graph, ATR_S32, 0)}, body, INFINITY};
}

static fold any_fold(generator *g, item x, int64_t terms) {
    if (one_in(g, 7)) return argmax(g, x);
    atri_op op = ONE_OF(g, atri_op, ATRI_ADD, ATRI_ADD, ATRI_ADD, ATRI_MAX, ATRI_MAX, ATRI_MIN, ATRI_MUL);
    if (!is_float(x) && one_in(g, 3)) op = ONE_OF(g, atri_op, ATRI_AND, ATRI_OR, ATRI_XOR);
    atr_type type = atri_type(x.node);
    /* A 16-bit sum is made in f32 and rounded once. */
    double room = exact_limit(ATR_F32) / (double)max64(terms, 1), bound = INFINITY;
    atr_value init = atri_identity(g->graph, op, type);
    if (op == ATRI_ADD) {
        x = within(x, room);
        if (x.bound * (double)terms <= exact_limit(type)) bound = x.bound * (double)terms;
        init = atr_scalar(g->graph, type, 0);
    } else if (op == ATRI_MUL) {
        x = within(x, bound = 1);
    } else if (op != ATRI_XOR && one_in(g, 3)) {
        init = value_of(g, type, ATR_NO_DIMS).node;
    }
    return (fold){1, {x.node}, {init}, body_of(op, x, NULL), bound};
}

static void keep_all(generator *g, atr_value y, double bound) {
    if (atri_type(y) != ATR_TUPLE) keep(g, y, bound);
    for (int i = 0; i < y->shape->count; i++)
        if (!one_in(g, 4)) keep(g, atr_tuple_element(y, i), bound);
}

void make_reduce(generator *g, item x) {
    atr_dims dims = dims_of(x), axes = some_axes(g, dims.count), folded = atri_dims_pick(&dims, &axes);
    fold f = any_fold(g, x, atri_dims_product(&folded));
    atr_value y = atr_reduce((atr_values){f.count, f.xs}, (atr_values){f.count, f.inits}, shuffled(g, axes), f.body);
    keep_all(g, y, f.bound);
    if (f.count > 1 || !one_in(g, 3)) return;
    /* As in a softmax or a norm, the result meets what it was made from. */
    item spread = {atr_broadcast(y, dims, atri_dims_others(&axes, dims.count)), f.bound};
    if (atri_type(y) != ATR_PRED) keep(g, atr_sub(within(x, 100).node, within(spread, 100).node), 200);
}

static void move_along(generator *g, atr_window *window, int i, int64_t size, bool dilate) {
    window->strides[i] = one_in(g, 2) ? 1 : between(g, 1, 3);
    window->low[i] = one_in(g, 2) ? 0 : between(g, size > 4 ? -1 : 0, 2);
    window->high[i] = one_in(g, 2) ? 0 : between(g, size > 4 ? -1 : 0, 2);
    if (dilate && one_in(g, 6)) window->lhs_dilations[i] = between(g, 2, 3);
    if (dilate && one_in(g, 6)) window->rhs_dilations[i] = between(g, 2, 3);
}

static void select_and_scatter(generator *g, item x, const atr_window *window, int64_t taps) {
    atr_value zero = atr_scalar(g->graph, atri_type(x.node), 0);
    atr_graph *sum = body_of(ATRI_ADD, x, NULL);
    atr_dims dims = atr_reduce_window(ATR_VALUES(x.node), ATR_VALUES(zero), window, sum)->shape->dims;
    if (!fits(g, dims)) return;
    item source = within(value_of(g, atri_type(x.node), dims), exact_limit(atri_type(x.node)) / (double)taps);
    atr_direction direction = ONE_OF(g, atr_direction, ATR_GE, ATR_GE, ATR_GT, ATR_LE);
    atr_graph *select = body_of(ATRI_COMPARE, x, ATRI_ATTRS(.compare.direction = direction));
    keep(g, atr_select_and_scatter(x.node, source.node, zero, window, select, sum), source.bound * (double)taps);
}

void make_window(generator *g, item x) {
    bool backward = one_in(g, 3);
    atr_window window = {.size = sizeof window};
    int64_t taps = 1, most_taps = 4 * g->most_elements / max64(x.node->shape->elements, 1);
    for (int i = 0; i < atri_rank(x.node); i++) {
        int64_t size = atri_dim(x.node, i);
        window.dims[i] = 1;
        if (3 * taps > min64(most_taps, 27) || one_in(g, 3)) continue;
        if (!backward && size > 0 && size * taps <= most_taps && one_in(g, 6)) { /* a running fold, as in cumsum */
            window.dims[i] = size;
            (one_in(g, 2) ? window.low : window.high)[i] = size - 1;
        } else {
            window.dims[i] = between(g, 1, 3);
            move_along(g, &window, i, size, !backward);
        }
        taps *= window.dims[i];
    }
    if (backward) {
        select_and_scatter(g, x, &window, taps);
        return;
    }
    fold f = any_fold(g, x, taps);
    keep_all(g, atr_reduce_window((atr_values){f.count, f.xs}, (atr_values){f.count, f.inits}, &window, f.body),
             f.bound);
}

void make_sort(generator *g, item x) {
    int rank = atri_rank(x.node);
    if (!rank) return;
    if (one_in(g, 2)) {
        int64_t length = atri_dim(x.node, rank - 1), k = one_in(g, 2) ? between(g, 0, length) : min64(length, 3);
        keep_all(g, atr_top_k(with_plain_zeros(x).node, k), x.bound);
        return;
    }
    item other = value_of(g, any_type(g, ATRI_ANY), dims_of(x));
    int count = (int)between(g, 1, 2);
    atr_graph *body = new_graph();
    atr_value a = scalar_parameter(body, x), b = scalar_parameter(body, x);
    atr_value less = atr_compare(a, ONE_OF(g, atr_direction, ATR_LT, ATR_GT), b);
    if (count > 1) {
        atr_value c = scalar_parameter(body, other), d = scalar_parameter(body, other);
        if (one_in(g, 2)) less = atr_or(less, atr_and(atr_compare(a, ATR_EQ, b), atr_compare(c, ATR_LT, d)));
    }
    atr_return(body, ATR_VALUES(less));
    atr_values operands = {count, (atr_value[]){x.node, other.node}};
    keep_all(g, atr_sort(operands, (int)between(g, 0, rank - 1), body), fmax(x.bound, other.bound));
}

/* Sums are exact in f32, and a 16-bit result is rounded once. An approximate sum is off by far less than a half. */
static void keep_contraction(generator *g, atr_value y, int64_t terms) {
    double bound = SMALL * SMALL * (double)terms;
    if (!atri_is(atri_type(y), ATRI_FLOAT) || !g->approximate)
        keep(g, y, bound);
    else if (bound <= fmin(exact_limit(atri_type(y)), 20000))
        keep(g, atr_round_even(y), bound);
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
    atr_value w = factor(g, x, atri_dims_pick(&filter, &roles[1]));
    keep_contraction(g, atr_convolution(within(x, SMALL).node, w, labels, &window, &options), terms);
}

void make_layer(generator *g, item x) {
    int rank = atri_rank(x.node);
    if (rank < 3 || rank > 5 || !is_float(x)) return;
    atr_conv_options options = {.size = sizeof options, .padding = ONE_OF(g, atr_padding, ATR_VALID, ATR_SAME)};
    options.channels_first = one_in(g, 3);
    atr_dims filter = {0};
    for (int i = 0; i < rank - 2; i++) {
        atri_dims_push(&filter, ONE_OF(g, int64_t, 1, 2, 3, 3, 3));
        options.strides[i] = one_in(g, 4) ? 2 : 1;
        options.dilations[i] = one_in(g, 6) ? 2 : 1;
    }
    int64_t features = atri_dim(x.node, options.channels_first ? 1 : rank - 1), taps = atri_dims_product(&filter);
    bool depthwise = features <= 67 && one_in(g, 2);
    filter = atri_dims_join(filter, ATR_DIMS(features, depthwise ? between(g, 1, 2) : any_size(g)));
    if (!fits(g, filter)) return;
    atr_value input = within(x, SMALL).node, w = factor(g, x, filter);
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
