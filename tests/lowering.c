/* The frontend ops against values that do not come from the evaluator, and their lowering against the evaluator. */
#include "tests/support/harness.h"

#include "ir/build/build.h"

#include <string.h>

typedef struct family {
    atr_value (*forward)(atr_value x, atr_value w, const atr_conv_options *options);
    atr_value (*input)(atr_value w, atr_value dy, atr_dims x_dims, const atr_conv_options *options);
    atr_value (*filter)(atr_value x, atr_value dy, atr_dims w_dims, const atr_conv_options *options);
} family;

static const family dense = {atr_conv, atr_conv_backprop_input, atr_conv_backprop_filter};
static const family depthwise = {atr_depthwise_conv, atr_depthwise_conv_backprop_input,
                                 atr_depthwise_conv_backprop_filter};

typedef struct layer {
    const family *ops;
    atr_dims x, w;
    atr_conv_options options;
} layer;
#define OPTIONS(...) {.size = sizeof(atr_conv_options), __VA_ARGS__}

typedef struct passes {
    atr_value y, dx, dw;
} passes;

/* dy becomes the next parameter. */
static passes three_passes(const family *ops, atr_value x, atr_value w, const atr_conv_options *options) {
    atr_value y = ops->forward(x, w, options);
    atr_value dy = atr_parameter(x->graph, atri_type(x), atr_shape_of(y).dims);
    return (passes){y, ops->input(w, dy, x->shape->dims, options), ops->filter(x, dy, w->shape->dims, options)};
}

/* (x, w, dy) gives (y, dx, dw). */
static atr_graph *layer_graph(const layer *l, atr_type type) {
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, type, l->x), w = atr_parameter(graph, type, l->w);
    passes p = three_passes(l->ops, x, w, &l->options);
    atr_return(graph, ATR_VALUES(p.y, p.dx, p.dw));
    return graph;
}

static const atr_options engines[] = {
    {.size = sizeof(atr_options), .engine = ATR_INTERP},
    {.size = sizeof(atr_options), .engine = ATR_JIT, .exact = true},
    {.size = sizeof(atr_options), .engine = ATR_JIT, .exact = true, .no_optimize = true},
};
enum { ENGINES = ATRI_LENGTH(engines) };

/* ---- TensorFlow's nine ops, with 1, 2, 3... in x, in w and in dy ---- */

static const struct {
    layer layer;
    float results[3][36];
} literals[] = {
    {{&dense, {4, {1, 2, 3, 3}}, {4, {2, 2, 3, 3}}, OPTIONS(.strides = {1, 1}, .padding = ATR_VALID)},
     {{2271, 2367, 2463, 2901, 3033, 3165},
      {14, 32, 50, 100, 163, 226, 167, 212, 257, 122, 140, 158, 478, 541, 604, 437, 482, 527},
      {17, 22, 27,  22, 29, 36,  27, 36, 45,  32, 43,  54,  37, 50,  63,  42, 57,  72,
       62, 85, 108, 67, 92, 117, 72, 99, 126, 77, 106, 135, 82, 113, 144, 87, 120, 153}}},
    {{&dense, {4, {1, 3, 4, 1}}, {4, {2, 3, 1, 2}}, OPTIONS(.strides = {2, 2}, .padding = ATR_SAME)},
     {{188, 212, 136, 158, 94, 124, 47, 70},
      {5, 11, 28, 25, 23, 29, 88, 67, 17, 39, 84, 53},
      {132, 156, 148, 176, 58, 72, 26, 38, 30, 44, 7, 14}}},
    {{&dense, {5, {1, 2, 3, 2, 2}}, {5, {1, 2, 2, 2, 2}}, OPTIONS(.strides = {1, 2, 1}, .padding = ATR_VALID)},
     {{372, 408, 1140, 1272},
      {5, 11, 17, 23, 29, 35, 41, 47, 0, 0, 0, 0, 11, 25, 39, 53, 67, 81, 95, 109, 0, 0, 0, 0},
      {40, 54, 44, 60, 48, 66, 52, 72, 56, 78, 60, 84, 64, 90, 68, 96}}},
    {{&dense, {5, {1, 2, 2, 3, 1}}, {5, {2, 2, 2, 1, 1}}, OPTIONS(.strides = {1, 2, 2}, .padding = ATR_SAME)},
     {{278, 150, 97, 45}, {1, 2, 2, 3, 4, 6, 8, 12, 14, 16, 20, 26}, {64, 26, 94, 38, 25, 8, 34, 11}}},
    {{&depthwise, {4, {1, 2, 3, 2}}, {4, {2, 2, 2, 2}}, OPTIONS(.strides = {1, 1}, .padding = ATR_VALID)},
     {{196, 216, 272, 296, 252, 280, 344, 376},
      {5, 25, 34, 106, 61, 113, 29, 81, 146, 282, 149, 233},
      {16, 20, 34, 40, 28, 36, 54, 64, 52, 68, 94, 112, 64, 84, 114, 136}}},
    {{&depthwise, {4, {1, 3, 3, 2}}, {4, {2, 2, 2, 1}}, OPTIONS(.strides = {2, 2}, .padding = ATR_SAME)},
     {{108, 148, 60, 84, 58, 92, 17, 36},
      {1, 4, 3, 8, 3, 8, 5, 12, 7, 16, 15, 24, 5, 12, 15, 24, 7, 16},
      {200, 256, 78, 104, 40, 64, 9, 20}}},
};

START_TEST(literal_values) {
    const atr_program *program = compile(layer_graph(&literals[_i / ENGINES].layer, ATR_F32), &engines[_i % ENGINES]);
    tensors arguments = random_arguments(program, 1);
    for (int i = 0; i < arguments.count; i++)
        for (size_t at = 0; at < arguments.shapes[i].bytes / sizeof(float); at++)
            ((float *)arguments.at[i])[at] = (float)at + 1;
    tensors results = run(program, arguments);
    for (int i = 0; i < 3; i++)
        for (size_t at = 0; at < results.shapes[i].bytes / sizeof(float); at++)
            ck_assert_float_eq(((float *)results.at[i])[at], literals[_i / ENGINES].results[i][at]);
}
END_TEST

/* ---- A dilated layer is an undilated one whose filter is stuffed with zeros ---- */

static const layer dilated[] = {
    {&dense, {3, {2, 11, 3}}, {3, {3, 3, 4}}, OPTIONS(.dilations = {3}, .padding = ATR_SAME)},
    {&dense, {4, {2, 9, 8, 4}}, {4, {3, 2, 2, 6}}, OPTIONS(.strides = {2, 3}, .dilations = {2, 2}, .groups = 2)},
    {&dense,
     {5, {1, 2, 5, 6, 7}},
     {5, {2, 2, 3, 2, 3}},
     OPTIONS(.strides = {1, 2, 1}, .dilations = {2, 3, 1}, .padding = ATR_SAME, .channels_first = 1)},
    {&depthwise,
     {4, {2, 8, 9, 3}},
     {4, {2, 3, 3, 2}},
     OPTIONS(.strides = {2, 1}, .dilations = {3, 2}, .padding = ATR_SAME)},
};

/* Takes the stuffed filter as its parameter, so that no pass can turn the zeros back into a dilation. */
static atr_graph *stuffed_graph(const layer *l, atr_dims stuffed, atr_dims steps) {
    atr_conv_options options = l->options;
    memset(options.dilations, 0, sizeof options.dilations);
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_F64, l->x), w = atr_parameter(graph, ATR_F64, stuffed);
    passes p = three_passes(l->ops, x, w, &options);
    atr_return(graph, ATR_VALUES(p.y, p.dx, atr_slice(p.dw, atri_dims_fill(steps.count, 0), stuffed, steps)));
    return graph;
}

START_TEST(dilation_is_stuffing) {
    const layer *l = &dilated[_i / ENGINES];
    const atr_program *program = compile(layer_graph(l, ATR_F64), &engines[_i % ENGINES]);
    tensors arguments = random_arguments(program, 1), results = run(program, arguments);

    atr_dims stuffed = l->w, steps = atri_dims_fill(l->w.count, 1);
    for (int axis = 0; axis < l->w.count - 2; axis++) {
        steps.at[axis] = l->options.dilations[axis];
        stuffed.at[axis] = (l->w.at[axis] - 1) * steps.at[axis] + 1;
    }
    atr_dims from = atri_dims_strides(&l->w), to = atri_dims_strides(&stuffed);
    double *filter = ATRI_NEW(&test_arena, double, atri_dims_product(&stuffed));
    for (int64_t i = 0; i < atri_dims_product(&l->w); i++) {
        int64_t at = 0;
        for (int axis = 0; axis < from.count; axis++)
            at += i / from.at[axis] % l->w.at[axis] * steps.at[axis] * to.at[axis];
        filter[at] = ((double *)arguments.at[1])[i];
    }
    program = compile(stuffed_graph(l, stuffed, steps), &engines[_i % ENGINES]);
    arguments.at[1] = filter;
    arguments.shapes[1] = atr_argument_shape(program, 1);
    assert_close("stuffed", run(program, arguments), results, 1);
}
END_TEST

/* ---- The masks are found again in lowered text, and in its derivatives ---- */

static void assert_unmasked(const atr_graph *graph) {
    const char *text = print(graph, ATR_OPTIMIZED, NULL);
    ck_assert_msg(!strstr(text, " select(") && !strstr(text, " iota("), "a mask is left in:\n%.3000s", text);
    assert_matches_evaluator(text, graph, compile(parse(text), &engines[0]));
}

/* Makes the graph return the gradients of the sum of the squares of its results. */
static const atr_graph *gradient_of_squares(atr_graph *graph) {
    atr_value sum = atr_scalar(graph, ATR_F64, 0), gradients[3];
    ATRI_EACH (result, graph->entry->root->operands)
        sum = atr_add(sum, atr_sum(atr_square(*result), atri_dims_range(0, atri_rank(*result))));
    atr_gradients(sum, NULL, graph->entry->parameters, gradients);
    atr_value root = atr_tuple(graph, (atr_values){3, gradients});
    graph->entry = atri_define(graph, graph->entry->parameters, root, NULL);
    return graph;
}

static const layer masked[] = {
    {&depthwise, {4, {2, 5, 4, 3}}, {4, {3, 2, 3, 2}}, OPTIONS(.strides = {2, 1}, .padding = ATR_SAME)},
    {&depthwise, {4, {2, 4, 5, 5}}, {4, {2, 2, 4, 1}}, OPTIONS(.dilations = {2, 1}, .channels_first = 1)},
    {&depthwise, {3, {2, 6, 1}}, {3, {3, 1, 3}}, OPTIONS(.padding = ATR_SAME)},
    {&depthwise, {3, {1, 6, 1}}, {3, {1, 1, 1}}, OPTIONS(.strides = {2})},
    {&depthwise, {5, {1, 3, 3, 3, 2}}, {5, {2, 1, 2, 2, 2}}, OPTIONS(.padding = ATR_SAME)},
};

START_TEST(masks_are_recognised) {
    static const atr_type types[] = {ATR_F16, ATR_BF16, ATR_F32, ATR_F64};
    atr_graph *lowered = NULL;
    for (int i = 0; i < ATRI_LENGTH(types); i++) {
        const atr_graph *graph = layer_graph(&masked[_i], types[i]);
        const char *text = print(graph, ATR_LOWERED, NULL);
        ASSERT_CONTAINS(text, " select(");
        lowered = parse(text);
        assert_matches_evaluator(text, graph, compile(lowered, &engines[0]));
        assert_unmasked(lowered);
    }
    for (int order = 1; order <= 2; order++) assert_unmasked(gradient_of_squares(lowered));
}
END_TEST

static void add(TCase *tests) {
    tcase_add_loop_test(tests, literal_values, 0, ATRI_LENGTH(literals) * ENGINES);
    tcase_add_loop_test(tests, dilation_is_stuffing, 0, ATRI_LENGTH(dilated) * ENGINES);
    tcase_add_loop_test(tests, masks_are_recognised, 0, ATRI_LENGTH(masked));
}

int main(void) { return run_suite("lowering", add); }
