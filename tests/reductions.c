/* Sorts, scatters, sums and loops at sizes that the written values and the random graphs do not reach. */
#include "ir/build/build.h"
#include "tests/support/harness.h"

#include <sys/resource.h>

static atr_value no_order(atr_value a, atr_value b) { return atr_compare(atr_xor(a, b), ATR_LT, atr_mul(a, b)); }

START_TEST(a_comparator_that_is_no_order_loses_no_element) {
    enum { LENGTH = 1001 };
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_S16, ATR_DIMS(LENGTH));
    atr_return(graph, ATR_VALUES(atr_sort(ATR_VALUES(x), 0, binary_body(ATR_S16, no_order))));
    const atr_program *program = compile(graph, NULL);
    tensors arguments = random_arguments(program, 1);
    for (int i = 0; i < LENGTH; i++) ((int16_t *)arguments.at[0])[i] = (int16_t)i;
    const int16_t *sorted = run(program, arguments).at[0];
    int seen[LENGTH] = {0};
    for (int i = 0; i < LENGTH; i++) ck_assert(sorted[i] >= 0 && sorted[i] < LENGTH && !seen[sorted[i]]++);
}
END_TEST

static int32_t rising(int i) { return i / 3; }
static int32_t falling(int i) { return -i / 3; }
static int32_t strictly_falling(int i) { return -i; }
static int32_t sawtooth(int i) { return i % 37; }
static int32_t scrambled(int i) { return i * i * 31 % 11; }
static int32_t (*const patterns[])(int) = {rising, falling, strictly_falling, sawtooth, scrambled};
static const int lengths[] = {1, 2, 3, 16, 24, 25, 100, 1024, 1031};

/* Runs in order, runs the wrong way round, and ties that either end of a merge meets. */
START_TEST(a_sort_is_stable_on_any_pattern) {
    int length = lengths[_i];
    atr_graph *graph = new_graph(), *less = new_graph();
    atr_value compared[4];
    for (int i = 0; i < 4; i++) compared[i] = atr_parameter(less, ATR_S32, ATR_NO_DIMS);
    atr_return(less, ATR_VALUES(atr_compare(compared[0], ATR_LT, compared[1])));
    atr_value x = atr_parameter(graph, ATR_S32, ATR_DIMS(length));
    atr_return(graph, ATR_VALUES(atr_sort(ATR_VALUES(x, atr_iota(graph, ATR_S32, ATR_DIMS(length), 0)), 0, less)));
    const atr_program *program = compile(graph, NULL);
    tensors arguments = random_arguments(program, 1);
    for (int p = 0; p < ATRI_LENGTH(patterns); p++) {
        for (int i = 0; i < length; i++) ((int32_t *)arguments.at[0])[i] = patterns[p](i);
        assert_same_bits("sorted", run(program, arguments), evaluate(graph, arguments));
    }
}
END_TEST

/* Every element enters the heap. */
START_TEST(top_k_of_a_rising_row) {
    enum { LENGTH = 200003, K = 5000 };
    atr_graph *graph = new_graph();
    atr_return(graph, ATR_VALUES(atr_top_k(atr_parameter(graph, ATR_S32, ATR_DIMS(LENGTH)), K)));
    const atr_program *program = compile(graph, NULL);
    tensors arguments = random_arguments(program, 1);
    for (int i = 0; i < LENGTH; i++) ((int32_t *)arguments.at[0])[i] = (i + 1) / 2;
    const int32_t *indices = run(program, arguments).at[1];
    int wrong = 0;
    for (int i = 0; i < K; i++) wrong += indices[i] != LENGTH - 1 - (i ^ 1);
    ck_assert_int_eq(wrong, 0);
}
END_TEST

/* Lists of each width, and the shortest heap. Narrow types have many ties. */
START_TEST(top_k_matches_the_evaluator_for_each_k) {
    static const atr_type types[] = {ATR_F32, ATR_S8, ATR_F64, ATR_BF16, ATR_U64, ATR_F16, ATR_U16};
    uint64_t state = 1 + (uint64_t)_i;
    int64_t k = 1 + _i, length = k + random_between(&state, 0, _i % 3 ? 300 : 9);
    atr_graph *graph = new_graph();
    atr_return(graph,
               ATR_VALUES(atr_top_k(atr_parameter(graph, types[_i % ATRI_LENGTH(types)], ATR_DIMS(5, length)), k)));
    assert_matches_evaluator("host", graph, compile(graph, NULL));
    assert_matches_evaluator("wide", graph, compile_wide(graph, NULL));
}
END_TEST

/* Its floats are no integers, so equal bits show that each element's updates were added in order. */
START_TEST(an_embeddings_gradient_is_shared_out_by_columns) {
    atr_graph *graph = new_graph();
    atr_value table = atr_parameter(graph, ATR_F32, ATR_DIMS(12, 390));
    atr_value words = atr_parameter(graph, ATR_U8, ATR_DIMS(500));
    atr_value dy = atr_parameter(graph, ATR_F32, ATR_DIMS(500, 390));
    const atr_indexing *rows =
        ATR_INDEXING(.window = ATR_DIMS(1), .collapsed = ATR_DIMS(0), .index_map = ATR_DIMS(0), .index_vector_dim = 1);
    atr_return(graph,
               ATR_VALUES(atr_scatter(ATR_VALUES(table), words, ATR_VALUES(dy), rows, binary_body(ATR_F32, atr_add))));
    const atr_options *options = ATR_OPTIONS(.cpu = BASELINE_CPU, .threads = 3);
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, options), "6 independent slices, in runs of 65");
    const atr_program *program = compile(graph, options);
    tensors arguments = random_arguments(program, 1);
    assert_same_bits("scatter", run(program, arguments), evaluate(graph, arguments));
}
END_TEST

/* The last vector is wider than AVX2's, and its upper half lies past the end of the operand. */
START_TEST(a_masked_tail_reads_nothing_past_the_end) {
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_S32, ATR_DIMS(24)), zero = atr_scalar(graph, ATR_S32, 0);
    const atr_window *rest = ATR_WINDOW(.dims = {24}, .high = {23});
    atr_graph *pair = new_graph();
    atr_value p[4];
    for (int i = 0; i < 4; i++) p[i] = atr_parameter(pair, ATR_S32, ATR_NO_DIMS);
    atr_return(pair, ATR_VALUES(atr_add(p[0], p[2]), atr_max(p[1], p[3])));
    atr_value y = atr_parameter(graph, ATR_S32, ATR_DIMS(24));
    atr_return(graph, ATR_VALUES(atr_reduce_window(ATR_VALUES(x, y), ATR_VALUES(zero, zero), rest, pair)));
    assert_matches_evaluator("scans", graph, compile_wide(graph, NULL));
}
END_TEST

/* As in a softmax over the classes of each pixel. A plain sum stays along its rows. */
START_TEST(the_maxima_of_short_rows_are_made_side_by_side) {
    static const atr_type types[] = {ATR_F32, ATR_BF16, ATR_F64};
    bool is_sum = _i / 3;
    atr_graph *graph = new_graph();
    atr_type type = types[_i % 3];
    atr_value x = atr_parameter(graph, type, ATR_DIMS(2051, 11)), least = atr_scalar(graph, type, -9);
    atr_return(graph, ATR_VALUES(atr_reduce(ATR_VALUES(x), ATR_VALUES(least), ATR_DIMS(1),
                                            binary_body(type, is_sum ? atr_add : atr_max))));
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, NULL), is_sum ? "2051 x reduce 11" : "reduce 11 x 2051");
    assert_matches_evaluator("host", graph, compile(graph, NULL));
    assert_matches_evaluator("wide", graph, compile_wide(graph, NULL));
}
END_TEST

static long peak_kib(void) {
    struct rusage usage;
    ck_assert(!getrusage(RUSAGE_SELF, &usage));
    return usage.ru_maxrss;
}

START_TEST(the_evaluator_does_not_grow_in_a_loop) {
    atr_graph *graph = new_graph(), *condition = new_graph(), *body = new_graph();
    atr_return(condition, ATR_VALUES(atr_convert(atr_parameter(condition, ATR_S32, ATR_NO_DIMS), ATR_PRED)));
    atr_value left = atr_parameter(body, ATR_S32, ATR_NO_DIMS);
    atr_value ones = atri_full(body, ATR_S32, ATR_DIMS(1), 1);
    atr_return(body, ATR_VALUES(atr_sub(left, atr_sum(ones, ATR_DIMS(0)))));
    atr_return(graph, ATR_VALUES(atr_while(ATR_VALUES(atr_scalar(graph, ATR_S32, 1e6)), condition, body)));
    long before = peak_kib();
    ck_assert_int_eq(*(int32_t *)evaluate(graph, (tensors){0}).at[0], 0);
    ck_assert_int_lt(peak_kib() - before, 8000);
}
END_TEST

static void add(TCase *tests) {
    tcase_add_test(tests, a_comparator_that_is_no_order_loses_no_element);
    tcase_add_loop_test(tests, a_sort_is_stable_on_any_pattern, 0, ATRI_LENGTH(lengths));
    tcase_add_test(tests, top_k_of_a_rising_row);
    tcase_add_loop_test(tests, top_k_matches_the_evaluator_for_each_k, 0, 34);
    tcase_add_test(tests, an_embeddings_gradient_is_shared_out_by_columns);
    tcase_add_test(tests, a_masked_tail_reads_nothing_past_the_end);
    tcase_add_loop_test(tests, the_maxima_of_short_rows_are_made_side_by_side, 0, 4);
    tcase_add_test(tests, the_evaluator_does_not_grow_in_a_loop);
}

int main(void) { return run_suite("reductions", add); }
