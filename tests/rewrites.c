/* Seeded graphs that are dense in what the optimizer and legalization rewrite, evaluated before and after.
 * Values are small integers, so every grouping gives the same sums, and pooling meets ties. */
#include "tests/support/generator.h"

#include "ir/build/convolve.h"
#include "lower/conv_gradient.h"
#include "lower/lower.h"
#include "lower/optimize/optimize.h"

#include <math.h>

enum { STEPS = 24, MAX_ELEMENTS = 600, GRAPHS_PER_TEST = 100 };

static atr_dims any_order(generator *g, int rank) { return shuffled(g, atri_dims_range(0, rank)); }

static atr_value leaf(generator *g, atr_dims dims) {
    if (!one_in(g, 3)) return atr_parameter(g->graph, ATR_F64, dims);
    double *elements = ATRI_NEW(&test_arena, double, atri_dims_product(&dims));
    for (int64_t i = 0; i < atri_dims_product(&dims); i++) elements[i] = (double)between(g, -2, 2);
    return atr_constant(g->graph, ATR_F64, dims, elements);
}

/* An earlier value with the dims of x, or a broadcast. */
static atr_value partner(generator *g, atr_value x) {
    ATRI_EACH (value, g->pool)
        if (value->node->shape == x->shape && one_in(g, 3)) return value->node;
    atr_dims axes = some_axes(g, atri_rank(x));
    return atr_broadcast(leaf(g, atri_dims_pick(&x->shape->dims, &axes)), x->shape->dims, axes);
}

static atr_value elementwise(generator *g, atr_value x) {
    static atr_value (*const ops[])(atr_value, atr_value) = {atr_add, atr_sub, atr_mul, atr_mul, atr_max};
    atr_value y = partner(g, x);
    if (one_in(g, 4)) x = atr_neg(x);
    bool swap = one_in(g, 2);
    return ops[between(g, 0, ATRI_LENGTH(ops) - 1)](swap ? y : x, swap ? x : y);
}

static atr_value reshape(generator *g, atr_value x) {
    atr_dims dims = {0};
    ATRI_EACH (size, x->shape->dims) {
        int64_t part = dims.count < 4 && *size % 2 == 0 && one_in(g, 2) ? 2 : 1;
        if (part > 1 || (dims.count < 4 && one_in(g, 6))) atri_dims_push(&dims, part);
        if (dims.count && one_in(g, 4))
            dims.at[dims.count - 1] *= *size / part;
        else
            atri_dims_push(&dims, *size / part);
    }
    return atr_reshape(x, dims);
}

static atr_value broadcast(generator *g, atr_value x) {
    atr_dims axes = any_order(g, atri_rank(x) + 1), dims = atri_dims_fill(axes.count, between(g, 1, 3));
    axes.count--;
    for (int i = 0; i < axes.count; i++)
        if (atri_dim(x, i) != 1) dims.at[axes.at[i]] = atri_dim(x, i);
    return atr_broadcast(x, dims, axes);
}

static atr_value transpose(generator *g, atr_value x) { return atr_transpose(x, any_order(g, atri_rank(x))); }
static atr_value reverse(generator *g, atr_value x) { return atr_reverse(x, some_axes(g, atri_rank(x))); }

static atr_value reduce(generator *g, atr_value x) {
    atri_op op = one_in(g, 4) ? ATRI_MAX : ATRI_ADD;
    return atri_reduce_with(x, x->shape->elements ? op : ATRI_ADD, some_axes(g, atri_rank(x)));
}

static atr_value slice(generator *g, atr_value x) {
    atr_dims axes = some_axes(g, atri_rank(x)), limits = x->shape->dims;
    atr_dims starts = atri_dims_fill(limits.count, 0), strides = atri_dims_fill(limits.count, 1);
    ATRI_EACH (axis, axes) {
        starts.at[*axis] = between(g, 0, limits.at[*axis] / 2);
        limits.at[*axis] -= between(g, 0, limits.at[*axis] / 3);
        strides.at[*axis] += one_in(g, 3);
    }
    return atr_slice(x, starts, limits, strides);
}

static atr_value pad(generator *g, atr_value x) {
    atr_dims axes = some_axes(g, atri_rank(x)), low = atri_dims_fill(atri_rank(x), 0), high = low, interior = low;
    ATRI_EACH (axis, axes) {
        low.at[*axis] = between(g, -atri_dim(x, *axis) / 2, 2);
        high.at[*axis] = between(g, -atri_dim(x, *axis) / 2, 2);
        interior.at[*axis] = one_in(g, 3);
    }
    return atr_pad(x, atr_scalar(g->graph, ATR_F64, one_in(g, 5)), low, high, interior);
}

static atr_value concatenate(generator *g, atr_value x) {
    atr_value y = partner(g, x);
    return atri_rank(x) ? atr_concatenate(ATR_VALUES(x, y), (int)between(g, 0, atri_rank(x) - 1)) : x;
}

static atri_window_axis window_axis(generator *g) {
    atri_window_axis axis = {.size = between(g, 1, 3)};
    axis.stride = 1 + one_in(g, 3);
    axis.lhs_dilation = 1 + one_in(g, 5);
    axis.rhs_dilation = 1 + one_in(g, 5);
    axis.low = between(g, -1, 2);
    axis.high = between(g, axis.low < 0, 2);
    return axis;
}

static atr_value pool_gradient(generator *g, atr_value x) {
    atri_attrs attrs = {.window.count = atri_rank(x)};
    for (int i = 0; i < atri_rank(x); i++) {
        attrs.window.at[i] = one_in(g, 2) ? window_axis(g) : (atri_window_axis){.size = 1, .stride = 1};
        attrs.window.at[i].lhs_dilation = attrs.window.at[i].rhs_dilation = 1;
    }
    atr_value zero = atr_scalar(g->graph, ATR_F64, 0);
    const atri_function *add = atri_binary_body(g->graph, ATRI_ADD, ATR_F64);
    atr_value pooled =
        atri_make(g->graph, (atri_spec){ATRI_REDUCE_WINDOW, ATR_VALUES(x, zero), ATRI_BODIES(add), &attrs});
    atr_value at_least = atr_compare(add->parameters.at[0], ATR_GE, add->parameters.at[1]);
    atri_spec spec = {ATRI_SELECT_SCATTER, ATR_VALUES(x, pooled, zero),
                      ATRI_BODIES(atri_define(g->graph, add->parameters, at_least, NULL), add), &attrs};
    return atri_make(g->graph, spec);
}

static atri_layout layout(generator *g, int rank) {
    atr_dims order = one_in(g, 3) ? any_order(g, rank) : atri_dims_range(0, rank);
    atri_layout result = {order.at[0], order.at[1]};
    for (int i = 2; i < rank; i++) result.spatial[i - 2] = order.at[i];
    return result;
}

static atr_value filter(generator *g, atr_dims dims) {
    atr_dims axes = some_axes(g, dims.count), inner = dims, low = atri_dims_fill(dims.count, 0), interior = low;
    ATRI_EACH (axis, axes) {
        if (dims.at[*axis] != 3) continue;
        inner.at[*axis] = 2;
        (one_in(g, 2) ? &low : &interior)->at[*axis] = 1;
    }
    atr_value w =
        atr_pad(leaf(g, inner), atr_scalar(g->graph, ATR_F64, 0), low, atri_dims_fill(dims.count, 0), interior);
    return reverse(g, w);
}

/* The attributes of some convolution of x. `rhs` gets the dims of its filter. */
static atri_convolution convolution_of(generator *g, atr_value x, atr_dims *rhs) {
    int rank = atri_rank(x);
    atri_convolution conv = {{rank - 2}, {rank - 2}, 1, 1};
    conv.labels.lhs = layout(g, rank);
    conv.labels.rhs = layout(g, rank);
    conv.labels.out = layout(g, rank);
    bool by_batch = one_in(g, 2);
    int64_t split = atri_dim(x, by_batch ? conv.labels.lhs.batch : conv.labels.lhs.feature);
    if (split % 2 == 0 && one_in(g, 2)) *(by_batch ? &conv.batch_groups : &conv.feature_groups) = 2;
    *rhs = atri_dims_fill(rank, 0);
    rhs->at[conv.labels.rhs.batch] = between(g, 1, 3) * conv.batch_groups * conv.feature_groups;
    rhs->at[conv.labels.rhs.feature] = atri_dim(x, conv.labels.lhs.feature) / conv.feature_groups;
    for (int i = 0; i < rank - 2; i++) {
        conv.window.at[i] = window_axis(g);
        conv.window.at[i].reversed = one_in(g, 3);
        rhs->at[conv.labels.rhs.spatial[i]] = conv.window.at[i].size;
    }
    return conv;
}

static atr_value convolve(generator *g, atr_value x) {
    if (atri_rank(x) < 2 || !x->shape->elements) return x;
    atr_dims rhs;
    atri_convolution conv = convolution_of(g, x, &rhs);
    atr_value w = filter(g, rhs), y = atri_convolve(x, w, &conv, ATR_F64);
    if (one_in(g, 5)) return atri_convolution_lhs_gradient(&conv, x->shape, w, y);
    return one_in(g, 5) ? atri_convolution_rhs_gradient(&conv, x, w->shape, y) : y;
}

static atr_value dot(generator *g, atr_value x) {
    if (!atri_rank(x)) return x;
    int64_t axis = between(g, 0, atri_rank(x) - 1);
    return atr_dot(x, filter(g, ATR_DIMS(atri_dim(x, axis), 2)),
                   ATR_DOT(.lhs_contracting = ATR_DIMS(axis), .rhs_contracting = ATR_DIMS(0)));
}

static atr_value first_value(generator *g) {
    atr_dims dims = atri_dims_fill((int)between(g, 2, 4), 0);
    for (int i = 0; i < dims.count; i++) dims.at[i] = between(g, 1, 5);
    return atr_parameter(g->graph, ATR_F64, dims);
}

static void make_graph(void *context) {
    static atr_value (*const ops[])(generator *, atr_value) = {
        elementwise, elementwise, elementwise, elementwise, reshape,  broadcast, transpose, reverse,       reduce,
        slice,       pad,         concatenate, convolve,    convolve, convolve,  dot,       pool_gradient,
    };
    generator *g = context;
    atri_nodes results = {0};
    ATRI_PUSH(&test_arena, g->pool, (item){first_value(g)});
    for (int step = 0; step < STEPS; step++) {
        atr_value x = g->pool.at[g->pool.count - 1].node;
        if (one_in(g, 5) || !x->shape->elements) {
            ATRI_PUSH(&test_arena, results, x);
            x = g->pool.at[between(g, 0, g->pool.count - 1)].node;
        }
        x = ops[between(g, 0, ATRI_LENGTH(ops) - 1)](g, x);
        if (x->shape->elements <= MAX_ELEMENTS && atri_rank(x) <= 5) ATRI_PUSH(&test_arena, g->pool, (item){x});
    }
    ATRI_PUSH(&test_arena, results, g->pool.at[g->pool.count - 1].node);
    atr_return(g->graph, atri_values(results));
}

static void optimize(void *context) {
    generator *g = context;
    g->graph->entry = atri_optimize(g->graph->entry, one_in(g, 4));
}

static void legalize(void *context) {
    generator *g = context;
    g->graph->entry = atri_legalize(g->graph->entry);
}

static void attempt(void (*step)(void *), generator *g, const char *what) {
    atr_error error;
    ck_assert_msg(!atri_try(step, g, &error), "%s: %s", what, error.message);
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
        generator g = {&(uint64_t){(uint64_t)seed}, new_graph()};
        attempt(make_graph, &g, what);
        tensors arguments = integer_arguments(g.graph), expected = evaluate(g.graph, arguments);
        attempt(optimize, &g, what);
        assert_close(what, evaluate(g.graph, arguments), expected, 1);
        attempt(legalize, &g, what);
        assert_close(what, evaluate(g.graph, arguments), expected, 1);
    }
}
END_TEST

static atr_value inner_product(atr_value a, atr_value b) {
    return atri_reduce_with(atr_mul(a, b), ATRI_ADD, atri_dims_range(0, atri_rank(a)));
}

static void make_inner_products(void *context) {
    generator *g = context;
    atr_value x = first_value(g);
    atr_dims rhs;
    atri_convolution conv = convolution_of(g, x, &rhs);
    atr_value w = atr_parameter(g->graph, ATR_F64, rhs), y = atri_convolve(x, w, &conv, ATR_F64);
    atr_value dy = atr_parameter(g->graph, ATR_F64, y->shape->dims);
    atr_value dx = atri_convolution_lhs_gradient(&conv, x->shape, w, dy);
    atr_value dw = atri_convolution_rhs_gradient(&conv, x, w->shape, dy);
    ck_assert(dx->shape == x->shape && dw->shape == w->shape);
    atr_return(g->graph, ATR_VALUES(inner_product(y, dy), inner_product(x, dx), inner_product(w, dw)));
}

/* A convolution is linear in each operand, so <y, dy> = <x, dx> = <w, dw>. */
START_TEST(gradients_are_adjoints) {
    for (int seed = 0; seed < 5 * GRAPHS_PER_TEST; seed++) {
        generator g = {&(uint64_t){(uint64_t)seed}, new_graph()};
        attempt(make_inner_products, &g, "building");
        tensors sums = evaluate(g.graph, integer_arguments(g.graph));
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
