/* Every strategy, on all three passes of every layer here that it applies to, against the evaluator. The harness puts
 * guard pages around the buffers and NaN in the workspace. */
#include "codegen/target.h"
#include "tests/support/harness.h"
#include "tests/support/layers.h"

#include <math.h>
#include <string.h>

#define SAME .padding = ATR_SAME
#define PADDED .padding = ATR_EXPLICIT

static const layer layers[] = {
    {2, {13, 11}, 24, 40, {3, 3}, {SAME}},
    {1, {9, 10}, 67, 19, {3, 3}, {.padding = ATR_VALID}, ATR_F64},
    {2, {12, 9}, 10, 33, {3, 3}, {SAME, .strides = {2, 2}}, ATR_BF16},
    {1, {12, 13}, 16, 16, {4, 4}, {SAME, .strides = {2, 2}, .channels_first = true}},
    {1, {17, 16}, 9, 17, {3, 3}, {SAME, .dilations = {3, 2}}, ATR_F16},
    {2, {11, 12}, 5, 6, {2, 3}, {.strides = {3, 2}, .dilations = {2, 3}}}, /* unread inputs: negative padding */
    {1, {4, 5}, 3, 2, {1, 2}, {PADDED, .low = {2, 3}, .high = {1, 0}}},    /* padding beyond the kernel */
    {2, {13, 14}, 17, 9, {3, 3}, {PADDED, .low = {-2, 1}, .high = {1, -1}}},
    {2, {9, 21}, 11, 11, {3, 3}, {PADDED, .low = {1, -1}, .high = {-1, -2}, .groups = 11}},
    {2, {150}, 5, 5, {17}, {PADDED, .low = {-3}, .high = {-5}, .groups = 5}},
    {1, {4, 3}, 267, 275, {3, 3}, {SAME}}, /* features that no block divides */
    {3, {7, 5}, 37, 50, {1, 1}},
    {2, {8, 8}, 20, 12, {1, 1}, {.strides = {2, 2}}},
    {2, {9, 8}, 21, 12, {1, 1}, {PADDED, .low = {-1, 0}, .strides = {3, 2}, .channels_first = true}, .taps_last = true},
    {1, {5, 4}, 288, 320, {3, 3}, {SAME}, .taps_last = true}, /* a filter that is staged */
    {2, {6, 7}, 24, 36, {3, 2}, {SAME, .strides = {2, 1}, .groups = 3}, .taps_last = true},
    {5, {4, 3}, 6, 21, {4, 3}}, /* the kernel is the image */
    {1, {5, 6, 7}, 8, 9, {3, 3, 3}, {SAME}},
    {1, {21, 19}, 3, 16, {7, 7}, {SAME, .strides = {2, 2}}},
    {2, {15, 29}, 1, 1, {5, 5}, {SAME}},
    {2, {10, 12}, 1, 32, {5, 5}, {SAME}},
    {2, {14, 27}, 19, 19, {3, 3}, {SAME, .groups = 19}},
    {1, {15, 14}, 16, 16, {3, 3}, {SAME, .strides = {2, 2}, .groups = 16}, ATR_BF16},
    {1, {9, 20}, 7, 28, {3, 5}, {SAME, .dilations = {1, 2}, .groups = 7}},
    {2, {7, 15}, 5, 40, {3, 3}, {SAME, .strides = {1, 2}, .groups = 5}}, /* one group fills a vector */
    {2, {6, 9}, 20, 20, {3, 3}, {SAME, .groups = 5}},
    {1, {8, 7}, 32, 48, {3, 3}, {SAME, .groups = 2}},
    {2, {9, 70}, 6, 12, {3, 5}, {SAME, .strides = {2, 2}, .groups = 3, .channels_first = true}},
    {2, {14, 14}, 5, 5, {3, 3}, {SAME, .groups = 5, .channels_first = true}}, /* each vector of a row meets an edge */
    {1, {11, 23}, 3, 3, {3, 3}, {SAME, .strides = {2, 2}, .groups = 3, .channels_first = true}, ATR_F64},
    {1, {5, 4, 37}, 2, 3, {2, 3, 4}, {SAME, .strides = {2, 1, 2}, .channels_first = true}, ATR_BF16},
    {2, {300}, 1, 11, {41}},
    {1, {200}, 9, 9, {30}, {SAME, .groups = 9}, ATR_F64},
    {1, {150}, 19, 19, {45}, {SAME, .strides = {2}, .groups = 19}},
    {2, {90}, 16, 16, {37}, {PADDED, .low = {36}, .groups = 16}},
    {1, {3}, 4100, 3, {2}}, /* a sum that is done in parts */
};

static bool takes_part(const atr_graph *graph, const atr_options *options) {
    return strstr(print(graph, ATR_SCHEDULE, options), "(forced)") != NULL;
}

static void check_strategies(const layer *l, const atr_program *(*compiler)(const atr_graph *, const atr_options *)) {
    atr_graph *graph = layer_graph(*l, ALL_PASSES);
    tensors arguments = {0}, expected = {0};
    for (int i = 0; atr_strategy_name(i); i++) {
        const atr_options *options = ATR_OPTIONS(.strategy = atr_strategy_name(i));
        if (!takes_part(graph, options)) continue;
        const atr_program *program = compiler(graph, options);
        if (!arguments.count) expected = evaluate(graph, arguments = random_arguments(program, 1));
        assert_close(options->strategy, run(program, arguments), expected, 1);
    }
    ck_assert_int_eq(arguments.count, 3);
}

START_TEST(strategies_match_the_evaluator) { check_strategies(&layers[_i], compile); }
END_TEST

START_TEST(wide_vectors_match_the_evaluator) { check_strategies(&layers[_i], compile_wide); }
END_TEST

static const layer strided_and_thin[] = {
    {2, {45, 39}, 3, 64, {7, 7}, {PADDED, .low = {3, 3}, .high = {3, 3}, .strides = {2, 2}}, .taps_last = true},
    {1, {50, 61}, 10, 128, {8, 11}, {PADDED, .low = {-1, 6}, .high = {2, 0}, .strides = {3, 4}, .groups = 2}, ATR_F64},
    {1, {6, 30, 33}, 3, 72, {3, 5, 6}, {SAME, .strides = {1, 2, 2}, .channels_first = true}, ATR_BF16},
};

START_TEST(winograd_merges_the_phases_of_few_features) {
    for (int pass = FORWARD; pass <= FILTER_GRADIENT; pass *= 2)
        ASSERT_CONTAINS(print(layer_graph(strided_and_thin[_i], pass), ATR_SCHEDULE,
                              ATR_OPTIONS(.cpu = "x86-64-v3", .strategy = "winograd")),
                        "phases merged");
    check_strategies(&strided_and_thin[_i], compile);
    check_strategies(&strided_and_thin[_i], compile_wide);
}
END_TEST

static const layer pointwise_groups[] = {
    {2, {20, 15}, 40, 40, {1, 1}, {.groups = 40}},
    {1, {263}, 24, 48, {1}, {.groups = 24}, ATR_F64}, /* a prime number of pixels */
    {3, {9, 11}, 64, 64, {1, 1}, {.groups = 32}, ATR_BF16},
    {50, {1, 1}, 72, 72, {3, 3}, {SAME, .groups = 72}},
};

START_TEST(pointwise_groups_fill_the_lanes) {
    for (int pass = FORWARD; pass <= FILTER_GRADIENT; pass *= 2)
        ASSERT_CONTAINS(print(layer_graph(pointwise_groups[_i], pass), ATR_SCHEDULE,
                              ATR_OPTIONS(.target = "x86_64", .cpu = "znver3")),
                        "lanes over groups");
    check_strategies(&pointwise_groups[_i], compile);
    check_strategies(&pointwise_groups[_i], compile_wide);
}
END_TEST

START_TEST(direct_prefetches_the_groups_of_a_large_image) {
    layer l = {1, {61, 59}, 80, 80, {3, 3}, {SAME, .strides = {2, 2}, .groups = 5}};
    const atr_options *options = ATR_OPTIONS(.target = "x86_64", .cpu = "znver3", .strategy = "direct");
    ASSERT_CONTAINS(print(layer_graph(l, FORWARD), ATR_SCHEDULE, options), "each group prefetches");
    atr_graph *graph = layer_graph(l, FORWARD | INPUT_GRADIENT);
    assert_matches_evaluator("groups", graph, compile_cramped(graph, ATR_OPTIONS(.strategy = "direct")));
}
END_TEST

#define PLANAR .channels_first = true

static const layer planar[] = {
    {3, {31, 50}, 20, 27, {3, 3}, {SAME, PLANAR}},
    {2, {5, 6}, 300, 288, {3, 3}, {SAME, PLANAR}, .taps_last = true}, /* blocks of features take turns */
    {2, {25, 47}, 24, 16, {3, 4}, {PADDED, .low = {9, -1}, .high = {-2, 2}, .strides = {2, 1}, .groups = 2, PLANAR}},
    {1, {33, 40}, 9, 17, {3, 3}, {SAME, .dilations = {3, 2}, PLANAR}, ATR_F16},
    {2, {45, 59}, 3, 64, {7, 7}, {SAME, .strides = {2, 2}, PLANAR}},
    {2, {700}, 18, 33, {3}, {SAME, .dilations = {5}, PLANAR}, ATR_F64},
    {2, {8, 12, 24}, 32, 24, {3, 3, 3}, {SAME, .dilations = {2, 1, 1}, PLANAR}},
};

START_TEST(winograd_transposes_channels_first_images_itself) {
    const atr_options *options = ATR_OPTIONS(.strategy = "winograd");
    atri_target target = _i % 2 ? wide_target() : *atri_find_target(&test_arena, NULL, NULL);
    atri_rates rates = *target.rates;
    rates.moving = 100; /* so that no separate transpose is cheaper */
    target.rates = &rates;
    /* Alone, a pass has both its images channels-first. Together, the gradients share a transpose of dy. */
    static const int passes[] = {FORWARD, INPUT_GRADIENT, FILTER_GRADIENT, INPUT_GRADIENT | FILTER_GRADIENT};
    for (int i = 0; i < ATRI_LENGTH(passes); i++) {
        atr_graph *graph = layer_graph(planar[_i / 2], passes[i]);
        assert_matches_evaluator("bands", graph, compile_for(graph, options, &target));
    }
}
END_TEST

START_TEST(a_lone_channels_first_layer_needs_no_transposing_kernel) {
    layer l = {8, {56, 56}, 64, 64, {3, 3}, {SAME, PLANAR}};
    const char *schedule = schedule_of(layer_graph(l, 1 << _i));
    ASSERT_CONTAINS(schedule, "transposed in bands");
    ck_assert_msg(!strstr(schedule, "transpose: f32[8,"), "%s", schedule);
}
END_TEST

static const layer few_tiles[] = {
    {2, {7, 7}, 64, 96, {3, 3}, {SAME}, .taps_last = true},
    {2, {7, 7}, 96, 64, {3, 3}, {SAME}}, /* only its input gradient has the filter transposed */
    {1, {6, 7}, 2 * 44, 2 * 70, {3, 2}, {SAME, .groups = 2}, ATR_BF16, .taps_last = true},
    {1, {4, 5, 4}, 51, 35, {3, 3, 3}, {SAME}, ATR_F64, .taps_last = true},
    {1, {8, 7}, 280, 75, {5, 3}, {SAME, .dilations = {1, 2}}},
};

START_TEST(winograd_transposes_a_large_filter_itself) {
    for (int pass = FORWARD; pass <= FILTER_GRADIENT; pass *= 2) {
        const char *schedule = print(layer_graph(few_tiles[_i], pass), ATR_SCHEDULE,
                                     ATR_OPTIONS(.cpu = "x86-64-v3", .strategy = "winograd"));
        if (few_tiles[_i].taps_last || pass == INPUT_GRADIENT) ASSERT_CONTAINS(schedule, "stays as it is stored");
        bool is_regrouped = pass == INPUT_GRADIENT && few_tiles[_i].options.groups; /* by the lowering */
        ck_assert_msg(is_regrouped || !strstr(schedule, "transpose"), "%s", schedule);
    }
    check_strategies(&few_tiles[_i], compile);
    check_strategies(&few_tiles[_i], compile_wide);
}
END_TEST

static const layer narrow_groups[] = {
    {4, {14, 14}, 128, 128, {3, 3}, {SAME, .groups = 16}},
    {3, {17, 15}, 36, 96, {3, 3}, {SAME, .groups = 12}, .taps_last = true},
};

/* Only a whole register tile prefetches, so one that is taller than the image would leave the filter in memory. */
START_TEST(winograd_fits_its_register_tile_to_a_small_image) {
    atr_graph *graph = layer_graph((layer){1 + _i, {7, 7}, 512, 512, {3, 3}, {SAME}}, FORWARD);
    const char *schedule = print(graph, ATR_SCHEDULE, ATR_OPTIONS(.cpu = "znver4", .strategy = "winograd"));
    ck_assert(!strstr(schedule, "registers hold 12 rows"));
    ASSERT_CONTAINS(schedule, "registers hold");
}
END_TEST

START_TEST(a_deep_layer_on_one_small_image_is_worth_transforming_on_zen_5) {
    atr_graph *graph = layer_graph((layer){1, {7, 7}, 512, 512, {3, 3}, {SAME}}, _i ? INPUT_GRADIENT : FORWARD);
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, ATR_OPTIONS(.target = "x86_64", .cpu = "znver5")), "winograd: f32");
}
END_TEST

START_TEST(winograd_transforms_narrow_groups_side_by_side) {
    ASSERT_CONTAINS(print(layer_graph(narrow_groups[_i], ALL_PASSES), ATR_SCHEDULE,
                          ATR_OPTIONS(.cpu = "x86-64-v3", .strategy = "winograd")),
                    "side by side");
    check_strategies(&narrow_groups[_i], compile);
}
END_TEST

START_TEST(planes_spreads_rows_that_would_share_a_set) {
    layer l = {1, {20, 1024}, 1, 1, {11, 11}, {SAME}};
    const atr_options *options = ATR_OPTIONS(.cpu = "x86-64-v3", .strategy = "planes");
    ASSERT_CONTAINS(print(layer_graph(l, FORWARD), ATR_SCHEDULE, options), "pad");
    check_strategies(&l, compile);
    check_strategies(&l, compile_wide);
    l.size[1] = 1000;
    ck_assert(!strstr(print(layer_graph(l, FORWARD), ATR_SCHEDULE, options), "pad"));
}
END_TEST

static const layer mostly_padded[] = {
    {2, {17, 15}, 70, 90, {3, 3}, {SAME, .dilations = {12, 9}}},
    {3,
     {19, 20},
     130,
     64,
     {3, 2},
     {PADDED, .low = {14, 17}, .high = {11, -2}, .strides = {2, 3}, .dilations = {12, 15}}},
    {1,
     {40, 9},
     2 * 96,
     2 * 80,
     {2, 3},
     {PADDED, .low = {0, 30}, .high = {40, 9}, .dilations = {39, 20}, .groups = 2},
     ATR_BF16}, /* some taps have one row, and some none */
    {1, {7, 8, 9}, 64, 72, {3, 3, 3}, {SAME, .dilations = {5, 6, 7}}, ATR_F64},
};

START_TEST(im2col_crops_a_filter_gradient_to_each_taps_pixels) {
    atr_graph *graph = layer_graph(mostly_padded[_i], FILTER_GRADIENT);
    const atr_options *options = ATR_OPTIONS(.strategy = "im2col");
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, ATR_OPTIONS(.cpu = "x86-64-v3", .strategy = "im2col")), "cropped");
    assert_matches_evaluator("cropped", graph, compile(graph, options));
    assert_matches_evaluator("wide", graph, compile_wide(graph, options));
    assert_matches_evaluator("cramped", graph, compile_cramped(graph, options));
}
END_TEST

static const layer small_maps[] = {
    {13, {4, 3}, 70, 67, {3, 3}, {SAME}},
    {12, {5, 5}, 64, 80, {3, 4}, {SAME, .strides = {2, 2}}, ATR_BF16},
    {5, {9, 10}, 2 * 65, 2 * 48, {3, 3}, {SAME, .dilations = {7, 8}, .groups = 2}},
    {7, {2, 3, 3}, 300, 40, {3, 3, 3}, {SAME}, ATR_F64},
};

START_TEST(direct_takes_one_place_from_several_images) {
    const atr_options *options = ATR_OPTIONS(.cpu = "x86-64-v3", .strategy = "direct");
    for (int pass = FORWARD; pass <= INPUT_GRADIENT; pass *= 2)
        ASSERT_CONTAINS(print(layer_graph(small_maps[_i], pass), ATR_SCHEDULE, options), " images by ");
    check_strategies(&small_maps[_i], compile);
    check_strategies(&small_maps[_i], compile_cramped);
}
END_TEST

START_TEST(direct_reads_long_runs_of_a_large_image) {
    layer l = {1, {65, 65}, 1024, 256, {3, 3}, {SAME, .dilations = {36, 36}}};
    const char *schedule = print(layer_graph(l, FORWARD), ATR_SCHEDULE, ATR_OPTIONS(.cpu = "znver4"));
    ASSERT_CONTAINS(schedule, "columns and 128 in");
}
END_TEST

/* Large enough to be cut into tasks, and each the kind of layer that its strategy is for. */
static const struct {
    const char *strategy;
    int passes;
    layer layer;
} choices[] = {
    {"matmul", ALL_PASSES, {4, {28, 28}, 96, 64, {1, 1}}},
    {"matmul", ALL_PASSES, {2, {28, 28}, 96, 128, {1, 1}, {.strides = {2, 2}, .channels_first = true}}},
    {"direct", INPUT_GRADIENT, {4, {28, 28}, 64, 64, {2, 2}, {.strides = {3, 3}}}},
    {"direct", FORWARD, {1, {33, 33}, 64, 64, {3, 3}, {SAME, .dilations = {18, 18}}}}, /* most taps meet padding */
    {"im2col", FILTER_GRADIENT, {4, {28, 28}, 64, 64, {2, 2}, {.strides = {3, 3}}}},
    {"im2col", FILTER_GRADIENT, {1, {28, 28}, 128, 128, {3, 3}, {SAME, .dilations = {24, 24}}}},
    {"sliding", ALL_PASSES, {4, {28, 28}, 64, 64, {3, 3}, {SAME, .groups = 64}}},
    {"planes", ALL_PASSES, {1, {128, 128}, 1, 1, {7, 7}, {SAME}}},
    {"planes", ALL_PASSES, {4, {28, 28}, 64, 64, {3, 3}, {SAME, .groups = 64, .channels_first = true}}},
    {"planes", FORWARD, {2, {2000}, 64, 64, {9}, {SAME, .groups = 8, .channels_first = true}}},
    {"sliding", ALL_PASSES, {1, {11, 30}, 512, 512, {3, 3}, {SAME, .dilations = {3, 1}, .groups = 512}}},
    {"sliding", FORWARD, {2, {28, 28}, 64, 256, {3, 3}, {SAME, .groups = 32}}}, /* groups that take turns */
    {"winograd", ALL_PASSES, {2, {24, 24}, 64, 64, {3, 3}, {SAME}}},
    {"fft", ALL_PASSES, {4, {4000}, 1, 32, {201}}},
};

START_TEST(a_layer_gets_the_strategy_that_suits_it) {
    const char *schedule = schedule_of(layer_graph(choices[_i].layer, choices[_i].passes));
    for (int i = 0; atr_strategy_name(i); i++) {
        bool used = strstr(schedule, atri_format(&test_arena, ", %s: ", atr_strategy_name(i)));
        ck_assert_msg(used == !strcmp(atr_strategy_name(i), choices[_i].strategy), "%s", schedule);
    }
}
END_TEST

START_TEST(the_thread_count_changes_no_bit) {
    atr_graph *graph = layer_graph(choices[_i].layer, choices[_i].passes);
    const atr_program *alone = compile(graph, ATR_OPTIONS(.threads = 1, .strategy = choices[_i].strategy));
    tensors arguments = random_arguments(alone, 2), results = run(alone, arguments);
    assert_close(choices[_i].strategy, results, evaluate(graph, arguments), 1);
    assert_same_bits("3 threads",
                     run(compile(graph, ATR_OPTIONS(.threads = 3, .strategy = choices[_i].strategy)), arguments),
                     results);
}
END_TEST

START_TEST(exact_keeps_small_integers_exact) {
    atr_graph *graph = layer_graph((layer){2, {12, 12}, 32, 32, {3, 3}, {SAME}}, ALL_PASSES);
    const atr_program *program = compile(graph, ATR_OPTIONS(.exact = true, .strategy = "winograd"));
    tensors arguments = random_arguments(program, 3);
    for (int i = 0; i < arguments.count; i++)
        for (float *at = arguments.at[i]; (char *)at < (char *)arguments.at[i] + arguments.shapes[i].bytes; at++)
            *at = floorf(*at * 8);
    assert_close("exact", run(program, arguments), evaluate(graph, arguments), 0);
}
END_TEST

static const layer isolated[] = {
    {3, {9, 9}, 32, 32, {3, 3}, {SAME, .groups = 2}},
    {3, {10, 9}, 12, 12, {3, 3}, {SAME, .strides = {2, 2}, .groups = 3}},
    {3, {7, 7}, 10, 20, {3, 3}, {SAME, .groups = 10}},
    {3, {100}, 5, 5, {20}, {SAME, .groups = 5}},
};

/* In image 1 and group 1, sets every element to NaN, or else checks that no other is NaN. */
static void visit_group(tensors all, int number, int64_t groups, bool poison) {
    const atr_dims *dims = &all.shapes[number].dims;
    float *data = all.at[number];
    int64_t size = (int64_t)(all.shapes[number].bytes / sizeof(float)), features = dims->at[dims->count - 1];
    for (int64_t i = 0; i < size; i++) {
        bool inside = i / (size / dims->at[0]) == 1 && i % features / (features / groups) == 1;
        if (poison && inside) data[i] = NAN;
        if (!poison && !inside && isnan(data[i])) ck_abort_msg("result %d has NaN at %d", number, (int)i);
    }
}

START_TEST(a_nan_stays_in_its_image_and_group) {
    atr_graph *graph = layer_graph(isolated[_i], FORWARD | INPUT_GRADIENT);
    for (int i = 0; atr_strategy_name(i); i++) {
        const atr_options *options = ATR_OPTIONS(.strategy = atr_strategy_name(i));
        if (!takes_part(graph, options)) continue;
        const atr_program *program = compile(graph, options);
        tensors arguments = random_arguments(program, 4);
        for (int k = 0; k < 2; k++) visit_group(arguments, 2 * k, isolated[_i].options.groups, true);
        tensors results = run(program, arguments);
        for (int k = 0; k < 2; k++) visit_group(results, k, isolated[_i].options.groups, false);
    }
}
END_TEST

START_TEST(exact_brings_a_nan_only_to_the_outputs_that_read_it) {
    layer l = layers[_i];
    l.type = ATR_F32;
    atr_graph *graph = layer_graph(l, FORWARD | INPUT_GRADIENT);
    const atr_program *program = compile(graph, ATR_OPTIONS(.exact = true));
    tensors arguments = random_arguments(program, 5);
    for (int i = 0; i < 3; i += 2) ((float *)arguments.at[i])[arguments.shapes[i].bytes / sizeof(float) / 3] = NAN;
    assert_close("NaN", run(program, arguments), evaluate(graph, arguments), 1);
}
END_TEST

START_TEST(a_constant_filter_is_prepared_at_compile_time) {
    static const char *const names[] = {"direct", "im2col", "sliding", "winograd", "winograd"};
    int64_t in = _i < 4 ? 12 : 259, out = _i < 4 ? 20 : 261; /* the last has features that no block divides */
    static float filter[3 * 3 * 259 * 261];
    uint64_t state = 6;
    for (int i = 0; i < ATRI_LENGTH(filter); i++) filter[i] = (float)(next_random(&state) % 200) / 100 - 1;
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_F32, ATR_DIMS(_i < 4 ? 2 : 1, 10, 11, in));
    atr_return(graph,
               ATR_VALUES(atr_conv(x, atr_constant(graph, ATR_F32, ATR_DIMS(3, 3, in, out), filter), ATR_CONV(SAME))));
    const atr_program *program = compile(graph, ATR_OPTIONS(.threads = 1, .strategy = names[_i]));
    atr_kernel_info first = {.size = sizeof first};
    ck_assert(!atr_kernel(program, 0, &first, NULL));
    ck_assert_int_eq(atr_kernel_count(program), 1 + (strstr(first.ops, "transform of an image") != NULL));
    assert_matches_evaluator(names[_i], graph, program);
}
END_TEST

START_TEST(bf16_uses_the_dot_product_where_the_cpu_has_it) {
    atr_graph *graph = layer_graph((layer){2, {8, 8}, 32, 32, {1, 1}, .type = ATR_BF16}, FORWARD);
    ASSERT_CONTAINS(print(graph, ATR_ASM, ATR_OPTIONS(.cpu = "znver4")), "vdpbf16ps");
    ck_assert(!strstr(print(graph, ATR_ASM, ATR_OPTIONS(.cpu = "znver4", .exact = true)), "vdpbf16ps"));
    ASSERT_CONTAINS(print(graph, ATR_ASM, ATR_OPTIONS(.cpu = "neoverse-v1")), "bfdot");
    ck_assert(!strstr(print(graph, ATR_ASM, ATR_OPTIONS(.cpu = "neoverse-v1", .exact = true)), "bfdot"));
    ck_assert(!strstr(print(graph, ATR_ASM, ATR_OPTIONS(.cpu = "neoverse-n1")), "bfdot"));
}
END_TEST

static const struct {
    const char *lhs, *rhs, *result, *axes;
} thin_dots[] = {
    {"f32[100003]", "f32[100003]", "f32[]", "lhs_contracting_dims={0}, rhs_contracting_dims={0}"},
    {"bf16[1,301]", "bf16[67,301]", "bf16[1,67]", "lhs_contracting_dims={1}, rhs_contracting_dims={1}"},
    {"s8[3,1001]", "s8[1001,3]", "s32[1001]",
     "lhs_batch_dims={1}, rhs_batch_dims={0}, lhs_contracting_dims={0}, rhs_contracting_dims={1}"},
    {"f64[5,7,1,2,9]", "f64[2,9,11,7,3,5]", "f64[2,5,1,11,3]",
     "lhs_batch_dims={3,0}, rhs_batch_dims={0,5}, lhs_contracting_dims={4,1}, rhs_contracting_dims={1,3}"},
    {"f32[40,9]", "f32[40]", "f32[40,9]",
     "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={}, rhs_contracting_dims={}"},
};

START_TEST(a_dot_with_vectors_packs_nothing) {
    atr_graph *graph = parse(atri_format(
        &test_arena, "HloModule m\nENTRY e {\nx = %s parameter(0)\nw = %s parameter(1)\nROOT y = %s dot(x, w), %s\n}",
        thin_dots[_i].lhs, thin_dots[_i].rhs, thin_dots[_i].result, thin_dots[_i].axes));
    ck_assert(!strstr(print(graph, ATR_SCHEDULE, NULL), "matmul"));
    assert_matches_evaluator(thin_dots[_i].lhs, graph, compile(graph, NULL));
}
END_TEST

static const char *const wide_reductions[] = {
    "ROOT y = f32[64,65536] reduce-window(x, zero), window={size=1x20001 pad=0_0x10000_10000}, to_apply=add",
    "one = f32[] constant(1)\n" /* from 0, it would go one axis at a time */
    "ROOT y = f32[64,65536] reduce-window(x, one), window={size=41x101 pad=20_20x50_50}, to_apply=add",
    "m = f32[64] reduce(x, zero), dimensions={1}, to_apply=add\n"
    "b = f32[64,65536] broadcast(m), dimensions={0}\n"
    "s = f32[64,65536] maximum(x, b)\n"
    "ROOT y = f32[65536] reduce(s, zero), dimensions={0}, to_apply=add",
};

START_TEST(a_reduction_with_many_results_keeps_no_copies_of_them) {
    atr_graph *graph = parse(
        atri_format(&test_arena,
                    "HloModule m\nadd {\na = f32[] parameter(0)\nb = f32[] parameter(1)\nROOT c = f32[] add(a, b)\n}\n"
                    "ENTRY e {\nx = f32[64,65536] parameter(0)\nzero = f32[] constant(0)\n%s\n}",
                    wide_reductions[_i]));
    ck_assert_uint_lt(atr_workspace_size(compile(graph, ATR_OPTIONS(.threads = 1)), NULL), 1 << 20);
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, strategies_match_the_evaluator, 0, ATRI_LENGTH(layers));
    tcase_add_loop_test(tests, wide_vectors_match_the_evaluator, 0, ATRI_LENGTH(layers));
    tcase_add_loop_test(tests, pointwise_groups_fill_the_lanes, 0, ATRI_LENGTH(pointwise_groups));
    tcase_add_test(tests, direct_prefetches_the_groups_of_a_large_image);
    tcase_add_loop_test(tests, winograd_merges_the_phases_of_few_features, 0, ATRI_LENGTH(strided_and_thin));
    tcase_add_loop_test(tests, winograd_transposes_channels_first_images_itself, 0, 2 * ATRI_LENGTH(planar));
    tcase_add_loop_test(tests, a_lone_channels_first_layer_needs_no_transposing_kernel, 0, 3);
    tcase_add_loop_test(tests, winograd_transposes_a_large_filter_itself, 0, ATRI_LENGTH(few_tiles));
    tcase_add_loop_test(tests, winograd_fits_its_register_tile_to_a_small_image, 0, 2);
    tcase_add_loop_test(tests, im2col_crops_a_filter_gradient_to_each_taps_pixels, 0, ATRI_LENGTH(mostly_padded));
    tcase_add_loop_test(tests, direct_takes_one_place_from_several_images, 0, ATRI_LENGTH(small_maps));
    tcase_add_test(tests, direct_reads_long_runs_of_a_large_image);
    tcase_add_loop_test(tests, winograd_transforms_narrow_groups_side_by_side, 0, ATRI_LENGTH(narrow_groups));
    tcase_add_test(tests, planes_spreads_rows_that_would_share_a_set);
    tcase_add_loop_test(tests, a_layer_gets_the_strategy_that_suits_it, 0, ATRI_LENGTH(choices));
    tcase_add_loop_test(tests, the_thread_count_changes_no_bit, 0, ATRI_LENGTH(choices));
    tcase_add_loop_test(tests, a_deep_layer_on_one_small_image_is_worth_transforming_on_zen_5, 0, 2);
    tcase_add_test(tests, exact_keeps_small_integers_exact);
    tcase_add_loop_test(tests, a_nan_stays_in_its_image_and_group, 0, ATRI_LENGTH(isolated));
    tcase_add_loop_test(tests, exact_brings_a_nan_only_to_the_outputs_that_read_it, 0, ATRI_LENGTH(layers));
    tcase_add_loop_test(tests, a_constant_filter_is_prepared_at_compile_time, 0, 5);
    tcase_add_test(tests, bf16_uses_the_dot_product_where_the_cpu_has_it);
    tcase_add_loop_test(tests, a_dot_with_vectors_packs_nothing, 0, ATRI_LENGTH(thin_dots));
    tcase_add_loop_test(tests, a_reduction_with_many_results_keeps_no_copies_of_them, 0, ATRI_LENGTH(wide_reductions));
}

int main(void) { return run_suite("strategies", add_tests); }
