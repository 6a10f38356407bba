/* Compiling and freeing, again and again, does not grow the process. The slow suite builds this with more rounds. */
#include "tests/support/harness.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef ROUNDS
#define ROUNDS 100
#endif

/* Mappings hold the code and the threads' stacks, and malloc all else. */
static int64_t mapped_bytes(void) {
    char pages[32] = "";
    FILE *status = fopen("/proc/self/statm", "r");
    ck_assert(status && fgets(pages, sizeof pages, status) && !fclose(status));
    return getpagesize() * strtoll(pages, NULL, 10);
}

static int64_t allocated_bytes(void) { return (int64_t)mallinfo2().uordblks; }

/* Each round has another constant, as a cache of LLVM's would notice. */
static void one_round(int round) {
    atr_graph *graph = atr_graph_new();
    atr_value x = atr_parameter(graph, ATR_F32, ATR_DIMS(1 << 20)), y = atr_parameter(graph, ATR_S32, ATR_DIMS(4));
    atr_value a = atr_mul(x, atr_scalar(graph, ATR_F32, round + 2)), b = atr_neg(y);
    atr_return(graph, ATR_VALUES(a, b));
    atr_error error;
    atr_program *program = atr_compile(graph, ATR_OPTIONS(.threads = 2), &error);
    ck_assert_msg(program, "%s", error.message);
    atr_program_free(program);
    atr_graph_free(graph);
}

START_TEST(the_process_does_not_grow) {
    for (int i = 0; i < 20; i++) one_round(i); /* LLVM and malloc set themselves up */
    int64_t mapped = mapped_bytes(), allocated = allocated_bytes();
    for (int i = 0; i < ROUNDS; i++) one_round(i);
    mapped = mapped_bytes() - mapped;
    allocated = allocated_bytes() - allocated;
    printf("after %d rounds: %+ld bytes mapped, %+ld allocated\n", ROUNDS, mapped, allocated);
    if (SANITIZED) return; /* AddressSanitizer finds leaks by itself */
    ck_assert_int_lt(mapped, 2 << 20);
    ck_assert_int_lt(allocated, 128 << 10);
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_set_timeout(tests, 3600);
    tcase_add_test(tests, the_process_does_not_grow);
}

int main(void) { return run_suite("rounds", add_tests); }
