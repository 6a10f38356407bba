/* A norm and an activation between two layers, applied by the second as it loads its input. */
#include "ir/graph.h"
#include "tests/support/harness.h"

#include <string.h>

static atr_value hard_swish(atr_value x) {
    atr_value three = atr_scalar(x->graph, atri_type(x), 3);
    return atr_mul(x, atr_min(atr_relu(atr_add(x, three)), atr_add(three, three)));
}

static atr_value swish(atr_value x) { return atr_mul(x, atr_logistic(x)); }

static const struct second_layer {
    int64_t channels, out, groups, kernel, stride, dilation;
    atr_value (*activation)(atr_value);
    atr_type type;
    bool filter_is_oihw, is_unpadded;
} layers[] = {
    {40, 24, 1, 1, 1, 1, atr_relu, ATR_F32},
    {32, 32, 32, 3, 1, 1, swish, ATR_F32},
    {35, 70, 1, 1, 1, 1, swish, ATR_F32, true},
    {200, 17, 1, 1, 1, 1, hard_swish, ATR_F32},
    {37, 37, 37, 3, 1, 1, atr_relu, ATR_F32},
    {32, 32, 32, 5, 2, 1, hard_swish, ATR_F32},
    {24, 48, 24, 3, 1, 2, atr_relu, ATR_F64},
    {64, 64, 64, 3, 2, 1, atr_relu, ATR_BF16},
    {66, 20, 1, 1, 1, 1, atr_relu, ATR_BF16},
    {40, 40, 40, 3, 2, 1, atr_relu, ATR_F32, .is_unpadded = true}, /* a band runs on into the next image */
    {512, 512, 512, 5, 1, 1, atr_relu, ATR_F32},                   /* the ring spreads its pixels, for any vector */
};

/* The second layer and its filter gradient. The norm moves zero, so it must not be applied to the padding. */
static atr_graph *after_a_norm(int number, int64_t batch, bool returns_activation) {
    const struct second_layer *l = &layers[number];
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, l->type, ATR_DIMS(batch, 21, 18, l->channels));
    atr_value mean = atr_parameter(graph, l->type, ATR_DIMS(l->channels));
    atr_value scale = atr_parameter(graph, l->type, ATR_DIMS(l->channels));
    atr_value a = l->activation(atr_add(atr_mul(atr_sub(x, mean), scale), mean));
    atr_value w = l->filter_is_oihw
                      ? atr_parameter(graph, l->type, ATR_DIMS(l->out, l->channels / l->groups, l->kernel, l->kernel))
                      : atr_parameter(graph, l->type, ATR_DIMS(l->kernel, l->kernel, l->channels / l->groups, l->out));
    atr_value y = atr_conv(a, l->filter_is_oihw ? atr_transpose(w, ATR_DIMS(2, 3, 1, 0)) : w,
                           ATR_CONV(.strides = {l->stride, l->stride}, .dilations = {l->dilation, l->dilation},
                                    .padding = l->is_unpadded ? ATR_VALID : ATR_SAME, .groups = l->groups));
    atr_value dw;
    atr_gradients(y, atr_parameter(graph, l->type, y->shape->dims), ATR_VALUES(w), &dw);
    atr_return(graph, returns_activation ? ATR_VALUES(y, dw, a) : ATR_VALUES(y, dw));
    return graph;
}

static int prologues_in(const atr_graph *graph) {
    return occurrences(print(graph, ATR_SCHEDULE, ATR_OPTIONS(.target = "x86_64", .cpu = "skylake-avx512")),
                       "with a prologue");
}

START_TEST(a_prologue_matches_the_evaluator) {
    atr_graph *graph = after_a_norm(_i, 3, false);
    const atr_program *program = compile_cramped(graph, NULL);
    for (int i = 0; i < atr_kernel_count(program); i++) {
        atr_kernel_info kernel = {sizeof kernel};
        ck_assert_int_eq(atr_kernel(program, i, &kernel, NULL), ATR_OK);
        ck_assert_msg(!strstr(kernel.ops, "subtract"), "the norm is in %s", kernel.ops);
    }
    assert_matches_evaluator("prologue", graph, program);
}
END_TEST

/* Its tensors are far larger than the caches, so with AVX2 a block is a whole line. */
START_TEST(a_depthwise_prologue_matches_the_evaluator_on_a_large_batch) {
    atr_graph *graph = after_a_norm(1, 48, false);
    assert_matches_evaluator("prologue", graph, compile_cramped(graph, NULL));
}
END_TEST

START_TEST(a_large_activation_is_never_stored) { ck_assert_int_eq(prologues_in(after_a_norm(_i, 128, false)), 2); }
END_TEST

START_TEST(one_that_is_stored_anyway_or_small_is_computed_once) {
    ck_assert_int_eq(prologues_in(after_a_norm(0, 128, true)), 0);
    ck_assert_int_eq(prologues_in(after_a_norm(0, 1, false)), 0);
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_add_test(tests, a_depthwise_prologue_matches_the_evaluator_on_a_large_batch);
    tcase_add_loop_test(tests, a_prologue_matches_the_evaluator, 0, ATRI_LENGTH(layers));
    tcase_add_loop_test(tests, a_large_activation_is_never_stored, 0, ATRI_LENGTH(layers));
    tcase_add_test(tests, one_that_is_stored_anyway_or_small_is_computed_once);
}

int main(void) { return run_suite("prologues", add_tests); }
