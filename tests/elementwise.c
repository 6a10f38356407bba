/* Every elementwise op on every type, compiled for several targets, against the evaluator on pairs of edge values. */
#include "ir/build/build.h"
#include "ir/scalar.h"
#include "tests/support/harness.h"

#include <math.h>
#include <string.h>

enum { TYPES = ATR_F64 - ATR_PRED + 1, MOST_EDGES = 200 };
enum { NATIVE, WIDE, BASELINE, SCALARS, WAYS };
static const char *const way_names[] = {"native", "wide", "baseline", "scalars"};

/* clang-format off */
static const double sizes[] = {
    0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 127, 128, 255, 256, 32767, 32768, 65535, 0x1p31 - 1, 0x1p31, 0x1p32 - 1,
    0x1p32, 0x1p24 + 1, 0x1p63, 0x1p64, INFINITY,
    /* The rest are for floats alone: ties, the ends of each type's range, and where exp leaves it. */
    NAN, 0.1, 0.5, 0.5 - 0x1p-25, 0.5 - 0x1p-54, 1 - 0x1p-24, 1.5, 2.5, M_PI_2, M_PI, 0x1p23 - 0.5, 0x1p52 - 0.5, 0x1p52 + 1,
    1 + 0x1p-8, 1 + 0x1p-8 + 0x1p-40, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x1p-11 + 0x1p-40, 65504, 65519.999999, 65520,
    0x1p-14, 0x1p-24, 0x1p-25, 0x3p-25, 0x1p-126, 0x1p-133, 0x1p-149, 0x1.fffffep127, 0x1p-1022, 0x1p-1074,
    0x1.fffffffffffffp1023, 88.7, 103, 709.7, 745, 1e22, 252.898208618164, 32767.998046875, 0x1p20 - 0.0625, 0x1p20,
};
/* clang-format on */

typedef struct edges {
    int count;
    uint64_t at[MOST_EDGES];
} edges;

static void add_edge(edges *list, uint64_t bits) {
    for (int i = 0; i < list->count; i++)
        if (list->at[i] == bits) return;
    list->at[list->count++] = bits;
}

static edges edges_of(atr_type type) {
    edges list = {.count = 1}; /* zero */
    for (int i = 0; i < 2 * ATRI_LENGTH(sizes) && (atri_is(type, ATRI_FLOAT) || !isnan(sizes[i / 2])); i++) {
        uint64_t bits = 0;
        atri_write_double(type, &bits, i % 2 ? -sizes[i / 2] : sizes[i / 2]);
        add_edge(&list, bits);
    }
    if (atri_is(type, ATRI_HALF)) add_edge(&list, UINT16_MAX); /* a NaN that a carry would make 0 */
    /* Through f64, this would round twice on its way to f32. */
    if (type == ATR_S64 || type == ATR_U64) add_edge(&list, (UINT64_C(1) << 60) + (UINT64_C(1) << 36) + 1);
    return list;
}

static atr_value apply(atri_op op, const atr_value *x, const atri_attrs *attrs) {
    return atri_make(x[0]->graph, (atri_spec){op, {atri_ops[op].arity, x}, .attrs = attrs});
}

static void add_variants(atri_nodes *all, atri_op op, const atr_value x[3]) {
    static const int precisions[][2] = {{5, 10}, {8, 7}, {4, 3}, {2, 0}, {1, 1}, {11, 22}, {7, 60}};
    static const double bounds[] = {0.0, -0.0, 6, NAN};
    atr_type type = atri_type(x[0]);
    if (op == ATRI_COMPARE) {
        for (int i = 0; i < 12; i++) ATRI_PUSH(&test_arena, *all, apply(op, x, ATRI_ATTRS(.compare = {i / 2, i % 2})));
    } else if (op == ATRI_REDUCE_PRECISION) {
        for (int i = 0; i < ATRI_LENGTH(precisions); i++)
            ATRI_PUSH(&test_arena, *all, atr_reduce_precision(x[0], precisions[i][0], precisions[i][1]));
    } else if (op == ATRI_CONVERT || op == ATRI_BITCAST) {
        for (atr_type to = ATR_PRED; to <= ATR_F64; to++) {
            bool alike = atr_type_size(to) == atr_type_size(type) && (to == ATR_PRED) == (type == ATR_PRED);
            if (op == ATRI_CONVERT || alike)
                ATRI_PUSH(&test_arena, *all, (op == ATRI_CONVERT ? atr_convert : atr_bitcast)(x[0], to));
        }
    } else {
        ATRI_PUSH(&test_arena, *all,
                  op == ATRI_SELECT ? atr_select(atr_convert(x[2], ATR_PRED), x[0], x[1]) : apply(op, x, NULL));
    }
    /* These take other instructions when one operand is a constant. */
    for (int i = 0; i < ATRI_LENGTH(bounds) && (op == ATRI_MAX || op == ATRI_MIN || op == ATRI_DIV); i++)
        ATRI_PUSH(&test_arena, *all, apply(op, (atr_value[]){x[0], atri_splat(x[0], bounds[i])}, NULL));
}

typedef struct subject {
    atr_graph *graph;
    atr_type type;
    atr_dims dims;
    atri_nodes results;
} subject;

static void build(void *context) {
    subject *s = context;
    atr_value x[3];
    for (int i = 0; i < 3; i++) x[i] = atr_parameter(s->graph, s->type, s->dims);
    for (atri_op op = 0; op < ATRI_MULTIPLY_ADD; op++)
        if (atri_ops[op].class == ATRI_ELEMENTWISE && atri_is(s->type, atri_ops[op].types))
            add_variants(&s->results, op, x);
    atr_return(s->graph, atri_values(s->results));
}

/* In units of the last place. bench/ulps.c has the tight bounds, on many more values. */
static int64_t allowed_error(atr_value node) {
    bool is_half = atri_is(atri_type(node), ATRI_HALF);
    switch (node->op) {
    case ATRI_ERFC: return is_half ? 1 : atri_type(node) == ATR_F32 ? 70 : 12;
    case ATRI_ERF_INV: return is_half ? 1 : 12;
    case ATRI_ATAN2:
    case ATRI_CBRT:
    case ATRI_COS:
    case ATRI_ERF:
    case ATRI_EXP:
    case ATRI_EXPM1:
    case ATRI_LOG:
    case ATRI_LOG1P:
    case ATRI_LOGISTIC:
    case ATRI_POW:
    case ATRI_RSQRT:
    case ATRI_SIN:
    case ATRI_TAN:
    case ATRI_TANH: return is_half ? 1 : 4;
    default: return 0;
    }
}

static bool agree(atr_value node, const char *got, const char *wanted) {
    atr_type type = atri_type(node);
    int64_t apart = (int64_t)(atri_read_bits(type, got) - atri_read_bits(type, wanted));
    if (!apart || !atri_is(type, ATRI_FLOAT)) return !apart;
    double a = atri_read_double(type, got), b = atri_read_double(type, wanted);
    if (isnan(a) || isnan(b)) return isnan(a) && isnan(b);
    return apart >= -allowed_error(node) && apart <= allowed_error(node);
}

static void compare(const subject *s, const char *way, const atr_program *program, tensors arguments) {
    tensors got = run(program, arguments), wanted = evaluate(s->graph, arguments);
    for (int r = 0; r < got.count; r++) {
        atr_value node = s->results.at[r];
        atr_type type = atri_type(node);
        for (size_t i = 0; i < (size_t)node->shape->elements; i++) {
            const char *a = (char *)got.at[r] + i * atr_type_size(type);
            const char *b = (char *)wanted.at[r] + i * atr_type_size(type);
            if (agree(node, a, b)) continue;
            double x[3];
            for (int k = 0; k < 3; k++)
                x[k] = atri_read_double(s->type, (char *)arguments.at[k] + i * atr_type_size(s->type));
            ck_abort_msg("%s: result %d, %s of %s (%a, %a, %a), is %s %a, not %a", way, r, atri_ops[node->op].name,
                         atr_type_name(s->type), x[0], x[1], x[2], atr_type_name(type), atri_read_double(type, a),
                         atri_read_double(type, b));
        }
    }
}

START_TEST(matches_the_evaluator) {
    int way = _i / TYPES;
    subject s = {new_graph(), (atr_type)(ATR_PRED + _i % TYPES)};
    edges list = edges_of(s.type);
    ck_assert(list.count > 1);
    /* All pairs at once, with a tail for any vector. Or, one at a time, each value with a few others. */
    int count = way == SCALARS ? 1 : list.count * list.count + 37, runs = way == SCALARS ? list.count : 1;
    s.dims = way == SCALARS ? ATR_NO_DIMS : ATR_DIMS(count);
    atr_error error;
    ck_assert_msg(!atri_try(build, &s, &error), "%s", error.message);
    const atr_options *options =
        ATR_OPTIONS(.no_optimize = way != WIDE, .exact = true, .cpu = way == BASELINE ? BASELINE_CPU : NULL);
    const atr_program *program = (way == WIDE ? compile_wide : compile)(s.graph, options);

    tensors arguments = random_arguments(program, 0);
    size_t size = atr_type_size(s.type);
    uint64_t random = 1;
    for (int first = 0; first < runs; first++) {
        for (int i = 0; i < count; i++) {
            int other = (int)(next_random(&random) % (uint64_t)list.count);
            int picks[] = {first + i, way == SCALARS ? other : i / list.count, other + first};
            for (int k = 0; k < 3; k++)
                memcpy((char *)arguments.at[k] + (size_t)i * size, &list.at[picks[k] % list.count], size);
        }
        compare(&s, way_names[way], program, arguments);
    }
}
END_TEST

/* The assembly names no function but its own, so an object needs no library. */
START_TEST(calls_nothing) {
    static const char *const targets[][2] = {{"x86_64-linux-gnu", "x86-64-v4"}, {"aarch64-linux-gnu", "generic"}};
    static const atr_type types[] = {ATR_F16, ATR_F64, ATR_U64};
    static const char own[] = ".Lreduce_far";
    const char *const *target = targets[_i % 2];
    subject s = {new_graph(), types[_i / 2], ATR_DIMS(19)};
    atr_error error;
    ck_assert_msg(!atri_try(build, &s, &error), "%s", error.message);
    const char *text = print(s.graph, ATR_ASM, ATR_OPTIONS(.target = target[0], .cpu = target[1]));
    ASSERT_CONTAINS(text, "\tret");
    for (const char *call = _i % 2 ? "\tbl\t" : "\tcallq\t"; (text = strstr(text, call)); text++)
        ck_assert_msg(!strncmp(text + strlen(call), own, strlen(own)), "%.40s", text);
}
END_TEST

/* LLVM 19 aborted on this, with AVX-512. */
START_TEST(nested_selects_compile_in_a_tail_of_one_lane) {
    atr_graph *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_F32, ATR_DIMS(49)), zero = atr_scalar(graph, ATR_F32, 0);
    atr_value inner = atr_select(atr_compare(x, ATR_NE, zero), atr_scalar(graph, ATR_F32, -100), x);
    atr_return(graph, ATR_VALUES(atr_select(atr_compare(x, ATR_EQ, zero), zero, inner)));
    ASSERT_CONTAINS(print(graph, ATR_ASM, ATR_OPTIONS(.target = "x86_64-linux-gnu", .cpu = "x86-64-v4")), "\tret");
}
END_TEST

static void add(TCase *tests) {
    tcase_add_loop_test(tests, matches_the_evaluator, 0, WAYS * TYPES);
    tcase_add_loop_test(tests, calls_nothing, 0, 6);
    tcase_add_test(tests, nested_selects_compile_in_a_tail_of_one_lane);
}

int main(void) { return run_suite("elementwise", add); }
