/* The random generator's pool of values, and its control flow. */
#include "tests/support/generator.h"

#include "ir/scalar.h"
#include "ir/walk.h"

#include <math.h>
#include <string.h>

int64_t between(generator *g, int64_t low, int64_t high) { return random_between(g->random, low, high); }

bool one_in(generator *g, int count) { return between(g, 1, count) == 1; }

int64_t any_size(generator *g) {
    if (one_in(g, 60)) return 0;
    return one_in(g, 4) ? ONE_OF(g, int64_t, 8, 9, 15, 16, 17, 24, 32, 33, 64, 67) : between(g, 1, 7);
}

atr_type any_type(generator *g, int set) {
    atr_type type = one_in(g, 3) ? ATR_NO_TYPE : g->usual_type;
    while (!atri_is(type, set)) type = (atr_type)between(g, ATR_PRED, ATR_F64);
    return type;
}

atr_dims shuffled(generator *g, atr_dims list) { return random_shuffle(g->random, list); }

atr_dims some_axes(generator *g, int rank) {
    atr_dims axes = {0};
    for (int i = 0; i < rank; i++)
        if (one_in(g, 2)) atri_dims_push(&axes, i);
    return axes;
}

bool fits(const generator *g, atr_dims dims) {
    double elements = 1;
    ATRI_EACH (dim, dims) elements *= (double)max64(*dim, 1);
    return dims.count <= 6 && elements <= (double)g->most_elements;
}

double exact_limit(atr_type type) {
    return atri_is(type, ATRI_FLOAT) ? ldexp(1, (int)min64(atri_mantissa_bits(type) + 1, 24)) : INFINITY;
}

item within(item x, double bound) {
    if (!is_float(x) || x.bound <= bound) return x;
    bound = floor(fmin(bound, 100));
    return (item){atr_clamp(atri_splat(x.node, -bound), x.node, atri_splat(x.node, bound)), bound};
}

item converted(item x, atr_type type) {
    if (atri_type(x.node) == type) return x;
    x = within(x, exact_limit(type));
    return (item){atr_convert(x.node, type), is_float(x) ? x.bound : atri_type(x.node) == ATR_PRED ? 1 : INFINITY};
}

item with_plain_zeros(item x) {
    atr_value zero = atri_splat(x.node, 0);
    if (is_float(x)) x.node = atr_select(atr_compare(x.node, ATR_EQ, zero), zero, x.node);
    return x;
}

void keep(generator *g, atr_value node, double bound) {
    if (fits(g, node->shape->dims)) ATRI_PUSH(&test_arena, g->pool, (item){node, bound});
}

static item new_leaf(generator *g, atr_type type, atr_dims dims) {
    if (!g->depth && !one_in(g, dims.count ? 4 : 2)) return (item){atr_parameter(g->graph, type, dims), SMALL};
    if (dims.count && one_in(g, 3)) {
        int axis = (int)between(g, 0, dims.count - 1);
        return (item){atr_iota(g->graph, type, dims, axis), (double)dims.at[axis]};
    }
    size_t size = atr_type_size(type), count = (size_t)atri_dims_product(&dims);
    if (count > 300 || one_in(g, 3)) return (item){atri_full(g->graph, type, dims, (double)between(g, -1, 2)), 2};
    char *data = atri_alloc(&test_arena, count, size);
    for (size_t i = 0; i < count; i++) atri_write_double(type, data + i * size, (double)between(g, -SMALL, SMALL));
    return (item){atr_constant(g->graph, type, dims, data), SMALL};
}

/* Mostly a recent one, which makes chains. Otherwise any, which makes diamonds. */
static item any_item(generator *g) {
    return g->pool.at[between(g, one_in(g, 3) ? 0 : max64(g->pool.count - 2, 0), g->pool.count - 1)];
}

/* x with other dims, if a reshape, a transpose or a broadcast gives them. */
static atr_value rearranged(generator *g, atr_value x, atr_dims dims) {
    if (atri_dims_equal(&x->shape->dims, &dims)) return x;
    atr_dims axes = {0}, order = shuffled(g, atri_dims_range(0, dims.count));
    ATRI_EACH (dim, x->shape->dims)
        ATRI_EACH (axis, order)
            if (dims.at[*axis] == *dim && !atri_dims_has(&axes, *axis)) {
                atri_dims_push(&axes, *axis);
                break;
            }
    if (axes.count == atri_rank(x))
        return axes.count == dims.count ? atr_transpose(x, atri_dims_inverse(&axes)) : atr_broadcast(x, dims, axes);
    return x->shape->elements == atri_dims_product(&dims) ? atr_reshape(x, dims) : NULL;
}

item value_of(generator *g, atr_type type, atr_dims dims) {
    for (int64_t tries = g->pool.count ? between(g, 0, 5) : 0; tries; tries--) {
        item x = g->pool.at[between(g, 0, g->pool.count - 1)];
        if ((x.node = rearranged(g, x.node, dims))) return converted(x, type);
    }
    if (!dims.count || !one_in(g, 4)) return new_leaf(g, type, dims);
    atr_dims axes = some_axes(g, dims.count);
    item leaf = new_leaf(g, type, atri_dims_pick(&dims, &axes));
    return (item){atr_broadcast(leaf.node, dims, axes), leaf.bound};
}

atr_value indices_of(generator *g, atr_type type, atr_dims dims, int64_t limit) {
    atr_value x = value_of(g, type, dims).node;
    if (one_in(g, 3)) return x;
    x = atr_rem(atr_abs(atr_mul(x, atri_splat(x, 13))), atri_splat(x, (double)limit + 2));
    return atr_sub(x, atri_splat(x, 1));
}

/* x, cut or padded to any other shape, and small. */
static atr_value fitted(generator *g, item x, const atri_shape *shape) {
    atr_value y = rearranged(g, x.node, shape->dims);
    if (!y) {
        int64_t have = x.node->shape->elements;
        y = atr_pad(atr_reshape(x.node, ATR_DIMS(have)), atr_scalar(g->graph, atri_type(x.node), 1), ATR_DIMS(0),
                    ATR_DIMS(shape->elements - have), ATR_NO_DIMS);
        y = atr_reshape(y, shape->dims);
    }
    return within(converted((item){y, x.bound}, shape->type), SMALL).node;
}

static void add_ops(generator *g, int64_t count);

enum { MOST_STATE = 4 };

static void add_parameters(atr_graph *graph, atr_values like, atr_value *parameters) {
    for (int i = 0; i < like.count; i++)
        parameters[i] = atr_parameter(graph, atri_type(like.at[i]), like.at[i]->shape->dims);
}

/* Takes and returns values like `state`. The first is a counter, which goes up by one. */
static atr_graph *random_body(const generator *outer, atr_values state) {
    generator g = *outer;
    g.graph = new_graph();
    g.depth++;
    memset(&g.pool, 0, sizeof g.pool);
    atr_value values[MOST_STATE] = {0};
    add_parameters(g.graph, state, values);
    for (int i = 0; i < state.count; i++) keep(&g, values[i], SMALL);
    add_ops(&g, between(&g, 0, 4));
    values[0] = atr_add(values[0], atr_scalar(g.graph, ATR_S32, 1));
    for (int i = 1; i < state.count; i++) {
        if (one_in(&g, 4)) continue;
        item next = one_in(&g, 3) ? value_of(&g, atri_type(values[i]), values[i]->shape->dims) : any_item(&g);
        atr_value before = values[i], starts[ATR_MAX_RANK];
        values[i] = fitted(&g, next, before->shape);
        if (!one_in(&g, 3) || !before->shape->elements) continue;
        atr_dims part = before->shape->dims; /* only a part changes, as in a scan */
        for (int k = 0; k < part.count; k++) {
            part.at[k] = between(&g, 1, part.at[k]);
            starts[k] = values[0];
        }
        atr_values at = {part.count, starts};
        values[i] = atr_dynamic_update_slice(before, atr_dynamic_slice(values[i], at, part), at);
    }
    atr_return(g.graph, (atr_values){state.count, values});
    return g.graph;
}

static atr_value random_while(generator *g, atr_values state) {
    atr_graph *condition = new_graph();
    atr_value parameters[MOST_STATE] = {0};
    add_parameters(condition, state, parameters);
    atr_value rounds = atr_scalar(condition, ATR_S32, (double)between(g, 0, 4));
    atr_return(condition, ATR_VALUES(atr_compare(parameters[0], ATR_LT, rounds)));
    return atr_while(state, condition, random_body(g, state));
}

static atr_value random_conditional(generator *g, atr_values state) {
    bool is_pred = one_in(g, 2);
    int count = is_pred ? 2 : (int)between(g, 1, 3);
    const atr_graph *branches[3];
    for (int i = 0; i < count; i++) branches[i] = random_body(g, state);
    atr_value selector = is_pred ? value_of(g, ATR_PRED, ATR_NO_DIMS).node : indices_of(g, ATR_S32, ATR_NO_DIMS, count);
    return atr_conditional(selector, state, count, branches);
}

static void make_control(generator *g, item x) {
    if (g->depth > 1) return;
    atr_value counter = one_in(g, 2) ? atr_scalar(g->graph, ATR_S32, 0) : value_of(g, ATR_S32, ATR_NO_DIMS).node;
    atr_value values[MOST_STATE] = {atr_rem(counter, atri_splat(counter, 3)), within(x, SMALL).node};
    atr_values state = {(int)between(g, 2, MOST_STATE), values};
    for (int i = 2; i < state.count; i++) values[i] = within(any_item(g), SMALL).node;
    atr_value tuple = NULL;
    switch (between(g, 0, 5)) {
    case 0: tuple = atr_call(random_body(g, state), state); break;
    case 1:
        tuple = atr_tuple(g->graph,
                          ATR_VALUES(atr_tuple(g->graph, ATR_VALUES(counter, x.node)), atr_tuple(g->graph, state)));
        tuple = atr_tuple_element(atr_optimization_barrier(tuple), 1);
        break;
    case 2:
    case 3: tuple = random_conditional(g, state); break;
    default: tuple = random_while(g, state);
    }
    for (int i = 0; i < state.count; i++)
        if (i == 1 || one_in(g, 2)) keep(g, atr_tuple_element(tuple, i), SMALL);
}

static void add_ops(generator *g, int64_t count) {
    static const struct {
        maker *make;
        int weights[2]; /* in a hundred: for any graph, and for a network */
    } makers[] = {{make_elementwise, {26, 20}}, {make_movement, {32, 12}}, {make_reduce, {10, 8}},
                  {make_window, {6, 8}},        {make_gather, {5, 1}},     {make_scatter, {4, 1}},
                  {make_sort, {2, 0}},          {make_dot, {3, 6}},        {make_layer, {2, 24}},
                  {make_convolution, {2, 8}},   {make_norm, {3, 10}},      {make_control, {5, 2}}};
    while (count--) {
        int which = 0;
        int64_t draw = between(g, 0, 99);
        while ((draw -= makers[which].weights[g->network]) >= 0) which++;
        makers[which].make(g, any_item(g));
    }
}

static atr_dims image_dims(generator *g) {
    atr_dims dims = ATR_DIMS(between(g, 1, 5));
    for (int64_t axes = one_in(g, 4) ? between(g, 1, 3) : 2; axes; axes--) atri_dims_push(&dims, between(g, 3, 20));
    atri_dims_push(&dims, ONE_OF(g, int64_t, 1, 3, 4, 8, 12, 16, 20, 32, 48));
    return dims;
}

static atr_dims first_dims(generator *g, bool large) {
    for (;;) {
        atr_dims dims = {0};
        for (int64_t rank = one_in(g, 20) ? between(g, 0, 5) : between(g, 1, 4); rank; rank--)
            atri_dims_push(&dims, any_size(g));
        if (g->network) dims = image_dims(g);
        if (large && dims.count) {
            int64_t others = max64(atri_dims_product(&dims), 1);
            dims.at[between(g, 0, dims.count - 1)] *= max64(between(g, 20000, 100000) / others, 1);
        }
        if (fits(g, dims)) return dims;
    }
}

/* Every value that nothing reads, so that no op is dead, and a few others. */
static void choose_results(generator *g) {
    atri_nodes results = {0};
    atri_map read = {0};
    for (int i = g->pool.count - 1; i >= 0; i--) {
        atr_value node = g->pool.at[i].node;
        if (atri_map_get(&read, node) && !one_in(g, 10)) continue;
        ATRI_PUSH(&test_arena, results, node);
        if (one_in(g, 20)) ATRI_PUSH(&test_arena, results, atr_tuple(g->graph, ATR_VALUES(node, any_item(g).node)));
        atri_nodes below = atri_postorder(&test_arena, ATR_VALUES(node));
        ATRI_EACH (other, below) atri_map_put(&test_arena, &read, *other, *other);
    }
    atr_return(g->graph, atri_values(results));
}

static void generate(void *context) {
    generator *g = context;
    g->network = one_in(g, 5);
    bool large = !g->network && one_in(g, 10);
    g->most_elements = large ? 200000 : g->network ? 40000 : 6000;
    g->usual_type = one_in(g, 2) ? ATR_F32 : any_type(g, g->network ? ATRI_FLOAT : ATRI_ANY);
    atr_dims dims = first_dims(g, large);
    keep(g, atr_parameter(g->graph, g->usual_type, dims), SMALL);
    add_ops(g, between(g, 2, large || g->network ? 7 : 12));
    choose_results(g);
}

atr_graph *random_graph(uint64_t seed, bool approximate) {
    generator g = {.random = &seed, .graph = new_graph(), .approximate = approximate};
    atr_error error;
    ck_assert_msg(!atri_try(generate, &g, &error), "the generator failed: %s", error.message);
    return g.graph;
}
