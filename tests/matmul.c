/* Matrix products in every layout, against the evaluator. */
#include "ir/dims.h"
#include "tests/support/harness.h"
#include "tests/support/layers.h"

#include <string.h>

enum { BATCH, ROWS, COLUMNS, DEPTH, OUTER_DEPTH, ROLES };

static atr_dims places_of(const atr_dims *roles, atr_dims wanted) {
    ATRI_EACH (role, wanted) *role = atri_dims_find(roles, *role);
    return wanted;
}

static atr_graph *random_dot(uint64_t state) {
    static const atr_type types[] = {ATR_F32, ATR_F32, ATR_F64, ATR_BF16, ATR_S32};
    atr_dims sizes = {ROLES};
    for (int role = 0; role < ROLES; role++) {
        bool is_outer = role == BATCH || role == OUTER_DEPTH, is_round = next_random(&state) % 3 == 0;
        sizes.at[role] = is_outer   ? max64(random_between(&state, -2, 3), 1)
                         : is_round ? 16 * random_between(&state, 1, 9)
                                    : random_between(&state, 1, 150);
    }
    atr_type type = types[next_random(&state) % ATRI_LENGTH(types)];
    atr_dims lhs = random_shuffle(&state, ATR_DIMS(BATCH, ROWS, DEPTH, OUTER_DEPTH));
    atr_dims rhs = random_shuffle(&state, ATR_DIMS(BATCH, COLUMNS, DEPTH, OUTER_DEPTH));
    atr_dims summed = ATR_DIMS(DEPTH, OUTER_DEPTH);
    atr_graph *graph = new_graph();
    atr_value a = atr_parameter(graph, type, atri_dims_pick(&sizes, &lhs));
    atr_value b = atr_parameter(graph, type, atri_dims_pick(&sizes, &rhs));
    atr_value c =
        atr_dot(a, b,
                ATR_DOT(.lhs_contracting = places_of(&lhs, summed), .rhs_contracting = places_of(&rhs, summed),
                        .lhs_batch = places_of(&lhs, ATR_DIMS(BATCH)), .rhs_batch = places_of(&rhs, ATR_DIMS(BATCH))));
    atr_return(graph, ATR_VALUES(c));
    return graph;
}

START_TEST(a_dot_in_any_layout_matches_the_evaluator) {
    const atr_program *(*const compilers[])(const atr_graph *, const atr_options *) = {compile, compile_wide,
                                                                                       compile_cramped};
    atr_graph *graph = random_dot((uint64_t)_i + 1);
    assert_matches_evaluator(print(graph, ATR_PARSED, NULL), graph,
                             compilers[_i % ATRI_LENGTH(compilers)](graph, ATR_OPTIONS(.strategy = "matmul")));
}
END_TEST

START_TEST(a_channels_first_pointwise_layer_is_not_transposed) {
    atr_graph *graph = layer_graph((layer){3, {20, 23}, 24, 72, {1, 1}, {.channels_first = true}}, ALL_PASSES);
    ck_assert(!strstr(schedule_of(graph), ": transpose"));
    assert_matches_evaluator("channels-first", graph, compile_cramped(graph, NULL));
}
END_TEST

START_TEST(distant_rows_are_packed_only_for_short_steps) {
    atr_graph *graph = layer_graph((layer){4, {28, 28}, 512, 128, {1, 1}}, FILTER_GRADIENT);
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, ATR_OPTIONS(.cpu = "znver3")), "A packed");
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, ATR_OPTIONS(.cpu = "znver5")), "A in place");
}
END_TEST

/* Few rows do not pay for packing a filter, where L2 can feed the tiles. */
START_TEST(a_filter_with_long_rows_is_read_in_place_on_zen5) {
    atr_graph *graph = layer_graph((layer){1, {7, 7}, 320, 1280, {1, 1}}, FORWARD);
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, ATR_OPTIONS(.target = "x86_64", .cpu = "znver3")), "B packed");
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, ATR_OPTIONS(.target = "x86_64", .cpu = "znver5")), "B in place");
    assert_matches_evaluator("long rows", graph, compile(graph, NULL));
}
END_TEST

/* Eight tiles of six rows fill three vectors. With 16 rows more, a panel has two tiles. */
START_TEST(a_transposed_operand_is_packed_in_panels_of_whole_tiles) {
    atr_graph *graph = layer_graph((layer){2, {13, 11}, 384 + 16 * _i, 64, {1, 1}, .type = ATR_BF16}, FILTER_GRADIENT);
    const char *schedule =
        print(graph, ATR_SCHEDULE, ATR_OPTIONS(.target = "x86_64", .cpu = "skylake-avx512", .strategy = "matmul"));
    ASSERT_CONTAINS(schedule, "tiles of 6 rows by 4 vectors");
    ASSERT_CONTAINS(schedule, "A packed");
    assert_matches_evaluator("panels", graph, compile_wide(graph, ATR_OPTIONS(.strategy = "matmul")));
}
END_TEST

static const struct few_columns {
    int64_t batch, depth, columns;
    atr_type type;
} few_columns[] = {
    {1, 144, 24, ATR_F32}, {3, 602, 37, ATR_F32}, {1, 70, 5, ATR_F32}, {1, 90, 11, ATR_F64}, {1, 134, 21, ATR_BF16}};

START_TEST(few_columns_take_the_depth_in_pairs) {
    const struct few_columns *f = &few_columns[_i];
    atr_graph *graph = new_graph();
    atr_value a = atr_parameter(graph, f->type, ATR_DIMS(f->batch, 1003, f->depth));
    atr_value b = atr_parameter(graph, f->type, ATR_DIMS(f->batch, f->depth, f->columns));
    atr_value c = atr_dot(a, b,
                          ATR_DOT(.lhs_contracting = ATR_DIMS(2), .rhs_contracting = ATR_DIMS(1),
                                  .lhs_batch = ATR_DIMS(0), .rhs_batch = ATR_DIMS(0)));
    atr_return(graph, ATR_VALUES(atr_relu(atr_add(c, atr_parameter(graph, f->type, ATR_DIMS(f->columns))))));
    ASSERT_CONTAINS(
        print(graph, ATR_SCHEDULE, ATR_OPTIONS(.target = "x86_64", .cpu = "skylake-avx512", .strategy = "matmul")),
        "paired tiles");
    assert_matches_evaluator("paired", graph, compile_wide(graph, ATR_OPTIONS(.strategy = "matmul")));
    assert_matches_evaluator("cramped", graph, compile_cramped(graph, ATR_OPTIONS(.strategy = "matmul")));
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_dot_in_any_layout_matches_the_evaluator, 0, 60);
    tcase_add_test(tests, a_channels_first_pointwise_layer_is_not_transposed);
    tcase_add_loop_test(tests, few_columns_take_the_depth_in_pairs, 0, ATRI_LENGTH(few_columns));
    tcase_add_loop_test(tests, a_transposed_operand_is_packed_in_panels_of_whole_tiles, 0, 2);
    tcase_add_test(tests, distant_rows_are_packed_only_for_short_steps);
    tcase_add_test(tests, a_filter_with_long_rows_is_read_in_place_on_zen5);
}

int main(void) { return run_suite("matmul", add_tests); }
