/* The promises of docs/reference/numerics.md on rewrites, sums and requests for precision. */
#include "ir/scalar.h"
#include "tests/support/harness.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* ---- Rewrites, on hostile values ---- */

enum { LENGTH = 64 };

static atr_value mean(atr_value x) { return atr_mean(x, ATR_DIMS(0)); }
static atr_value sum(atr_value x) { return atr_sum(x, ATR_DIMS(0)); }
static atr_value constant(atr_graph *graph, float value, atr_dims dims) {
    float values[LENGTH];
    for (int i = 0; i < LENGTH; i++) values[i] = value;
    return atr_constant(graph, ATR_F32, dims, values);
}
static atr_value in_groups(atr_value x) { return atr_sum(atr_reshape(x, ATR_DIMS(16, 2, 2)), ATR_DIMS(0, 1, 2)); }

/* x and y repeat their two values, and so does the result. a and b are scalars. None of the four is a constant. */
#define K(value) atr_scalar(graph, ATR_F32, value)
#define HOSTILE(CASE)                                                                                                  \
    CASE(atr_div(x, a), {41, 82}, {0}, 41, 0, {1, 2})                                                                  \
    CASE(atr_div(x, a), {0x1p-140F, 0}, {0}, 0x1p-141F, 0, {2, 0})                                                     \
    CASE(atr_sqrt(atr_sub(K(1), atr_div(x, K(255)))), {0, 255}, {0}, 0, 0, {1, 0})                                     \
    CASE(atr_div(x, K(0x1p-140)), {0x1p-140F, 0}, {0}, 0, 0, {1, 0})                                                   \
    CASE(atr_mul(atr_mul(x, a), b), {0x1p-100F, 0}, {0}, 0x1p100F, 0x1p100F, {0x1p100F, 0})                            \
    CASE(atr_mul(atr_mul(x, a), b), {0x1p100F, INFINITY}, {0}, 0x1p-100F, 0x1p-100F, {0x1p-100F, INFINITY})            \
    CASE(atr_add(atr_add(atr_mul(x, y), a), b), {-1e8F, -1e8F}, {1, 1}, 1e8F, 1, {1, 1})                               \
    CASE(atr_add(atr_mul(x, a), atr_mul(x, a)), {0.25F, 0}, {0}, 0x1p127F, 0, {0x1p126F, 0})                           \
    CASE(atr_sqrt(atr_sub(atr_mul(x, a), atr_mul(y, a))), {0.1F, 0.7F}, {0.1F, 0.7F}, 0.3F, 0, {0, 0})                 \
    CASE(atr_sub(atr_mul(x, a), atr_mul(b, a)), {0.1F, 0.1F}, {0}, 0.3F, 0.1F, {0, 0})                                 \
    CASE(sum(atr_sub(atr_mul(x, a), atr_mul(y, a))), {1e30F, 1}, {1e30F, 0}, 0.5F, 0, {16})                            \
    CASE(sum(atr_mul(x, a)), {0x1p127F, 0x1p127F}, {0}, 0x1p-10F, 0, {0x1p123F})                                       \
    CASE(sum(atr_mul(atr_mul(x, a), y)), {0x1p-100F, 0}, {0x1p-100F, 0}, 0x1p100F, 0, {0x1p-95F})                      \
    CASE(sum(atr_mul(atr_sub(x, b), a)), {0x1p127F, 0x1p127F}, {0}, 0x1p-10F, 1, {0x1p123F})                           \
    CASE(sum(atr_mul(atr_sub(x, mean(x)), a)), {0x1p120F, 0}, {0}, 0x1p-100F, 0, {0})                                  \
    CASE(sum(atr_mul(atr_sub(x, mean(x)), a)), {0x1p-120F, 0}, {0}, -0x1p100F, 0, {0})                                 \
    CASE(in_groups(atr_reshape(x, ATR_DIMS(16, 4))), {0x1p120F, 0x1p120F}, {0}, 0, 0, {0x1p126F})                      \
    CASE(atr_mul(atr_dot(x, constant(graph, 0x1p110F, ATR_DIMS(LENGTH, 1)), NULL), K(0x1p20)), {0x1p-120F, 0}, {0}, 0, \
         0, {0x1p15F})                                                                                                 \
    CASE(atr_mul(atr_dot(x, constant(graph, 0x1p-110F, ATR_DIMS(LENGTH, 1)), NULL), K(0x1p-60)), {0x1p120F, 0}, {0},   \
         0, 0, {0x1p-45F})                                                                                             \
    CASE(atr_pow(x, K(3)), {0x1p42F, -0x1p-49F}, {0}, 0, 0, {0x1p126F, -0x1p-147F})                                    \
    CASE(atr_pow(x, K(4)), {-0x1p31F, 0x1p-37F}, {0}, 0, 0, {0x1p124F, 0x1p-148F})                                     \
    CASE(atr_div(K(1), atr_add(K(1), atr_exp(x))), {0, -200}, {0}, 0, 0, {0.5F, 1})                                    \
    CASE(atr_div(K(1), atr_add(K(1), atr_exp(x))), {INFINITY, 200}, {0}, 0, 0, {0, 0})

#define ROW(expression, ...) {#expression, __VA_ARGS__},
static const struct hostile {
    const char *text;
    float x[2], y[2], a, b, result[2];
} hostile[] = {HOSTILE(ROW)};

static atr_graph *hostile_graph(int index) {
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_F32, ATR_DIMS(LENGTH)), y = atr_parameter(graph, ATR_F32, ATR_DIMS(LENGTH));
    atr_value a = atr_parameter(graph, ATR_F32, ATR_NO_DIMS), b = atr_parameter(graph, ATR_F32, ATR_NO_DIMS);
#define BUILD(expression, ...)                                                                                         \
    if (!index--) atr_return(graph, ATR_VALUES(expression));
    HOSTILE(BUILD)
    return graph;
}

START_TEST(no_rewrite_spoils_a_plain_answer) {
    const struct hostile *h = &hostile[_i];
    const atr_program *program = compile(hostile_graph(_i), NULL);
    tensors arguments = random_arguments(program, 0);
    for (int i = 0; i < LENGTH; i++) {
        ((float *)arguments.at[0])[i] = h->x[i % 2];
        ((float *)arguments.at[1])[i] = h->y[i % 2];
    }
    *(float *)arguments.at[2] = h->a;
    *(float *)arguments.at[3] = h->b;
    tensors results = run(program, arguments);
    const float *got = results.at[0];
    for (size_t i = 0; i < results.shapes[0].bytes / sizeof *got; i++)
        if (got[i] != h->result[i % 2]) ck_abort_msg("%s is %a, not %a", h->text, got[i], h->result[i % 2]);
}
END_TEST

/* The padding's lanes divide 0 by 0. */
START_TEST(padding_hides_a_quotient) {
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_F64, ATR_DIMS(2, 3)), y = atr_parameter(graph, ATR_F64, ATR_DIMS(3));
    atr_dims one = ATR_DIMS(0, 1);
    atr_return(graph, ATR_VALUES(atr_pad(atr_div(x, y), atr_scalar(graph, ATR_F64, 0), one, one, one)));
    assert_matches_evaluator("a padded quotient", graph, compile(graph, NULL));
}
END_TEST

/* ---- Sums ---- */

/* The middle axis is summed. */
static const int64_t sums[][3] = {{1, 1024, 5},    {3, 1000, 1},  {1, 100, 64},   {2, 13, 7},    {1, 1 << 21, 1},
                                  {1, 1 << 20, 3}, {40, 4099, 1}, {1, 30000, 40}, {2, 1021, 300}};

/* Equal terms make a running sum drift, and so do small terms after a large one. */
START_TEST(a_sum_is_as_accurate_as_a_pairwise_one) {
    const int64_t *dims = sums[_i / 2], n = dims[1], columns = dims[2];
    atr_type type = _i % 2 ? ATR_F64 : ATR_F32;
    double rounding = (_i % 2 ? DBL_EPSILON : FLT_EPSILON) / 2;
    size_t size = atr_type_size(type);
    atr_graph *graph = new_graph();
    atr_return(graph, ATR_VALUES(atr_sum(atr_parameter(graph, type, ATR_DIMS(dims[0], n, columns)), ATR_DIMS(1))));
    const atr_program *program = compile(graph, NULL);
    tensors arguments = random_arguments(program, 0);
    const double terms[][2] = {{127.3F, 127.3F}, {0.1F, 0.1F}, {1, 0.9375 * rounding}};
    for (int k = 0; k < ATRI_LENGTH(terms); k++) {
        for (int64_t i = 0; i < dims[0] * n * columns; i++)
            atri_write_double(type, (char *)arguments.at[0] + (size_t)i * size, terms[k][i / columns % n > 0]);
        const char *results = run_once(program, arguments, NULL).at[0];
        double exact = terms[k][0] + (double)(n - 1) * terms[k][1];
        for (int64_t i = 0; i < dims[0] * columns; i++)
            ck_assert_double_le(fabs(atri_read_double(type, results + (size_t)i * size) / exact - 1) / rounding,
                                16 + log2((double)n));
    }
}
END_TEST

START_TEST(a_compensated_sum_keeps_infinities) {
    static const float firsts[] = {INFINITY, -INFINITY, FLT_MAX};
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_F32, ATR_DIMS(100, 1000));
    atr_return(graph, ATR_VALUES(atr_sum(x, ATR_DIMS(0)), atr_sum(x, ATR_DIMS(1))));
    const atr_program *program = compile(graph, NULL);
    tensors arguments = random_arguments(program, 0);
    float *values = arguments.at[0];
    values[0] = values[900] = values[20000] = firsts[_i];
    tensors results = run(program, arguments);
    for (int i = 0; i < 2; i++) ck_assert(*(float *)results.at[i] == 2 * firsts[_i]);
}
END_TEST

/* Only a long sum takes its products unrounded, and then not under `exact`. Its terms here cancel in pairs. */
START_TEST(a_long_sum_adds_its_products_by_fma) {
    bool is_long = _i % 2, exact = _i / 2;
    int64_t rows = is_long ? 64 : 8, columns = 19;
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_F32, ATR_DIMS(rows, columns));
    atr_return(graph, ATR_VALUES(sum(atr_mul(x, K(0.3)))));
    const char *code = print(graph, ATR_LLVM, ATR_OPTIONS(.exact = exact, .target = "x86_64", .cpu = "x86-64-v3"));
    bool fuses = is_long && !exact;
    ck_assert(!strstr(code, "llvm.fma") != fuses);
    const atr_program *program = compile(graph, ATR_OPTIONS(.exact = exact));
    tensors arguments = random_arguments(program, 0);
    for (int64_t i = 0; i < rows * columns; i++) ((float *)arguments.at[0])[i] = i / columns % 2 ? 0.1F : -0.1F;
    const float *got = run(program, arguments).at[0];
    for (int64_t i = 0; i < columns; i++) ck_assert(fabsf(got[i]) <= (fuses ? FLT_EPSILON : 0));
}
END_TEST

/* The two values that a column takes turns at, and its variance. The last column's sum overflows. */
static const float spreads[][3] = {{1, 3, 1},          {1e6F, 1e6F + 1, 0.25F},  {0x1p22F, 0x1p22F + 2, 1},
                                   {3.3F, 3.3F, 0},    {1e20F, 1e20F, 0},        {0x1p-60F, -0x1p-60F, 0x1p-120F},
                                   {0, INFINITY, NAN}, {0x1p126F, 0x1p126F, NAN}};

START_TEST(a_variance_in_one_pass_loses_nothing_to_its_mean) {
    enum { ROWS = 1 << 15, COUNT = ATRI_LENGTH(spreads) };
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_F32, ATR_DIMS(ROWS, COUNT)), centred = atr_sub(x, mean(x));
    atr_return(graph, ATR_VALUES(mean(atr_mul(centred, centred)), sum(centred)));
    ASSERT_CONTAINS(print(graph, ATR_OPTIMIZED, NULL), "f64");
    ck_assert(!strstr(print(graph, ATR_OPTIMIZED, ATR_OPTIONS(.exact = true)), "f64"));
    const atr_program *program = compile(graph, NULL);
    tensors arguments = random_arguments(program, 0);
    for (int i = 0; i < ROWS * COUNT; i++) ((float *)arguments.at[0])[i] = spreads[i % COUNT][i / COUNT % 2];
    tensors results = run(program, arguments);
    const float *variances = results.at[0], *rests = results.at[1];
    for (int i = 0; i < COUNT; i++) {
        if (isnan(spreads[i][2]))
            ck_assert(!isfinite(variances[i]));
        else if (variances[i] != spreads[i][2] || rests[i] != 0)
            ck_abort_msg("column %d has %a and %a", i, variances[i], rests[i]);
    }
}
END_TEST

/* ---- Requests for precision ---- */

static bool transforms(const atr_graph *graph) {
    return strstr(print(graph, ATR_SCHEDULE, ATR_OPTIONS(.strategy = "winograd")), "winograd");
}

START_TEST(gradients_inherit_the_highest_precision) {
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_F32, ATR_DIMS(1, 12, 12, 8));
    atr_value w = atr_parameter(graph, ATR_F32, ATR_DIMS(3, 3, 8, 8)), gradients[2];
    int64_t precision = _i % 2 ? ATR_HIGHEST : ATR_DEFAULT_PRECISION;
    atr_value y = _i / 2 ? atr_conv(x, w, ATR_CONV(.precision = precision))
                         : atr_convolution(x, w, "b01f_01io->b01f", NULL, ATR_CONVOLUTION(.precision = precision));
    atr_gradients(y, y, ATR_VALUES(x, w), gradients);
    atr_return(graph, ATR_VALUES(gradients[0], gradients[1]));
    ck_assert(transforms(graph) == !precision);
    ck_assert(transforms(parse(print(graph, ATR_PARSED, NULL))) == !precision);
}
END_TEST

START_TEST(a_dots_gradients_inherit_it) {
    atr_graph *graph = new_graph();
    atr_value a = atr_parameter(graph, ATR_F32, ATR_DIMS(4, 4)), b = atr_parameter(graph, ATR_F32, ATR_DIMS(4, 4)), da;
    atr_gradients(atr_dot(a, b, ATR_DOT(ATR_DIMS(1), ATR_DIMS(0), .precision = ATR_HIGHEST)), b, ATR_VALUES(a), &da);
    atr_return(graph, ATR_VALUES(da));
    ASSERT_CONTAINS(print(graph, ATR_OPTIMIZED, NULL), "operand_precision={highest,highest}");
}
END_TEST

START_TEST(an_old_callers_padding_is_no_request) {
    atr_dot_options options;
    memset(&options, 0xff, sizeof options);
    memcpy(&options, ATR_DOT(ATR_DIMS(0), ATR_DIMS(0)), offsetof(atr_dot_options, type) + sizeof options.type);
    options.size = offsetof(atr_dot_options, precision);
    atr_graph *graph = new_graph();
    atr_value a = atr_parameter(graph, ATR_F32, ATR_DIMS(4));
    atr_return(graph, ATR_VALUES(atr_dot(a, a, &options)));
    ck_assert(!strstr(print(graph, ATR_PARSED, NULL), "precision"));
}
END_TEST

#define HLO(op) "ENTRY e { a = f32[4] parameter(0)  b = " op " }"
#define HLO_DOT(attribute) HLO("f32[] dot(a, a), lhs_contracting_dims={0}, rhs_contracting_dims={0}, " attribute)
#define MLIR(type, op) "func.func @main(%a: tensor<4xf32>) -> " type " { %b = " op "\n return %b : " type " }"
#define MLIR_DOT(op) MLIR("tensor<f32>", op " : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>")
#define DOT_GENERAL "stablehlo.dot_general %a, %a, contracting_dims = [0] x [0], "

static const struct {
    const char *text;
    bool highest, in_f64;
} requests[] = {
    {HLO_DOT("operand_precision={default,highest}"), true},
    {HLO_DOT("operand_precision={high,high}")},
    {HLO_DOT("algorithm=dot_bf16_bf16_f32_x6"), true},
    {HLO_DOT("algorithm=dot_f64_f64_f64"), true, true},
    {HLO("f32[4] exponential(a), result_accuracy={mode=highest}"), false, true},
    {HLO("f32[4] tanh(a), result_accuracy={tolerance={atol=0,rtol=0,ulps=1}}"), false, true},
    {HLO("f32[4] tanh(a), result_accuracy={mode=default}")},
    {MLIR_DOT(DOT_GENERAL "precision = [HIGHEST, HIGHEST]"), true},
    {MLIR_DOT(DOT_GENERAL "precision = [DEFAULT, DEFAULT]")},
    {MLIR_DOT(DOT_GENERAL "algorithm = <lhs_precision_type = tf32, accumulation_type = f32>"), true},
    {MLIR_DOT("\"stablehlo.dot\"(%a, %a) {precision_config = [#stablehlo<precision HIGHEST>]}"), true},
    {MLIR("tensor<4xf32>", "stablehlo.exponential %a {result_accuracy = #stablehlo.result_accuracy<ulps = 1, "
                           "mode = #stablehlo.result_accuracy_mode<TOLERANCE>>} : tensor<4xf32>"),
     false, true},
};

START_TEST(text_can_ask_for_accuracy) {
    const char *read = print(parse(requests[_i].text), ATR_OPTIMIZED, NULL);
    ck_assert_msg(!strstr(read, "highest") != requests[_i].highest, "%s", read);
    ck_assert_msg(!strstr(read, "f64") != requests[_i].in_f64, "%s", read);
}
END_TEST

static void add(TCase *tests) {
    tcase_add_loop_test(tests, no_rewrite_spoils_a_plain_answer, 0, ATRI_LENGTH(hostile));
    tcase_add_test(tests, padding_hides_a_quotient);
    tcase_add_loop_test(tests, a_sum_is_as_accurate_as_a_pairwise_one, 0, 2 * ATRI_LENGTH(sums));
    tcase_add_test(tests, a_variance_in_one_pass_loses_nothing_to_its_mean);
    tcase_add_loop_test(tests, a_compensated_sum_keeps_infinities, 0, 3);
    tcase_add_loop_test(tests, a_long_sum_adds_its_products_by_fma, 0, 4);
    tcase_add_loop_test(tests, gradients_inherit_the_highest_precision, 0, 4);
    tcase_add_test(tests, a_dots_gradients_inherit_it);
    tcase_add_test(tests, an_old_callers_padding_is_no_request);
    tcase_add_loop_test(tests, text_can_ask_for_accuracy, 0, ATRI_LENGTH(requests));
}

int main(void) { return run_suite("accuracy", add); }
