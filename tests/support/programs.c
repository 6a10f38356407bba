/* Compiling for tests, and comparing with the evaluator. */
#include "tests/support/harness.h"

#include "api/compile.h"

#include <stdlib.h>

const char *print(const atr_graph *graph, atr_stage stage, const atr_options *options) {
    atr_error error;
    char *text = atr_print(graph, stage, options, &error);
    ck_assert_msg(text, "%s", error.message);
    return *atri_defer(&test_arena, free) = text;
}

static void free_program(void *program) { atr_program_free(program); }

const atr_program *compile_for(const atr_graph *graph, const atr_options *options, atri_target *target) {
    atr_error error;
    if (target && options && options->cores) target->cores = options->cores;
    atr_program *program = atri_compile(graph, options, target, &error);
    ck_assert_msg(program, "%s", error.message);
    return *atri_defer(&test_arena, free_program) = program;
}

const char *schedule_of(const atr_graph *graph) { return print(graph, ATR_SCHEDULE, ATR_OPTIONS(.cpu = "x86-64-v3")); }

const atr_program *compile(const atr_graph *graph, const atr_options *options) {
    return compile_for(graph, options, NULL);
}

atri_target wide_target(void) {
    atri_target wide = *atri_find_target(&test_arena, NULL, NULL);
    wide.vector_bytes = 64;
    wide.registers = 32;
    wide.has_masks = true;
    wide.bf16_dot_rate = 2;
    wide.amx = ATRI_AMX_MODEL;
    return wide;
}

const atr_program *compile_wide(const atr_graph *graph, const atr_options *options) {
    atri_target wide = wide_target();
    return compile_for(graph, options, &wide);
}

const atr_program *compile_cramped(const atr_graph *graph, const atr_options *options) {
    atri_target cramped = *atri_find_target(&test_arena, NULL, NULL);
    cramped.amx = ATRI_NO_AMX;
    cramped.bytes_per_cycle = 1;
    cramped.l1_bytes /= 8;
    cramped.l2_bytes = 64 << 10;
    return compile_for(graph, options, &cramped);
}

static void free_prepared(void *prepared) { atr_prepared_free(prepared); }

const atr_prepared *prepare(const atr_program *program, tensors arguments) {
    atr_error error;
    atr_prepared *prepared = atr_prepare(program, (const void *const *)arguments.at, NULL, &error);
    ck_assert_msg(prepared, "%s", error.message);
    return *atri_defer(&test_arena, free_prepared) = prepared;
}

void run_backwards(void *context, int count, void (*work)(void *argument, int index), void *argument) {
    (void)context;
    while (count--) work(argument, count);
}

tensors evaluate(const atr_graph *graph, tensors arguments) {
    return run_once(compile(graph, ATR_OPTIONS(.engine = ATR_INTERP)), arguments, NULL);
}

void assert_matches_evaluator(const char *what, const atr_graph *graph, const atr_program *program) {
    tensors arguments = random_arguments(program, 1);
    assert_close(what, run(program, arguments), evaluate(graph, arguments), 1);
}

static void free_pool(void *pool) { atr_pool_free(pool); }
atr_pool *new_pool(int threads) { return *atri_defer(&test_arena, free_pool) = atr_pool_new(threads); }

const char *checked_schedule(const atr_graph *graph) {
    assert_matches_evaluator("the program", graph, compile(graph, NULL));
    return schedule_of(graph);
}
