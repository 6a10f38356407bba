/* The ways in which the sliding strategy keeps a depthwise layer's pixels in cache, against the evaluator. */
#include "codegen/target.h"
#include "tests/support/harness.h"
#include "tests/support/layers.h"

#include <string.h>

#define SAME .padding = ATR_SAME
#define PADDED .padding = ATR_EXPLICIT

static const layer long_pixels[] = {
    {3, {7, 31}, 48, 48, {3, 3}, {SAME, .groups = 48}},
    {5, {5, 9}, 70, 70, {3, 2}, {.strides = {2, 1}, .groups = 70}}, /* a band runs through several images */
    {2,
     {13, 30},
     21,
     21,
     {5, 5},
     {PADDED, .low = {6, -1}, .high = {-2, 3}, .dilations = {2, 1}, .groups = 21},
     ATR_F64},
    {3, {11, 9}, 48, 48, {3, 3}, {SAME, .dilations = {3, 2}, .groups = 48}}, /* and has every third row */
    {2, {17, 9}, 48, 48, {3, 3}, {SAME, .strides = {2, 1}, .dilations = {4, 1}, .groups = 48}},
    {2, {3, 5, 6}, 80, 80, {2, 3, 3}, {SAME, .strides = {1, 2, 2}, .groups = 80}},
};

START_TEST(depthwise_rows_take_turns_in_bands) {
    atri_target target = wide_target();
    target.l1_bytes = 2 << 10;
    const atr_options *options = ATR_OPTIONS(.strategy = "sliding");
    atr_graph *graph = layer_graph(long_pixels[_i], ALL_PASSES);
    assert_matches_evaluator("bands", graph, compile_for(graph, options, &target));
    layer large = long_pixels[_i];
    large.size[large.size[2] ? 2 : 1] = 100;
    ASSERT_CONTAINS(print(layer_graph(large, FORWARD), ATR_SCHEDULE,
                          ATR_OPTIONS(.target = "x86_64", .cpu = "skylake-avx512", .strategy = "sliding")),
                    "in bands of");
}
END_TEST

static const layer crowded_pixels[] = {
    {2, {7, 9}, 256, 256, {3, 3}, {SAME, .groups = 256}},
    {1, {3, 5, 11}, 512, 512, {2, 3, 7}, {SAME, .strides = {1, 2, 2}, .groups = 512}},
    {1, {3, 4, 6}, 128, 128, {3, 3, 2}, {SAME, .dilations = {1, 1, 2}, .groups = 128}, ATR_F64},
};

START_TEST(pixels_that_crowd_l1_are_taken_in_whole_lines) {
    atr_graph *graph = layer_graph(crowded_pixels[_i], ALL_PASSES);
    const char *schedule = print(graph, ATR_SCHEDULE, ATR_OPTIONS(.cpu = "x86-64-v3", .strategy = "sliding"));
    ck_assert_int_eq(occurrences(schedule, "in whole lines"), 3);
    assert_matches_evaluator("whole lines", graph, compile(graph, ATR_OPTIONS(.strategy = "sliding")));
}
END_TEST

static const layer in_quads[] = {
    {2, {7, 9}, 256, 256, {3, 3}, {SAME, .groups = 256}},
    {3, {5, 12}, 512, 512, {3, 3}, {SAME, .groups = 512}}, /* in bands */
    {2, {9, 13}, 128, 128, {2, 3}, {PADDED, .low = {2, -1}, .high = {0, 3}, .strides = {1, 2}, .groups = 128}},
    {2, {8, 11}, 192, 192, {3, 3}, {SAME, .dilations = {3, 2}, .groups = 192}, ATR_F64},
    /* These count as far. Their last blocks take one, two and four registers. */
    {3, {9, 14}, 67, 67, {3, 3}, {SAME, .groups = 67}},
    {2, {13, 9}, 160, 160, {3, 3}, {SAME, .strides = {2, 2}, .groups = 160}},
    {3, {9, 14}, 53, 53, {3, 2}, {.groups = 53}, ATR_F64},
};

START_TEST(wide_vectors_take_crowded_or_far_pixels_in_quads) {
    atri_target target = wide_target();
    target.l2_bytes = in_quads[_i].in % 64 ? 8 << 10 : 1 << 20;
    atr_graph *graph = layer_graph(in_quads[_i], ALL_PASSES);
    for (int cores = 1; cores <= 128; cores *= 128)
        assert_matches_evaluator("quads", graph,
                                 compile_for(graph, ATR_OPTIONS(.strategy = "sliding", .cores = cores), &target));
    layer large = in_quads[_i];
    if (large.in % 64) large.batch *= 128;
    ASSERT_CONTAINS(print(layer_graph(large, FORWARD), ATR_SCHEDULE,
                          ATR_OPTIONS(.target = "x86_64", .cpu = "znver4", .strategy = "sliding")),
                    "in quads");
}
END_TEST

static const layer stacked[] = {
    {3, {14, 9}, 272, 272, {3, 3}, {SAME, .groups = 272}},
    {2, {7, 7}, 512, 512, {3, 3}, {SAME, .groups = 512}},
    {2, {9, 14}, 384, 384, {3, 3}, {SAME, .groups = 384}},
    {3, {1, 5}, 256, 256, {3, 3}, {SAME, .groups = 256}, ATR_F64},
    {1, {23, 20}, 259, 259, {3, 3}, {SAME, .groups = 259}}, /* tasks start inside stacks */
    {2, {11, 6}, 133, 133, {3, 3}, {PADDED, .low = {7, -1}, .high = {-2, 4}, .groups = 133}, ATR_F64},
    {2, {3, 8}, 300, 300, {3, 3}, {PADDED, .low = {-1, 0}, .high = {9, 0}, .groups = 300}},
};

START_TEST(a_filter_gradient_on_a_narrow_map_is_taken_in_stacks) {
    atri_target target = wide_target();
    atr_graph *graph = layer_graph(stacked[_i], FILTER_GRADIENT);
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, ATR_OPTIONS(.target = "x86_64", .cpu = "znver4", .strategy = "sliding")),
                    stacked[_i].in % 128 ? "rows, in stacks of" : "in pairs, in stacks of");
    for (int cores = 1; cores <= 128; cores *= 128)
        assert_matches_evaluator("stacks", graph,
                                 compile_for(graph, ATR_OPTIONS(.strategy = "sliding", .cores = cores), &target));
}
END_TEST

START_TEST(bands_of_half_lines_are_for_tensors_in_the_last_cache) {
    const atr_options *options = ATR_OPTIONS(.cpu = "x86-64-v3", .strategy = "sliding");
    layer l = {3, {9, 14}, 584, 584, {3, 3}, {SAME, .dilations = {1 + _i, 1}, .groups = 584}};
    atr_graph *graph = layer_graph(l, ALL_PASSES);
    ck_assert_int_eq(occurrences(print(graph, ATR_SCHEDULE, options), "in bands of"), 3);
    assert_matches_evaluator("bands", graph, compile(graph, ATR_OPTIONS(.strategy = "sliding")));
    for (l.batch = 1; l.batch <= 64; l.batch *= 64)
        ck_assert(!strstr(print(layer_graph(l, ALL_PASSES), ATR_SCHEDULE, options), "in bands of"));
}
END_TEST

static const layer patched[] = {
    {3, {11, 17}, 300, 300, {3, 3}, {SAME, .dilations = {2, 2}, .groups = 300}}, /* the last line is not whole */
    {2, {14, 10}, 600, 600, {3, 3}, {SAME, .dilations = {2, 3}, .groups = 600}},
    {2,
     {16, 21},
     163,
     163,
     {3, 3},
     {PADDED, .low = {7, -1}, .high = {-2, 5}, .dilations = {3, 2}, .groups = 163},
     ATR_F64},
};

START_TEST(a_small_dilation_on_long_pixels_is_taken_in_patches) {
    atr_graph *graph = layer_graph(patched[_i], ALL_PASSES);
    const char *schedule = print(graph, ATR_SCHEDULE, ATR_OPTIONS(.cpu = "x86-64-v3", .strategy = "sliding"));
    ck_assert_int_eq(occurrences(schedule, "phases, in whole lines, in bands of"), 2);
    atri_target target = *atri_find_target(&test_arena, NULL, NULL);
    target.vector_bytes = 32;
    target.l2_bytes = 64 << 10;
    for (int cores = 1; cores <= 32; cores *= 32)
        assert_matches_evaluator("patches", graph,
                                 compile_for(graph, ATR_OPTIONS(.strategy = "sliding", .cores = cores), &target));
}
END_TEST

static const layer spread_pixels[] = {
    {2, {9, 11}, 128, 128, {7, 7}, {SAME, .groups = 128}},
    {3, {4, 5}, 1024, 1024, {3, 3}, {.groups = 1024}},
    {1, {16, 19}, 256, 256, {5, 5}, {SAME, .strides = {2, 2}, .groups = 256}, ATR_F64},
    {1,
     {7, 9},
     512,
     512,
     {5, 4},
     {PADDED, .low = {6, -1}, .high = {-1, 5}, .dilations = {2, 1}, .groups = 512},
     ATR_BF16},
    {2, {6, 9}, 512, 512, {3, 3}, {SAME, .groups = 128}},
    {2, {5, 14}, 1024, 1024, {3, 3}, {SAME, .groups = 128}}, /* x is splat */
    {2, {40}, 512, 1024, {15}, {PADDED, .low = {14}, .groups = 512}},
};

START_TEST(a_ring_spreads_pixels_that_crowd_l1) {
    for (int pass = FORWARD; pass <= FILTER_GRADIENT; pass += FILTER_GRADIENT - FORWARD)
        ASSERT_CONTAINS(print(layer_graph(spread_pixels[_i], pass), ATR_SCHEDULE,
                              ATR_OPTIONS(.target = "x86_64", .cpu = "znver3", .strategy = "sliding")),
                        "through a ring");
    atr_graph *graph = layer_graph(spread_pixels[_i], ALL_PASSES);
    assert_matches_evaluator("ring", graph, compile(graph, ATR_OPTIONS(.strategy = "sliding")));
    assert_matches_evaluator("wide ring", graph, compile_wide(graph, ATR_OPTIONS(.strategy = "sliding", .cores = 64)));
}
END_TEST

/* The window is about as tall as the map or taller, and its padding is uneven. */
START_TEST(a_ring_holds_the_rows_of_every_image_in_a_band) {
    uint64_t seed = _i;
    int64_t height = random_between(&seed, 3, 6), taps = height + random_between(&seed, 0, 4);
    int64_t dilation = _i % 4 == 1 ? 2 : 1, stride = _i % 4 == 2 ? 2 : 1, span = (taps - 1) * dilation;
    int64_t low = span / 2 + random_between(&seed, -1, 2), high = span - low + random_between(&seed, -2, 2);
    layer l = {3, {height, 7}, 512, 512, {taps, 7}, {PADDED, .low = {low, 3}, .high = {high, 3}, .groups = 512}};
    l.options.strides[0] = stride;
    l.options.dilations[0] = dilation;
    atri_target target = wide_target();
    target.l2_bytes = 1 << 20;
    atr_graph *graph = layer_graph(l, ALL_PASSES);
    assert_matches_evaluator("short maps", graph,
                             compile_for(graph, ATR_OPTIONS(.strategy = "sliding", .cores = 1), &target));
}
END_TEST

static const layer long_rows[] = {
    {2, {5, 70}, 512, 512, {4, 5}, {SAME, .groups = 512}},
    {1, {5, 131}, 512, 512, {3, 6}, {PADDED, .low = {1, 9}, .high = {0, -3}, .strides = {1, 2}, .groups = 512}},
    {33, {190}, 512, 512, {13}, {SAME, .groups = 512}},
};

START_TEST(rows_too_long_for_the_ring_are_taken_in_strips) {
    atr_graph *graph = layer_graph(long_rows[_i], ALL_PASSES);
    const atr_options *options = ATR_OPTIONS(.target = "x86_64", .cpu = "znver3", .strategy = "sliding");
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, options), "in strips of");
    atri_target target = *atri_find_target(&test_arena, NULL, NULL);
    target.l2_bytes = 512 << 10;
    for (int cores = 1; cores <= 64; cores *= 64)
        assert_matches_evaluator("strips", graph,
                                 compile_for(graph, ATR_OPTIONS(.strategy = "sliding", .cores = cores), &target));
}
END_TEST

static const layer dilated[] = {
    {2, {9, 33}, 136, 136, {3, 3}, {SAME, .dilations = {4, 4}, .groups = 136}},
    {1, {7, 19}, 512, 512, {3, 3}, {SAME, .dilations = {6, 12}, .groups = 512}},   /* phases of one or two outputs */
    {1, {5, 70}, 1024, 1024, {3, 3}, {SAME, .dilations = {1, 5}, .groups = 1024}}, /* in a ring */
    {2, {301}, 35, 70, {4}, {PADDED, .low = {31}, .high = {-4}, .dilations = {9}, .groups = 35}},
    {1,
     {3, 120},
     20,
     20,
     {2, 9},
     {PADDED, .low = {0, -3}, .high = {1, 50}, .strides = {2, 1}, .dilations = {1, 11}, .groups = 20},
     ATR_F64},
    {3, {85}, 72, 72, {3}, {.dilations = {20}, .groups = 72}, ATR_BF16},
    {2, {13, 11}, 20, 20, {11, 1}, {SAME, .groups = 20}}, /* a column is a dilated row */
    {1, {40, 16}, 64, 64, {21, 1}, {PADDED, .low = {3, 0}, .high = {-2, 0}, .groups = 64}},
    {2, {7, 3, 5}, 24, 48, {3, 1, 1}, {SAME, .dilations = {2, 1, 1}, .groups = 24}},
    {1, {4, 9, 10}, 17, 17, {2, 5, 1}, {SAME, .strides = {2, 1, 1}, .groups = 17}, ATR_F64},
};

START_TEST(a_dilated_row_is_taken_in_phases) {
    atr_graph *graph = layer_graph(dilated[_i], ALL_PASSES);
    const atr_options *options = ATR_OPTIONS(.strategy = "sliding");
    ck_assert_int_ge(occurrences(print(graph, ATR_SCHEDULE, options), " phases"), 2);
    assert_matches_evaluator("phases", graph, compile(graph, options));
    assert_matches_evaluator("wide phases", graph,
                             compile_wide(graph, ATR_OPTIONS(.strategy = "sliding", .cores = 64)));
}
END_TEST

static const layer long_kernels[] = {
    {2, {230}, 24, 24, {87}, {SAME, .dilations = {2}, .groups = 24}},
    {2, {301}, 40, 40, {41}, {SAME, .strides = {4}, .groups = 10}},
};

START_TEST(a_kernel_with_too_many_edges_is_padded_beforehand) {
    const atr_options *options = ATR_OPTIONS(.target = "x86_64", .cpu = "znver3", .strategy = "sliding");
    ASSERT_CONTAINS(print(layer_graph(long_kernels[_i], FORWARD), ATR_SCHEDULE, options), "padded beforehand");
    atr_graph *graph = layer_graph(long_kernels[_i], ALL_PASSES);
    assert_matches_evaluator("padded", graph, compile(graph, ATR_OPTIONS(.strategy = "sliding")));
}
END_TEST

START_TEST(a_crowd_with_no_ring_is_left_to_planes) {
    layer l = {1, {16, 16, 16}, 256, 256, {5, 5, 5}, {SAME, .groups = 256}};
    ASSERT_CONTAINS(schedule_of(layer_graph(l, FORWARD)), ", planes: ");
}
END_TEST

START_TEST(a_dense_layer_with_a_large_x_is_left_to_winograd) {
    layer l = {4, {128, 128}, 64, 128, {3, 3}, {SAME, .strides = {2, 2}}};
    ASSERT_CONTAINS(
        print(layer_graph(l, FILTER_GRADIENT), ATR_SCHEDULE, ATR_OPTIONS(.target = "x86_64", .cpu = "znver5")),
        ", winograd: ");
}
END_TEST

/* Under a stride, a mask spans two of AVX2's vectors. */
START_TEST(a_wide_mask_is_not_packed_into_bytes) {
    layer l = {2, {250}, 4, 4, {9}, {SAME, .strides = {2}, .groups = 4, .channels_first = true}};
    const char *code = print(layer_graph(l, FORWARD), ATR_ASM,
                             ATR_OPTIONS(.target = "x86_64", .cpu = "x86-64-v3", .strategy = "planes"));
    ASSERT_CONTAINS(code, "vmaskmov");
    ck_assert(!strstr(code, "vpack"));
}
END_TEST

START_TEST(one_long_signal_is_shared_among_tasks) {
    layer l = {1, {12001}, 12, 3, {7}, {SAME, .strides = {1 + _i / 2}, .channels_first = true}};
    atr_graph *graph = layer_graph(l, _i % 2 ? FILTER_GRADIENT : FORWARD);
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, ATR_OPTIONS(.cpu = "x86-64-v3", .cores = 2, .strategy = "planes")),
                    " items");
    assert_matches_evaluator("cut", graph, compile(graph, ATR_OPTIONS(.strategy = "planes")));
    assert_matches_evaluator("wide", graph, compile_wide(graph, ATR_OPTIONS(.strategy = "planes")));
}
END_TEST

/* Odd and even lengths and windows, in rows that are all edge and in rows that are mostly not. */
START_TEST(taps_that_share_their_loads_stop_at_the_ends_of_a_row) {
    layer l = {2,
               {(_i & 1) + (_i & 2 ? 230 : 18)},
               4,
               8,
               {2 + _i / 4},
               {SAME, .strides = {2}, .groups = 2, .channels_first = true}};
    atr_graph *graph = layer_graph(l, FILTER_GRADIENT);
    assert_matches_evaluator("paired", graph, compile(graph, ATR_OPTIONS(.strategy = "planes")));
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, one_long_signal_is_shared_among_tasks, 0, 4);
    tcase_add_loop_test(tests, taps_that_share_their_loads_stop_at_the_ends_of_a_row, 0, 16);
    tcase_add_loop_test(tests, a_kernel_with_too_many_edges_is_padded_beforehand, 0, ATRI_LENGTH(long_kernels));
    tcase_add_loop_test(tests, a_dilated_row_is_taken_in_phases, 0, ATRI_LENGTH(dilated));
    tcase_add_loop_test(tests, pixels_that_crowd_l1_are_taken_in_whole_lines, 0, ATRI_LENGTH(crowded_pixels));
    tcase_add_loop_test(tests, wide_vectors_take_crowded_or_far_pixels_in_quads, 0, ATRI_LENGTH(in_quads));
    tcase_add_loop_test(tests, a_filter_gradient_on_a_narrow_map_is_taken_in_stacks, 0, ATRI_LENGTH(stacked));
    tcase_add_loop_test(tests, depthwise_rows_take_turns_in_bands, 0, ATRI_LENGTH(long_pixels));
    tcase_add_loop_test(tests, a_ring_holds_the_rows_of_every_image_in_a_band, 0, 12);
    tcase_add_test(tests, a_crowd_with_no_ring_is_left_to_planes);
    tcase_add_test(tests, a_dense_layer_with_a_large_x_is_left_to_winograd);
    tcase_add_test(tests, a_wide_mask_is_not_packed_into_bytes);
    tcase_add_loop_test(tests, bands_of_half_lines_are_for_tensors_in_the_last_cache, 0, 2);
    tcase_add_loop_test(tests, a_small_dilation_on_long_pixels_is_taken_in_patches, 0, ATRI_LENGTH(patched));
    tcase_add_loop_test(tests, a_ring_spreads_pixels_that_crowd_l1, 0, ATRI_LENGTH(spread_pixels));
    tcase_add_loop_test(tests, rows_too_long_for_the_ring_are_taken_in_strips, 0, ATRI_LENGTH(long_rows));
}

int main(void) { return run_suite("sliding", add_tests); }
