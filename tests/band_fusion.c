/* Layers that run band by band give the bits that they give one after the other. Scratch starts as NaN, so a row that a
 * band lacks would show. */
#include "codegen/target.h"
#include "tests/support/harness.h"

#include <string.h>

#define SAME .padding = ATR_SAME

/* An inverted residual block, whose depthwise layer has these options. */
static const struct {
    int64_t batch, size[3];
    atr_conv_options options;
    atr_type type;
    bool is_transposed;
} blocks[] = {
    {6, {30, 23}, {SAME}},
    {7, {41, 26}, {SAME, .strides = {2, 2}}},
    {1, {700, 11}, {.padding = ATR_VALID, .dilations = {2, 1}}, ATR_F64},
    {9, {33, 25}, {.padding = ATR_EXPLICIT, .low = {5, 1}, .high = {4, 0}}, ATR_BF16}, /* rows that read nothing */
    {12, {24, 13}, {SAME, .strides = {2, 2}}, .is_transposed = true},
    {250, {29}, {SAME}},
    {40, {5, 4, 6}, {SAME}},
};

enum { NARROW = 12, WIDE = 44 };

static atr_value weights(atr_value x, int64_t side, int64_t in, int64_t out, atr_graph *graph) {
    atr_shape shape = atr_shape_of(x);
    atr_dims dims = {shape.dims.count};
    for (int i = 0; i < dims.count; i++) dims.at[i] = i < dims.count - 2 ? side : i == dims.count - 2 ? in : out;
    return atr_parameter(graph, shape.type, dims);
}

static atr_graph *block(int number, bool keeps_wide) {
    atr_graph *graph = new_graph();
    atr_type type = blocks[number].type ? blocks[number].type : ATR_F32;
    atr_dims dims = {1, {blocks[number].batch}};
    for (int i = 0; i < 3 && blocks[number].size[i]; i++) dims.at[dims.count++] = blocks[number].size[i];
    dims.at[dims.count++] = NARROW;
    atr_conv_options options = blocks[number].options;
    options.size = sizeof options;
    options.groups = WIDE;

    atr_value x = atr_parameter(graph, type, dims), expand = weights(x, 1, NARROW, WIDE, graph);
    atr_value wide = atr_relu(atr_add(atr_conv(x, expand, NULL), atr_parameter(graph, type, ATR_DIMS(WIDE))));
    atr_value filter = weights(x, 3, 1, WIDE, graph);
    atr_value y = atr_relu((blocks[number].is_transposed ? atr_conv_transpose : atr_conv)(wide, filter, &options));
    y = atr_conv(y, weights(x, 1, WIDE, NARROW, graph), NULL);
    if (atr_shape_of(y).bytes == atr_shape_of(x).bytes) y = atr_add(y, x);
    atr_return(graph, keeps_wide ? ATR_VALUES(y, wide) : ATR_VALUES(y));
    return graph;
}

/* With so small an L2, these tensors are large. */
static const atr_program *compile_with(const atr_graph *graph, double room, int cores) {
    atri_target target = *atri_find_target(&test_arena, NULL, NULL);
    atri_rates rates = *atri_find_target(&test_arena, BASELINE_CPU, NULL)->rates;
    rates.band_room = room;
    rates.barrier = 0;
    target.rates = &rates;
    target.amx = ATRI_NO_AMX;
    target.bf16_dot_rate = 0; /* only strategies that have no bands use it */
    target.l2_bytes = 17 << 10;
    target.bytes_per_cycle = 0.5;
    return compile_for(
        graph, ATR_OPTIONS(.strategy = "sliding", .cores = cores, .fixed = (const int[]){1, 2, 3, 4}, .fixed_count = 4),
        &target);
}

static bool has_kernel(const atr_program *program, const char *strategy) {
    for (int i = 0; i < atr_kernel_count(program); i++) {
        atr_kernel_info info = {.size = sizeof info};
        ck_assert(!atr_kernel(program, i, &info, NULL));
        if (strstr(info.strategy, strategy)) return true;
    }
    return false;
}

START_TEST(bands_change_no_bit) {
    atr_graph *graph = block(_i, false);
    const atr_program *apart = compile_with(graph, 0, 2);
    ck_assert(!has_kernel(apart, "+sliding"));
    tensors arguments = random_arguments(apart, 1), expected = run(apart, arguments);
    assert_close("apart", expected, evaluate(graph, arguments), 1);
    for (int cores = 2; cores <= 128; cores *= 64) {
        const atr_program *fused = compile_with(graph, 16, cores);
        ck_assert(has_kernel(fused, "matmul+sliding"));
        assert_same_bits("fused", run(fused, arguments), expected);
    }
}
END_TEST

START_TEST(a_tensor_that_something_else_reads_is_stored) {
    atr_graph *graph = block(0, true);
    const atr_program *program = compile_with(graph, 16, 2);
    ck_assert(has_kernel(program, "sliding+matmul") && !has_kernel(program, "matmul+sliding"));
    assert_matches_evaluator("kept", graph, program);
}
END_TEST

#define IMAGE "f32[64,64,256,64]"
#define STATE "(s32[], " IMAGE ", f32[1,1,64,64], " IMAGE ")"

START_TEST(a_layer_that_a_loop_does_not_change_is_hoisted_and_not_fused) {
    atr_graph *graph =
        parse("more { s = " STATE " parameter(0)\n"
              "i = s32[] get-tuple-element(s), index=0 n = s32[] constant(9) r = pred[] compare(i, n), direction=LT }\n"
              "turn { s = " STATE " parameter(0)\n"
              "i = s32[] get-tuple-element(s), index=0 x = " IMAGE " get-tuple-element(s), index=1\n"
              "w = f32[1,1,64,64] get-tuple-element(s), index=2 one = s32[] constant(1) j = s32[] add(i, one)\n"
              "k = f32[3,3,1,64] iota(), iota_dimension=3 a = " IMAGE " conv(x, k), padding=SAME, groups=64\n"
              "y = " IMAGE " conv(a, w), padding=SAME v = f32[1,1,64,64] negate(w)\n"
              "r = " STATE " tuple(j, x, v, y) }\n"
              "ENTRY e { s = " STATE " parameter(0)\n"
              "l = " STATE " while(s), condition=more, body=turn }");
    const char *schedule = print(graph, ATR_SCHEDULE, ATR_OPTIONS(.cpu = BASELINE_CPU));
    ASSERT_CONTAINS(schedule, "sliding: ");
    ck_assert_msg(strstr(schedule, "sliding: ") < strstr(schedule, "jump unless"), "%s", schedule);
}
END_TEST

START_TEST(very_many_rows_get_no_table) {
    atr_graph *graph = parse("e { x = f32[10000000,200,2,8] parameter(0) w = f32[3,3,1,8] parameter(1)\n"
                             "y = f32[10000000,200,2,8] conv(x, w), padding=SAME, groups=8 }");
    ASSERT_CONTAINS(print(graph, ATR_SCHEDULE, ATR_OPTIONS(.strategy = "sliding")), "sliding: ");
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, bands_change_no_bit, 0, ATRI_LENGTH(blocks));
    tcase_add_test(tests, a_tensor_that_something_else_reads_is_stored);
    tcase_add_test(tests, a_layer_that_a_loop_does_not_change_is_hoisted_and_not_fused);
    tcase_add_test(tests, very_many_rows_get_no_table);
}

int main(void) { return run_suite("band_fusion", add_tests); }
