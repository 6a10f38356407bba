/* Dots with a matrix that resizes one axis, as JAX writes them. */
#include "tests/support/harness.h"

#include <math.h>
#include <string.h>

/* A tent so many inputs wide on each side of every output's place, as [inputs, outputs]. */
static atr_value tent(atr_graph *graph, atr_type type, int64_t inputs, int64_t outputs, double radius) {
    atr_type real = type == ATR_F64 ? ATR_F64 : ATR_F32;
    atr_dims dims = ATR_DIMS(inputs, outputs);
    atr_value step = atr_scalar(graph, real, (double)inputs / (double)outputs);
    atr_value place = atr_mul(atr_iota(graph, real, dims, 1), step);
    atr_value distance = atr_abs(atr_sub(place, atr_iota(graph, real, dims, 0)));
    return atr_convert(atr_max(atr_sub(atr_scalar(graph, real, radius), distance), atr_scalar(graph, real, 0)), type);
}

static atr_value along(atr_value x, int64_t axis, atr_value matrix, bool matrix_first) {
    atr_dims ours = ATR_DIMS(axis), its = ATR_DIMS(0);
    return matrix_first ? atr_dot(matrix, x, ATR_DOT(.lhs_contracting = its, .rhs_contracting = ours))
                        : atr_dot(x, matrix, ATR_DOT(.lhs_contracting = ours, .rhs_contracting = its));
}

static bool has_dot(const atr_graph *graph, const atr_options *options) {
    return strstr(print(graph, ATR_OPTIMIZED, options), " dot(") != NULL;
}

START_TEST(a_resize_and_its_gradient_are_gathers) {
    static const atr_type types[] = {ATR_F32, ATR_F64, ATR_BF16};
    uint64_t state = 1 + (uint64_t)_i;
    atr_graph *graph = new_graph();
    atr_type type = types[_i % ATRI_LENGTH(types)];
    int64_t inputs = random_between(&state, 20, 40), outputs = _i % 2 ? inputs + 13 : inputs - 7;
    atr_value x = atr_parameter(graph, type, ATR_DIMS(9, inputs, random_between(&state, 12, 20)));
    atr_value matrix = tent(graph, type, inputs, outputs, _i % 5 ? 1 : 0.25); /* a narrow one misses some outputs */
    atr_return(graph, ATR_VALUES(_i & 2 ? along(atr_transpose(x, ATR_DIMS(2, 0, 1)), 2, matrix, _i & 4)
                                        : along(x, 1, matrix, _i & 4)));
    ck_assert(!has_dot(graph, NULL));
    checked_schedule(graph);
    checked_schedule(gradient_of(graph));
}
END_TEST

static atr_graph *enlarged_image(double radius) {
    atr_graph *graph = new_graph();
    atr_value matrix = tent(graph, ATR_F32, 12, 24, radius);
    atr_value y = along(along(F32(graph, 2, 12, 12, 16), 1, matrix, true), 2, matrix, false);
    atr_return(graph, ATR_VALUES(atr_transpose(y, ATR_DIMS(1, 0, 3, 2))));
    return graph;
}

START_TEST(an_image_is_not_transposed) {
    ck_assert(!strstr(checked_schedule(enlarged_image(1)), "transpose"));
    ck_assert(!strstr(checked_schedule(gradient_of(enlarged_image(1))), "dot of"));
}
END_TEST

START_TEST(a_wide_band_stays_a_dot) { ck_assert(has_dot(enlarged_image(5), NULL)); }
END_TEST

/* The evaluator would need hundreds of gigabytes for it. */
START_TEST(a_matrix_that_is_a_long_sum_stays_a_dot) {
    atr_graph *graph = new_graph();
    atr_value terms = atr_cos(atr_add(atr_iota(graph, ATR_F32, ATR_DIMS(512, 256, 1 << 20), 0),
                                      atr_iota(graph, ATR_F32, ATR_DIMS(512, 256, 1 << 20), 2)));
    atr_return(graph, ATR_VALUES(along(F32(graph, 128, 512), 1, atr_sum(terms, ATR_DIMS(2)), false)));
    ck_assert(has_dot(graph, NULL));
}
END_TEST

START_TEST(a_nan_stays_near_its_pixel_unless_the_options_are_exact) {
    enum { PIXELS = 24 * 24, FEATURES = 16 };
    const atr_program *program = compile(enlarged_image(1), ATR_OPTIONS(.exact = _i));
    tensors arguments = random_arguments(program, 1);
    *(float *)arguments.at[0] = NAN;
    const float *y = run(program, arguments).at[0];
    int count = 0;
    for (int i = 0; i < 2 * PIXELS * FEATURES; i++) count += isnan(y[i]) != 0;
    ck_assert_int_eq(count, _i ? PIXELS : 2 * 2);
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_resize_and_its_gradient_are_gathers, 0, 12);
    tcase_add_test(tests, an_image_is_not_transposed);
    tcase_add_test(tests, a_wide_band_stays_a_dot);
    tcase_add_test(tests, a_matrix_that_is_a_long_sum_stays_a_dot);
    tcase_add_loop_test(tests, a_nan_stays_near_its_pixel_unless_the_options_are_exact, 0, 2);
}

int main(void) { return run_suite("resizing", add_tests); }
