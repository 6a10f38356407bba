/* compare MODULE...: checks each module's compiled code against the evaluator, on random arguments. */
#include "tests/support/harness.h"

#include <stdio.h>

static paths modules;

START_TEST(matches_the_evaluator) {
    const atr_graph *graph = parse_file(modules.at[_i]);
    assert_matches_evaluator(modules.at[_i], graph, compile(graph, NULL));
    printf("%s: every result matches the evaluator's, to rounding\n", modules.at[_i]);
}
END_TEST

static void add_tests(TCase *tests) { tcase_add_loop_test(tests, matches_the_evaluator, 0, modules.count); }

int main(int count, const char **arguments) {
    modules = (paths){arguments + 1, count - 1};
    return run_suite("compare", add_tests);
}
