/* Each pass, text in and text out. A file in passes/NAME/ holds a module, a line "// becomes", and what that pass must
 * make of it. The two must be the same graph, whatever their names, and must evaluate alike. */
#include "tests/support/harness.h"

#include "ir/build/build.h"
#include "ir/scalar.h"
#include "ir/walk.h"
#include "lower/lower.h"
#include "lower/optimize/optimize.h"

#include <math.h>
#include <string.h>

static paths files;

typedef struct job {
    atr_graph *graph;
    const char *path;
} job;

static void apply_pass(void *context) {
    const job *j = context;
    const atri_function *function = atri_lower(j->graph->entry);
    if (strstr(j->path, "/optimize/")) function = atri_optimize(function, false);
    if (strstr(j->path, "/exact/")) function = atri_optimize(function, true);
    if (strstr(j->path, "/legalize/")) function = atri_legalize(function);
    j->graph->entry = function;
}

static atr_graph *transformed(const char *text, const char *path) {
    atr_error error;
    job j = {parse(text), path};
    ck_assert_msg(!atri_try(apply_pass, &j, &error), "%s: %s", path, error.message);
    return j.graph;
}

static const atr_program *interpreted(const atr_graph *graph) {
    return compile(graph, ATR_OPTIONS(.engine = ATR_INTERP));
}

/* Cuts the file's text in two, and returns the second part. */
static const char *split(char *text) {
    char *middle = strstr(text, "\n// becomes\n");
    ck_assert(middle);
    *middle = 0;
    return middle + 1;
}

START_TEST(before_and_after) {
    const char *path = files.at[_i];
    char *before = read_file(path, NULL);
    const atr_graph *expected = parse(split(before));
    atr_graph *actual = transformed(before, path);
    ck_assert_msg(atri_rewrite(actual, expected->entry, (atri_pass){0}) == actual->entry, "%s became:\n%.3000s", path,
                  print(actual, ATR_PARSED, NULL));
    assert_matches_evaluator(path, parse(before), interpreted(actual));
}
END_TEST

static double element(tensors all, int index, size_t at) {
    return atri_read_double(all.shapes[index].type, (const char *)all.at[index] + at);
}

/* Contractions are left out, since a zero that was inserted into one counts as absent. */
START_TEST(exact_rules_keep_special_values) {
    static const double special[] = {0.0, -0.0, -0.0, INFINITY, -INFINITY, NAN, 1, -2};
    char *before = read_file(files.at[_i], NULL);
    split(before);
    if (strstr(before, "dim_labels") || strstr(before, "conv(") || strstr(before, "conv-") || strstr(before, " dot("))
        return;
    const atr_program *original = interpreted(parse(before)), *optimized = interpreted(transformed(before, "/exact/"));
    for (uint64_t seed = 1; seed <= 20; seed++) {
        uint64_t state = seed;
        tensors arguments = random_arguments(original, seed);
        for (int i = 0; i < arguments.count; i++) {
            atr_type type = arguments.shapes[i].type;
            for (size_t at = 0; atri_is(type, ATRI_FLOAT) && at < arguments.shapes[i].bytes; at += atr_type_size(type))
                atri_write_double(type, (char *)arguments.at[i] + at,
                                  special[next_random(&state) % ATRI_LENGTH(special)]);
        }
        tensors expected = run_once(original, arguments, NULL), actual = run_once(optimized, arguments, NULL);
        for (int i = 0; i < actual.count; i++)
            for (size_t at = 0; at < actual.shapes[i].bytes; at += atr_type_size(actual.shapes[i].type)) {
                double a = element(actual, i, at), e = element(expected, i, at);
                if (isnan(e) ? !isnan(a) : a != e || !signbit(a) != !signbit(e))
                    ck_abort_msg("%s: result %d has %g, not %g", files.at[_i], i, a, e);
            }
    }
}
END_TEST

/* Each level uses the one below twice. */
static const char *const doublings[] = {
    "y = f32[] call(x), to_apply=f%d  z = f32[] call(y), to_apply=f%d",
    "p = pred[] convert(x)  z = f32[] conditional(p, x, x), true_computation=f%d, false_computation=f%d",
};

START_TEST(a_short_text_cannot_stand_for_an_endless_graph) {
    atri_text text = {.arena = &test_arena};
    atri_printf(&text, "f0 { x = f32[] parameter(0)  y = f32[] sine(x) }\n");
    for (int level = 1; level <= 60; level++)
        atri_printf(&text, "f%d { x = f32[] parameter(0)  %s }\n", level,
                    atri_format(&test_arena, doublings[_i], level - 1, level - 1));
    const atr_graph *graph = parse(text.chars);
    atr_error errors[4];
    cap_memory();
    ck_assert(!atr_compile(graph, NULL, &errors[0]));
    ck_assert(!atr_compile(graph, ATR_OPTIONS(.no_optimize = true), &errors[1]));
    ck_assert(!atr_grad(graph, 0, 1, (int[]){0}, &errors[2]));
    ck_assert(atr_check_gradients(graph, NULL, NULL, &(atr_gradient_report){sizeof(atr_gradient_report)}, &errors[3]));
    for (int i = 0; i < ATRI_LENGTH(errors); i++) {
        ck_assert_int_eq(errors[i].status, ATR_UNSUPPORTED);
        ASSERT_CONTAINS(errors[i].message, "past the limit of 2^22 ops");
    }
}
END_TEST

static void add(TCase *tests) {
    files = find_files("tests/passes/*/*.hlo");
    tcase_add_loop_test(tests, before_and_after, 0, files.count);
    tcase_add_loop_test(tests, exact_rules_keep_special_values, 0, files.count);
    tcase_add_loop_test(tests, a_short_text_cannot_stand_for_an_endless_graph, 0, ATRI_LENGTH(doublings));
}

int main(void) { return run_suite("passes", add); }
