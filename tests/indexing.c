/* Ways to index that have code of their own: interleaving, holes, affine gathers, transposed sums, strips of a scatter
 * and argmax. */
#include "tests/support/harness.h"

#include <math.h>
#include <string.h>

#define NAMED_CPU ATR_OPTIONS(.cpu = BASELINE_CPU)

static const atr_type types[] = {ATR_F32, ATR_U8, ATR_F64, ATR_BF16, ATR_PRED};

static void check_on_both_widths(const atr_graph *graph) {
    const char *text = print(graph, ATR_PARSED, NULL);
    assert_matches_evaluator(text, graph, compile(graph, NULL));
    assert_matches_evaluator(text, graph, compile_wide(graph, NULL));
}

/* ---- Interleaving ---- */

START_TEST(planes_are_interleaved_into_pixels) {
    uint64_t state = 1 + (uint64_t)_i;
    atr_graph *graph = new_graph();
    int64_t channels = 2 + _i % 6, pixels = _i % 4 ? random_between(&state, 16, 70) : 30001;
    atr_value x = atr_transpose(atr_parameter(graph, types[_i % 5], ATR_DIMS(2, channels, pixels)), ATR_DIMS(0, 2, 1));
    atr_return(graph, ATR_VALUES(x, atr_max(x, atr_reverse(x, ATR_DIMS(2)))));
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, NAMED_CPU), "interleaved");
    check_on_both_widths(graph);
}
END_TEST

/* The gradient of taking each phase of an image apart, as YOLO's first layer does. */
START_TEST(phases_with_holes_are_interleaved_without_a_gather) {
    atr_graph *graph = new_graph();
    int64_t stride = 2 + _i % 3, channels = _i < 3 ? 1 : 8 / stride;
    atr_value sum = NULL, zero = atr_scalar(graph, ATR_F32, 0);
    for (int64_t phase = 0; phase < stride; phase++) {
        atr_value part = atr_pad(F32(graph, 5, 37, channels), zero, ATR_DIMS(0, phase, 0),
                                 ATR_DIMS(0, stride - 1 - phase, 0), ATR_DIMS(0, stride - 1, 0));
        sum = sum ? atr_add(sum, part) : part;
    }
    atr_return(graph, ATR_VALUES(sum));
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, NAMED_CPU), "interleaved");
    ck_assert(!strstr(print(graph, ATR_LLVM, NAMED_CPU), "gather"));
    check_on_both_widths(graph);
}
END_TEST

START_TEST(random_holes_match_the_evaluator) {
    uint64_t state = 1 + (uint64_t)_i;
    atr_graph *graph = new_graph();
    atr_dims dims = random_shuffle(&state, ATR_DIMS(random_between(&state, 2, 4), 24, 5)), low = {3}, high = {3},
             holes = {3};
    for (int axis = 0; axis < dims.count; axis++) {
        holes.at[axis] = random_between(&state, 0, 3);
        low.at[axis] = random_between(&state, -1, 4);
        /* Most lengths are a multiple of the spacing, so that the loop is split. */
        high.at[axis] =
            holes.at[axis] - low.at[axis] + random_between(&state, 0, 1) * (holes.at[axis] + 1) + (_i % 4 == 0);
    }
    atr_type type = types[_i % 5];
    atr_value y = atr_pad(atr_parameter(graph, type, dims), atr_parameter(graph, type, ATR_NO_DIMS), low, high, holes);
    atr_return(graph, ATR_VALUES(_i % 3 ? y : atr_reverse(y, ATR_DIMS(1, 2))));
    check_on_both_widths(graph);
}
END_TEST

START_TEST(a_reduction_to_three_colours_fills_its_lanes_with_pixels) {
    atr_graph *graph = new_graph();
    atr_value x = F32(graph, 9, 4100, 3);
    atr_return(graph, ATR_VALUES(atr_sum(x, _i ? ATR_DIMS(1) : ATR_DIMS(0, 1))));
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, NAMED_CPU), _i ? "9 x 3 x reduce 4100" : "3 x reduce 36900");
    check_on_both_widths(graph);
}
END_TEST

/* ---- Gathers ---- */

/* x[:, start + hop * frame + sample], with a negative index counted from the end. */
static atr_graph *frames(int64_t start, int64_t hop) {
    enum { LENGTH = 1000 };
    atr_graph *graph = new_graph();
    atr_dims dims = ATR_DIMS(10, 100, 1);
    atr_value at = atr_mul(atr_iota(graph, ATR_S32, dims, 0), atr_scalar(graph, ATR_S32, (double)hop));
    at = atr_add(atr_add(at, atr_iota(graph, ATR_S32, dims, 1)), atr_scalar(graph, ATR_S32, (double)start));
    at = atr_select(atr_compare(at, ATR_LT, atr_scalar(graph, ATR_S32, 0)),
                    atr_add(at, atr_scalar(graph, ATR_S32, LENGTH)), at);
    atr_return(graph, ATR_VALUES(atr_gather(F32(graph, 3, LENGTH), at, ATR_DIMS(3, 1),
                                            ATR_INDEXING(.window = ATR_DIMS(0), .collapsed = ATR_DIMS(1),
                                                         .index_map = ATR_DIMS(1), .index_vector_dim = 2))));
    return graph;
}

START_TEST(a_gather_at_affine_indices_is_a_load_unless_they_leave_the_tensor) {
    static const struct {
        int64_t start, hop;
        bool is_load;
    } cases[] = {{0, 100, true}, {900, -100, true}, {1, 100, false}, {-1, 100, false}, {0, INT32_MAX, false}};
    atr_graph *graph = frames(cases[_i].start, cases[_i].hop);
    ck_assert_int_eq(!strstr(print(graph, ATR_LLVM, NAMED_CPU), "gather"), cases[_i].is_load);
    check_on_both_widths(graph);
}
END_TEST

/* ---- Scatters ---- */

/* The gradient of take_along_axis on a column. Updates collide, so equal bits show that they keep their order. */
START_TEST(a_scatter_along_columns_takes_them_in_strips) {
    static const int widths[] = {3, 64, 131, 1024};
    static const char *const slices[] = {"6 independent", "6 independent", "786 independent", "48 independent"};
    int width = widths[_i];
    const char *text = atri_format(
        &test_arena,
        "HloModule m\n add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }\n"
        "ENTRY e { x = f32[6,6,%d] parameter(0) i = s32[6,20,%d] parameter(1) u = f32[6,20,%d] parameter(2)\n"
        "ROOT y = f32[6,6,%d] scatter(x, i, u), update_window_dims={}, inserted_window_dims={1},"
        " scatter_dims_to_operand_dims={1}, input_batching_dims={0,2}, scatter_indices_batching_dims={0,2},"
        " index_vector_dim=3, to_apply=add }",
        width, width, width, width);
    atr_graph *graph = parse(text);
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, NAMED_CPU), slices[_i]);
    const atr_program *program = compile(graph, NULL);
    tensors arguments = random_arguments(program, 1);
    assert_same_bits("the scatter", run(program, arguments), evaluate(graph, arguments));
}
END_TEST

/* ---- Argmax ---- */

static atr_graph *jax_arg_body(atr_direction better) {
    atr_graph *body = new_graph();
    atr_value v[4];
    for (int i = 0; i < 4; i++) v[i] = atr_parameter(body, i % 2 ? ATR_S32 : ATR_F32, ATR_NO_DIMS);
    atr_value wins = atr_or(atr_compare(v[0], better, v[2]), atr_compare(v[0], ATR_NE, v[0]));
    atr_value is_first = atr_and(atr_compare(v[0], ATR_EQ, v[2]), atr_compare(v[1], ATR_LT, v[3]));
    atr_return(body, ATR_VALUES(atr_select(wins, v[0], v[2]), atr_select(atr_or(wins, is_first), v[1], v[3])));
    return body;
}

START_TEST(an_argmax_along_a_row_finds_the_first_of_the_best) {
    enum { ROWS = 5, LENGTH = 75 };
    float worst = _i ? INFINITY : -INFINITY;
    atr_graph *graph = new_graph();
    atr_value both =
        atr_reduce(ATR_VALUES(F32(graph, ROWS, LENGTH), atr_iota(graph, ATR_S32, ATR_DIMS(ROWS, LENGTH), 1)),
                   ATR_VALUES(atr_scalar(graph, ATR_F32, worst), atr_scalar(graph, ATR_S32, 0)), ATR_DIMS(1),
                   jax_arg_body(_i ? ATR_LT : ATR_GT));
    atr_return(graph, ATR_VALUES(atr_tuple_element(both, 1)));
    ck_assert_int_eq(occurrences(print(graph, ATR_SCHEDULE, NAMED_CPU), "x reduce 75"), 2);

    const atr_program *program = compile(graph, NULL);
    tensors arguments = random_arguments(program, 1);
    float(*x)[LENGTH] = arguments.at[0];
    for (int i = 0; i < LENGTH; i++) x[0][i] = x[1][i] = worst;
    x[1][9] = _i ? 0.0F : -0.0F;
    x[1][40] = -x[1][9];
    x[2][74] = x[2][17] = x[3][2] = x[4][74] = -worst;
    x[3][50] = x[3][33] = NAN;
    const int32_t *places = run(program, arguments).at[0], expected[ROWS] = {0, 9, 17, 33, 74};
    for (int i = 0; i < ROWS; i++) ck_assert_int_eq(places[i], expected[i]);
}
END_TEST

/* ---- Sums whose terms lie in two layouts ---- */

START_TEST(a_sum_over_a_transpose_gathers_nothing) {
    atr_graph *graph = new_graph();
    atr_value products = atr_mul(F32(graph, 100, 72), atr_transpose(F32(graph, 72, 100), ATR_DIMS(1, 0)));
    atr_return(graph, ATR_VALUES(atr_sum(products, _i < 2 ? ATR_DIMS(_i) : ATR_DIMS(0, 1))));
    ASSERT_CONTAINS(checked_schedule(graph), "through tiles");
}
END_TEST

START_TEST(random_reductions_over_transposes_match_the_evaluator) {
    uint64_t state = 1 + (uint64_t)_i;
    atr_graph *graph = new_graph();
    atr_type type = (atr_type[]){ATR_F32, ATR_F64, ATR_S32, ATR_F32, ATR_S8}[_i % 5];
    atr_dims dims = {0}, axes = {0}, order = random_shuffle(&state, ATR_DIMS(0, 1, 2)), other = {3};
    for (int i = 0; i < 3; i++) {
        other.at[order.at[i]] = dims.at[dims.count++] = random_between(&state, 1, i == _i % 3 ? 300 : 24);
        if (next_random(&state) % 2 || (i == 2 && !axes.count)) axes.at[axes.count++] = i;
    }
    atr_value x = atr_parameter(graph, type, dims), y = atr_transpose(atr_parameter(graph, type, other), order);
    atr_value terms = atr_abs(atr_mul(x, y)), sum = atr_sum(terms, axes), zero = atr_scalar(graph, type, 0);
    atr_value most = atr_reduce(ATR_VALUES(atr_sub(x, y)), ATR_VALUES(zero), axes, binary_body(type, atr_max));
    atr_return(graph, _i % 4 ? ATR_VALUES(sum, most) : ATR_VALUES(terms, sum));
    check_on_both_widths(graph);
    assert_matches_evaluator("for many cores", graph, compile(graph, ATR_OPTIONS(.cores = 32)));
}
END_TEST

/* Each addition of a running sum would round the same way. */
START_TEST(a_long_sum_over_a_transpose_is_compensated) {
    enum { ROWS = 20000, COLUMNS = 24 };
    atr_graph *graph = new_graph();
    atr_value terms = atr_add(F32(graph, ROWS, COLUMNS), atr_transpose(F32(graph, COLUMNS, ROWS), ATR_DIMS(1, 0)));
    atr_return(graph, ATR_VALUES(atr_sum(terms, _i ? ATR_DIMS(0) : ATR_DIMS(0, 1))));
    const atr_program *program = compile(graph, NULL);
    tensors arguments = random_arguments(program, 1);
    for (int i = 0; i < ROWS * COLUMNS; i++) ((float *)arguments.at[0])[i] = ((float *)arguments.at[1])[i] = 0.05F;
    double expected = 2.0 * 0.05F * ROWS * (_i ? 1 : COLUMNS);
    ck_assert_double_eq_tol(*(const float *)run(program, arguments).at[0] / expected, 1, 3e-7);
}
END_TEST

/* As in x[rows, columns]. Random coordinates mostly lie outside, and are clamped. */
START_TEST(stacked_coordinates_are_not_stored) {
    atr_graph *graph = new_graph();
    atr_type type = _i ? ATR_S64 : ATR_S32;
    atr_value rows = atr_parameter(graph, type, ATR_DIMS(30, 40, 1));
    atr_value columns = atr_neg(atr_parameter(graph, type, ATR_DIMS(30, 40, 1)));
    const atr_indexing *numbers =
        ATR_INDEXING(.collapsed = ATR_DIMS(0, 1), .index_map = ATR_DIMS(0, 1), .index_vector_dim = 2);
    atr_value stack = atr_concatenate(ATR_VALUES(rows, columns), 2);
    atr_return(graph, ATR_VALUES(atr_gather(F32(graph, 5, 9), stack, ATR_DIMS(1, 1), numbers)));
    ck_assert_int_eq(occurrences(schedule_of(graph), "  kernel "), 1);
    check_on_both_widths(graph);
}
END_TEST

START_TEST(a_transposed_table_is_stored_only_if_much_of_it_is_read) {
    atr_graph *graph = new_graph();
    atr_value table = atr_transpose(F32(graph, 64, 1000), ATR_DIMS(1, 0));
    atr_value places = atr_parameter(graph, ATR_S32, ATR_DIMS(_i ? 900 : 20));
    const atr_indexing *numbers =
        ATR_INDEXING(.window = ATR_DIMS(1), .collapsed = ATR_DIMS(0), .index_map = ATR_DIMS(0), .index_vector_dim = 1);
    atr_return(graph, ATR_VALUES(atr_gather(table, places, ATR_DIMS(1, 64), numbers)));
    ck_assert_int_eq(occurrences(checked_schedule(graph), "f32[1000,64]: transpose"), _i);
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, stacked_coordinates_are_not_stored, 0, 2);
    tcase_add_loop_test(tests, a_transposed_table_is_stored_only_if_much_of_it_is_read, 0, 2);
    tcase_add_loop_test(tests, planes_are_interleaved_into_pixels, 0, 30);
    tcase_add_loop_test(tests, phases_with_holes_are_interleaved_without_a_gather, 0, 6);
    tcase_add_loop_test(tests, random_holes_match_the_evaluator, 0, 40);
    tcase_add_loop_test(tests, a_reduction_to_three_colours_fills_its_lanes_with_pixels, 0, 2);
    tcase_add_loop_test(tests, a_gather_at_affine_indices_is_a_load_unless_they_leave_the_tensor, 0, 5);
    tcase_add_loop_test(tests, a_scatter_along_columns_takes_them_in_strips, 0, 4);
    tcase_add_loop_test(tests, an_argmax_along_a_row_finds_the_first_of_the_best, 0, 2);
    tcase_add_loop_test(tests, a_sum_over_a_transpose_gathers_nothing, 0, 3);
    tcase_add_loop_test(tests, random_reductions_over_transposes_match_the_evaluator, 0, 40);
    tcase_add_loop_test(tests, a_long_sum_over_a_transpose_is_compensated, 0, 2);
}

int main(void) { return run_suite("indexing", add_tests); }
