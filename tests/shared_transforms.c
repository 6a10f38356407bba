/* Winograd's transforms of an image that many tasks read, and that of dy, which both gradients of a layer read. */
#include "codegen/target.h"
#include "tests/support/harness.h"
#include "tests/support/layers.h"

#include <math.h>
#include <string.h>

#define SAME .padding = ATR_SAME

/* In the first few, the tiles of the input gradient suit the filter gradient too. */
enum { LENDERS = 4, GRADIENTS = INPUT_GRADIENT | FILTER_GRADIENT };
static const layer layers[] = {
    {2, {12, 12}, 128, 128, {3, 3}, {SAME}},
    {1, {6, 9}, 139, 107, {3, 3}, {SAME}, .taps_last = true}, /* features that no block divides */
    {2, {9, 8}, 128, 128, {3, 3}, {SAME, .channels_first = true}, .taps_last = true},
    {2,
     {12, 12},
     128,
     128,
     {3, 3},
     {.padding = ATR_EXPLICIT, .low = {3, 2}, .high = {1, 0}, .dilations = {2, 1}},
     ATR_BF16},
    {1, {4, 5, 4}, 64, 96, {3, 3, 3}, {SAME}, ATR_F64},
    {3, {64}, 192, 192, {5}, {SAME}},
    {2, {13, 12}, 128, 160, {3, 3}, {SAME, .strides = {2, 2}}},
    {1, {16, 18}, 32, 192, {4, 4}, {SAME, .strides = {2, 2}, .channels_first = true}},
};

/* On this machine blocks must be small, transforming an image is dear, and sharing it is free. Its vectors are AVX2's
 * or AVX-512's, on any host. */
static const atr_program *compile_sharing(layer l, int passes, bool is_wide, int cores) {
    bool is_planar = l.options.channels_first;
    atri_target target = wide_target();
    if (!is_wide) target.vector_bytes = 32, target.registers = 16;
    atri_rates rates = *atri_find_target(&test_arena, "x86-64-v3", NULL)->rates;
    rates.shared_image = rates.barrier = rates.cached_filter = rates.distant_filter = rates.transpose = 0;
    rates.moving = is_planar ? 100 : 0; /* a planar image stays as it is, and a filter may be transposed */
    rates.few_tasks = 1;
    rates.transform_store = 10;
    target.rates = &rates;
    target.amx = ATRI_NO_AMX;
    target.bytes_per_cycle = 8;
    target.l2_bytes = 128 << 10;
    return compile_for(layer_graph(l, passes), ATR_OPTIONS(.threads = 1, .cores = cores, .strategy = "winograd"),
                       &target);
}

static int shared_images(const atr_program *program) {
    int count = 0;
    for (int i = 0; i < atr_kernel_count(program); i++) {
        atr_kernel_info info = {.size = sizeof info};
        ck_assert(!atr_kernel(program, i, &info, NULL));
        count += strstr(info.ops, "transform of an image") != NULL;
    }
    return count;
}

START_TEST(shared_images_match_the_evaluator_on_any_cores) {
    atr_graph *graph = layer_graph(layers[_i / 2], ALL_PASSES);
    const atr_program *program = compile_sharing(layers[_i / 2], ALL_PASSES, _i % 2, 2);
    ck_assert_int_ge(shared_images(program), 2);
    tensors arguments = random_arguments(program, 1), results = run(program, arguments);
    assert_close("shared", results, evaluate(graph, arguments), 1);
    assert_same_bits("32 cores", run(compile_sharing(layers[_i / 2], ALL_PASSES, _i % 2, 32), arguments), results);
}
END_TEST

/* With few tiles, each gradient would rather choose its own. The evaluator is too slow for many. */
static layer with_many_tiles(layer l) {
    l.batch *= 6;
    return l;
}

static tensors run_exactly(layer l, int passes, tensors arguments) {
    return run(compile(layer_graph(l, passes), ATR_OPTIONS(.exact = true)), arguments);
}

START_TEST(the_gradients_share_one_transform_of_dy) {
    layer l = with_many_tiles(layers[_i]);
    ck_assert_int_eq(shared_images(compile_sharing(l, INPUT_GRADIENT, false, 2)), 1);
    ck_assert_int_eq(shared_images(compile_sharing(l, FILTER_GRADIENT, false, 2)), 2);
    const atr_program *program = compile_sharing(l, GRADIENTS, false, 2);
    ck_assert_int_eq(shared_images(program), 2);
    tensors arguments = random_arguments(program, 1), results = run(program, arguments);
    assert_close("one dy", results, run_exactly(l, GRADIENTS, arguments), 2);
    assert_same_bits("32 cores", run(compile_sharing(l, GRADIENTS, false, 32), arguments), results);
}
END_TEST

START_TEST(a_deep_layer_shares_it_on_a_real_cpu) {
    atr_graph *graph = layer_graph((layer){8, {14, 14}, 256, 256, {3, 3}, {SAME}}, GRADIENTS);
    ASSERT_CONTAINS(schedule_of(graph), "of an earlier kernel");
}
END_TEST

/* With the operands swapped, the padding of dy meets the corner of x, which most taps do not read. */
START_TEST(swapping_turns_no_inf_into_a_nan) {
    layer l = _i ? (layer){4, {24, 24}, 64, 3, {3, 3}, {SAME}} : with_many_tiles(layers[0]);
    const atr_program *program = compile_sharing(l, GRADIENTS, false, 2);
    tensors arguments = random_arguments(program, 2);
    *(float *)arguments.at[0] = INFINITY;
    tensors results = run(program, arguments);
    assert_close("Inf", results, run_exactly(l, GRADIENTS, arguments), 2);
    const float *first_tap = results.at[1], *last_tap = first_tap + 8 * l.in * l.out;
    ck_assert(isinf(*first_tap) && isfinite(*last_tap));
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, shared_images_match_the_evaluator_on_any_cores, 0, 2 * ATRI_LENGTH(layers));
    tcase_add_loop_test(tests, the_gradients_share_one_transform_of_dy, 0, LENDERS);
    tcase_add_test(tests, a_deep_layer_shares_it_on_a_real_cpu);
    tcase_add_loop_test(tests, swapping_turns_no_inf_into_a_nan, 0, 2);
}

int main(void) { return run_suite("shared_transforms", add_tests); }
