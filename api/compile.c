/* Making programs, for the JIT and for the evaluator. */
#include "api/compile.h"

#include "api/cache.h"
#include "api/interpret.h"
#include "api/load.h"
#include "runtime/cpu.h"

typedef struct owned_program {
    union {
        atr_program program;
        atri_interpreted interpreted;
    };
    atri_arena arena;
} owned_program;

void atr_program_free(atr_program *program) {
    if (program) atri_arena_free(&((owned_program *)program)->arena);
}

static atri_code generate(atri_pipeline *pipeline) {
    atri_schedule schedule = atri_final_schedule(pipeline, NULL);
    atr_pool *pool = schedule.kernels.count > 1 ? atri_pool_for(&pipeline->arena, pipeline) : NULL;
    return atri_compile_kernels(&pipeline->arena, &schedule, pipeline->target, pool);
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
    owned->program = atri_load_program(&owned->arena, pipeline, &code);
}

static void build_interpreted(atri_pipeline *pipeline, owned_program *owned) {
    atri_make_interpreted(&owned->arena, pipeline, &owned->interpreted);
}

typedef struct order {
    const atri_target *target;
    atr_program *program;
} order;

static void build(atri_pipeline *pipeline, void *context) {
    order *o = context;
    if (o->target) pipeline->target = o->target;
    owned_program *owned = ATRI_NEW_OWNER(owned_program);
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
