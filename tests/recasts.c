/* Convolutions recast as plain products, whatever their cost, against the evaluator of the originals. */
#include "codegen/contraction/recast.h"
#include "ir/build/convolve.h"
#include "tests/support/harness.h"
#include "tests/support/layers.h"

#include <math.h>
#include <string.h>

/* The batch, the features and the spatial axes come in any order, but the latter stay together. */
static atri_layout random_layout(uint64_t *state, int rank) {
    atr_dims places = random_shuffle(state, ATR_DIMS(0, 1, 2));
    int64_t first = places.at[2];
    atri_layout layout = {places.at[0] + (rank - 1) * (int64_t)(places.at[0] > first),
                          places.at[1] + (rank - 1) * (int64_t)(places.at[1] > first)};
    for (int i = 0; i < rank; i++) layout.spatial[i] = first + i;
    return layout;
}

enum { UNFOLD, FOLD, DEPTH_TO_SPACE, KINDS };

static atr_value random_convolution(atr_graph *graph, uint64_t state, int kind) {
    static const atr_type types[] = {ATR_F32, ATR_F32, ATR_F64, ATR_BF16};
    int rank = (int)random_between(&state, 1, 2);
    atri_convolution conv = {
        .window.count = rank, .labels.spatial_count = rank, .feature_groups = 1, .batch_groups = 1};
    conv.labels.lhs = random_layout(&state, rank);
    conv.labels.rhs = random_layout(&state, rank);
    conv.labels.out = random_layout(&state, rank);
    atr_dims x = {rank + 2}, w = x;
    x.at[conv.labels.lhs.batch] = random_between(&state, 1, 2);
    x.at[conv.labels.lhs.feature] = w.at[conv.labels.rhs.feature] = random_between(&state, 250, 260);
    w.at[conv.labels.rhs.batch] = random_between(&state, 130, 140);
    for (int i = 0; i < rank; i++) {
        atri_window_axis *axis = &conv.window.at[i];
        axis->size = w.at[conv.labels.rhs.spatial[i]] = random_between(&state, 2, 3);
        x.at[conv.labels.lhs.spatial[i]] = random_between(&state, 4, 5);
        axis->stride = random_between(&state, 1, 2);
        axis->low = random_between(&state, -1, 1);
        axis->high = random_between(&state, 0, 1) + 2 - axis->low;
        axis->lhs_dilation = random_between(&state, 1, 1 + (kind != UNFOLD));
        axis->rhs_dilation = axis->size == 2 ? random_between(&state, 1, 3) : 1;
        axis->reversed = random_between(&state, 0, 1);
        if (kind != DEPTH_TO_SPACE || (i && next_random(&state) % 2)) continue;
        int64_t block = axis->size;
        w.at[conv.labels.rhs.spatial[i]] = axis->size *= random_between(&state, 1, 3 - rank + !i);
        axis->low = axis->size - 1 + random_between(&state, -1, 1);
        axis->high = axis->size - 1 + random_between(&state, 0, 2);
        axis->stride = axis->rhs_dilation = 1;
        if (next_random(&state) % 3)
            axis->lhs_dilation = block * random_between(&state, 1, 2);
        else
            x.at[conv.labels.lhs.spatial[i]] = 1;
    }
    atr_type type = types[next_random(&state) % ATRI_LENGTH(types)];
    atr_value lhs = atr_parameter(graph, type, x);
    return atri_convolve(lhs, atr_parameter(graph, type, w), &conv, next_random(&state) % 2 ? type : ATR_F32);
}

START_TEST(a_recast_matches_the_convolution) {
    static atri_recast (*const recasts[KINDS])(atr_value) = {atri_unfold, atri_fold, atri_depth_to_space};
    atr_graph *original = new_graph(), *graph = new_graph();
    atr_return(original, ATR_VALUES(random_convolution(original, 1 + (uint64_t)_i, _i % KINDS)));
    atr_value convolution = random_convolution(graph, 1 + (uint64_t)_i, _i % KINDS);
    atri_recast recast = recasts[_i % KINDS](convolution);
    ck_assert_ptr_nonnull(recast.node);
    atr_return(graph, ATR_VALUES(recast.finish(convolution, recast.node)));
    assert_matches_evaluator(print(original, ATR_PARSED, NULL), original, compile(graph, NULL));
}
END_TEST

static const layer large_filter = {
    1, {14, 14}, 128, 512, {3, 3}, {.padding = ATR_SAME, .strides = {2, 2}, .channels_first = true}, .taps_last = true};

START_TEST(a_large_filter_on_few_pixels_is_not_rearranged) {
    atr_graph *graph = layer_graph(large_filter, 1 << _i);
    const char *schedule = print(graph, ATR_SCHEDULE, ATR_OPTIONS(.target = "x86_64", .cpu = "znver3"));
    ASSERT_CONTAINS(schedule, "gather select");
    ASSERT_CONTAINS(schedule, ": dot of");
    assert_matches_evaluator("recast", graph, compile(graph, ATR_OPTIONS(.strategy = "matmul")));
}
END_TEST

static const layer patches[] = {{2, {32, 48}, 3, 96, {16, 16}, {.strides = {16, 16}}},
                                {8, {20, 64}, 1, 50, {3, 64}},
                                {2, {1600}, 1, 66, {64}, {.strides = {48}}}};

START_TEST(the_taps_of_patches_fill_the_lanes_of_a_thin_input_gradient) {
    static const char *const products[] = {"[2,2,3,768]: convolution", "[8,20,1,64]: convolution",
                                           "[2,100,16]: convolution"};
    atr_graph *graph = layer_graph(patches[_i], INPUT_GRADIENT);
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, ATR_OPTIONS(.target = "x86_64", .cpu = "znver3")), products[_i]);
    assert_matches_evaluator("recast", graph, compile(graph, NULL));
}
END_TEST

/* Output 0 meets input 0 at tap 0, and a hole at tap 1. */
START_TEST(a_fold_multiplies_no_holes) {
    atr_graph *graph =
        parse("ENTRY e { x = f32[1,2,4] parameter(0) w = f32[2,4,1] parameter(1) "
              "y = f32[1,2,1] convolution(x, w), window={size=2 lhs_dilate=2}, dim_labels=b0f_0io->b0f }");
    const atr_options *options = ATR_OPTIONS(.strategy = "matmul");
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, options), "gather");
    const atr_program *program = compile(graph, options);
    tensors arguments = random_arguments(program, 1);
    ((float *)arguments.at[1])[4] = INFINITY;
    assert_close("beside a hole", run(program, arguments), evaluate(graph, arguments), 1);
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_recast_matches_the_convolution, 0, 20 * KINDS);
    tcase_add_loop_test(tests, a_large_filter_on_few_pixels_is_not_rearranged, 0, 3);
    tcase_add_loop_test(tests, the_taps_of_patches_fill_the_lanes_of_a_thin_input_gradient, 0, ATRI_LENGTH(patches));
    tcase_add_test(tests, a_fold_multiplies_no_holes);
}

int main(void) { return run_suite("recasts", add_tests); }
