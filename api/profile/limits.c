/* Measures the machine with two small programs. Each one's fastest run counts. */
#include "api/profile/limits.h"

#include "codegen/kernel.h"
#include "runtime/machine.h"
#include "support/integer.h"

#include <string.h>

enum {
    SUMS = 12,       /* enough to hide the latency of an FMA, and few enough for 16 registers */
    TURNS = 1 << 15, /* of a task, which then takes about 0.1 ms */
    TASKS_PER_THREAD = 32,
    BYTES_PER_THREAD = 32 << 20, /* more than a core's share of any cache */
    MOST_BYTES = 512 << 20,
    NANOSECONDS = 100 * 1000 * 1000,
};

static void emit_multiply_adds(atri_emitter *e, const void *schedule) {
    int lanes = *(const int *)schedule;
    atri_ptr x = atri_buffer(e, 0, ATR_F32), y = atri_at(e, atri_buffer(e, 1, ATR_F32), e->task, (int64_t)SUMS * lanes);
    atri_reg factor = atri_load(e, x, lanes);
    atri_var sums[SUMS];
    for (int i = 0; i < SUMS; i++) sums[i] = atri_variable(e, atri_load(e, atri_offset(e, x, i), lanes));
    ATRI_RANGE (e, turn, TURNS)
        for (int i = 0; i < SUMS; i++) atri_set(e, sums[i], atri_fma(e, atri_get(e, sums[i]), factor, factor));
    for (int i = 0; i < SUMS; i++) atri_store(e, atri_offset(e, y, (int64_t)i * lanes), atri_get(e, sums[i]));
}

static void *zeros(atri_arena *arena, size_t bytes) { return memset(atri_alloc_pages(arena, bytes), 0, bytes); }

static void free_program(void *program) { atr_program_free(program); }

/* The seconds that y takes, as a function of one parameter of its shape. */
static double least_seconds(atri_arena *arena, atr_value y, int threads) {
    atr_error error;
    void **program = atri_defer(arena, free_program);
    atr_return(y->graph, ATR_VALUES(y));
    *program = atr_compile(y->graph, ATR_OPTIONS(.threads = threads, .no_optimize = true), &error);
    if (!*program) atri_rethrow(&error);
    const void *argument = zeros(arena, (size_t)y->shape->bytes);
    void *result = zeros(arena, (size_t)y->shape->bytes), *workspace = zeros(arena, atr_workspace_size(*program, NULL));
    int64_t least = INT64_MAX;
    for (int64_t start = atri_nanoseconds(), end = start + NANOSECONDS, now; start < end; start = now) {
        if (atr_run(*program, &argument, &result, workspace, NULL, &error)) atri_rethrow(&error);
        now = atri_nanoseconds();
        least = min64(least, now - start);
    }
    return 1e-9 * (double)least;
}

atri_limits atri_measure_limits(atri_arena *scratch, int threads) {
    int lanes = atri_find_target(scratch, NULL, NULL)->vector_bytes / (int)sizeof(float);
    int64_t tasks = (int64_t)TASKS_PER_THREAD * threads, sums = tasks * SUMS * lanes;
    atri_kernel kernel = {"peak",
                          .emit = emit_multiply_adds,
                          .schedule = &lanes,
                          .schedule_size = sizeof lanes,
                          .tasks = tasks,
                          .cycles = (double)tasks * SUMS * TURNS / ATRI_FMAS_PER_CYCLE};
    atr_value x = atr_parameter(atri_graph_in(scratch), ATR_F32, ATR_DIMS(sums));
    double arithmetic = least_seconds(scratch, atri_kernel_node(&kernel, ATR_VALUES(x), x->shape), threads);

    int64_t bytes = min64((int64_t)BYTES_PER_THREAD * threads, MOST_BYTES);
    x = atr_parameter(atri_graph_in(scratch), ATR_F32, ATR_DIMS(bytes / (int64_t)sizeof(float)));
    return (atri_limits){2.0 * TURNS * (double)sums / arithmetic,
                         2 * (double)bytes / least_seconds(scratch, atr_neg(x), threads)};
}
