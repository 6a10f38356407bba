/* The builder and the layers: their values on small literals, and the message that each kind of bad call gets. */
#include "tests/support/harness.h"

#include <math.h>
#include <string.h>

#define P(...) atr_parameter(graph, ATR_F32, ATR_DIMS(__VA_ARGS__))

static atr_value gradient(atr_value y, atr_value cotangent, atr_value x) {
    atr_value found = x;
    atr_gradients(y, cotangent, ATR_VALUES(x), &found);
    return found;
}

#define BAD(message, ...) message,
static const char *const messages[] = {
#include "tests/builder/errors.def"
};
#undef BAD

static atr_value bad_call(atr_graph *graph, int index) {
    atr_value x = P(2, 8, 8, 4), w = P(3, 3, 4, 6), m = P(3, 4), v = P(4), s = atr_scalar(graph, ATR_F32, 1);
    atr_value n = atr_parameter(graph, ATR_S32, ATR_DIMS(3)), i = atr_parameter(graph, ATR_S32, ATR_NO_DIMS);
    atr_value other = atr_scalar(new_graph(), ATR_F32, 1);
    const atr_indexing *rows = ATR_INDEXING(ATR_DIMS(1), ATR_DIMS(0), ATR_DIMS(0), .index_vector_dim = 1);
    const atr_graph *add = binary_body(ATR_F32, atr_add);
#define BAD(message, ...)                                                                                              \
    if (!index--) return __VA_ARGS__;
#include "tests/builder/errors.def"
    return s;
}

START_TEST(bad_call_leaves_its_message) {
    atr_graph *graph = new_graph();
    atr_value bad = bad_call(graph, _i);
    ck_assert_msg(!bad, "no error, where \"%s\" was due", messages[_i]);
    atr_return(graph, ATR_VALUES(atr_add(atr_relu(bad), P(-7)))); /* the first error stays */
    atr_error error;
    ck_assert_int_eq(atr_verify(graph, &error), strstr(messages[_i], "the limit") ? ATR_UNSUPPORTED : ATR_INVALID);
    ASSERT_CONTAINS(error.message, messages[_i]);
}
END_TEST

/* It has no tensor, but anything that walked it would never end. */
START_TEST(a_tuple_of_empty_tuples_has_a_limit_too) {
    atr_graph *graph = new_graph();
    atr_value tuple = atr_tuple(graph, (atr_values){0});
    for (int level = 0; level < 90; level++) tuple = atr_tuple(graph, ATR_VALUES(tuple, tuple));
    atr_error error;
    ck_assert_int_eq(atr_verify(graph, &error), ATR_UNSUPPORTED);
    ASSERT_CONTAINS(error.message, "a tuple is past the limit of 1048576 items");
}
END_TEST

START_TEST(nothing_comes_of_null) {
    ck_assert_ptr_null(atr_parameter(NULL, ATR_F32, ATR_DIMS(1)));
    ck_assert_ptr_null(atr_conv(atr_scalar(NULL, ATR_F32, 1), NULL, NULL));
    ck_assert_ptr_null(atr_slice(NULL, ATR_NO_DIMS, ATR_NO_DIMS, ATR_NO_DIMS));
    ck_assert_ptr_null(gradient(NULL, NULL, NULL));
    ck_assert_int_eq(atr_shape_of(NULL).type, ATR_NO_TYPE);
    atr_return(NULL, ATR_VALUES(NULL));
    ck_assert_int_eq(atr_verify(NULL, NULL), ATR_INVALID);
}
END_TEST

/* 1, 2, 3... */
static atr_value counting(atr_graph *graph, atr_dims dims) {
    int64_t count = 1;
    for (int i = 0; i < dims.count; i++) count *= dims.at[i];
    return atr_reshape(atr_add(atr_iota(graph, ATR_F32, ATR_DIMS(count), 0), atr_scalar(graph, ATR_F32, 1)), dims);
}

static void assert_value(atr_graph *graph, atr_value value, const char *what, int count, const float *expected) {
    atr_return(graph, ATR_VALUES(value));
    const float *actual = evaluate(graph, (tensors){0}).at[0];
    ck_assert_uint_eq(atr_shape_of(value).bytes, (size_t)count * sizeof(float));
    for (int i = 0; i < count; i++)
        ck_assert_msg(isnan(expected[i]) ? isnan(actual[i]) : fabsf(actual[i] - expected[i]) < 1e-5f,
                      "element %d of %s is %g, not %g", i, what, actual[i], expected[i]);
}

#define C(...) counting(graph, ATR_DIMS(__VA_ARGS__))
#define K(value) atr_scalar(graph, ATR_F32, value)
#define GIVES(value, ...) assert_value(graph, value, #value, ATR_COUNT(float, __VA_ARGS__), (float[]){__VA_ARGS__})

START_TEST(arithmetic_broadcasts) {
    atr_graph *graph = new_graph();
    GIVES(atr_mul(C(2, 1), C(3)), 1, 2, 3, 2, 4, 6);
    GIVES(atr_clamp(K(2), C(4), K(3)), 2, 2, 3, 3);
    GIVES(atr_select(atr_compare(C(2, 1), ATR_GT, K(1)), C(2), K(0)), 0, 0, 1, 2);
    GIVES(atr_bitcast(atr_bitcast(C(2), ATR_U8), ATR_F32), 1, 2);
    GIVES(atr_dot(C(2, 2), C(2), NULL), 5, 11);
    ck_assert_uint_eq(atr_shape_of(atr_add(C(0, 1), C(3))).bytes, 0);
}
END_TEST

START_TEST(layers_give_their_values) {
    atr_graph *graph = new_graph();
    GIVES(atr_sum(C(2, 3), ATR_DIMS(0)), 5, 7, 9);
    GIVES(atr_mean(C(2, 3), ATR_DIMS(1)), 2, 5);
    GIVES(atr_convert(atr_mean(atr_convert(atr_mul(C(3), K(16384)), ATR_F16), ATR_DIMS(0)), ATR_F32), 32768);
    GIVES(atr_bias(C(2, 2), C(2), 0), 2, 3, 5, 6);
    GIVES(atr_relu(atr_sub(C(3), K(2))), 0, 0, 1);
    GIVES(atr_relu(K(NAN)), NAN);
    GIVES(atr_max_pool(atr_neg(C(1, 3, 3, 1)), ATR_DIMS(2, 2), ATR_CONV({2, 2}, .padding = ATR_SAME)), -1, -3, -7, -9);
    GIVES(
        atr_average_pool(C(1, 1, 3, 3), ATR_DIMS(2, 2), ATR_CONV({2, 2}, .padding = ATR_SAME, .channels_first = true)),
        3, 4.5f, 7.5f, 9);
    atr_value normalized = atr_batch_norm(C(2, 2), C(2), C(2), 1, 3);
    GIVES(atr_tuple_element(normalized, 0), 0.5f, 1, 1.5f, 3);
    GIVES(atr_tuple_element(normalized, 1), 2, 3);
    GIVES(atr_tuple_element(normalized, 2), 1, 1);
    GIVES(atr_conv_transpose(C(1, 2, 1), C(3, 1, 1), ATR_CONV({2})), 1, 2, 5, 4, 6);
    GIVES(atr_conv_transpose(C(1, 2, 1), C(3, 1, 1), ATR_CONV({2}, .padding = ATR_SAME)), 1, 2, 5, 4);
    GIVES(atr_conv_transpose(C(1, 1, 2), C(1, 2, 2), ATR_CONV(.groups = 2)), 1, 3, 4, 8);
    atr_value labels = atr_constant(graph, ATR_S8, ATR_DIMS(4), (int8_t[]){0, 1, 2, -1});
    GIVES(atr_softmax_cross_entropy(atr_add(C(4, 2), K(1000)), labels), 1.313262f, 0.313262f, NAN, NAN);
}
END_TEST

START_TEST(loop_of_one_value_gives_a_tuple) {
    atr_graph *graph = new_graph(), *condition = new_graph(), *body = new_graph();
    atr_value x = atr_parameter(condition, ATR_F32, ATR_NO_DIMS);
    atr_return(condition, ATR_VALUES(atr_compare(x, ATR_LT, atr_scalar(condition, ATR_F32, 100))));
    atr_return(body, ATR_VALUES(atr_square(atr_parameter(body, ATR_F32, ATR_NO_DIMS))));
    GIVES(atr_tuple_element(atr_while(ATR_VALUES(K(2)), condition, body), 0), 256);
}
END_TEST

static void add(TCase *tests) {
    tcase_add_loop_test(tests, bad_call_leaves_its_message, 0, ATRI_LENGTH(messages));
    tcase_add_test(tests, a_tuple_of_empty_tuples_has_a_limit_too);
    tcase_add_test(tests, nothing_comes_of_null);
    tcase_add_test(tests, arithmetic_broadcasts);
    tcase_add_test(tests, layers_give_their_values);
    tcase_add_test(tests, loop_of_one_value_gives_a_tuple);
}

int main(void) { return run_suite("builder", add); }
