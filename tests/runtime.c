/* The runtime alone, on plans written by hand. Their kernels are C, so sanitizers see inside them. */
#include "runtime/cpu.h"
#include "runtime/machine.h"
#include "runtime/program.h"
#include "tests/support/harness.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TASKS = 61, SCRATCH = 20000, RUNS = 20 };

/* Two arguments and two results, each s32[TASKS]. Result 0 is paired with argument 0. */
typedef struct small_plan {
    atri_plan plan;
    atri_port ports[4];
    atri_step steps[8];
    atri_call calls[2];
    atri_place places[8];
    atri_note note;
    int32_t constant;
} small_plan;

static void add_one(void *const *buffers, int64_t task, void *scratch) {
    volatile int32_t *mine = scratch;
    mine[SCRATCH / sizeof *mine - 1] = ((int32_t *)buffers[0])[task] + 1;
    sched_yield(); /* so that a thread which shared this scratch would show */
    bool as_promised = (uintptr_t)scratch % ATRI_ALIGNMENT == 0 &&
                       (atri_float_mode() & ~(uint64_t)ATRI_FLOAT_FLAGS) == ATRI_DEFAULT_FLOAT_MODE;
    ((int32_t *)buffers[1])[task] = as_promised ? mine[SCRATCH / sizeof *mine - 1] : -1;
}

static atri_kernel_code *const kernels[] = {add_one};

/* Its first step makes result 0 from argument 0 plus two, through the workspace. */
static small_plan *new_plan(void) {
    small_plan *p = ATRI_NEW(&test_arena, small_plan, 1);
    *p = (small_plan){
        .plan = {ATRI_PLAN_VERSION, sizeof *p, .workspace_bytes = 4 * TASKS, .scratch_bytes = SCRATCH, .most_places = 3,
                 .arguments = {offsetof(small_plan, ports), 2}, .results = {offsetof(small_plan, ports[2]), 2},
                 .steps = {offsetof(small_plan, steps), 1}, .calls = {offsetof(small_plan, calls), 2},
                 .places = {offsetof(small_plan, places), 8}, .notes = {offsetof(small_plan, note), 1},
                 .constants = {offsetof(small_plan, constant), 4}},
        .steps = {{ATRI_STEP_RUN, .calls = 2, .places = 3, .parallel = true, .count = TASKS}},
        .calls = {{0, 0}, {0, 1}},
        .places = {{ATRI_ARGUMENT, 0}, {ATRI_WORKSPACE}, {ATRI_RESULT, 0}},
    };
    for (int i = 0; i < 4; i++) p->ports[i] = (atri_port){ATR_S32, 1, {TASKS}, 4 * TASKS, i == 2 ? 0 : -1};
    return p;
}

static atr_program program_of(const small_plan *p, int threads) {
    return (atr_program){&p->plan, kernels, new_pool(threads)};
}

/* Runs in place many times, so that a task done twice or never leaves a wrong count. */
static bool counts_right(const atr_program *program, const atr_run_options *options) {
    int32_t counts[TASKS] = {0}, unused[2][TASKS];
    char *workspace = malloc(atr_workspace_size(program, options) + 1);
    bool right = true;
    for (int i = 0; i < RUNS; i++)
        right &= !atr_run(program, (const void *[]){counts, unused[0]}, (void *[]){counts, unused[1]}, workspace + 1,
                          options, NULL);
    free(workspace);
    for (int i = 0; i < TASKS; i++) right &= counts[i] == 2 * RUNS;
    return right;
}

static const int thread_counts[] = {1, 2, 3, 7, 9, MANY_THREADS, 2 * TASKS + 1};

START_TEST(each_task_runs_once) {
    atr_program program = program_of(new_plan(), thread_counts[_i]);
    ck_assert(counts_right(&program, NULL));
    usleep(5000); /* the workers fall asleep */
    ck_assert(counts_right(&program, NULL));
}
END_TEST

static void backwards(void *calls, int count, void (*work)(void *, int), void *argument) {
    *(int *)calls += count;
    run_backwards(NULL, count, work, argument);
}

START_TEST(runs_on_the_callers_parallel_for) {
    atr_program program = program_of(new_plan(), 1);
    int calls = 0;
    ck_assert(counts_right(&program, ATR_RUN(.parallel_for = backwards, .context = &calls, .threads = 5)));
    ck_assert_int_eq(calls, 5 * RUNS);
    atr_pool *shared = new_pool(3);
    ck_assert(counts_right(&program, ATR_RUN(.parallel_for = atr_pool_for, .context = shared)));
    ck_assert(counts_right(&program, ATR_RUN(.parallel_for = atr_pool_for, .context = shared, .threads = 8)));
}
END_TEST

static void *count_on_a_thread(void *program) { return counts_right(program, NULL) ? program : NULL; }

START_TEST(threads_share_a_pool) {
    atr_program program = program_of(new_plan(), MANY_THREADS);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) ck_assert(!pthread_create(&threads[i], NULL, count_on_a_thread, &program));
    for (int i = 0; i < 4; i++) {
        void *right;
        pthread_join(threads[i], &right);
        ck_assert_ptr_nonnull(right);
    }
}
END_TEST

/* Makes the calls one after another, and that of thread `only` first. */
static void one_comes_first(void *only, int count, void (*work)(void *, int), void *argument) {
    work(argument, *(int *)only);
    for (int i = 0; i < count; i++)
        if (i != *(int *)only) work(argument, i);
}

/* Numbers the tasks in the order in which they run. */
static void take_a_number(void *const *buffers, int64_t task, void *scratch) {
    (void)scratch;
    ((int32_t *)buffers[1])[task] = ++*(int32_t *)buffers[0];
}

static const int task_counts[] = {4, 5, 8, 16, 27, TASKS};

START_TEST(a_thread_starts_at_the_same_part_of_any_step) {
    enum { THREADS = 8 };
    int tasks = task_counts[_i];
    small_plan *p = new_plan();
    p->steps[0].count = tasks;
    p->steps[0].calls = 1;
    p->places[0] = (atri_place){ATRI_RESULT, 1};
    p->places[1] = (atri_place){ATRI_RESULT, 0};
    atr_program program = {&p->plan, (atri_kernel_code *[]){take_a_number}};
    for (int thread = 0; thread < THREADS; thread += 2) {
        int32_t unused[TASKS], numbers[TASKS] = {0}, last[TASKS] = {0};
        const atr_run_options *options =
            ATR_RUN(.parallel_for = one_comes_first, .context = &thread, .threads = THREADS);
        void *workspace = atri_alloc(&test_arena, atr_workspace_size(&program, options), 1);
        ck_assert(
            !atr_run(&program, (const void *[]){unused, unused}, (void *[]){numbers, last}, workspace, options, NULL));
        int first = (int)ceil_div(tasks * thread, THREADS), end = (int)ceil_div(tasks * (thread + 1), THREADS);
        for (int task = first; task < end; task++) ck_assert_int_eq(numbers[task], 1 + task - first);
        ck_assert_int_eq(last[0], tasks);
        if (first < end && first) ck_assert_int_gt(numbers[0], numbers[tasks - 1]); /* it went round */
    }
}
END_TEST

/* The shares are not reset between steps, and a step with few tasks uses only some. */
START_TEST(steps_of_any_sizes_follow_each_other) {
    static const int sizes[] = {TASKS, 2, 40, 3, 1, TASKS, 17, 5};
    small_plan *p = new_plan();
    p->plan.steps.count = ATRI_LENGTH(sizes);
    p->places[0] = p->places[2];
    for (int i = 0; i < ATRI_LENGTH(sizes); i++) {
        p->steps[i] = p->steps[0];
        p->steps[i].count = sizes[i];
    }
    atr_program program = program_of(p, thread_counts[_i]);
    size_t bytes = atr_workspace_size(&program, NULL);
    void *workspace = memset(atri_alloc(&test_arena, bytes, 1), 0x7f, bytes);
    int32_t counts[TASKS] = {0}, unused[2][TASKS];
    for (int run = 1; run <= 10; run++) {
        ck_assert(!atr_run(&program, (const void *[]){counts, unused[0]}, (void *[]){counts, unused[1]}, workspace,
                           NULL, NULL));
        for (int task = 0; task < TASKS; task++) {
            int steps = 0;
            for (int i = 0; i < ATRI_LENGTH(sizes); i++) steps += task < sizes[i];
            ck_assert_int_eq(counts[task], 2 * steps * run);
        }
    }
}
END_TEST

START_TEST(a_forked_child_runs_alone) {
    atr_program program = program_of(new_plan(), MANY_THREADS);
    ck_assert(counts_right(&program, NULL));
    pid_t child = fork();
    if (!child) {
        bool right = counts_right(&program, NULL);
        atr_pool_free(program.pool);
        _exit(!right);
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}
END_TEST

START_TEST(kernels_get_the_default_float_mode) {
    ck_assert(!fesetround(FE_UPWARD));
    atr_program program = program_of(new_plan(), 3); /* its workers inherit the mode */
    uint64_t mode = atri_float_mode();
    ck_assert(counts_right(&program, NULL));
    ck_assert_uint_eq(atri_float_mode(), mode);
}
END_TEST

/* Branch b of a switch on the constant runs the first step b times. */
static const int32_t selectors[][2] = {{0, 0}, {1, 1}, {2, 2}, {3, 2}, {-1, 2}, {INT32_MIN, 2}};

START_TEST(a_switch_takes_the_last_branch_when_out_of_range) {
    small_plan *p = new_plan();
    p->constant = selectors[_i][0];
    p->places[3] = (atri_place){ATRI_CONSTANTS};
    p->steps[4] = p->steps[5] = p->steps[0];
    p->steps[0] = (atri_step){ATRI_STEP_SWITCH, .first_place = 3, .places = 1, .count = 3};
    for (int b = 0; b < 3; b++) p->steps[1 + b] = (atri_step){ATRI_STEP_JUMP, .target = 6 - b};
    p->plan.steps.count = 6;
    atr_program program = program_of(p, 1);
    int32_t counts[TASKS] = {0}, unused[2][TASKS];
    void *workspace = atri_alloc(&test_arena, atr_workspace_size(&program, NULL), 1);
    ck_assert(
        !atr_run(&program, (const void *[]){counts, unused[0]}, (void *[]){counts, unused[1]}, workspace, NULL, NULL));
    ck_assert_int_eq(counts[0], 2 * selectors[_i][1]);
}
END_TEST

enum { SIZE = 4 * TASKS, MISSING = -1, WORKSPACE = 8 * SIZE };

static const struct {
    int at[4]; /* the offsets of the arguments and results in one block */
    const char *message;
} layouts[] = {
    {{0, SIZE, 2 * SIZE, 3 * SIZE}},
    {{0, 0, SIZE, 2 * SIZE}},
    {{2 * SIZE, SIZE, 2 * SIZE, 0}},
    {{0, SIZE, 4, 3 * SIZE}, "result 0 overlaps argument 0"},
    {{0, SIZE, SIZE, 3 * SIZE}, "result 0 overlaps argument 1"},
    {{0, SIZE, 2 * SIZE, 0}, "result 1 overlaps argument 0"},
    {{0, 0, 0, SIZE}, "result 0 overlaps argument 1"},
    {{0, 3 * SIZE - 4, SIZE, 2 * SIZE}, "result 1 overlaps argument 1"},
    {{0, SIZE, 2 * SIZE, 3 * SIZE - 4}, "result 1 overlaps result 0"},
    {{0, MISSING, SIZE, 2 * SIZE}, "argument 1 is NULL"},
    {{0, 0, SIZE, MISSING}, "result 1 is NULL"},
    {{0, 2, 2 * SIZE, 3 * SIZE}, "argument 1 is not aligned"},
    {{0, 0, SIZE, WORKSPACE - 4}, "result 1 overlaps the workspace"},
    {{WORKSPACE + 400, 0, SIZE, 2 * SIZE}, "argument 0 overlaps the workspace"},
};

START_TEST(buffers_are_checked) {
    atr_program program = program_of(new_plan(), 1);
    size_t bytes = WORKSPACE + atr_workspace_size(&program, NULL);
    char *block = atri_alloc(&test_arena, bytes, 1);
    void *at[4];
    for (int i = 0; i < 4; i++) at[i] = layouts[_i].at[i] == MISSING ? NULL : block + layouts[_i].at[i];
    atr_error error;
    atr_status status = atr_run(&program, (const void *const *)at, at + 2, block + WORKSPACE, NULL, &error);
    ck_assert_int_eq(status, layouts[_i].message ? ATR_INVALID : ATR_OK);
    if (!status) return;
    ASSERT_CONTAINS(error.message, layouts[_i].message);
    for (int i = 0; i < 4; i++) /* a refusal loses nothing */
        if (at[i]) ck_assert_mem_eq(at[i], (char[SIZE]){0}, SIZE);
}
END_TEST

static void assert_refused(const atr_program *program, const atr_run_options *options, atr_status status,
                           const char *message) {
    atr_error error;
    ck_assert_int_eq(atr_run(program, NULL, NULL, NULL, options, &error), status);
    ASSERT_CONTAINS(error.message, message);
}

START_TEST(a_run_that_cannot_start_says_why) {
    small_plan *p = new_plan();
    atr_program program = program_of(p, 1);
    assert_refused(NULL, NULL, ATR_INVALID, "the program is NULL");
    assert_refused(&program, NULL, ATR_INVALID, "the workspace is NULL");
    assert_refused(&program, &(atr_run_options){0}, ATR_INVALID, "no size");
    assert_refused(&program, ATR_RUN(.parallel_for = backwards), ATR_INVALID, "count of threads");
    p->plan.features = ATRI_FEATURE(X86_64) | ATRI_FEATURE(AARCH64);
    assert_refused(&program, NULL, ATR_UNSUPPORTED, "64, which this CPU lacks");
    p->plan.version++;
    assert_refused(&program, NULL, ATR_UNSUPPORTED, "a later version");
    p->plan.version = 0;
    assert_refused(&program, NULL, ATR_INVALID, "its plan has no version");
}
END_TEST

/* Version 1 of the plan, as object files hold it. It is spelt in 64-bit words and not in the structs, so that a change
 * to those cannot go unnoticed. Never edit it. Its one step runs add_one from an s32[3] to an s32[3]. */
/* clang-format off */
static const int64_t version_1[] = {
    1, 640, 0, 0, SCRATCH, 2, 1,                                /* version, bytes, features ... kernels */
    184, 1, 336, 1, 488, 1, 528, 1, 536, 2, 568, 1, 608, 4, 640, 0, /* the sections */
    [23] = 4 | 1LL << 32, 3, [40] = 12, -1,                     /* the argument */
    [42] = 4 | 1LL << 32, 3, [59] = 12, -1,                     /* the result */
    0, 1LL << 32, 2LL << 32, 0, 3,                              /* the step */
    0,                                                          /* its call */
    2, 0, 3, 0,                                                 /* its places */
    0, 2, 3, 0, 0,                                              /* its note */
    'a' | 'b' << 16, [79] = 0,                                  /* the text */
};
/* clang-format on */

START_TEST(a_plan_of_version_1_still_runs) {
    atr_program program = {(const atri_plan *)(const void *)version_1, kernels};
    int32_t x[] = {5, 6, 7}, y[3];
    void *workspace = atri_alloc(&test_arena, atr_workspace_size(&program, NULL), 1);
    ck_assert_int_eq(atr_run(&program, (const void *[]){x}, (void *[]){y}, workspace, NULL, NULL), ATR_OK);
    ck_assert_mem_eq(y, ((int32_t[]){6, 7, 8}), sizeof y);
    atr_shape shape = atr_result_shape(&program, 0);
    ck_assert(shape.type == ATR_S32 && shape.dims.count == 1 && shape.dims.at[0] == 3 && shape.bytes == sizeof y);
    atr_kernel_info info = {sizeof info};
    ck_assert_int_eq(atr_kernel(&program, 0, &info, NULL), ATR_OK);
    ck_assert(!strcmp(info.ops, "a") && !strcmp(info.strategy, "b") && info.tasks == 3);
}
END_TEST

static void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_task_runs_once, 0, ATRI_LENGTH(thread_counts));
    tcase_add_test(tests, runs_on_the_callers_parallel_for);
    tcase_add_test(tests, threads_share_a_pool);
    tcase_add_loop_test(tests, a_thread_starts_at_the_same_part_of_any_step, 0, ATRI_LENGTH(task_counts));
    tcase_add_loop_test(tests, steps_of_any_sizes_follow_each_other, 0, ATRI_LENGTH(thread_counts));
    tcase_add_test(tests, a_forked_child_runs_alone);
    tcase_add_test(tests, kernels_get_the_default_float_mode);
    tcase_add_loop_test(tests, a_switch_takes_the_last_branch_when_out_of_range, 0, ATRI_LENGTH(selectors));
    tcase_add_loop_test(tests, buffers_are_checked, 0, ATRI_LENGTH(layouts));
    tcase_add_test(tests, a_run_that_cannot_start_says_why);
    tcase_add_test(tests, a_plan_of_version_1_still_runs);
}

int main(void) { return run_suite("runtime", add_tests); }
