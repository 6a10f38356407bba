/* Performance cliffs: what could make a program around a convolution far slower than in XLA.
 * Each test counts steps, copies or operations in the schedule, and checks the values against the evaluator. */
#include "tests/support/harness.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Of all its kernels: the arithmetic, and the bytes that they touch. */
static double work_of(const atr_graph *graph) {
    const atr_program *program = compile(graph, NULL);
    atr_kernel_info info = {sizeof info};
    double work = 0;
    for (int i = 0; !atr_kernel(program, i, &info, NULL); i++) work += info.flops + info.bytes;
    return work;
}

/* ---- Scans ---- */

static atr_value log_sum_exp(atr_value a, atr_value b) {
    return atr_add(atr_max(a, b), atr_log1p(atr_exp(atr_neg(atr_abs(atr_sub(a, b))))));
}

static const struct {
    atr_value (*op)(atr_value, atr_value);
    double init;
} scans[] = {{atr_add, 0}, {atr_mul, 1}, {atr_max, -INFINITY}, {atr_min, INFINITY}, {log_sum_exp, -1e30}};

/* An odd `kind` runs backward, along the first axis. */
static atr_graph *scan_graph(int kind, int64_t length) {
    atr_graph *graph = new_graph(), *body = binary_body(ATR_F64, scans[kind / 2].op);
    int axis = !(kind % 2);
    atr_window window = {.size = sizeof window, .dims = {1, 1}};
    window.dims[axis] = length;
    (axis ? window.low : window.high)[axis] = length - 1;
    atr_value x = atr_parameter(graph, ATR_F64, axis ? ATR_DIMS(3, length) : ATR_DIMS(length, 3));
    x = atr_add(atr_div(x, atr_scalar(graph, ATR_F64, 16)), atr_scalar(graph, ATR_F64, 1));
    atr_value y =
        atr_reduce_window(ATR_VALUES(x), ATR_VALUES(atr_scalar(graph, ATR_F64, scans[kind / 2].init)), &window, body);
    atr_return(graph, ATR_VALUES(y));
    return graph;
}

START_TEST(a_scan_and_its_gradient_take_linear_time) {
    ASSERT_CONTAINS(checked_schedule(scan_graph(_i, 331)), "scan");
    ck_assert_double_lt(work_of(scan_graph(_i, 20000)), 2.2 * work_of(scan_graph(_i, 10000)));
    ck_assert_double_lt(work_of(gradient_of(scan_graph(_i, 1024))), 2.3 * work_of(gradient_of(scan_graph(_i, 512))));
}
END_TEST

START_TEST(a_scan_along_rows_transposes_nothing_in_memory) {
    static const atr_type types[] = {ATR_F32, ATR_S8, ATR_F64, ATR_BF16, ATR_S64, ATR_U16, ATR_PRED};
    uint64_t state = 1 + (uint64_t)_i;
    atr_type type = types[_i % ATRI_LENGTH(types)];
    int64_t rows = random_between(&state, 8, _i % 3 ? 40 : 400), length = random_between(&state, 28, _i % 3 ? 200 : 50);
    atr_graph *graph = new_graph(), *body = binary_body(type, type == ATR_BF16 ? atr_max : atr_add);
    atr_window window = {.size = sizeof window, .dims = {1, length}, .low = {0, length - 1}};
    atr_value x = atr_parameter(graph, type, ATR_DIMS(rows, length));
    atr_return(graph,
               ATR_VALUES(atr_reduce_window(ATR_VALUES(x), ATR_VALUES(atr_scalar(graph, type, 0)), &window, body)));
    const char *schedule = checked_schedule(graph);
    ASSERT_CONTAINS(schedule, "scan");
    ck_assert_int_eq(occurrences(schedule, "transpose"), 0);
    assert_matches_evaluator("wide", graph, compile_wide(graph, ATR_OPTIONS(.cores = 32)));
    assert_matches_evaluator("narrow", graph, compile(graph, ATR_OPTIONS(.cpu = BASELINE_CPU)));
}
END_TEST

/* The gradient along a random direction, against central differences. */
START_TEST(a_scans_gradient_is_right) {
    enum { LENGTH = 45, COUNT = 3 * LENGTH };
    const double step = 1e-7;
    atr_graph *graph = scan_graph(_i, LENGTH);
    const atr_program *program = compile(gradient_of(graph), NULL);
    tensors arguments = random_arguments(program, 1);
    double *x = arguments.at[0], *direction = random_arguments(program, 2).at[0], slope = 0, difference = 0;
    const double *gradient = run(program, arguments).at[1], *cotangent = arguments.at[1];
    for (int i = 0; i < COUNT; i++) slope += gradient[i] * direction[i];
    for (int side = 1; side >= -1; side -= 2) {
        for (int i = 0; i < COUNT; i++) x[i] += (side > 0 ? step : -2 * step) * direction[i];
        const double *y = run(program, arguments).at[0];
        for (int i = 0; i < COUNT; i++) difference += side * y[i] * cotangent[i];
    }
    ck_assert_double_eq_tol(slope, difference / (2 * step), 1e-6);
}
END_TEST

/* ---- Loops. Their state is a counter, a table, another table and a row. ---- */

enum { TURNS = 9, ROWS = 64, WIDTH = 80 };

static void add_state(atr_graph *graph, atr_value state[4]) {
    state[0] = atr_parameter(graph, ATR_S32, ATR_NO_DIMS);
    for (int i = 1; i < 4; i++) state[i] = F32(graph, i < 3 ? ROWS : 1, WIDTH);
}

static atr_value row_of(atr_value table, atr_value row) {
    return atr_dynamic_slice(table, ATR_VALUES(row, atr_sub(row, row)), ATR_DIMS(1, WIDTH));
}

static atr_value with_row(atr_value table, atr_value row, atr_value value) {
    return atr_dynamic_update_slice(table, value, ATR_VALUES(row, atr_sub(row, row)));
}

static void update_in_a_branch(atr_graph *body, atr_value s[4]) {
    const atr_graph *branches[2];
    for (int i = 0; i < 2; i++) {
        atr_graph *branch = new_graph();
        atr_value its[4];
        add_state(branch, its);
        atr_return(branch, ATR_VALUES(i ? its[1] : with_row(its[1], its[0], row_of(its[2], its[0]))));
        branches[i] = branch;
    }
    s[1] = atr_conditional(atr_rem(s[0], S32(body, 2)), (atr_values){4, s}, 2, branches);
}

static void swap_rows(atr_graph *body, atr_value s[4]) {
    (void)body;
    atr_value first = row_of(s[1], s[0]), second = row_of(s[2], s[0]);
    s[1] = with_row(s[1], s[0], second);
    s[2] = with_row(s[2], s[0], first);
}

static void delay(atr_graph *body, atr_value s[4]) {
    atr_value old = row_of(s[1], atr_rem(s[0], S32(body, 4)));
    s[1] = with_row(s[1], atr_rem(s[0], S32(body, 4)), s[3]);
    s[3] = atr_tanh(atr_add(s[3], old));
}

/* As the gradient of a lookup does. */
static void add_a_row(atr_graph *body, atr_value s[4]) {
    atr_value zeros = atr_broadcast(atr_scalar(body, ATR_F32, 0), ATR_DIMS(ROWS, WIDTH), ATR_NO_DIMS);
    s[1] = atr_add(s[1], with_row(zeros, s[0], s[3]));
}

static void multiply_by_a_weight(atr_graph *body, atr_value s[4]) {
    s[1] = atr_tanh(atr_dot(part(s[1], 1, 0, ROWS), atr_div(atr_sin(s[2]), atr_scalar(body, ATR_F32, 4)), NULL));
}

static const char *loop_schedule(void (*turn)(atr_graph *, atr_value[4])) {
    atr_graph *condition = new_graph(), *body = new_graph(), *graph = new_graph();
    atr_value state[4];
    add_state(condition, state);
    atr_return(condition, ATR_VALUES(atr_compare(state[0], ATR_LT, S32(condition, TURNS))));
    add_state(body, state);
    turn(body, state);
    state[0] = atr_add(state[0], S32(body, 1));
    atr_return(body, (atr_values){4, state});
    add_state(graph, state);
    state[0] = S32(graph, 0);
    atr_return(graph, ATR_VALUES(atr_while((atr_values){4, state}, condition, body)));
    return checked_schedule(graph);
}

START_TEST(a_small_loop_is_one_kernel_that_touches_only_rows) {
    void (*const turns[])(atr_graph *, atr_value[4]) = {update_in_a_branch, swap_rows, delay, add_a_row};
    const char *schedule = loop_schedule(turns[_i]), *turn = strstr(schedule, "a turn has");
    ck_assert_msg(turn && !strstr(schedule, ": jump"), "%s", schedule);
    ck_assert_msg(!strstr(turn, "copy of 20480 bytes"), "%s", schedule);
    for (const char *at = turn; (at = strstr(at, "f32[64,80]:")); at++)
        ck_assert_msg(strstr(at, "dynamic-update-slice\n") && strstr(at, "dynamic-update-slice\n") < strchr(at, '\n'),
                      "%s", schedule);
}
END_TEST

START_TEST(a_weight_is_prepared_before_the_loop) {
    const char *schedule = loop_schedule(multiply_by_a_weight), *loop = strstr(schedule, "jump unless");
    if (!loop) loop = strstr(schedule, "a turn has");
    ASSERT_CONTAINS(loop, "dot of");
    ck_assert_msg(!strstr(loop, "sine") && !strstr(loop, "transpose"), "%s", schedule);
}
END_TEST

/* ---- Chains ---- */

static atr_value jump(atr_value x) {
    atr_indexing each = {
        .size = sizeof each, .collapsed = ATR_DIMS(0), .index_map = ATR_DIMS(0), .index_vector_dim = 1};
    return atr_gather(x, atr_reshape(atr_abs(x), ATR_DIMS(size_of(x, 0), 1)), ATR_DIMS(1), &each);
}

static atr_value rolled(atr_value x, int64_t by) {
    return atr_concatenate(ATR_VALUES(part(x, 0, by, size_of(x, 0)), part(x, 0, 0, by)), 0);
}

static atr_value stencil(atr_value x) { return atr_xor(atr_add(rolled(x, 1), x), rolled(x, size_of(x, 0) - 1)); }
static atr_value difference(atr_value x) {
    return atr_sub(part(x, 0, 1, size_of(x, 0)), part(x, 0, 0, size_of(x, 0) - 1));
}

/* The operations in all its loops. */
static long chain_terms(atr_value (*link)(atr_value), int length) {
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_S32, ATR_DIMS(1000));
    while (length--) x = link(x);
    atr_return(graph, ATR_VALUES(x));
    long terms = 0;
    for (const char *at = checked_schedule(graph); (at = strstr(at, " lanes, ")); at++)
        terms += strtol(at + strlen(" lanes, "), NULL, 10);
    return terms;
}

START_TEST(doubling_a_chain_about_doubles_the_work) {
    atr_value (*const links[])(atr_value) = {jump, stencil, difference};
    ck_assert_int_le(chain_terms(links[_i], 48), 2.2 * (double)chain_terms(links[_i], 24));
}
END_TEST

START_TEST(a_stencil_masks_only_its_edges) {
    atr_graph *graph = new_graph();
    atr_value x = F32(graph, 6, 300), zero = atr_scalar(graph, ATR_F32, 0);
    atr_value left = atr_pad(x, zero, ATR_DIMS(0, 1 + _i), ATR_DIMS(0, -1 - _i), ATR_NO_DIMS);
    atr_value right = atr_pad(x, zero, ATR_DIMS(0, -2), ATR_DIMS(0, 2), ATR_NO_DIMS);
    atr_value y = atr_sub(left, right);
    atr_return(graph, ATR_VALUES(_i % 2 ? atr_reverse(y, ATR_DIMS(1)) : y));
    int begin = _i % 2 ? 2 : 1 + _i, end = _i % 2 ? 299 - _i : 298; /* of which it takes the whole vectors */
    ASSERT_CONTAINS(checked_schedule(graph),
                    atri_format(&test_arena, "unmasked from %d to %d", (begin + 7) / 8 * 8, end / 8 * 8));
    assert_matches_evaluator("wide vectors", graph, compile_wide(graph, NULL));
}
END_TEST

START_TEST(a_value_under_many_taps_is_computed_once) {
    enum { TAPS = 12, LENGTH = 4000 };
    atr_graph *graph = new_graph();
    atr_value x = F32(graph, LENGTH + TAPS), y = x;
    for (int i = 0; i < 4; i++) y = atr_sub(atr_mul(y, x), x);
    atr_value sum = part(y, 0, 0, LENGTH);
    for (int i = 1; i < TAPS; i++) sum = atr_max(sum, part(y, 0, i, i + LENGTH));
    atr_return(graph, ATR_VALUES(sum));
    ck_assert_int_eq(occurrences(checked_schedule(graph), "\n  kernel "), 2);
}
END_TEST

START_TEST(many_sines_share_their_rare_path) {
    atr_graph *graph = new_graph();
    atr_value x = F32(graph, 64);
    for (int i = 0; i < 20; i++) x = atr_sin(atr_mul(x, atr_scalar(graph, ATR_F32, i ? 1.5 : 1e9)));
    atr_return(graph, ATR_VALUES(x));
    ck_assert_int_eq(occurrences(print(graph, ATR_LLVM, ATR_OPTIONS(.cpu = "x86-64-v3")), "define private"), 1);
}
END_TEST

/* As in a reflecting pad of a signal. In the concatenation's loop, the rim's tanh would be taken in every row. */
START_TEST(a_concatenation_computes_no_dear_rim_in_vain) {
    atr_graph *graph = new_graph();
    atr_value y = atr_log1p(atr_abs(F32(graph, 4000, 32)));
    atr_value rim = atr_tanh(atr_slice(F32(graph, 4, 32), ATR_DIMS(1, 0), ATR_DIMS(2, 32), ATR_NO_DIMS));
    atr_return(graph, ATR_VALUES(atr_concatenate(ATR_VALUES(rim, y), 0)));
    ASSERT_CONTAINS(checked_schedule(graph), "f32[1,32]: slice tanh");
}
END_TEST

/* As in a group norm, with four channels to a group. */
START_TEST(a_value_for_each_group_leaves_the_channels_in_one_loop) {
    atr_graph *graph = new_graph();
    atr_value scales = atr_reshape(atr_broadcast(F32(graph, 2, 8), ATR_DIMS(2, 8, 4), ATR_DIMS(0, 1)), ATR_DIMS(2, 32));
    atr_value y = atr_mul(F32(graph, 2, 100, 32), atr_broadcast(scales, ATR_DIMS(2, 100, 32), ATR_DIMS(0, 2)));
    atr_return(graph, ATR_VALUES(atr_sum(y, ATR_DIMS(0, 1))));
    ASSERT_CONTAINS(checked_schedule(graph), "reduce 100 x 32,");
}
END_TEST

START_TEST(a_small_product_does_not_keep_a_large_loop_to_one_task) {
    atr_graph *graph = new_graph();
    atr_value gate = atr_logistic(atr_dot(F32(graph, 8, 10), F32(graph, 10, 240), NULL));
    atr_return(graph, ATR_VALUES(atr_mul(F32(graph, 8, 196, 240),
                                         atr_broadcast(gate, ATR_DIMS(8, 196, 240), ATR_DIMS(0, 2)))));
    ASSERT_CONTAINS(checked_schedule(graph), "tasks in parallel");
}
END_TEST

/* ---- Small products ---- */

START_TEST(tiny_outer_and_vector_products_pack_nothing) {
    const char *dots[] = {"x = f32[500,3,4] parameter(0) w = f32[500,2,4] parameter(1) y = f32[500,3,2] dot(x, w), "
                          "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={2}",
                          "x = bf16[1,70] parameter(0) w = bf16[5,1,9] parameter(1) y = bf16[70,5,9] dot(x, w), "
                          "lhs_contracting_dims={0}, rhs_contracting_dims={1}",
                          "x = f32[1,37] parameter(0) w = f32[37,512] parameter(1) y = f32[1,512] dot(x, w), "
                          "lhs_contracting_dims={1}, rhs_contracting_dims={0}"};
    ck_assert(!strstr(checked_schedule(parse(atri_format(&test_arena, "ENTRY e { %s }", dots[_i]))), "matmul"));
}
END_TEST

/* As in a cost volume, whose pixels are innermost in the operands, and not in the result. */
START_TEST(a_reductions_lanes_follow_its_terms) {
    atr_graph *graph = parse(atri_format(
        &test_arena,
        "ENTRY e { x = f32[%1$d,301] parameter(0) w = f32[%1$d,7,301] parameter(1) y = f32[301,7] dot(x, w), "
        "lhs_batch_dims={1}, rhs_batch_dims={2}, lhs_contracting_dims={0}, rhs_contracting_dims={0} }",
        _i ? 700 : 9));
    ASSERT_CONTAINS(checked_schedule(graph), " x 301, 8 lanes");
}
END_TEST

START_TEST(a_long_body_has_four_chains_unless_too_many_lanes_idle) {
    static const struct {
        int64_t rows, columns;
        const char *lanes;
    } cases[] = {{1200, 120, "32 lanes"}, {600, 250, "32 lanes"}, {4000, 40, " 8 lanes"}, {10, 120, " 8 lanes"}};
    atr_graph *graph = new_graph();
    atr_value x = atr_add(F32(graph, cases[_i].rows, cases[_i].columns), F32(graph, cases[_i].columns));
    atr_return(graph, ATR_VALUES(atr_mul(x, atr_logistic(x))));
    ASSERT_CONTAINS(checked_schedule(graph), cases[_i].lanes);
}
END_TEST

/* Where the squares come out of a transposed tile, their factors do not. */
START_TEST(a_sum_of_widened_squares_may_cross_rows) {
    atr_graph *graph = new_graph();
    atr_value beside = F32(graph, 200, 72), across = atr_transpose(F32(graph, 72 - _i, 200), ATR_DIMS(1, 0));
    if (_i) across = atr_pad(across, atr_scalar(graph, ATR_F32, 2), ATR_DIMS(0, 1), ATR_DIMS(0, 0), ATR_DIMS(0, 0));
    beside = atr_add(beside, atr_transpose(F32(graph, 72, 200), ATR_DIMS(1, 0)));
    atr_value wide = atr_convert(across, ATR_F64), squares = atr_mul(wide, wide);
    atr_return(graph, ATR_VALUES(atr_sum(squares, ATR_DIMS(0)), atr_add(beside, across)));
    ASSERT_CONTAINS(checked_schedule(graph), "through tiles");
}
END_TEST

/* Four sums in two vectors each would not leave enough registers. */
START_TEST(a_few_column_sums_take_whole_cache_lines) {
    atr_graph *graph = new_graph();
    atr_value x = F32(graph, 300, 48), term = x, sums[4];
    int count = _i ? 4 : 2;
    for (int i = 0; i < count; i++, term = atr_mul(term, x)) sums[i] = atr_sum(term, ATR_DIMS(0));
    atr_return(graph, (atr_values){count, sums});
    ASSERT_CONTAINS(checked_schedule(graph), _i ? "reduce 300 x 48, 8 lanes" : "reduce 300 x 48, 16 lanes");
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_scan_and_its_gradient_take_linear_time, 0, 2 * ATRI_LENGTH(scans));
    tcase_add_loop_test(tests, a_scan_along_rows_transposes_nothing_in_memory, 0, 14);
    tcase_add_loop_test(tests, a_scans_gradient_is_right, 0, 2 * ATRI_LENGTH(scans));
    tcase_add_loop_test(tests, a_small_loop_is_one_kernel_that_touches_only_rows, 0, 4);
    tcase_add_test(tests, a_weight_is_prepared_before_the_loop);
    tcase_add_loop_test(tests, doubling_a_chain_about_doubles_the_work, 0, 3);
    tcase_add_loop_test(tests, a_stencil_masks_only_its_edges, 0, 10);
    tcase_add_test(tests, a_value_under_many_taps_is_computed_once);
    tcase_add_test(tests, a_concatenation_computes_no_dear_rim_in_vain);
    tcase_add_test(tests, a_value_for_each_group_leaves_the_channels_in_one_loop);
    tcase_add_test(tests, a_small_product_does_not_keep_a_large_loop_to_one_task);
    tcase_add_test(tests, many_sines_share_their_rare_path);
    tcase_add_loop_test(tests, a_long_body_has_four_chains_unless_too_many_lanes_idle, 0, 4);
    tcase_add_loop_test(tests, a_sum_of_widened_squares_may_cross_rows, 0, 2);
    tcase_add_loop_test(tests, a_reductions_lanes_follow_its_terms, 0, 2);
    tcase_add_loop_test(tests, a_few_column_sums_take_whole_cache_lines, 0, 2);
    tcase_add_loop_test(tests, tiny_outer_and_vector_products_pack_nothing, 0, 3);
}

int main(void) { return run_suite("cliffs", add_tests); }
