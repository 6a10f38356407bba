/* Reduce-windows that are split by axis or made convolutions, against the evaluator. */
#include "tests/support/harness.h"

#include <math.h>
#include <string.h>

static const char *baseline_schedule(const atr_graph *graph) {
    return print(graph, ATR_SCHEDULE, ATR_OPTIONS(.cpu = BASELINE_CPU));
}

static atr_graph *pool(atr_type type, atr_dims dims, const atr_window *window, atr_value (*op)(atr_value, atr_value),
                       double init) {
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, type, dims);
    atr_return(graph, ATR_VALUES(atr_reduce_window(ATR_VALUES(x), ATR_VALUES(atr_scalar(graph, type, init)), window,
                                                   binary_body(type, op))));
    return graph;
}

/* Each has a size, a stride or a dilation of the operand, a dilation of the window and a padding, on some of 4 axes. */
START_TEST(random_windows_match_the_evaluator) {
    static const atr_type types[] = {ATR_F32, ATR_F32, ATR_F64, ATR_BF16};
    uint64_t state = 1 + (uint64_t)_i;
    atr_dims dims = random_shuffle(&state, ATR_DIMS(3, 17, 18, 21));
    atr_window window = {.size = sizeof window, .dims = {1, 1, 1, 1}};
    for (int axis = 0; axis < dims.count; axis++) {
        if (dims.at[axis] == 3 || next_random(&state) % 3 == 0) continue;
        window.dims[axis] = random_between(&state, 2, 5);
        (next_random(&state) % 3 ? window.strides : window.lhs_dilations)[axis] = random_between(&state, 1, 2);
        window.rhs_dilations[axis] = random_between(&state, 1, 2);
        window.low[axis] = random_between(&state, -1, 5);
        window.high[axis] = random_between(&state, 3, 6);
    }
    atr_type type = types[next_random(&state) % ATRI_LENGTH(types)];
    atr_graph *graph = _i % 3 ? pool(type, dims, &window, atr_add, 0) : pool(type, dims, &window, atr_max, 0.5);
    assert_matches_evaluator(print(graph, ATR_PARSED, NULL), graph, (_i % 2 ? compile : compile_wide)(graph, NULL));
}
END_TEST

/* Channels-first, so that a row's interior is a stretch with no masks. */
START_TEST(a_window_along_the_lanes_matches_the_evaluator) {
    static const struct {
        atr_type type;
        atr_value (*op)(atr_value, atr_value);
    } kinds[] = {{ATR_F32, atr_max}, {ATR_U8, atr_max}, {ATR_PRED, atr_and}, {ATR_S32, atr_add}, {ATR_S8, atr_or}};
    uint64_t state = 1 + (uint64_t)_i;
    int64_t taps = random_between(&state, 3, 9), stride = random_between(&state, 1, 2);
    atr_graph *graph =
        pool(kinds[_i % 5].type, ATR_DIMS(70, random_between(&state, 150, 200)),
             ATR_WINDOW(.dims = {taps, taps}, .strides = {1, stride}, .low = {1, random_between(&state, 1, 12)},
                        .high = {2, random_between(&state, 0, 12)}),
             kinds[_i % 5].op, kinds[_i % 5].op == atr_and);
    ASSERT_CONTAINS(baseline_schedule(graph), "unmasked from");
    ck_assert_int_eq(occurrences(baseline_schedule(graph), "reduce-window"), taps > 4 ? 2 : 1);
    assert_matches_evaluator(print(graph, ATR_PARSED, NULL), graph, (_i % 2 ? compile : compile_wide)(graph, NULL));
}
END_TEST

START_TEST(a_large_window_goes_one_axis_at_a_time) {
    const atr_window *window = ATR_WINDOW(.dims = {9, 7, 1});
    ck_assert_int_eq(
        occurrences(baseline_schedule(pool(ATR_F32, ATR_DIMS(30, 30, 16), window, atr_add, 0)), ": convolution"), 2);
    ck_assert_int_eq(occurrences(baseline_schedule(pool(ATR_F32, ATR_DIMS(30, 30, 16), window, atr_max, -INFINITY)),
                                 "reduce-window"),
                     2);
}
END_TEST

/* A convolution would start from +0, and a second pass would take the init again. */
START_TEST(a_sum_from_another_init_stays_whole) {
    atr_graph *graph = pool(ATR_F32, ATR_DIMS(30, 30, 16), ATR_WINDOW(.dims = {9, 7, 1}), atr_add, _i ? 1 : -0.0);
    ck_assert_int_eq(occurrences(baseline_schedule(graph), "reduce-window"), 1);
}
END_TEST

/* The gradient of a pool of 75 taps and a stride of 15 has 5 terms for each element. Its holes come in a pad. */
START_TEST(a_long_strided_pools_gradient_skips_its_holes) {
    atr_graph *graph = new_graph();
    atr_value zero = atr_scalar(graph, ATR_F32, 0), dy = atr_parameter(graph, ATR_F32, ATR_DIMS(40, 110));
    dy = atr_pad(dy, zero, ATR_DIMS(0, 74 - 9 * _i), ATR_DIMS(0, 74 + 20 * _i), ATR_DIMS(0, 14));
    atr_return(graph, ATR_VALUES(atr_reduce_window(ATR_VALUES(dy), ATR_VALUES(zero), ATR_WINDOW(.dims = {1, 75}),
                                                   binary_body(ATR_F32, atr_add))));
    ASSERT_CONTAINS(baseline_schedule(graph), "convolution of f32[40,110,1] and f32[5,1,1]");
    assert_matches_evaluator("the gradient", graph, compile(graph, NULL));
}
END_TEST

START_TEST(what_a_pad_crops_does_not_come_back) {
    atr_graph *graph = new_graph();
    atr_value zero = atr_scalar(graph, ATR_F32, 0), x = atr_parameter(graph, ATR_F32, ATR_DIMS(50, 100));
    x = atr_pad(x, zero, ATR_DIMS(0, -2), ATR_DIMS(0, -1), ATR_DIMS(0, 1));
    const atr_window *window = ATR_WINDOW(.dims = {1, 4}, .low = {0, 2 * (int64_t)!_i}, .high = {0, 2 * (int64_t)_i});
    atr_return(graph,
               ATR_VALUES(atr_reduce_window(ATR_VALUES(x), ATR_VALUES(zero), window, binary_body(ATR_F32, atr_add))));
    assert_matches_evaluator("cropped", graph, compile(graph, NULL));
}
END_TEST

START_TEST(an_infinity_reaches_only_the_windows_that_hold_it) {
    atr_graph *graph =
        pool(ATR_F32, ATR_DIMS(2, 30, 30, 16), ATR_WINDOW(.dims = {1, 3, 3, 1}, .low = {0, 1, 1, 0}), atr_add, 0);
    const atr_program *program = compile(graph, ATR_OPTIONS(.strategy = "winograd"));
    tensors arguments = random_arguments(program, 1);
    ((float *)arguments.at[0])[5000] = INFINITY;
    assert_close("around an infinity", run(program, arguments), evaluate(graph, arguments), 1);
}
END_TEST

/* A network's stem in training: a norm, a ReLU and a max pool, and their gradients. */
static atr_graph *stem(atr_dims dims, int64_t size, int64_t stride, int64_t padding) {
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_F32, dims), scale = F32(graph, dims.at[3]);
    atr_value least = atr_scalar(graph, ATR_F32, -INFINITY), zero = atr_scalar(graph, ATR_F32, 0);
    const atr_window *window = ATR_WINDOW(.dims = {1, size, size, 1}, .strides = {1, stride, stride, 1},
                                          .low = {0, padding, padding, 0}, .high = {0, padding, padding, 0});
    atr_value centred = atr_sub(x, atr_broadcast(atr_mean(x, ATR_DIMS(0, 1, 2)), dims, ATR_DIMS(3)));
    atr_value normal = atr_mul(centred, atr_broadcast(scale, dims, ATR_DIMS(3))), gradients[2];
    atr_value active = atr_select(atr_compare(normal, ATR_GT, zero), normal, zero);
    atr_value y = atr_reduce_window(ATR_VALUES(active), ATR_VALUES(least), window, binary_body(ATR_F32, atr_max));
    atr_gradients(y, y, ATR_VALUES(x, scale), gradients);
    atr_return(graph, ATR_VALUES(y, gradients[0], gradients[1]));
    return graph;
}

START_TEST(a_max_pool_finds_its_winners_in_the_same_pass) {
    uint64_t state = 1 + (uint64_t)_i;
    atr_dims dims = ATR_DIMS(2, random_between(&state, 30, 35), random_between(&state, 30, 35), 19 + 13 * (_i % 2));
    atr_graph *graph = stem(dims, 2 + (_i % 3 > 0), 1 + (_i % 3 < 2), _i / 3 % 2);
    ck_assert_int_eq(occurrences(schedule_of(graph), "reduce-window"), 1);
    assert_matches_evaluator("the stem", graph, (_i < 6 ? compile : compile_wide)(graph, NULL));
}
END_TEST

START_TEST(a_pool_computes_a_cheap_activation_unless_its_windows_overlap_much) {
    bool is_strided = _i;
    const char *schedule = schedule_of(stem(ATR_DIMS(2, 32, 32, 32), 3, 1 + is_strided, 1));
    ck_assert_int_eq(occurrences(schedule, "select reduce-window"), is_strided);
}
END_TEST

START_TEST(a_pools_gradient_is_computed_twice_rather_than_sent_to_memory) {
    const char *small = schedule_of(stem(ATR_DIMS(1, 56, 56, 64), 3, 2, 1)),
               *large = schedule_of(stem(ATR_DIMS(32, 56, 56, 64), 3, 2, 1));
    ck_assert_int_eq(occurrences(small, "pad"), 1);
    ck_assert_int_eq(occurrences(large, "pad"), 2);
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, random_windows_match_the_evaluator, 0, 36);
    tcase_add_loop_test(tests, a_window_along_the_lanes_matches_the_evaluator, 0, 20);
    tcase_add_test(tests, a_large_window_goes_one_axis_at_a_time);
    tcase_add_loop_test(tests, a_sum_from_another_init_stays_whole, 0, 2);
    tcase_add_loop_test(tests, a_long_strided_pools_gradient_skips_its_holes, 0, 2);
    tcase_add_loop_test(tests, what_a_pad_crops_does_not_come_back, 0, 2);
    tcase_add_test(tests, an_infinity_reaches_only_the_windows_that_hold_it);
    tcase_add_loop_test(tests, a_max_pool_finds_its_winners_in_the_same_pass, 0, 12);
    tcase_add_loop_test(tests, a_pool_computes_a_cheap_activation_unless_its_windows_overlap_much, 0, 2);
    tcase_add_test(tests, a_pools_gradient_is_computed_twice_rather_than_sent_to_memory);
}

int main(void) { return run_suite("windows", add_tests); }
