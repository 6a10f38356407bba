/* What the suites share. A helper fails the test rather than return an error, and all that it returns is freed when
 * the test ends. Tests run in the project's root, each in a process of its own. BUILD_ROOT is the build folder. */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include "atrous.h"
#include "support/arena.h"
#include "support/integer.h"
#include "support/text.h"

#include <check.h>

/* Sanitizers reserve terabytes of address space, hold freed memory back, and make stack frames larger. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { SANITIZED = true };
#else
enum { SANITIZED = false };
#endif

enum { MANY_THREADS = 64 }; /* as a server has, whatever this machine does */

/* ---- Suites and files ---- */

/* A suite's main function: `add` calls tcase_add_test or tcase_add_loop_test for each of its tests. */
int run_suite(const char *name, void (*add)(TCase *tests));

extern atri_arena test_arena;
/* Limits the rest of the test to 4 GiB of address space. */
void cap_memory(void);

typedef ATRI_LIST(const char *) paths;

/* The paths that match a pattern for glob(3), sorted. There must be one. Call it in `add` for a loop test's count. */
paths find_files(const char *pattern);
/* The file's bytes, and a NUL. `size` may be NULL. */
char *read_file(const char *path, size_t *size);
void write_file(const char *path, const void *bytes, size_t size);
/* A new, empty folder, which is removed if the test passes. */
const char *temporary_folder(void);

#define ASSERT_CONTAINS(text, part) assert_contains(text, part, __FILE__, __LINE__)
void assert_contains(const char *text, const char *part, const char *file, int line);
int occurrences(const char *text, const char *part);

/* ---- Graphs and programs. `options` may be NULL. ---- */

/* The oldest CPU of the host's architecture. */
#ifdef __x86_64__
#define BASELINE_CPU "x86-64"
#else
#define BASELINE_CPU "generic"
#endif

atr_pool *new_pool(int threads);
atr_graph *new_graph(void);
/* The body of a reduce, a scatter or a sort: `op` on two scalars. */
atr_graph *binary_body(atr_type type, atr_value (*op)(atr_value, atr_value));
const atr_graph *gradient_of(const atr_graph *graph); /* of its first result, for its first parameter */
atr_graph *parse(const char *text);
atr_graph *parse_file(const char *path);

#define F32(graph, ...) atr_parameter(graph, ATR_F32, ATR_DIMS(__VA_ARGS__))
#define S32(graph, value) atr_scalar(graph, ATR_S32, value)
static inline int64_t size_of(atr_value x, int axis) { return atr_shape_of(x).dims.at[axis]; }
/* A slice of one axis. */
atr_value part(atr_value x, int axis, int64_t first, int64_t end);

const char *print(const atr_graph *graph, atr_stage stage, const atr_options *options);
/* For x86-64-v3. A named CPU has the same caches, and so the same plan, on every host. */
const char *schedule_of(const atr_graph *graph);
const atr_program *compile(const atr_graph *graph, const atr_options *options);
struct atri_target;
const atr_program *compile_for(const atr_graph *graph, const atr_options *options, struct atri_target *target);
/* Schedules as for AVX-512, with 32 registers of 64 bytes, masks and AMX, in instructions that the host can run. */
struct atri_target wide_target(void);
const atr_program *compile_wide(const atr_graph *graph, const atr_options *options);
/* Schedules for tiny caches and a slow memory, so that small tensors are cut into blocks as large ones are. */
const atr_program *compile_cramped(const atr_graph *graph, const atr_options *options);

/* ---- Running ---- */

typedef struct tensors {
    int count;
    atr_shape *shapes;
    void **at;
} tensors;

uint64_t next_random(uint64_t *state);
int64_t random_between(uint64_t *state, int64_t low, int64_t high); /* both included */
atr_dims random_shuffle(uint64_t *state, atr_dims list);
/* Floats are in [-1, 1), signed integers in [-8, 8) and unsigned ones in [0, 16). */
tensors random_arguments(const atr_program *program, uint64_t seed);

/* Runs twice: with a guard page just before every buffer, then with one just after. Arguments are read-only, and the
 * results and the workspace start full of NaN. Both runs must give the same bits. */
tensors run(const atr_program *program, tensors arguments);
/* Runs with only the guard pages after. `options` may be NULL. */
tensors run_once(const atr_program *program, tensors arguments, const atr_run_options *options);
/* Prepares the fixed ones among these arguments. */
const atr_prepared *prepare(const atr_program *program, tensors arguments);
/* A parallel_for: one thread that stands for many, and takes their shares last to first. */
void run_backwards(void *context, int count, void (*work)(void *argument, int index), void *argument);
/* Runs the reference evaluator. */
tensors evaluate(const atr_graph *graph, tensors arguments);

/* Integers, NaNs and infinities must match. Another float may be off by `slack` times a tolerance for its type,
 * relative to its tensor's largest: 1e-12 for f64, 2e-5 for f32, 2e-3 for f16 and 1.6e-2 for bf16. `what` opens the
 * message. */
void assert_close(const char *what, tensors actual, tensors expected, double slack);
void assert_same_bits(const char *what, tensors actual, tensors expected);

/* Compares a program of the graph with the evaluator, on random arguments and with a slack of 1. */
void assert_matches_evaluator(const char *what, const atr_graph *graph, const atr_program *program);
/* Does that for the host, and returns schedule_of. */
const char *checked_schedule(const atr_graph *graph);

#endif
