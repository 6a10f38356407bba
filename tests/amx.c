/* AMX's kernels, on the model of its instructions, and on the hardware too where the host has it. */
#include "runtime/cpu.h"
#include "runtime/program.h"
#include "tests/support/harness.h"
#include "tests/support/layers.h"

#include <math.h>
#include <signal.h>
#include <string.h>

#define SAME .padding = ATR_SAME
#define XEON .target = "x86_64-linux-gnu", .cpu = "sapphirerapids"

static bool uses(const atr_program *program, const char *strategy) {
    atr_kernel_info info = {sizeof info};
    for (int i = 0; i < atr_kernel_count(program); i++)
        if (!atr_kernel(program, i, &info, NULL) && strstr(info.strategy, strategy)) return true;
    return false;
}

static void check_layer(layer l, const char *strategy) {
    atr_graph *graph = layer_graph(l, ALL_PASSES);
    const atr_options *options = ATR_OPTIONS(.strategy = strategy);
    const atr_program *model = compile_wide(graph, options);
    ck_assert(uses(model, strategy));
    tensors arguments = random_arguments(model, 1), results = run(model, arguments);
    assert_close("the model", results, evaluate(graph, arguments), 1);
    if (atri_may_use_amx() && !strcmp(strategy, "amx"))
        assert_same_bits("the hardware", run(compile(graph, options), arguments), results);
}

/* Each has something that only a larger layer needs. */
static const struct {
    const char *strategy;
    layer layer;
} layers[] = {
    {"amx", {3, {30, 30}, 40, 72, {3, 3}, {SAME}, ATR_BF16}},                /* chunks, parts and a shared filter */
    {"amx", {1, {5, 5}, 330, 270, {1, 1}}},                                  /* blocks of features, with tails */
    {"amx", {2, {14, 14}, 112, 112, {3, 3}, {SAME, .groups = 7}, ATR_BF16}}, /* several groups in a task */
    {"amx", {1, {9, 9, 9}, 16, 16, {3, 3, 3}, {SAME, .strides = {2, 2, 2}}}},
    {"amx", {1, {40, 40}, 3, 33, {7, 7}, {SAME, .strides = {2, 2}}, ATR_F16}}, /* merged taps */
    {"winograd", {2, {14, 13}, 40, 48, {3, 3}, {SAME}}},
    {"winograd", {1, {90}, 70, 33, {3}}},
};

START_TEST(layers_match_the_evaluator) { check_layer(layers[_i].layer, layers[_i].strategy); }
END_TEST

START_TEST(random_windows_match_the_evaluator) {
    static const atr_type types[] = {ATR_F32, ATR_BF16, ATR_F16};
    uint64_t state = 1 + (uint64_t)_i;
    int64_t groups = random_between(&state, 0, 2) ? 1 : 3;
    layer l = {random_between(&state, 1, 3), .in = groups * random_between(&state, 4, 36),
               .out = groups * random_between(&state, 4, 36), .options = {.padding = ATR_EXPLICIT, .groups = groups},
               types[_i % 3]};
    for (int64_t i = random_between(&state, 0, 1); i >= 0; i--) {
        l.kernel[i] = random_between(&state, 1, 4);
        l.size[i] = random_between(&state, 12, 16);
        l.options.low[i] = random_between(&state, -1, 4);
        l.options.high[i] = random_between(&state, -1, 4);
        l.options.strides[i] = l.options.dilations[i] = 1;
        (random_between(&state, 0, 1) ? l.options.strides : l.options.dilations)[i] = random_between(&state, 1, 3);
    }
    check_layer(l, "amx");
}
END_TEST

/* The exponents of x and of w. A low piece of either, or of their product, would be subnormal or would overflow. */
static const int exponents[][2] = {{-120, 100}, {90, -124}, {-60, -60}, {-135, 60}, {60, 60}};

START_TEST(extreme_values_keep_their_digits) {
    atr_graph *graph = layer_graph((layer){1, {6, 7}, 40, 20, {1, 1}}, FORWARD);
    const atr_program *program = (_i % 2 ? compile : compile_wide)(graph, ATR_OPTIONS(.strategy = "amx"));
    tensors arguments = random_arguments(program, 2);
    for (int t = 0; t < 2; t++)
        for (float *at = arguments.at[t]; (char *)at < (char *)arguments.at[t] + arguments.shapes[t].bytes; at++)
            *at = ldexpf(fabsf(*at), exponents[_i / 2][t]);
    const float *actual = run(program, arguments).at[0], *expected = evaluate(graph, arguments).at[0];
    for (int i = 0; i < 6 * 7 * 20; i++) ck_assert_double_eq_tol((double)actual[i] / expected[i], 1, 5e-7);
}
END_TEST

START_TEST(only_default_precision_uses_it) {
    layer l = {8, {14, 14}, 256, 256, {1, 1}, .type = _i ? ATR_BF16 : ATR_F32};
    const char *code = print(layer_graph(l, ALL_PASSES), ATR_ASM, ATR_OPTIONS(XEON));
    ASSERT_CONTAINS(code, "\ttdpbf16ps");
    ASSERT_CONTAINS(code, "\ttilerelease");
    ck_assert(!strstr(print(layer_graph(l, ALL_PASSES), ATR_ASM, ATR_OPTIONS(XEON, .exact = true)), "dpbf16ps"));
    layer windowed = {1, {6, 6}, 32, 32, {3, 3}, .type = l.type};
    ck_assert(
        !strstr(print(layer_graph(windowed, FORWARD), ATR_ASM, ATR_OPTIONS(XEON, .strategy = "direct")), "dpbf16ps"));
    l.options.precision = ATR_HIGHEST;
    ck_assert(!strstr(print(layer_graph(l, ALL_PASSES), ATR_ASM, ATR_OPTIONS(XEON)), "dpbf16ps"));
}
END_TEST

START_TEST(winograd_uses_it_for_many_features) {
    layer l = {8, {28, 28}, _i ? 512 : 64, _i ? 512 : 64, {3, 3}, {SAME}};
    ck_assert_int_eq(!!strstr(print(layer_graph(l, ALL_PASSES), ATR_SCHEDULE, ATR_OPTIONS(XEON)), "on AMX"), _i);
}
END_TEST

/* Linux refuses the tiles to a process whose signal stack could not hold them. Each test has a process of its own. */
START_TEST(a_refusal_is_survived) {
    static char small[8000];
    ck_assert(!sigaltstack(&(stack_t){.ss_sp = small, .ss_size = sizeof small}, NULL));
    atr_graph *graph = layer_graph((layer){2, {8, 8}, 64, 64, {1, 1}, .type = ATR_BF16}, FORWARD);
    const atr_program *program = compile(graph, ATR_OPTIONS(.strategy = "amx"));
    ck_assert(!uses(program, "amx"));
    assert_matches_evaluator("without AMX", graph, program);

    ((atri_plan *)program->plan)->features |= ATRI_FEATURE(AMX_BF16); /* as an object file would have it */
    atr_error error;
    ck_assert_int_eq(atr_run(program, NULL, NULL, NULL, NULL, &error), ATR_UNSUPPORTED);
    ASSERT_CONTAINS(error.message, "needs AMX");
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, layers_match_the_evaluator, SANITIZED ? 1 : 0, ATRI_LENGTH(layers));
    tcase_add_loop_test(tests, random_windows_match_the_evaluator, 0, SANITIZED ? 6 : 24);
    tcase_add_loop_test(tests, extreme_values_keep_their_digits, 0, 2 * ATRI_LENGTH(exponents));
    tcase_add_loop_test(tests, only_default_precision_uses_it, 0, 2);
    tcase_add_loop_test(tests, winograd_uses_it_for_many_features, 0, 2);
    tcase_add_test(tests, a_refusal_is_survived);
}

int main(void) { return run_suite("amx", add_tests); }
