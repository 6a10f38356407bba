/* The random generator's reductions, windows and sorts. */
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
typedef struct reduction {
    int count;
    atr_value xs[2], inits[2];
    atr_graph *body;
    double bound;
} reduction;

/* The largest value, and the least of the indices that it has. */
static reduction argmax(generator *g, item x) {
    item index = value_of(g, ATR_S32, dims_of(x));
    atr_graph *body = new_graph();
    atr_value a = scalar_parameter(body, x), i = scalar_parameter(body, index);
    atr_value b = scalar_parameter(body, x), j = scalar_parameter(body, index);
    atr_value first = atr_or(atr_compare(a, ATR_GT, b), atr_and(atr_compare(a, ATR_EQ, b), atr_compare(i, ATR_LT, j)));
    atr_return(body, ATR_VALUES(atr_select(first, a, b), atr_select(first, i, j)));
    atr_value lowest = atri_identity(g->graph, ATRI_MAX, atri_type(x.node));
    return (reduction){2, {x.node, index.node}, {lowest, atr_scalar(g->graph, ATR_S32, 0)}, body, INFINITY};
}

static reduction any_reduction(generator *g, item x, int64_t terms) {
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
    return (reduction){1, {x.node}, {init}, body_of(op, x, NULL), bound};
}

static void keep_all(generator *g, atr_value y, double bound) {
    if (atri_type(y) != ATR_TUPLE) keep(g, y, bound);
    for (int i = 0; i < y->shape->count; i++)
        if (!one_in(g, 4)) keep(g, atr_tuple_element(y, i), bound);
}

void make_reduce(generator *g, item x) {
    atr_dims dims = dims_of(x), axes = some_axes(g, dims.count), reduced = atri_dims_pick(&dims, &axes);
    reduction f = any_reduction(g, x, atri_dims_product(&reduced));
    atr_value y = atr_reduce((atr_values){f.count, f.xs}, (atr_values){f.count, f.inits}, shuffled(g, axes), f.body);
    keep_all(g, y, f.bound);
    if (f.count > 1 || !one_in(g, 3)) return;
    /* As in a softmax or a norm, the result meets what it was made from. */
    item repeated = {atr_broadcast(y, dims, atri_dims_others(&axes, dims.count)), f.bound};
    if (atri_type(y) != ATR_PRED) keep(g, atr_sub(within(x, 100).node, within(repeated, 100).node), 200);
}

/* x, or its square, with values that are the same along `axes` as terms and factors. */
static item polynomial(generator *g, item x, const atr_dims *axes) {
    atr_dims dims = dims_of(x), kept = atri_dims_others(axes, dims.count);
    for (int64_t steps = between(g, 0, 2); steps; steps--) {
        if (one_in(g, 4)) kept = some_axes(g, dims.count);
        item other = within(value_of(g, atri_type(x.node), atri_dims_pick(&dims, &kept)), SMALL);
        other.node = atr_broadcast(other.node, dims, kept);
        if (one_in(g, 4)) other = x;
        if (one_in(g, 2))
            x = (item){atr_mul(x.node, other.node), x.bound * other.bound};
        else
            x = (item){(one_in(g, 2) ? atr_add : atr_sub)(x.node, other.node), x.bound + other.bound};
    }
    return one_in(g, 4) ? (item){atr_neg(x.node), x.bound} : x;
}

/* Several sums over one tensor, as in a norm and its gradient, which the optimizer shares and factors. */
void make_norm(generator *g, item x) {
    x = within(converted(x, atri_type(x.node) == ATR_F64 ? ATR_F64 : ATR_F32), SMALL);
    atr_dims dims = dims_of(x), axes = some_axes(g, dims.count);
    for (int64_t sums = between(g, 2, 4); sums; sums--) {
        if (one_in(g, 3)) axes = one_in(g, 2) ? some_axes(g, dims.count) : atri_dims_range(0, dims.count - 1);
        atr_dims reduced = atri_dims_pick(&dims, &axes);
        item terms = polynomial(g, x, &axes);
        double bound = terms.bound * (double)atri_dims_product(&reduced);
        if (bound > exact_limit(ATR_F32)) return;
        item sum = {atr_sum(terms.node, axes), bound};
        keep(g, sum.node, bound);
        if (!one_in(g, 3)) continue;
        atr_value centre = atr_broadcast(within(sum, SMALL).node, dims, atri_dims_others(&axes, dims.count));
        x = (item){atr_sub(x.node, centre), x.bound + SMALL};
        keep(g, x.node, x.bound);
    }
}

void move_along(generator *g, atr_window *window, int axis, int64_t size, bool dilate) {
    window->strides[axis] = one_in(g, 2) ? 1 : between(g, 1, 3);
    window->low[axis] = one_in(g, 2) ? 0 : between(g, size > 4 ? -1 : 0, 2);
    window->high[axis] = one_in(g, 2) ? 0 : between(g, size > 4 ? -1 : 0, 2);
    if (dilate && one_in(g, 6)) window->lhs_dilations[axis] = between(g, 2, 3);
    if (dilate && one_in(g, 6)) window->rhs_dilations[axis] = between(g, 2, 3);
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

static void make_scan(generator *g, item x, int axis) {
    int64_t size = atri_dim(x.node, axis);
    if (!size || size * x.node->shape->elements > 64 * g->most_elements) return;
    atr_window window = {.size = sizeof window};
    for (int i = 0; i < atri_rank(x.node); i++) window.dims[i] = i == axis ? size : 1;
    (one_in(g, 2) ? window.low : window.high)[axis] = size - 1;
    reduction f = any_reduction(g, x, size);
    keep_all(g, atr_reduce_window((atr_values){f.count, f.xs}, (atr_values){f.count, f.inits}, &window, f.body),
             f.bound);
}

void make_window(generator *g, item x) {
    if (atri_rank(x.node) && one_in(g, 4)) {
        make_scan(g, x, (int)between(g, 0, atri_rank(x.node) - 1));
        return;
    }
    bool backward = one_in(g, 3);
    atr_window window = {.size = sizeof window};
    int64_t taps = 1, most_taps = 4 * g->most_elements / max64(x.node->shape->elements, 1);
    for (int i = 0; i < atri_rank(x.node); i++) {
        int64_t size = atri_dim(x.node, i);
        window.dims[i] = 1;
        if (3 * taps > min64(most_taps, 27) || one_in(g, 3)) continue;
        window.dims[i] = between(g, 1, 3);
        move_along(g, &window, i, size, !backward);
        taps *= window.dims[i];
    }
    if (backward) {
        select_and_scatter(g, x, &window, taps);
        return;
    }
    reduction f = any_reduction(g, x, taps);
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
