/* Module text: what it means, how it prints, and what is said about bad text.
 *
 *   text/printed  modules that print exactly as they are written
 *   text/values   modules whose first line is "// gives" and their result, as a constant
 *   text/bad      modules whose first line is "// invalid" or "// unsupported", and the message that they must get
 */
#include "tests/support/harness.h"

#include <locale.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static paths printed, values, bad;

static const char *reprint(const char *text) { return print(parse(text), ATR_PARSED, NULL); }

static atr_error refusal(const char *text, size_t size) {
    atr_error error = {0};
    ck_assert_ptr_null(atr_parse(text, size, "m", &error));
    return error;
}

START_TEST(prints_as_written) {
    const char *text = read_file(printed.at[_i], NULL);
    ck_assert_str_eq(reprint(text), text);
}

static void assert_gives(const char *path, const char *text) {
    const char *result = read_file(path, NULL) + strlen("// gives");
    result = atri_format(&test_arena, "ENTRY expected { result = %.*s }", (int)strcspn(result, "\n"), result);
    assert_close(path, evaluate(parse(text), (tensors){0}), evaluate(parse(result), (tensors){0}), 0);
}

START_TEST(gives_its_values_and_reads_back) {
    const char *text = read_file(values.at[_i], NULL), *hlo = reprint(text);
    assert_gives(values.at[_i], text);
    assert_gives(values.at[_i], hlo);
    ck_assert_msg(!strcmp(reprint(hlo), hlo), "%s prints differently the second time", values.at[_i]);
}

static const char *replace(const char *text, const char *old, const char *new) {
    atri_text result = {.arena = &test_arena};
    for (const char *found; (found = strstr(text, old)); text = found + strlen(old))
        atri_printf(&result, "%.*s%s", (int)(found - text), text, new);
    atri_printf(&result, "%s", text);
    return result.chars;
}

START_TEST(reads_the_same_however_it_was_saved) {
    const char *text = read_file(values.at[_i], NULL), *clean = reprint(text);
    const char *variants[] = {
        replace(text, "\n", "\r\n"),
        replace(text, "\n", "\r"),
        replace(text, "\n", " \t\n\n"),
        replace(text, "  ", "\t"),
        replace(text, " = ", "\u00a0=\u00a0"),
        replace(text, "\n", " // déjà vu }\"\n"),
        replace(text, "\n", "\n/* 注釈 {\n */"),
        atri_format(&test_arena, "\xef\xbb\xbf%s", text),
        atri_format(&test_arena, "%.*s", (int)strlen(text) - 1, text),
    };
    for (int i = 0; i < ATRI_LENGTH(variants); i++)
        ck_assert_msg(!strcmp(reprint(variants[i]), clean), "%s reads differently as variant %d", values.at[_i], i);
}

static void assert_refused_as_stated(const char *path, const char *text) {
    atr_error error = refusal(text, strlen(text));
    const char *status = error.status == ATR_INVALID ? "invalid" : "unsupported";
    ck_assert(error.status == ATR_INVALID || error.status == ATR_UNSUPPORTED);
    const char *line = atri_format(&test_arena, "// %s %s", status, error.message + strlen("m:"));
    ck_assert_msg(!strncmp(text, line, strlen(line)) && strchr("\r\n", text[strlen(line)]), "%s gets: %s", path, line);
}

START_TEST(is_refused_with_its_message) {
    const char *text = read_file(bad.at[_i], NULL);
    assert_refused_as_stated(bad.at[_i], text);
    assert_refused_as_stated(bad.at[_i], replace(text, "\n", "\r\n"));
}

/* Each cut is in a block of its own size, so that a sanitizer sees a read past it. */
START_TEST(is_refused_wherever_it_is_cut) {
    const char *text = read_file(values.at[_i], NULL);
    const char *entry = strstr(text, strstr(values.at[_i], ".hlo") ? "ENTRY" : "func.func");
    for (size_t size = (size_t)(entry - text) + 1; text + size <= strrchr(text, '}'); size += 7) {
        atr_error error = refusal(atri_copy(&test_arena, text, size), size);
        ck_assert_msg(error.status == ATR_INVALID, "%s, cut at %zu: %s", values.at[_i], size, error.message);
    }
}

START_TEST(binary_files_are_named) {
    static const char bytecode[] = "ML\xefR\x0dStableHLO_v1\0", utf16[] = "\xff\xfeH\0l\0o\0";
    ASSERT_CONTAINS(refusal(bytecode, sizeof bytecode).message, "m:1:1: this is MLIR bytecode");
    ASSERT_CONTAINS(refusal(utf16, sizeof utf16).message, "UTF-16");
    ASSERT_CONTAINS(refusal("", 0).message, "m:1:1: the module is empty");
}

START_TEST(a_string_may_be_given_with_its_end) {
    static const char text[] = "e { x = f32[] parameter(0) }";
    atr_error error;
    atr_graph *graph = atr_parse(text, sizeof text, "m", &error);
    ck_assert_msg(graph, "%s", error.message);
    atr_graph_free(graph);
}

START_TEST(names_are_made_legal_and_unique) {
    ck_assert_str_eq(
        reprint("module @\"a \\\"b\\\"\" { func.func @main(%f32: tensor<i8>, %x$y: tensor<i8>) -> tensor<i8> {\n"
                "%x_y = stablehlo.add %f32, %x$y : tensor<i8>\n %0 = stablehlo.not %x_y : tensor<i8>\n"
                "return %0 : tensor<i8> } }"),
        "HloModule a___b__\n\nENTRY main {\n  f32.1 = s8[] parameter(0)\n  x_y = s8[] parameter(1)\n"
        "  x_y.2 = s8[] add(f32.1, x_y)\n  ROOT not.3 = s8[] not(x_y.2)\n}\n");
}

/* Every value of the 16-bit types, and random bits for the others. */
START_TEST(floats_read_back_exactly) {
    atr_type type = (atr_type)_i;
    size_t size = atr_type_size(type), count = size == 2 ? 1 << 16 : 1 << 13;
    char *elements = atri_alloc(&test_arena, count, size);
    uint64_t state = 1;
    for (uint64_t i = 0; i < count; i++)
        memcpy(elements + i * size, &(uint64_t){size == 2 ? i : next_random(&state)}, size);
    atr_graph *graph = new_graph();
    atr_return(graph, ATR_VALUES(atr_constant(graph, type, ATR_DIMS((int64_t)count), elements)));
    tensors back = evaluate(parse(print(graph, ATR_PARSED, NULL)), (tensors){0});
    ck_assert_int_eq(memcmp(back.at[0], elements, size * count), 0);
}

START_TEST(numbers_ignore_the_locale) {
    const char *folder = temporary_folder();
    char *arguments[] = {"localedef", "-i", "de_DE", "-f", "ISO-8859-1", atri_format(&test_arena, "%s/de", folder),
                         NULL};
    pid_t child;
    ck_assert_int_eq(posix_spawnp(&child, arguments[0], NULL, NULL, arguments, environ), 0);
    ck_assert_int_eq(waitpid(child, NULL, 0), child);
    ck_assert_int_eq(setenv("LOCPATH", folder, 1), 0);
    ck_assert_msg(setlocale(LC_ALL, "de"), "this test needs the package locales");
    const char *text = read_file("tests/text/printed/constants.hlo", NULL);
    ck_assert_str_eq(reprint(text), text);
    ck_assert_str_eq(atri_format(&test_arena, "%.1f", 0.5), "0,5");
}

START_TEST(a_long_chain_needs_no_stack) {
    enum { OPS = 100000 };
    atri_text text = {.arena = &test_arena};
    atri_printf(&text, "func.func @main() -> tensor<i32> {\n%%0 = stablehlo.constant dense<1> : tensor<i32>\n");
    for (int i = 0; i < OPS; i++) atri_printf(&text, "%%%d = stablehlo.add %%%d, %%0 : tensor<i32>\n", i + 1, i);
    atri_printf(&text, "return %%%d : tensor<i32>\n}\n", OPS);
    atr_graph *graph = parse(reprint(text.chars));
    ck_assert_int_eq(*(const int32_t *)evaluate(graph, (tensors){0}).at[0], OPS + 1);
    ck_assert_ptr_nonnull(strstr(print(graph, ATR_PARSED, ATR_OPTIONS(.draw = true)), "n99999 -> n100000"));
}

/* `open` is repeated, and may hold its number and the next. */
static const struct {
    const char *start, *open, *close, *end, *message;
} nests[] = {
    {"ENTRY e { x = ", "(", ")", " parameter(0) }", "tuples nest past the limit of 100"},
    {"func.func @main(%x: ", "tuple<", ">", ") { return }", "tuples nest past the limit of 100"},
    {"", "f%d { x = () call(), to_apply=f%d }\n", "", "", "computations nest past the limit of 100"},
    {"", "func.func private @f%d() { call @f%d() : () -> () return }\n", "",
     "func.func @main() { call @f0() : () -> () return }", "nest past the limit of 100"},
    {"func.func @main(%i: tensor<i32>) {", "\"stablehlo.case\"(%%i) ({", "})", "}",
     "regions nest past the limit of 100"},
    {"ENTRY e { x = f32[", "1,", "", "1] parameter(0) }", "more than 16 axes"},
    {"ENTRY e { x = f32[] parameter(0)  y = f32[] reverse(x), dimensions={", "0,", "", "0} }", "limit of 16 axes"},
    {"func.func @main() { %0 = stablehlo.constant dense<1.0> : tensor<", "4096x", "", "f32> }", "more than 16 axes"},
};

START_TEST(limits_hold_in_little_memory) {
    enum { DEPTH = 50000 };
    cap_memory();
    atri_text text = {.arena = &test_arena};
    atri_printf(&text, "%s", nests[_i].start);
    for (int i = 0; i < DEPTH; i++) atri_printf(&text, nests[_i].open, i, i + 1);
    for (int i = 0; i < DEPTH; i++) atri_printf(&text, "%s", nests[_i].close);
    atri_printf(&text, "%s", nests[_i].end);
    atr_error error = refusal(text.chars, text.size);
    ASSERT_CONTAINS(error.message, nests[_i].message);
    ck_assert_int_eq(error.status, ATR_UNSUPPORTED);
}

START_TEST(a_huge_splat_stays_a_broadcast) {
    cap_memory();
    atr_graph *graph = parse("func.func @main() -> tensor<100000x1000000xf32> {\n"
                             "%0 = stablehlo.constant dense<1.5> : tensor<100000x1000000xf32>\n"
                             "%1 = stablehlo.add %0, %0 : tensor<100000x1000000xf32>\n"
                             "return %1 : tensor<100000x1000000xf32> }");
    ASSERT_CONTAINS(print(graph, ATR_OPTIMIZED, NULL), "f32[100000,1000000] broadcast(");
}

/* Neither its text, nor its lowering, nor a scatter of it may take a step for each row. */
START_TEST(an_empty_tensor_with_billions_of_rows_costs_nothing) {
    cap_memory();
    atr_graph *graph = parse("f { a = f32[] parameter(0)  b = f32[] parameter(1) }\n"
                             "e { x = f32[100000000000,0] parameter(0)  y = f32[100000000000,0] negate(x)\n"
                             "i = s32[100000000000,0] convert(x)  t = f32[1] constant({7})\n"
                             "s = f32[1] scatter(t, i, x), update_window_dims={1}, inserted_window_dims={}, "
                             "scatter_dims_to_operand_dims={}, index_vector_dim=1, to_apply=f\n"
                             "r = (f32[100000000000,0], f32[1]) tuple(y, s) }");
    const char *text = print(graph, ATR_OPTIMIZED, NULL);
    ASSERT_CONTAINS(text, "f32[100000000000,0] constant({})");
    ck_assert_str_eq(reprint(text), text);
    ck_assert_ptr_null(strstr(print(parse(text), ATR_LOWERED, NULL), "constant({})"));
    assert_matches_evaluator("empty", graph, compile(graph, NULL));
}

static void add(TCase *tests) {
    printed = find_files("tests/text/printed/*");
    values = find_files("tests/text/values/*");
    bad = find_files("tests/text/bad/*");
    tcase_add_loop_test(tests, prints_as_written, 0, printed.count);
    tcase_add_loop_test(tests, gives_its_values_and_reads_back, 0, values.count);
    tcase_add_loop_test(tests, reads_the_same_however_it_was_saved, 0, values.count);
    tcase_add_loop_test(tests, is_refused_wherever_it_is_cut, 0, values.count);
    tcase_add_loop_test(tests, is_refused_with_its_message, 0, bad.count);
    tcase_add_test(tests, binary_files_are_named);
    tcase_add_test(tests, a_string_may_be_given_with_its_end);
    tcase_add_test(tests, names_are_made_legal_and_unique);
    tcase_add_loop_test(tests, floats_read_back_exactly, ATR_F16, ATR_F64 + 1);
    tcase_add_test(tests, numbers_ignore_the_locale);
    tcase_add_test(tests, a_long_chain_needs_no_stack);
    tcase_add_loop_test(tests, limits_hold_in_little_memory, 0, ATRI_LENGTH(nests));
    tcase_add_test(tests, a_huge_splat_stays_a_broadcast);
    tcase_add_test(tests, an_empty_tensor_with_billions_of_rows_costs_nothing);
}

int main(void) { return run_suite("text", add); }
