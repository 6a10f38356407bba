/* The promises of docs/reference/numerics.md on zeros, signs, NaN and Inf: every strategy and pass, on seeded hostile
 * inputs. */
#include "ir/scalar.h"
#include "support/text.h"
#include "tests/support/harness.h"
#include "tests/support/layers.h"

#include <math.h>
#include <string.h>

#define SAME .padding = ATR_SAME
#define PADDED .padding = ATR_EXPLICIT

static const layer layers[] = {
    {1, {24, 24}, 32, 32, {3, 3}, {SAME}},
    {3, {13, 11}, 9, 21, {3, 3}, {PADDED, .low = {2, -1}, .high = {0, 1}}, ATR_F64},
    {2, {12, 15}, 10, 18, {3, 3}, {SAME, .strides = {2, 2}}, ATR_BF16},
    {1, {14, 13}, 8, 8, {4, 5}, {SAME, .strides = {2, 3}, .channels_first = true}},
    {1, {17, 16}, 3, 17, {3, 3}, {SAME, .dilations = {3, 2}}, ATR_F16},
    {1, {12, 12}, 12, 12, {5, 5}, {SAME, .groups = 3}},
    {2, {9, 21}, 11, 11, {3, 3}, {SAME, .groups = 11}},
    {1, {7, 6, 8}, 5, 16, {3, 3, 3}, {SAME}},
    {12, {20, 20}, 4, 4, {3, 3}, {SAME}}, /* w is made in parts */
    {2, {64}, 16, 24, {3}, {PADDED, .low = {8}, .dilations = {4}}},
    {2, {7, 5}, 19, 20, {1, 1}},
    {2, {400}, 1, 19, {41}},
    {2, {300}, 18, 18, {32}, {PADDED, .low = {31}, .groups = 18}},
    {1, {200}, 1, 1, {30}, {SAME}, ATR_F64},
    {1, {150}, 5, 5, {17}, {SAME, .groups = 5}, ATR_BF16},
    {1, {16, 16}, 32, 32, {3, 3}, {SAME}},
    {1, {4, 4}, 261, 263, {3, 3}, {SAME}},
    {1, {6, 5}, 20, 288, {3, 3}, {SAME}, .taps_last = true},
    {1, {23, 21}, 3, 64, {7, 7}, {SAME, .strides = {2, 2}}}, /* merged phases, with taps that are not there */
    {1, {20, 25}, 2, 64, {5, 7}, {SAME, .strides = {2, 3}}},
    {2, {14, 15}, 40, 36, {3, 3}, {SAME, .groups = 2, .channels_first = true}}, /* transposed in bands */
    {6, {20, 20}, 17, 12, {3, 3}, {SAME, .channels_first = true}, ATR_BF16},
    {2, {14, 14}, 48, 128, {3, 3}, {SAME, .groups = 8}}, /* groups side by side */
    {2, {14, 14}, 64, 64, {3, 3}, {SAME, .groups = 8}, .taps_last = true},
    {2, {14, 14}, 24, 24, {3, 3}, {SAME}}, /* 9 points by 7 */
    {2, {500}, 32, 32, {5}, {SAME}},       /* 12 points */
};

static int64_t elements_of(tensors all, int tensor) {
    return (int64_t)(all.shapes[tensor].bytes / atr_type_size(all.shapes[tensor].type));
}

static void *element(tensors all, int tensor, int64_t i) {
    return (char *)all.at[tensor] + (size_t)i * atr_type_size(all.shapes[tensor].type);
}

static double get(tensors all, int tensor, int64_t i) {
    return atri_read_double(all.shapes[tensor].type, element(all, tensor, i));
}

static void set(tensors all, int tensor, int64_t i, double value) {
    atri_write_double(all.shapes[tensor].type, element(all, tensor, i), value);
}

static double uniform(uint64_t *state) { return (double)(next_random(state) >> 11) * 0x1p-53; }

/* Draws a pattern for one tensor, and fills it. Zeros come singly or in stretches, as blank pixels and silence do. */
static void fill(tensors all, int tensor, uint64_t *state) {
    static const double densities[] = {1, 0.5, 0.1, 0.01};
    double density = densities[next_random(state) % ATRI_LENGTH(densities)];
    int64_t stretch =
        next_random(state) % 2 ? 1 : 1 + elements_of(all, tensor) / (int64_t)(4 + next_random(state) % 60);
    bool is_signed = next_random(state) % 3 == 0, is_flat = next_random(state) % 3 == 0, present = false;
    double octaves = next_random(state) % 2 ? 0 : all.shapes[tensor].type == ATR_F16 ? 8 : 40, scale = 1;
    for (int64_t i = 0; i < elements_of(all, tensor); i++) {
        if (i % stretch == 0) {
            present = uniform(state) < fmax(density, stretch > 1 ? 0.3 : 0);
            scale = exp2(-octaves * uniform(state));
        }
        double value = scale * (is_flat ? 0.7 : 0.1 + uniform(state)) * (is_signed && next_random(state) % 2 ? -1 : 1);
        set(all, tensor, i, present ? value : 0);
    }
}

typedef struct subject {
    atr_graph *graph;
    int count;
    const char *names[8];
    const atr_program *programs[8];
} subject;

/* The layer in each strategy that applies to it. Even layers are scheduled for wide vectors, and the model of AMX. */
static subject compile_strategies(int number) {
    subject s = {layer_graph(layers[number], ALL_PASSES)};
    for (int i = 0; atr_strategy_name(i); i++) {
        const atr_options *options = ATR_OPTIONS(.strategy = atr_strategy_name(i));
        const atr_options *on_xeon =
            ATR_OPTIONS(.strategy = options->strategy, .target = "x86_64", .cpu = "sapphirerapids");
        if (!strstr(print(s.graph, ATR_SCHEDULE, number % 2 ? options : on_xeon), "(forced)")) continue;
        ck_assert_int_lt(s.count, ATRI_LENGTH(s.programs));
        s.names[s.count] = options->strategy;
        s.programs[s.count++] = (number % 2 ? compile : compile_wide)(s.graph, options);
    }
    ck_assert_int_gt(s.count, 0);
    return s;
}

/* For each result, its positive terms counted with a weight of 1, and its negative ones with `negative`. */
static tensors count_terms(layer l, tensors arguments, double negative) {
    l.type = ATR_F32;
    const atr_program *counter = compile(layer_graph(l, ALL_PASSES), ATR_OPTIONS(.engine = ATR_INTERP));
    tensors signs = random_arguments(counter, 0);
    for (int t = 0; t < signs.count; t++) {
        for (int64_t i = 0; i < elements_of(signs, t); i++) {
            double value = get(arguments, t, i);
            set(signs, t, i, value > 0 ? 1 : value < 0 ? negative : 0);
        }
    }
    return run_once(counter, signs, NULL);
}

static void assert_signs(const char *what, tensors results, tensors terms, tensors balance) {
    for (int t = 0; t < results.count; t++) {
        for (int64_t i = 0; i < elements_of(results, t); i++) {
            double value = get(results, t, i), all = get(terms, t, i), net = get(balance, t, i);
            if (isnan(value) || (net == all && value < 0) || (net == -all && value > 0))
                ck_abort_msg("%s: result %d has %g at %d, from %g positive terms and %g negative", what, t, value,
                             (int)i, (all + net) / 2, (all - net) / 2);
        }
    }
}

static void check_zeros_and_signs(const subject *s, int number, uint64_t seed) {
    tensors arguments = random_arguments(s->programs[0], 0);
    for (int t = 0; t < arguments.count; t++) fill(arguments, t, &seed);
    tensors terms = count_terms(layers[number], arguments, 1), balance = count_terms(layers[number], arguments, -1);
    for (int k = 0; k < s->count; k++)
        assert_signs(s->names[k], run_once(s->programs[k], arguments, NULL), terms, balance);
}

/* Whether a weight, or for w a dy, meets the padding is left open. So each pass has the NaN and Inf in its image. */
static void check_non_finite(const subject *s, uint64_t seed) {
    static const double poisons[] = {NAN, INFINITY, -INFINITY};
    for (int poisoned = 0; poisoned < 3; poisoned += 2) {
        tensors arguments = random_arguments(s->programs[0], seed);
        for (int i = 0; i < ATRI_LENGTH(poisons); i++)
            set(arguments, poisoned, (int64_t)(uniform(&seed) * (double)elements_of(arguments, poisoned)), poisons[i]);
        tensors expected = evaluate(s->graph, arguments);
        for (int k = 0; k < s->count; k++) {
            tensors results = run_once(s->programs[k], arguments, NULL);
            results.count = expected.count = poisoned ? 2 : 3;
            assert_close(s->names[k], results, expected, 1);
        }
    }
}

/* A NaN in w, or in dy, reaches only the outputs, or the filters, of its own out feature. */
static void check_nan_in_a_feature(const subject *s, int number, uint64_t seed) {
    int64_t out = layers[number].out;
    if (layers[number].options.channels_first || layers[number].taps_last) return;
    tensors arguments = random_arguments(s->programs[0], seed);
    for (int t = 1; t < 3; t++) set(arguments, t, elements_of(arguments, t) / out / 2 * out, NAN);
    tensors expected = evaluate(s->graph, arguments);
    for (int k = 0; k < s->count; k++) {
        tensors results = run_once(s->programs[k], arguments, NULL);
        for (int t = 0; t < 3; t += 2)
            for (int64_t i = 0; i < elements_of(results, t); i++)
                if (isnan(get(results, t, i)) ? i % out != 0 : isnan(get(expected, t, i)))
                    ck_abort_msg("%s: result %d has %g at %d", s->names[k], t, get(results, t, i), (int)i);
    }
}

/* One operand is next to overflow, and the others bring the products back into range. */
static void check_extremes(const subject *s, uint64_t seed) {
    for (int huge = 0; huge < 3; huge++) {
        tensors arguments = random_arguments(s->programs[0], seed);
        atr_type type = arguments.shapes[0].type;
        int largest = type == ATR_F64 ? 1023 : type == ATR_F16 ? 15 : 127, least = type == ATR_F16 ? -8 : -30;
        for (int t = 0; t < 3; t++)
            for (int64_t i = 0; i < elements_of(arguments, t); i++)
                set(arguments, t, i, ldexp(get(arguments, t, i), t == huge ? largest : least));
        tensors expected = evaluate(s->graph, arguments);
        for (int k = 0; k < s->count; k++)
            assert_close(s->names[k], run_once(s->programs[k], arguments, NULL), expected, 1);
    }
}

START_TEST(every_strategy_keeps_the_promises) {
    subject s = compile_strategies(_i);
    for (uint64_t seed = 0; seed < (SANITIZED ? 2 : 8); seed++) check_zeros_and_signs(&s, _i, seed * 100 + _i + 1);
    check_non_finite(&s, _i + 1);
    check_nan_in_a_feature(&s, _i, _i + 1);
    check_extremes(&s, _i + 1);
}
END_TEST

START_TEST(a_constant_filter_keeps_zeros) {
    static float filter[3 * 3 * 12 * 20];
    uint64_t state = 6;
    for (int i = 0; i < ATRI_LENGTH(filter); i++) filter[i] = (float)uniform(&state) - 0.5F;
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_F32, ATR_DIMS(1, 18, 18, 12));
    atr_value y = atr_conv(x, atr_constant(graph, ATR_F32, ATR_DIMS(3, 3, 12, 20), filter), ATR_CONV(SAME));
    atr_return(graph, ATR_VALUES(atr_compare(y, ATR_EQ, atr_scalar(graph, ATR_F32, 0))));
    const atr_program *program = compile(graph, ATR_OPTIONS(.strategy = "winograd"));
    tensors arguments = random_arguments(program, 7);
    for (int64_t i = 0; i < elements_of(arguments, 0); i++)
        if (i % 401) set(arguments, 0, i, 0);
    assert_same_bits("zeros", run(program, arguments), evaluate(graph, arguments));
}
END_TEST

/* The filter is longer than x, so that it is cheapest as the padded operand. */
static const char *const short_images[][4] = {
    {"64,7,1", "9,1,2", "64,21,2", "window={size=9 pad=8_8 lhs_dilate=2}, dim_labels=b0f_0io->b0f"},
    {"256,7,1", "5,1,1", "256,17,1",
     "window={size=5 pad=4_4 lhs_dilate=2}, dim_labels=b0f_0io->b0f, operand_precision={highest,highest}"},
    {"1,20,1", "300,1,1", "1,319,1", "window={size=300 pad=299_299}, dim_labels=b0f_0io->b0f"},
    {"8,2,2,3", "9,9,3,1", "8,10,10,1", "window={size=9x9 pad=8_8x8_8}, dim_labels=b01f_01io->b01f"},
    {"8,2,2,1", "5,5,1,3", "8,4,4,3", "window={size=5x5 pad=2_3x2_3 lhs_dilate=2x2}, dim_labels=b01f_01io->b01f"},
};

START_TEST(a_nan_stays_local_when_the_operands_swap) {
    const char *const *part = short_images[_i];
    const atr_graph *graph =
        parse(atri_format(&test_arena,
                          "HloModule m\nENTRY e {\n x = f32[%s] parameter(0)\n w = f32[%s] parameter(1)\n"
                          " ROOT y = f32[%s] convolution(x, w), %s\n}\n",
                          part[0], part[1], part[2], part[3]));
    for (int i = 0; atr_strategy_name(i); i++) {
        const atr_program *program = compile(graph, ATR_OPTIONS(.strategy = atr_strategy_name(i)));
        tensors arguments = random_arguments(program, 1);
        set(arguments, 0, 0, NAN);
        assert_close(atr_strategy_name(i), run_once(program, arguments, NULL), evaluate(graph, arguments), 1);
    }
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_strategy_keeps_the_promises, 0, ATRI_LENGTH(layers));
    tcase_add_test(tests, a_constant_filter_keeps_zeros);
    tcase_add_loop_test(tests, a_nan_stays_local_when_the_operands_swap, 0, ATRI_LENGTH(short_images));
}

int main(void) { return run_suite("promises", add_tests); }
