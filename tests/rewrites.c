/* Seeded graphs that are dense in what the optimizer and legalization rewrite, evaluated before and after.
 * Values are small integers, so every grouping gives the same sums, and pooling meets ties. */
#include "tests/support/harness.h"

#include "ir/build.h"
#include "lower/conv_gradient.h"
#include "lower/convolve.h"
#include "lower/lower.h"

#include <math.h>

enum { STEPS = 24, MAX_ELEMENTS = 600, GRAPHS_PER_TEST = 100 };

typedef struct maker {
    atr_graph *graph;
    uint64_t state;
    atri_nodes values;
} maker;

static int64_t between(maker *m, int64_t low, int64_t high) {
    return low + (int64_t)(next_random(&m->state) % (uint64_t)(high - low + 1));
}
static bool one_in(maker *m, int count) { return between(m, 1, count) == 1; }

static atr_dims some_axes(maker *m, int rank) {
    atr_dims axes = {0};
    for (int axis = 0; axis < rank; axis++)
        if (one_in(m, 2)) atri_dims_push(&axes, axis);
    return axes;
}

static atr_dims shuffled(maker *m, int rank) {
    atr_dims order = atri_dims_range(0, rank);
    for (int i = 1; i < rank; i++) {
        int64_t j = between(m, 0, i);
        order.at[i] = order.at[j];
        order.at[j] = i;
    }
    return order;
}

static atr_value leaf(maker *m, atr_dims dims) {
    if (!one_in(m, 3)) return atr_parameter(m->graph, ATR_F64, dims);
    double *elements = ATRI_NEW(&test_arena, double, atri_dims_product(&dims));
    for (int64_t i = 0; i < atri_dims_product(&dims); i++) elements[i] = (double)between(m, -2, 2);
    return atr_constant(m->graph, ATR_F64, dims, elements);
}

/* An earlier value with the dims of x, or a broadcast. */
static atr_value partner(maker *m, atr_value x) {
    ATRI_EACH (value, m->values)
        if ((*value)->shape == x->shape && one_in(m, 3)) return *value;
    atr_dims axes = some_axes(m, atri_rank(x));
    return atr_broadcast(leaf(m, atri_dims_pick(&x->shape->dims, &axes)), x->shape->dims, axes);
}

static atr_value elementwise(maker *m, atr_value x) {
    static atr_value (*const ops[])(atr_value, atr_value) = {atr_add, atr_sub, atr_mul, atr_mul, atr_max};
    atr_value y = partner(m, x);
    if (one_in(m, 4)) x = atr_neg(x);
    bool swap = one_in(m, 2);
    return ops[between(m, 0, ATRI_LENGTH(ops) - 1)](swap ? y : x, swap ? x : y);
}

static atr_value reshape(maker *m, atr_value x) {
    atr_dims dims = {0};
    ATRI_EACH (size, x->shape->dims) {
        int64_t part = dims.count < 4 && *size % 2 == 0 && one_in(m, 2) ? 2 : 1;
        if (part > 1 || (dims.count < 4 && one_in(m, 6))) atri_dims_push(&dims, part);
        if (dims.count && one_in(m, 4))
            dims.at[dims.count - 1] *= *size / part;
        else
            atri_dims_push(&dims, *size / part);
    }
    return atr_reshape(x, dims);
}

static atr_value broadcast(maker *m, atr_value x) {
    atr_dims axes = shuffled(m, atri_rank(x) + 1), dims = atri_dims_fill(axes.count, between(m, 1, 3));
    axes.count--;
    for (int i = 0; i < axes.count; i++)
        if (atri_dim(x, i) != 1) dims.at[axes.at[i]] = atri_dim(x, i);
    return atr_broadcast(x, dims, axes);
}

static atr_value transpose(maker *m, atr_value x) { return atr_transpose(x, shuffled(m, atri_rank(x))); }
static atr_value reverse(maker *m, atr_value x) { return atr_reverse(x, some_axes(m, atri_rank(x))); }

static atr_value reduce(maker *m, atr_value x) {
    atri_op op = one_in(m, 4) ? ATRI_MAX : ATRI_ADD;
    return atri_fold(x, x->shape->elements ? op : ATRI_ADD, some_axes(m, atri_rank(x)));
}

static atr_value slice(maker *m, atr_value x) {
    atr_dims axes = some_axes(m, atri_rank(x)), limits = x->shape->dims;
    atr_dims starts = atri_dims_fill(limits.count, 0), strides = atri_dims_fill(limits.count, 1);
    ATRI_EACH (axis, axes) {
        starts.at[*axis] = between(m, 0, limits.at[*axis] / 2);
        limits.at[*axis] -= between(m, 0, limits.at[*axis] / 3);
        strides.at[*axis] += one_in(m, 3);
    }
    return atr_slice(x, starts, limits, strides);
}

static atr_value pad(maker *m, atr_value x) {
    atr_dims axes = some_axes(m, atri_rank(x)), low = atri_dims_fill(atri_rank(x), 0), high = low, interior = low;
    ATRI_EACH (axis, axes) {
        low.at[*axis] = between(m, -atri_dim(x, *axis) / 2, 2);
        high.at[*axis] = between(m, -atri_dim(x, *axis) / 2, 2);
        interior.at[*axis] = one_in(m, 3);
    }
    return atr_pad(x, atr_scalar(m->graph, ATR_F64, one_in(m, 5)), low, high, interior);
}

static atr_value concatenate(maker *m, atr_value x) {
    atr_value y = partner(m, x);
    return atri_rank(x) ? atr_concatenate(ATR_VALUES(x, y), (int)between(m, 0, atri_rank(x) - 1)) : x;
}

static atri_window_axis window_axis(maker *m) {
    atri_window_axis axis = {.size = between(m, 1, 3)};
    axis.stride = 1 + one_in(m, 3);
    axis.lhs_dilation = 1 + one_in(m, 5);
    axis.rhs_dilation = 1 + one_in(m, 5);
    axis.low = between(m, -1, 2);
    axis.high = between(m, axis.low < 0, 2);
    return axis;
}

static atr_value pool_gradient(maker *m, atr_value x) {
    atri_attrs attrs = {.window.count = atri_rank(x)};
    for (int i = 0; i < atri_rank(x); i++) {
        attrs.window.at[i] = one_in(m, 2) ? window_axis(m) : (atri_window_axis){.size = 1, .stride = 1};
        attrs.window.at[i].lhs_dilation = attrs.window.at[i].rhs_dilation = 1;
    }
    atr_value zero = atr_scalar(m->graph, ATR_F64, 0);
    const atri_function *add = atri_binary_body(m->graph, ATRI_ADD, ATR_F64);
    atr_value pooled =
        atri_make(m->graph, (atri_spec){ATRI_REDUCE_WINDOW, ATR_VALUES(x, zero), ATRI_BODIES(add), &attrs});
    atr_value at_least = atr_compare(add->parameters.at[0], ATR_GE, add->parameters.at[1]);
    atri_spec spec = {ATRI_SELECT_SCATTER, ATR_VALUES(x, pooled, zero),
                      ATRI_BODIES(atri_define(m->graph, add->parameters, at_least, NULL), add), &attrs};
    return atri_make(m->graph, spec);
}

static atri_layout layout(maker *m, int rank) {
    atr_dims order = one_in(m, 3) ? shuffled(m, rank) : atri_dims_range(0, rank);
    atri_layout result = {order.at[0], order.at[1]};
    for (int i = 2; i < rank; i++) result.spatial[i - 2] = order.at[i];
    return result;
}

static atr_value filter(maker *m, atr_dims dims) {
    atr_dims axes = some_axes(m, dims.count), inner = dims, low = atri_dims_fill(dims.count, 0), interior = low;
    ATRI_EACH (axis, axes) {
        if (dims.at[*axis] != 3) continue;
        inner.at[*axis] = 2;
        (one_in(m, 2) ? &low : &interior)->at[*axis] = 1;
    }
    atr_value w =
        atr_pad(leaf(m, inner), atr_scalar(m->graph, ATR_F64, 0), low, atri_dims_fill(dims.count, 0), interior);
    return reverse(m, w);
}

/* The attributes of some convolution of x. `rhs` gets the dims of its filter. */
static atri_convolution convolution_of(maker *m, atr_value x, atr_dims *rhs) {
    int rank = atri_rank(x);
    atri_convolution conv = {{rank - 2}, {rank - 2}, 1, 1};
    conv.labels.lhs = layout(m, rank);
    conv.labels.rhs = layout(m, rank);
    conv.labels.out = layout(m, rank);
    bool by_batch = one_in(m, 2);
    int64_t split = atri_dim(x, by_batch ? conv.labels.lhs.batch : conv.labels.lhs.feature);
    if (split % 2 == 0 && one_in(m, 2)) *(by_batch ? &conv.batch_groups : &conv.feature_groups) = 2;
    *rhs = atri_dims_fill(rank, 0);
    rhs->at[conv.labels.rhs.batch] = between(m, 1, 3) * conv.batch_groups * conv.feature_groups;
    rhs->at[conv.labels.rhs.feature] = atri_dim(x, conv.labels.lhs.feature) / conv.feature_groups;
    for (int i = 0; i < rank - 2; i++) {
        conv.window.at[i] = window_axis(m);
        conv.window.at[i].reversed = one_in(m, 3);
        rhs->at[conv.labels.rhs.spatial[i]] = conv.window.at[i].size;
    }
    return conv;
}

static atr_value convolve(maker *m, atr_value x) {
    if (atri_rank(x) < 2 || !x->shape->elements) return x;
    atr_dims rhs;
    atri_convolution conv = convolution_of(m, x, &rhs);
    atr_value w = filter(m, rhs), y = atri_convolve(x, w, &conv, ATR_F64);
    if (one_in(m, 5)) return atri_convolution_lhs_gradient(&conv, x->shape, w, y);
    return one_in(m, 5) ? atri_convolution_rhs_gradient(&conv, x, w->shape, y) : y;
}

static atr_value dot(maker *m, atr_value x) {
    if (!atri_rank(x)) return x;
    int64_t axis = between(m, 0, atri_rank(x) - 1);
    return atr_dot(x, filter(m, ATR_DIMS(atri_dim(x, axis), 2)),
                   ATR_DOT(.lhs_contracting = ATR_DIMS(axis), .rhs_contracting = ATR_DIMS(0)));
}

static atr_value first_value(maker *m) {
    atr_dims dims = atri_dims_fill((int)between(m, 2, 4), 0);
    for (int i = 0; i < dims.count; i++) dims.at[i] = between(m, 1, 5);
    return atr_parameter(m->graph, ATR_F64, dims);
}

static void make_graph(void *context) {
    static atr_value (*const ops[])(maker *, atr_value) = {
        elementwise, elementwise, elementwise, elementwise, reshape,  broadcast, transpose, reverse,       reduce,
        slice,       pad,         concatenate, convolve,    convolve, convolve,  dot,       pool_gradient,
    };
    maker *m = context;
    atri_nodes results = {0};
    ATRI_PUSH(&test_arena, m->values, first_value(m));
    for (int step = 0; step < STEPS; step++) {
        atr_value x = m->values.at[m->values.count - 1];
        if (one_in(m, 5) || !x->shape->elements) {
            ATRI_PUSH(&test_arena, results, x);
            x = m->values.at[between(m, 0, m->values.count - 1)];
        }
        x = ops[between(m, 0, ATRI_LENGTH(ops) - 1)](m, x);
        if (x->shape->elements <= MAX_ELEMENTS && atri_rank(x) <= 5) ATRI_PUSH(&test_arena, m->values, x);
    }
    ATRI_PUSH(&test_arena, results, m->values.at[m->values.count - 1]);
    atr_return(m->graph, atri_values(results));
}

static void optimize(void *context) {
    maker *m = context;
    m->graph->entry = atri_optimize(m->graph->entry, one_in(m, 4));
}

static void legalize(void *context) {
    maker *m = context;
    m->graph->entry = atri_legalize(m->graph->entry);
}

static void attempt(void (*step)(void *), maker *m, const char *what) {
    atr_error error;
    ck_assert_msg(!atri_try(step, m, &error), "%s: %s", what, error.message);
}

static tensors integer_arguments(const atr_graph *graph) {
    tensors all = random_arguments(compile(graph, ATR_OPTIONS(.engine = ATR_INTERP)), 1);
    for (int i = 0; i < all.count; i++)
        for (double *at = all.at[i]; at < (double *)all.at[i] + all.shapes[i].bytes / sizeof(double); at++)
            *at = round(*at * 2.5);
    return all;
}

START_TEST(passes_keep_values) {
    for (int seed = _i * GRAPHS_PER_TEST; seed < (_i + 1) * GRAPHS_PER_TEST; seed++) {
        const char *what = atri_format(&test_arena, "seed %d", seed);
        maker m = {new_graph(), (uint64_t)seed};
        attempt(make_graph, &m, what);
        tensors arguments = integer_arguments(m.graph), expected = evaluate(m.graph, arguments);
        attempt(optimize, &m, what);
        assert_close(what, evaluate(m.graph, arguments), expected, 1);
        attempt(legalize, &m, what);
        assert_close(what, evaluate(m.graph, arguments), expected, 1);
    }
}
END_TEST

static atr_value inner_product(atr_value a, atr_value b) {
    return atri_fold(atr_mul(a, b), ATRI_ADD, atri_dims_range(0, atri_rank(a)));
}

static void make_inner_products(void *context) {
    maker *m = context;
    atr_value x = first_value(m);
    atr_dims rhs;
    atri_convolution conv = convolution_of(m, x, &rhs);
    atr_value w = atr_parameter(m->graph, ATR_F64, rhs), y = atri_convolve(x, w, &conv, ATR_F64);
    atr_value dy = atr_parameter(m->graph, ATR_F64, y->shape->dims);
    atr_value dx = atri_convolution_lhs_gradient(&conv, x->shape, w, dy);
    atr_value dw = atri_convolution_rhs_gradient(&conv, x, w->shape, dy);
    ck_assert(dx->shape == x->shape && dw->shape == w->shape);
    atr_return(m->graph, ATR_VALUES(inner_product(y, dy), inner_product(x, dx), inner_product(w, dw)));
}

/* A convolution is linear in each operand, so <y, dy> = <x, dx> = <w, dw>. */
START_TEST(gradients_are_adjoints) {
    for (int seed = 0; seed < 5 * GRAPHS_PER_TEST; seed++) {
        maker m = {new_graph(), (uint64_t)seed};
        attempt(make_inner_products, &m, "building");
        tensors sums = evaluate(m.graph, integer_arguments(m.graph));
        double by_y = *(double *)sums.at[0], by_x = *(double *)sums.at[1], by_w = *(double *)sums.at[2];
        ck_assert_msg(by_x == by_y && by_w == by_y, "seed %d: %g, %g and %g", seed, by_y, by_x, by_w);
    }
}
END_TEST

static void add(TCase *tests) {
    tcase_add_loop_test(tests, passes_keep_values, 0, 15);
    tcase_add_test(tests, gradients_are_adjoints);
}

int main(void) { return run_suite("rewrites", add); }
