/* The compiling part of the public API: options, stages, targets and the cache. */
#include "api/digest.h"
#include "tests/support/harness.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

static const char layer[] = "HloModule layer\n"
                            "ENTRY main {\n"
                            "  x = f32[2,6,6,8] parameter(0)\n"
                            "  w = f32[3,3,8,8] parameter(1)\n"
                            "  y = f32[2,6,6,8] conv(x, w), padding=SAME\n"
                            "  z = f32[2,6,6,8] tanh(y)\n"
                            "  ROOT all = (f32[2,6,6,8], f32[2,6,6,8]) tuple(z, x)\n"
                            "}\n";

#define PAIRS(...) .pairs = (const atr_pair[]){__VA_ARGS__}, .pair_count = ATR_COUNT(atr_pair, __VA_ARGS__)

static const struct {
    const atr_options *options;
    atr_status status;
    const char *message;
} refusals[] = {
    {&(atr_options){0}, ATR_INVALID, "no size"},
    {ATR_OPTIONS(.threads = -1), ATR_INVALID, "threads must be from 1 to 1024"},
    {ATR_OPTIONS(.threads = 1025), ATR_INVALID, "threads must be from 1 to 1024"},
    {ATR_OPTIONS(.strategy = "magic"), ATR_INVALID, "unknown strategy 'magic': the strategies are "},
    {ATR_OPTIONS(.cpu = "z80"), ATR_INVALID, "unknown CPU 'z80': the CPUs are native, x86-64"},
    {ATR_OPTIONS(.target = "riscv64-linux-gnu"), ATR_UNSUPPORTED, "unknown target 'riscv64-linux-gnu'"},
    {ATR_OPTIONS(.target = "x86_64-apple-darwin"), ATR_UNSUPPORTED, "unknown target"},
    {ATR_OPTIONS(.cpu = "znver4", .target = "aarch64-linux-gnu"), ATR_INVALID, "is not one of the target"},
#ifdef __x86_64__
    {ATR_OPTIONS(.cpu = "neoverse-n1"), ATR_UNSUPPORTED, "cannot run code for the CPU 'neoverse-n1'"},
#endif
    {ATR_OPTIONS(.pair_count = 1), ATR_INVALID, "pair_count is 1"},
    {ATR_OPTIONS(PAIRS({2, 0})), ATR_INVALID, "there is no result 2"},
    {ATR_OPTIONS(PAIRS({0, -1})), ATR_INVALID, "there is no parameter -1"},
    {ATR_OPTIONS(PAIRS({0, 1})), ATR_INVALID, "result 0 is f32[2,6,6,8], but parameter 1 is f32[3,3,8,8]"},
    {ATR_OPTIONS(PAIRS({0, 0}, {1, 0})), ATR_INVALID, "parameter 0 is in an earlier pair"},
    {ATR_OPTIONS(.cache = "no such folder"), ATR_IO, "No such file or directory"},
    {ATR_OPTIONS(.cache = ""), ATR_INVALID, "name is empty"},
};

START_TEST(bad_options_are_refused) {
    atr_error error;
    ck_assert_ptr_null(atr_compile(parse(layer), refusals[_i].options, &error));
    ASSERT_CONTAINS(error.message, refusals[_i].message);
    ck_assert_int_eq(error.status, refusals[_i].status);
    ck_assert_ptr_null(atr_compile(parse(layer), refusals[_i].options, NULL));
}
END_TEST

START_TEST(options_of_other_versions_are_read_by_size) {
    compile(parse(layer), &(atr_options){offsetof(atr_options, cpu), .cpu = "past its size"});
    struct {
        atr_options known;
        int64_t later;
    } longer = {{.size = sizeof longer}};
    compile(parse(layer), &longer.known);
    longer.later = 1;
    ck_assert_ptr_null(atr_compile(parse(layer), &longer.known, NULL));
}
END_TEST

START_TEST(missing_things_are_refused) {
    atr_error error;
    ck_assert_ptr_null(atr_compile(NULL, NULL, &error));
    ASSERT_CONTAINS(error.message, "the graph is NULL");
    ck_assert_ptr_null(atr_print(new_graph(), ATR_PARSED, NULL, &error));
    ASSERT_CONTAINS(error.message, "no results");
    ck_assert_ptr_null(atr_parse(NULL, 0, NULL, &error));
    ASSERT_CONTAINS(error.message, "the text is NULL");
    ck_assert_ptr_null(atr_print(parse(layer), ATR_ASM, ATR_OPTIONS(.draw = true), &error));
    ASSERT_CONTAINS(error.message, "can be drawn");
    ck_assert_int_eq(atr_argument_shape(compile(parse(layer), NULL), 2).type, ATR_NO_TYPE);
    atr_program_free(NULL);
}
END_TEST

START_TEST(every_stage_prints) {
    static const char *const signs[] = {" conv(", " convolution(", " convolution(", "tanh", "define void @", ".text"};
    ASSERT_CONTAINS(print(parse(layer), (atr_stage)_i, NULL), signs[_i]);
    if (_i <= ATR_OPTIMIZED) ASSERT_CONTAINS(print(parse(layer), (atr_stage)_i, ATR_OPTIONS(.draw = true)), "digraph");
}
END_TEST

/* LLVM aborts on a name or an instruction that it does not know, so every row of the table is tried. */
START_TEST(every_cpu_compiles) {
    const atr_options *options = ATR_OPTIONS(.cpu = atr_cpu_name(_i));
    const atr_graph *graph = parse(layer);
    ASSERT_CONTAINS(print(graph, ATR_ASM, options), "atri_kernel_0:");
    atr_error error;
    atr_program *program = atr_compile(graph, options, &error);
    if (program)
        assert_matches_evaluator(options->cpu, graph, program);
    else
        ASSERT_CONTAINS(error.message, "this host cannot run");
    atr_program_free(program);
}
END_TEST

START_TEST(wide_schedules_run_here) {
    const atr_graph *graph = parse(layer);
    assert_matches_evaluator("wide", graph, compile_wide(graph, NULL));
}
END_TEST

START_TEST(a_pair_may_share_a_buffer) {
    const atr_program *program = compile(parse(layer), ATR_OPTIONS(.engine = (atr_engine)_i, PAIRS({0, 0})));
    tensors arguments = random_arguments(program, 1), expected = run(program, arguments),
            actual = run(program, arguments);
    actual.at[0] = arguments.at[0];
    void *workspace = atri_alloc(&test_arena, atr_workspace_size(program, NULL), 1);
    ck_assert(!atr_run(program, (const void *const *)arguments.at, actual.at, workspace, NULL, NULL));
    assert_same_bits("in place", actual, expected);
}
END_TEST

START_TEST(a_profile_times_each_kernel) {
    const atr_program *program = compile(parse(layer), NULL);
    int count = atr_kernel_count(program);
    double *seconds = ATRI_NEW(&test_arena, double, count), flops = 0;
    run_once(program, random_arguments(program, 1), ATR_RUN(.profile = seconds));
    atr_kernel_info info = {sizeof info};
    for (int i = 0; i < count; i++) {
        ck_assert(!atr_kernel(program, i, &info, NULL));
        ck_assert(seconds[i] > 0 && *info.ops && *info.strategy);
        flops += info.flops;
    }
    ck_assert_double_ge(flops, 2.0 * 2 * 4 * 4 * 9 * 8 * 8); /* those of the inner pixels */
    ck_assert_int_eq(atr_kernel(program, count, &info, NULL), ATR_INVALID);
}
END_TEST

/* ---- The cache ---- */

static paths entries(const char *folder) { return find_files(atri_format(&test_arena, "%s/*", folder)); }

/* An entry that is written again is a new file. */
static ino_t file_number(const char *path) {
    struct stat status;
    ck_assert(!stat(path, &status));
    return status.st_ino;
}

START_TEST(a_hit_gives_the_same_bits_and_writes_nothing) {
    const char *folder = temporary_folder();
    const atr_program *first = compile(parse(layer), ATR_OPTIONS(.cache = folder, .threads = 1));
    ino_t written = file_number(entries(folder).at[0]);
    const atr_program *second = compile(parse(layer), ATR_OPTIONS(.cache = folder, .threads = 2, .cores = 1));
    ck_assert_int_eq(entries(folder).count, 1);
    ck_assert_uint_eq(file_number(entries(folder).at[0]), written);
    tensors arguments = random_arguments(first, 1);
    assert_same_bits("a hit", run(second, arguments), run(first, arguments));
}
END_TEST

static atr_graph *folded(double scale, int64_t axis, atr_value (*combine)(atr_value, atr_value)) {
    atr_graph *body = binary_body(ATR_F32, combine), *graph = new_graph();
    atr_value x = atr_parameter(graph, ATR_F32, ATR_DIMS(3, 3));
    atr_value scaled = atr_mul(x, atr_scalar(graph, ATR_F32, scale)), zero = atr_scalar(graph, ATR_F32, 0);
    atr_value result = atr_reduce(ATR_VALUES(scaled), ATR_VALUES(zero), ATR_DIMS(axis), body);
    atr_return(graph, ATR_VALUES(result));
    return graph;
}

START_TEST(the_key_covers_the_graph_the_options_and_the_build) {
    const char *folder = temporary_folder();
    const atr_graph *graphs[] = {folded(2, 0, atr_add), folded(0.0, 0, atr_add), folded(-0.0, 0, atr_add),
                                 folded(2, 1, atr_add), folded(2, 0, atr_max)};
    for (int i = 0; i < ATRI_LENGTH(graphs); i++)
        assert_matches_evaluator("a miss", graphs[i], compile(graphs[i], ATR_OPTIONS(.cache = folder)));
    atr_options variants[] = {
        {0},
        {.exact = true},
        {.no_optimize = true},
        {.strategy = atr_strategy_name(0)},
        {PAIRS({0, 0})},
#ifdef __x86_64__
        {.cpu = "x86-64"},
#endif
    };
    for (int i = 0; i < ATRI_LENGTH(variants); i++) {
        variants[i].size = sizeof(atr_options);
        variants[i].cache = folder;
        compile(parse(layer), &variants[i]);
    }
    ck_assert_int_eq(entries(folder).count, ATRI_LENGTH(graphs) + ATRI_LENGTH(variants));
    size_t size;
    const char *entry = read_file(entries(folder).at[0], &size);
    ck_assert_ptr_nonnull(memmem(entry, size, ATRI_SOURCE_DIGEST, strlen(ATRI_SOURCE_DIGEST)));
}
END_TEST

START_TEST(a_damaged_entry_is_compiled_again) {
    const atr_options *options = ATR_OPTIONS(.cache = temporary_folder(), .threads = 1);
    const atr_graph *graph = parse(layer);
    compile(graph, options);
    const char *path = entries(options->cache).at[0];
    size_t size, new_size;
    const char *whole = read_file(path, &size);
    char *damaged = atri_copy(&test_arena, whole, size);
    damaged[size - 100] ^= 1;
    write_file(path, damaged, (size_t[]){size, size - 104, 13, 8, 0}[_i]);
    assert_matches_evaluator("again", graph, compile(graph, options));
    const char *mended = read_file(path, &new_size);
    ck_assert(new_size == size && !memcmp(mended, whole, size));
}
END_TEST

START_TEST(an_entry_under_another_name_is_a_miss) {
    const char *folder = temporary_folder(), *other = temporary_folder();
    compile(folded(2, 0, atr_add), ATR_OPTIONS(.cache = folder));
    compile(folded(3, 0, atr_add), ATR_OPTIONS(.cache = other));
    ck_assert(!rename(entries(other).at[0], entries(folder).at[0]));
    const atr_graph *graph = folded(2, 0, atr_add);
    assert_matches_evaluator("a collision", graph, compile(graph, ATR_OPTIONS(.cache = folder)));
}
END_TEST

/* A limit on a file's size stands in for a full disk. */
START_TEST(a_failed_write_leaves_the_folder_as_it_was) {
    const char *folder = temporary_folder(), *object = atri_format(&test_arena, "%s/layer.o", folder);
    write_file(object, "earlier", 7);
    const atr_graph *graph = parse(layer);
    struct rlimit before;
    ck_assert(!getrlimit(RLIMIT_FSIZE, &before) && signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, before.rlim_max});
    atr_error error;
    if (_i)
        atr_compile(graph, ATR_OPTIONS(.cache = folder), &error);
    else
        atr_write_object(graph, atri_format(&test_arena, "%s/layer", folder), NULL, &error);
    setrlimit(RLIMIT_FSIZE, &before);
    ck_assert_int_eq(error.status, ATR_IO);
    ASSERT_CONTAINS(error.message, "File too large");
    ck_assert_int_eq(entries(folder).count, 1);
    ck_assert_str_eq(read_file(object, NULL), "earlier");
}
END_TEST

START_TEST(an_object_is_not_replaced_without_its_header) {
    const char *folder = temporary_folder(), *object = atri_format(&test_arena, "%s/layer.o", folder);
    write_file(object, "earlier", 7);
    ck_assert(!mkdir(atri_format(&test_arena, "%s/layer.h", folder), 0700));
    ck_assert_int_eq(atr_write_object(parse(layer), atri_format(&test_arena, "%s/layer", folder), NULL, NULL), ATR_IO);
    ck_assert_int_eq(entries(folder).count, 2);
    ck_assert_str_eq(read_file(object, NULL), "earlier");
}
END_TEST

static void add_tests(TCase *tests) {
    int cpus = 0;
    while (atr_cpu_name(cpus)) cpus++;
    tcase_add_loop_test(tests, bad_options_are_refused, 0, ATRI_LENGTH(refusals));
    tcase_add_test(tests, options_of_other_versions_are_read_by_size);
    tcase_add_test(tests, missing_things_are_refused);
    tcase_add_loop_test(tests, every_stage_prints, ATR_PARSED, ATR_ASM + 1);
    tcase_add_loop_test(tests, every_cpu_compiles, 0, cpus);
    tcase_add_test(tests, wide_schedules_run_here);
    tcase_add_loop_test(tests, a_pair_may_share_a_buffer, ATR_JIT, ATR_INTERP + 1);
    tcase_add_test(tests, a_profile_times_each_kernel);
    tcase_add_test(tests, a_hit_gives_the_same_bits_and_writes_nothing);
    tcase_add_test(tests, the_key_covers_the_graph_the_options_and_the_build);
    tcase_add_loop_test(tests, a_damaged_entry_is_compiled_again, 0, 5);
    tcase_add_test(tests, an_entry_under_another_name_is_a_miss);
    tcase_add_loop_test(tests, a_failed_write_leaves_the_folder_as_it_was, 0, 2);
    tcase_add_test(tests, an_object_is_not_replaced_without_its_header);
}

int main(void) { return run_suite("api", add_tests); }
