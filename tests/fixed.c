/* Fixed arguments and constants: what is prepared, when, and what a run then needs. */
#include "runtime/program.h"
#include "tests/support/harness.h"

#include <string.h>

/* A convolution and a batch norm, whose weights are arguments 1 to 3. */
static atr_value normalized(atr_value x, atr_value w, atr_value mean, atr_value variance) {
    atr_value y = atr_conv(x, w, ATR_CONV(.padding = ATR_SAME));
    return atr_relu(atr_mul(atr_sub(y, mean), atr_rsqrt(atr_exp(variance))));
}

enum { FEATURES = 48 };

static atr_graph *layer(void) {
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_F32, ATR_DIMS(1, 20, 20, FEATURES));
    atr_value w = atr_parameter(graph, ATR_F32, ATR_DIMS(3, 3, FEATURES, FEATURES));
    atr_value mean = atr_parameter(graph, ATR_F32, ATR_DIMS(FEATURES));
    atr_return(graph, ATR_VALUES(normalized(x, w, mean, atr_parameter(graph, ATR_F32, ATR_DIMS(FEATURES)))));
    return graph;
}

#define WEIGHTS .fixed = (const int[]){1, 2, 3}, .fixed_count = 3

/* The part of a schedule that every run does. */
static const char *run_of(const atr_graph *graph, const atr_options *options) {
    const char *text = print(graph, ATR_SCHEDULE, options), *end = strstr(text, "\npreparation");
    ck_assert_msg(end, "nothing is prepared in %s", text);
    return atri_format(&test_arena, "%.*s", (int)(end - text), text);
}

static const char *const strategies[] = {"direct", "im2col", "sliding", "planes", "winograd"};

START_TEST(a_run_reads_no_fixed_argument_and_repeats_no_work_on_one) {
    const char *steps = run_of(layer(), ATR_OPTIONS(WEIGHTS, .strategy = strategies[_i]));
    static const char *const absent[] = {"argument1", "argument2", "argument3", "rsqrt", "the filter's transform"};
    for (int i = 0; i < ATRI_LENGTH(absent); i++)
        ck_assert_msg(!strstr(steps, absent[i]), "%s in %s", absent[i], steps);
}
END_TEST

START_TEST(a_product_of_fixed_arguments_takes_no_epilogue_that_varies) {
    atr_graph *graph = parse("e { x = f32[64,64] parameter(0) a = f32[64,64] parameter(1) b = f32[64,64] parameter(2)\n"
                             "d = f32[64,64] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
                             "y = f32[64,64] add(d, x) }");
    const char *steps = run_of(graph, ATR_OPTIONS(.fixed = (const int[]){1, 2}, .fixed_count = 2));
    ck_assert_msg(!strstr(steps, "dot"), "%s", steps);
}
END_TEST

START_TEST(each_handle_keeps_its_own_values) {
    atr_graph *graph = layer();
    const atr_program *program =
        compile(graph, _i < ATRI_LENGTH(strategies) ? ATR_OPTIONS(WEIGHTS, .strategy = strategies[_i])
                                                    : ATR_OPTIONS(WEIGHTS, .engine = ATR_INTERP));
    ck_assert(!atr_is_fixed(program, 0) && atr_is_fixed(program, 3) && !atr_is_fixed(program, 4));
    tensors arguments[] = {random_arguments(program, 1), random_arguments(program, 2)}, expected[2];
    const atr_prepared *handles[2];
    for (int i = 0; i < 2; i++) {
        expected[i] = run(program, arguments[i]);
        assert_close("prepared by the run", expected[i], evaluate(graph, arguments[i]), 1);
        handles[i] = prepare(program, arguments[i]);
        for (int k = 1; k < 4; k++) memset(arguments[i].at[k], 0xff, arguments[i].shapes[k].bytes);
    }
    for (int i = 0; i < 2; i++)
        assert_same_bits("prepared before", run_once(program, arguments[i], ATR_RUN(.prepared = handles[i])),
                         expected[i]);
    ck_assert_uint_ge(atr_workspace_size(program, NULL),
                      atr_workspace_size(program, ATR_RUN(.prepared = handles[0])) + atr_prepared_size(program) / 2);
}
END_TEST

START_TEST(a_call_needs_only_the_buffers_that_it_uses) {
    const atr_program *program = compile(layer(), ATR_OPTIONS(WEIGHTS));
    tensors arguments = random_arguments(program, 1), results = run(program, arguments);
    atr_error error;
    ck_assert(!atr_prepare(program, (const void *[]){arguments.at[0], arguments.at[1], NULL, NULL}, NULL, &error));
    ASSERT_CONTAINS(error.message, "argument 2 is NULL");
    const void *x[] = {arguments.at[0], NULL, NULL, NULL};
    arguments.at[0] = NULL;
    const atr_run_options *options = ATR_RUN(.prepared = prepare(program, arguments));
    void *workspace = atri_alloc(&test_arena, atr_workspace_size(program, NULL), 1);
    ck_assert_int_eq(atr_run(program, x, results.at, workspace, options, &error), ATR_OK);
    ck_assert_int_eq(atr_run(program, x, results.at, workspace, NULL, &error), ATR_INVALID);
    ASSERT_CONTAINS(error.message, "argument 1 is NULL");
    ck_assert_int_eq(atr_run(compile(layer(), ATR_OPTIONS(WEIGHTS)), x, results.at, workspace, options, &error),
                     ATR_INVALID);
    ASSERT_CONTAINS(error.message, "another program");
}
END_TEST

START_TEST(wrong_options_are_refused) {
    const struct {
        const atr_options *options;
        const char *message;
    } cases[] = {
        {ATR_OPTIONS(.fixed_count = 1), "fixed_count is 1"},
        {ATR_OPTIONS(.fixed = (const int[]){4}, .fixed_count = 1), "there is no parameter 4: the graph has 4"},
        {ATR_OPTIONS(.fixed = (const int[]){0}, .fixed_count = 1, .pairs = &(atr_pair){0, 0}, .pair_count = 1),
         "parameter 0 is fixed"},
    };
    for (int i = 0; i < ATRI_LENGTH(cases); i++) {
        atr_error error;
        ck_assert(!atr_compile(layer(), cases[i].options, &error));
        ASSERT_CONTAINS(error.message, cases[i].message);
    }
}
END_TEST

START_TEST(the_cache_tells_fixed_arguments_apart) {
    const char *folder = temporary_folder();
    for (int hit = 0; hit < 2; hit++) {
        ck_assert(!atr_is_fixed(compile(layer(), ATR_OPTIONS(.cache = folder)), 1));
        const atr_program *program = compile(layer(), ATR_OPTIONS(WEIGHTS, .cache = folder));
        ck_assert(atr_is_fixed(program, 1));
        assert_matches_evaluator("from the cache", layer(), program);
    }
}
END_TEST

START_TEST(a_program_keeps_only_the_prepared_form_of_its_constants) {
    atr_graph *whole = layer(), *graph = new_graph();
    tensors given = random_arguments(compile(whole, ATR_OPTIONS(.engine = ATR_INTERP)), 1);
    atr_value values[4] = {atr_parameter(graph, ATR_F32, given.shapes[0].dims)};
    for (int i = 1; i < 4; i++) values[i] = atr_constant(graph, ATR_F32, given.shapes[i].dims, given.at[i]);
    atr_return(graph, ATR_VALUES(atr_call(whole, (atr_values){4, values})));
    const atr_program *program = compile(graph, ATR_OPTIONS(.strategy = "direct"));
    ck_assert_uint_eq(atr_prepared_size(program), 0);
    ck_assert_int_lt(program->plan->bytes, (int64_t)given.shapes[1].bytes * 3 / 2);
    assert_matches_evaluator("constants", graph, program);
}
END_TEST

static const char control_flow[] = "step {\n"
                                   "  s = (s32[], f32[8,40], f32[40,40]) parameter(0)\n"
                                   "  i = s32[] get-tuple-element(s), index=0\n"
                                   "  x = f32[8,40] get-tuple-element(s), index=1\n"
                                   "  w = f32[40,40] get-tuple-element(s), index=2\n"
                                   "  one = s32[] constant(1)\n"
                                   "  next = s32[] add(i, one)\n"
                                   "  t = f32[40,40] tanh(w)\n"
                                   "  y = f32[8,40] dot(x, t), lhs_contracting_dims={1}, rhs_contracting_dims={1}\n"
                                   "  ROOT r = (s32[], f32[8,40], f32[40,40]) tuple(next, y, w)\n"
                                   "}\n"
                                   "more {\n"
                                   "  s = (s32[], f32[8,40], f32[40,40]) parameter(0)\n"
                                   "  i = s32[] get-tuple-element(s), index=0\n"
                                   "  three = s32[] constant(3)\n"
                                   "  ROOT r = pred[] compare(i, three), direction=LT\n"
                                   "}\n"
                                   "ENTRY main {\n"
                                   "  both = (f32[8,40], f32[40,40]) parameter(0)\n"
                                   "  x = f32[8,40] get-tuple-element(both), index=0\n"
                                   "  w = f32[40,40] get-tuple-element(both), index=1\n"
                                   "  zero = s32[] constant(0)\n"
                                   "  s = (s32[], f32[8,40], f32[40,40]) tuple(zero, x, w)\n"
                                   "  end = (s32[], f32[8,40], f32[40,40]) while(s), condition=more, body=step\n"
                                   "  ROOT y = f32[8,40] get-tuple-element(end), index=1\n"
                                   "}\n";

START_TEST(work_on_a_fixed_item_of_a_tuple_leaves_a_loop) {
    atr_graph *graph = parse(control_flow);
    const atr_options *options = ATR_OPTIONS(.fixed = (const int[]){1, 0}, .fixed_count = 1 + _i);
    ck_assert(!strstr(run_of(graph, options), _i ? "dot" : "tanh"));
    assert_matches_evaluator("a loop", graph, compile(graph, options));
}
END_TEST

START_TEST(work_on_a_constant_leaves_a_branch) {
    static float filter[3 * 3 * FEATURES * FEATURES];
    for (int i = 0; i < ATRI_LENGTH(filter); i++) filter[i] = (float)(i % 13) / 13;
    atr_graph *branches[] = {new_graph(), new_graph()}, *graph = new_graph();
    atr_dims dims = ATR_DIMS(1, 9, 9, FEATURES);
    atr_value w = atr_tanh(atr_constant(branches[0], ATR_F32, ATR_DIMS(3, 3, FEATURES, FEATURES), filter));
    atr_return(branches[0],
               ATR_VALUES(atr_conv(atr_parameter(branches[0], ATR_F32, dims), w, ATR_CONV(.padding = ATR_SAME))));
    atr_return(branches[1], ATR_VALUES(atr_neg(atr_parameter(branches[1], ATR_F32, dims))));
    atr_value which = atr_parameter(graph, ATR_PRED, ATR_NO_DIMS), x = atr_parameter(graph, ATR_F32, dims);
    atr_return(graph, ATR_VALUES(atr_conditional(which, ATR_VALUES(x), 2, (const atr_graph *const *)branches)));
    ck_assert(!strstr(run_of(graph, NULL), "tanh"));
    const atr_program *program = compile(graph, NULL);
    tensors arguments = random_arguments(program, 1);
    *(bool *)arguments.at[0] = _i;
    assert_close("a branch", run(program, arguments), evaluate(graph, arguments), 1);
}
END_TEST

static void add(TCase *tests) {
    tcase_add_loop_test(tests, a_run_reads_no_fixed_argument_and_repeats_no_work_on_one, 0, ATRI_LENGTH(strategies));
    tcase_add_test(tests, a_product_of_fixed_arguments_takes_no_epilogue_that_varies);
    tcase_add_loop_test(tests, each_handle_keeps_its_own_values, 0, ATRI_LENGTH(strategies) + 1);
    tcase_add_test(tests, a_call_needs_only_the_buffers_that_it_uses);
    tcase_add_test(tests, wrong_options_are_refused);
    tcase_add_test(tests, the_cache_tells_fixed_arguments_apart);
    tcase_add_test(tests, a_program_keeps_only_the_prepared_form_of_its_constants);
    tcase_add_loop_test(tests, work_on_a_fixed_item_of_a_tuple_leaves_a_loop, 0, 2);
    tcase_add_loop_test(tests, work_on_a_constant_leaves_a_branch, 0, 2);
}

int main(void) { return run_suite("fixed", add); }
