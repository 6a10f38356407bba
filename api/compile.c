/* Making programs, for the JIT and for the evaluator. */
#include "api/compile.h"

#include "api/cache.h"
#include "api/shared_pool.h"
#include "ir/eval/eval.h"
#include "ir/walk.h"
#include "runtime/cpu.h"
#include "runtime/program.h"

#include <string.h>

/* It lives in its own arena. */
typedef struct owned_program {
    atr_program program;
    atri_arena arena;
    const atri_function *function; /* for the evaluator */
} owned_program;

void atr_program_free(atr_program *program) {
    if (program) atri_arena_free(&((owned_program *)program)->arena);
}

/* ---- The JIT ---- */

static const atri_plan *keep_plan(atri_arena *arena, const atri_plan *plan) {
    char *room = ATRI_NEW(arena, char, plan->bytes + ATRI_ALIGNMENT - 1);
    return memcpy(room + (-(uintptr_t)room & (ATRI_ALIGNMENT - 1)), plan, (size_t)plan->bytes);
}

static bool wants_threads(const atri_plan *plan) {
    const atri_step *steps = ATRI_SECTION(plan, atri_step, steps);
    for (int64_t i = 0; i < plan->steps.count; i++)
        if (steps[i].parallel) return true;
    return false;
}

static void free_pool(void *pool) { atr_pool_free(pool); }

static atr_pool *pool_for(atri_arena *arena, int threads, bool shared) {
    void **own = atri_defer(arena, free_pool);
    atr_pool *pool = shared ? atri_share_pool(arena, threads) : (*own = atr_pool_new(threads));
    if (!pool) atri_fail(ATR_OUT_OF_MEMORY, "out of memory: cannot start %d threads", threads);
    return pool;
}

static atri_code generate(atri_pipeline *pipeline) {
    atri_schedule schedule = atri_final_schedule(pipeline, NULL);
    return atri_compile_kernels(&pipeline->arena, &schedule, pipeline->target, pipeline->options.threads);
}

static void build_compiled(atri_pipeline *pipeline, owned_program *owned) {
    const char *missing = atri_missing_feature(pipeline->target->needs);
    if (missing)
        atri_fail(ATR_UNSUPPORTED, "this host cannot run code for the CPU '%s': it lacks %s", pipeline->target->cpu,
                  missing);
    if (pipeline->target->amx == ATRI_AMX_HARDWARE && !atri_may_use_amx()) {
        atri_target *without = atri_copy(&pipeline->arena, pipeline->target, sizeof *without);
        without->amx = ATRI_NO_AMX;
        pipeline->target = without;
    }
    atri_code code = pipeline->options.cache ? atri_cached(pipeline, generate) : generate(pipeline);
    owned->program.plan = keep_plan(&owned->arena, code.plan);
    owned->program.kernels = atri_load_kernels(&owned->arena, &code);
    if (pipeline->options.threads > 1 && wants_threads(code.plan))
        owned->program.pool = pool_for(&owned->arena, pipeline->options.threads, pipeline->shares_pool);
}

/* ---- The evaluator ---- */

typedef struct evaluation {
    const atri_function *function;
    const void *const *arguments;
    void *const *results;
} evaluation;

static void run_evaluation(void *context) {
    const evaluation *e = context;
    atri_evaluate(e->function, e->arguments, e->results);
}

static atr_status evaluate(const atr_program *program, const void *const *arguments, void *const *results,
                           atr_error *error) {
    evaluation e = {((const owned_program *)program)->function, arguments, results};
    return atri_try_isolated(run_evaluation, &e, error);
}

/* Its plan has ports and no steps. */
static void build_interpreted(atri_pipeline *pipeline, owned_program *owned) {
    const atri_function *function = pipeline->parsed;
    int64_t arguments = 0, results = function->root->shape->leaves;
    ATRI_EACH (parameter, function->parameters) arguments += (*parameter)->shape->leaves;
    int64_t results_at = (int64_t)sizeof(atri_plan) + arguments * (int64_t)sizeof(atri_port);
    int64_t bytes = results_at + results * (int64_t)sizeof(atri_port);
    atri_plan *plan = atri_alloc(&owned->arena, (size_t)bytes, 1);
    *plan =
        (atri_plan){ATRI_PLAN_VERSION, bytes, .arguments = {sizeof *plan, arguments}, .results = {results_at, results}};
    atri_port *ports = (atri_port *)(plan + 1);
    ATRI_EACH (parameter, function->parameters) ports = atri_describe_ports(ports, (*parameter)->shape);
    atri_describe_ports(ports, function->root->shape);
    for (int i = 0; i < pipeline->options.pair_count; i++)
        ports[pipeline->options.pairs[i].result].pair = pipeline->options.pairs[i].parameter;
    owned->program = (atr_program){.plan = plan, .evaluate = evaluate};
    owned->function = atri_rewrite(atri_graph_in(&owned->arena), function, (atri_pass){0});
}

/* ---- Either ---- */

typedef struct order {
    const atri_target *target;
    atr_program *program;
} order;

static void build(atri_pipeline *pipeline, void *context) {
    order *o = context;
    if (o->target) pipeline->target = o->target;
    atri_arena arena = {0};
    owned_program *owned = ATRI_NEW(&arena, owned_program, 1);
    owned->arena = arena;
    o->program = &owned->program;
    (pipeline->options.engine == ATR_INTERP ? build_interpreted : build_compiled)(pipeline, owned);
}

atr_program *atri_compile(const atr_graph *graph, const atr_options *options, const atri_target *target,
                          atr_error *error) {
    order o = {.target = target};
    if (!atri_serve(graph, options, build, &o, error)) return o.program;
    atr_program_free(o.program);
    return NULL;
}

atr_program *atr_compile(const atr_graph *graph, const atr_options *options, atr_error *error) {
    return atri_compile(graph, options, NULL, error);
}
