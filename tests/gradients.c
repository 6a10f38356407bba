/* The gradient checker on every rule, and on the six frontend ops, to second order. */
#include "tests/support/harness.h"

#include <math.h>
#include <string.h>

/* ---- Bodies for the rules ---- */

static atr_value at_least(atr_value a, atr_value b) { return atr_compare(a, ATR_GE, b); }
static atr_value log_add_exp(atr_value a, atr_value b) { return atr_log(atr_add(atr_exp(a), atr_exp(b))); }
static atr_value second(atr_value a, atr_value b) { return (void)a, b; }

static atr_graph *of_scalars(atr_type type, int count, atr_value *p) {
    atr_graph *graph = new_graph();
    for (int i = 0; i < count; i++) p[i] = atr_parameter(graph, type, ATR_NO_DIMS);
    return graph;
}

static const atr_graph *returning(atr_graph *graph, atr_values results) {
    atr_return(graph, results);
    return graph;
}

static const atr_graph *by_first(atr_type type) {
    atr_value p[4];
    atr_graph *graph = of_scalars(type, 4, p);
    return returning(graph, ATR_VALUES(atr_compare(p[0], ATR_LT, p[1])));
}

static const atr_graph *keyed_max(atr_type type) {
    atr_value p[4];
    atr_graph *graph = of_scalars(type, 4, p);
    return returning(graph, ATR_VALUES(atr_max(p[0], p[2]), atr_select(at_least(p[0], p[2]), p[1], p[3])));
}

/* What the control ops hand round. */
typedef struct state {
    atr_graph *graph;
    atr_value x, y, i, zero, next;
} state;

static state new_state(atr_type type) {
    state s = {new_graph()};
    s.x = atr_parameter(s.graph, type, ATR_DIMS(3, 4));
    s.y = atr_parameter(s.graph, type, ATR_DIMS(3, 4));
    s.i = atr_parameter(s.graph, ATR_S32, ATR_NO_DIMS);
    s.zero = atr_scalar(s.graph, ATR_S32, 0);
    s.next = atr_add(s.i, atr_scalar(s.graph, ATR_S32, 1));
    return s;
}

static const atr_graph *below(atr_type type, int limit) {
    state s = new_state(type);
    return returning(s.graph, ATR_VALUES(atr_compare(s.i, ATR_LT, atr_scalar(s.graph, ATR_S32, limit))));
}

static const atr_graph *turn(atr_type type) {
    state s = new_state(type);
    return returning(s.graph, ATR_VALUES(atr_sin(atr_add(atr_mul(s.x, s.y), atr_convert(s.i, type))), s.y, s.next));
}

static const atr_graph *swap(atr_type type) {
    state s = new_state(type);
    return returning(s.graph, ATR_VALUES(s.y, atr_cos(s.x), s.next));
}

static const atr_graph *scan_rows(atr_type type) {
    state s = new_state(type);
    atr_value row = atr_tanh(atr_dynamic_slice(s.y, ATR_VALUES(s.i, s.zero), ATR_DIMS(1, 4)));
    return returning(s.graph, ATR_VALUES(atr_dynamic_update_slice(s.x, row, ATR_VALUES(s.next, s.zero)), s.y, s.next));
}

static const atr_graph *inner_loop(atr_type type) {
    state s = new_state(type);
    atr_value last = atr_while(ATR_VALUES(s.x, s.y, s.zero), below(type, 2), turn(type));
    return returning(s.graph, ATR_VALUES(s.y, atr_tuple_element(last, 0), s.next));
}

static atr_value product(atr_value tuple) { return atr_mul(atr_tuple_element(tuple, 0), atr_tuple_element(tuple, 1)); }

static atr_value reduce(atr_value x, atr_value init, atr_dims axes, const atr_graph *combine) {
    return atr_reduce(ATR_VALUES(x), ATR_VALUES(init), axes, combine);
}

static atr_value slide(atr_value x, atr_value init, const atr_window *window, const atr_graph *combine) {
    return atr_reduce_window(ATR_VALUES(x), ATR_VALUES(init), window, combine);
}

/* ---- The rules ---- */

#define RULE(...) #__VA_ARGS__,
static const char *const rules[] = {
#include "tests/gradients/rules.def"
};
#undef RULE

#define K(value) atr_scalar(graph, type, value)
#define I(value) atr_scalar(graph, ATR_S32, value)
#define P(...) atr_parameter(graph, type, ATR_DIMS(__VA_ARGS__))
#define INDICES(...) atr_constant(graph, ATR_S32, ATR_DIMS(ATR_COUNT(int32_t, __VA_ARGS__)), (int32_t[]){__VA_ARGS__})
#define BODY(op) binary_body(type, op)

static const atr_graph *rule_graph(int index, atr_type type) {
    atr_graph *graph = new_graph();
    atr_value a = P(3, 4), b = P(3, 4), c = P(3, 4), s = atr_parameter(graph, type, ATR_NO_DIMS);
    const atr_indexing *rows = ATR_INDEXING(ATR_DIMS(1), ATR_DIMS(0), ATR_DIMS(0), .index_vector_dim = 1);
#define RULE(...)                                                                                                      \
    if (!index--) return returning(graph, ATR_VALUES(__VA_ARGS__));
#include "tests/gradients/rules.def"
    return NULL;
}

/* The graph with its gradients by all its parameters, which are floats. */
static const atr_graph *derived(const atr_graph *graph) {
    int wrt[] = {0, 1, 2, 3, 4, 5}, count = atr_argument_count(compile(graph, ATR_OPTIONS(.engine = ATR_INTERP)));
    atr_error error;
    atr_graph *result = atr_grad(graph, 0, count, wrt, &error);
    ck_assert_msg(result, "%s", error.message);
    const char *text = print(result, ATR_PARSED, NULL); /* it is an ordinary graph, so it reads back */
    atr_graph_free(result);
    return parse(text);
}

static void assert_holds(const char *what, const atr_graph *graph, atr_engine engine, double tolerance) {
    atr_gradient_report r = {sizeof r};
    atr_error error;
    ck_assert_msg(!atr_check_gradients(graph, NULL, ATR_OPTIONS(.engine = engine), &r, &error), "%s: %s", what,
                  error.message);
    ck_assert_msg(r.error <= fmin(r.tolerance, tolerance),
                  "%s: result %d[%ld] by parameter %d[%ld] is %.10g, not %.10g", what, r.result, r.result_element,
                  r.parameter, r.parameter_element, r.analytic, r.reference);
}

/* A derived graph still returns the original result, so checking it covers both orders. */
START_TEST(rule_holds) {
    assert_holds(rules[_i], derived(rule_graph(_i, ATR_F64)), ATR_INTERP, 1e-8);
    assert_holds(rules[_i], rule_graph(_i, ATR_F16), ATR_INTERP, 4e-3);
    assert_holds(rules[_i], rule_graph(_i, ATR_F32), ATR_JIT, 1e-5);
}
END_TEST

/* ---- The frontend ops ---- */

static const struct geometry {
    int spatial;
    atr_conv_options options;
} geometries[] = {
    {1, {.padding = ATR_VALID}},
    {1, {.strides = {2}, .dilations = {2}, .padding = ATR_SAME, .channels_first = true}},
    {1, {.strides = {3}, .low = {3}, .high = {1}, .padding = ATR_EXPLICIT, .groups = 2}},
    {2, {.strides = {2, 1}, .padding = ATR_SAME}},
    {2, {.strides = {1, 2}, .dilations = {2, 1}, .padding = ATR_VALID, .channels_first = true}},
    {3, {.strides = {2, 2, 1}, .dilations = {1, 1, 2}, .padding = ATR_VALID}},
    {3, {.strides = {2, 2, 3}, .dilations = {2, 1, 1}, .padding = ATR_SAME, .channels_first = true}},
};
enum { FRONTEND_CASES = 6 * ATRI_LENGTH(geometries) };

static const atr_graph *frontend_graph(int index, atr_type type) {
    const struct geometry *g = &geometries[index / 6];
    bool depthwise = index % 6 >= 3;
    atr_conv_options options = g->options;
    options.size = sizeof options;
    if (depthwise) options.groups = 0;
    atr_dims x = {g->spatial + 2, {g->spatial == 1 ? 2 : 1, 2, 2, 2, 2}}, w = {g->spatial + 2, {2, 2, 2, 2, 2}};
    for (int i = 0; i < g->spatial; i++) x.at[1 + options.channels_first + i] = i ? 3 : 6 - g->spatial;
    if (options.groups) w.at[g->spatial] = 1;

    atr_graph *probe = new_graph(), *graph = new_graph();
    atr_value (*forward)(atr_value, atr_value, const atr_conv_options *) = depthwise ? atr_depthwise_conv : atr_conv;
    atr_dims y = atr_shape_of(forward(atr_parameter(probe, type, x), atr_parameter(probe, type, w), &options)).dims;
    atr_value a = atr_parameter(graph, type, index % 3 == 1 ? w : x), b = atr_parameter(graph, type, index % 3 ? y : w);
    switch (index % 6) {
    case 1: return returning(graph, ATR_VALUES(atr_conv_backprop_input(a, b, x, &options)));
    case 2: return returning(graph, ATR_VALUES(atr_conv_backprop_filter(a, b, w, &options)));
    case 4: return returning(graph, ATR_VALUES(atr_depthwise_conv_backprop_input(a, b, x, &options)));
    case 5: return returning(graph, ATR_VALUES(atr_depthwise_conv_backprop_filter(a, b, w, &options)));
    default: return returning(graph, ATR_VALUES(forward(a, b, &options)));
    }
}

START_TEST(frontend_op_holds) {
    static const struct {
        atr_type type;
        double tolerance;
    } types[] = {{ATR_F64, 1e-8}, {ATR_F32, 5e-3}, {ATR_F16, 1e-3}, {ATR_BF16, 8e-3}};
    for (int i = 0; i < ATRI_LENGTH(types); i++) {
        const atr_graph *graph = derived(frontend_graph(_i, types[i].type));
        ck_assert_ptr_null(strstr(print(graph, ATR_PARSED, NULL), "convolution")); /* the six are closed */
        assert_holds(atr_type_name(types[i].type), graph, ATR_INTERP, types[i].tolerance);
    }
    assert_holds("compiled", frontend_graph(_i, ATR_F32), ATR_JIT, 1e-5);
}
END_TEST

static void add(TCase *tests) {
    tcase_add_loop_test(tests, rule_holds, 0, ATRI_LENGTH(rules));
    tcase_add_loop_test(tests, frontend_op_holds, 0, FRONTEND_CASES);
}

int main(void) { return run_suite("gradients", add); }
