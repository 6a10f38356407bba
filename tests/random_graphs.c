/* Random graphs, compiled in several ways and compared with the evaluator. Test number N is the graph with seed N.
 *
 *     test_random_graphs [COUNT [FIRST]]
 *
 * A graph that fails is left as text in the file that its message names. With a COUNT of 1 it is printed too. */
#include "ir/scalar.h"
#include "tests/support/generator.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int graph_count = 120, first_seed = 0;

static tensors whole_arguments(const atr_program *program, uint64_t seed) {
    tensors all = random_arguments(program, seed);
    for (int i = 0; i < all.count; i++) {
        atr_type type = all.shapes[i].type;
        for (size_t at = 0; at < all.shapes[i].bytes && atri_is(type, ATRI_FLOAT); at += atr_type_size(type)) {
            char *element = (char *)all.at[i] + at;
            atri_write_double(type, element, round(SMALL * atri_read_double(type, element)));
        }
    }
    return all;
}

/* Pairs most results with a parameter of their shape, where one is left. */
static void choose_pairs(atr_options *options, tensors arguments, tensors results, uint64_t *random) {
    atr_pair *pairs = ATRI_NEW(&test_arena, atr_pair, results.count);
    bool *taken = ATRI_NEW(&test_arena, bool, arguments.count);
    for (int r = 0; r < results.count; r++)
        for (int p = 0; p < arguments.count; p++) {
            const atr_shape *result = &results.shapes[r], *argument = &arguments.shapes[p];
            if (taken[p] || result->type != argument->type || !atri_dims_equal(&result->dims, &argument->dims))
                continue;
            if (next_random(random) % 4 == 0) continue;
            taken[p] = true;
            pairs[options->pair_count++] = (atr_pair){r, p};
            break;
        }
    options->pairs = pairs;
}

static void choose_fixed(atr_options *options, int arguments, uint64_t *random) {
    int *fixed = ATRI_NEW(&test_arena, int, arguments);
    for (int i = 0; i < arguments; i++)
        if (next_random(random) % 3) fixed[options->fixed_count++] = i;
    options->fixed = fixed;
}

static tensors copy_of(tensors original) {
    tensors copy = {original.count, original.shapes, ATRI_NEW(&test_arena, void *, original.count)};
    for (int i = 0; i < copy.count; i++) copy.at[i] = atri_copy(&test_arena, original.at[i], original.shapes[i].bytes);
    return copy;
}

static tensors run_in_place(const atr_program *program, const atr_options *options, tensors arguments, tensors like) {
    tensors in = copy_of(arguments), out = copy_of(like);
    for (int i = 0; i < out.count; i++) memset(out.at[i], 0xff, out.shapes[i].bytes);
    for (int i = 0; i < options->pair_count; i++) out.at[options->pairs[i].result] = in.at[options->pairs[i].parameter];
    void *workspace = atri_alloc(&test_arena, atr_workspace_size(program, NULL), 1);
    atr_error error;
    ck_assert_msg(!atr_run(program, (const void *const *)in.at, out.at, workspace, NULL, &error), "%s", error.message);
    return out;
}

static const char *any_strategy(uint64_t *random) {
    int count = 1;
    while (atr_strategy_name(count)) count++;
    return atr_strategy_name((int)(next_random(random) % (uint64_t)count));
}

typedef struct trial {
    const atr_graph *graph;
    const char *path;
    tensors arguments, expected;
    uint64_t random;
} trial;

static void check(trial *t, bool no_optimize, bool exact) {
    atr_options options = {.size = sizeof options, .threads = 1, .no_optimize = no_optimize, .exact = exact};
    if (next_random(&t->random) % 2)
        choose_pairs(&options, t->arguments, t->expected, &t->random);
    else if (next_random(&t->random) % 2)
        choose_fixed(&options, t->arguments.count, &t->random);
    uint64_t target = next_random(&t->random) % 4;
    if (target == 1) options.cpu = BASELINE_CPU;
    if (next_random(&t->random) % 2) options.strategy = any_strategy(&t->random);
    const char *what = atri_format(
        &test_arena, "%s (no_optimize %d, exact %d, %d pairs, %d fixed, %s strategy, %s CPU)", t->path, no_optimize,
        exact, options.pair_count, options.fixed_count, options.strategy ? options.strategy : "any",
        options.cpu ? options.cpu
        : target    ? "native"
                    : "wide");
    const atr_program *program = (target ? compile : compile_wide)(t->graph, &options);
    tensors results = run(program, t->arguments);
    assert_close(what, results, t->expected, 0);

    atr_pool *pool = new_pool(3);
    const atr_run_options *others[] = {
        ATR_RUN(.parallel_for = atr_pool_for, .context = pool, .threads = 3),
        ATR_RUN(.parallel_for = run_backwards, .threads = 7, .prepared = prepare(program, t->arguments))};
    for (int i = 0; i < ATRI_LENGTH(others); i++)
        assert_same_bits(atri_format(&test_arena, "%s on threads", what), run_once(program, t->arguments, others[i]),
                         results);
    if (options.pair_count)
        assert_same_bits(atri_format(&test_arena, "%s in place", what),
                         run_in_place(program, &options, t->arguments, results), results);
}

START_TEST(matches_the_evaluator) {
    uint64_t seed = (uint64_t)_i;
    bool approximate = seed % 2;
    trial t = {random_graph(seed, approximate), atri_format(&test_arena, "%s/graph.hlo", temporary_folder())};
    const char *text = print(t.graph, ATR_PARSED, NULL);
    write_file(t.path, text, strlen(text));
    if (graph_count == 1) ck_assert(puts(text) >= 0 && !fflush(stdout));
    t.random = ~seed;
    t.arguments = whole_arguments(compile(t.graph, ATR_OPTIONS(.engine = ATR_INTERP)), seed);
    t.expected = evaluate(t.graph, t.arguments);
    check(&t, false, !approximate);
    check(&t, true, !approximate);
}
END_TEST

static void add(TCase *tests) {
    tcase_add_loop_test(tests, matches_the_evaluator, first_seed, first_seed + graph_count);
}

int main(int argc, char **argv) {
    if (argc > 1) graph_count = (int)strtol(argv[1], NULL, 10);
    if (argc > 2) first_seed = (int)strtol(argv[2], NULL, 10);
    return run_suite("random graphs", add);
}
