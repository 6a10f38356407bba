/* Loading a program: its kernels, its threads, and a plan of its own. */
#include "api/load.h"

#include <string.h>

static bool wants_threads(const atri_plan *plan) {
    const atri_step *steps = ATRI_SECTION(plan, atri_step, steps);
    for (int64_t i = 0; i < plan->steps.count + plan->preparation.steps; i++)
        if (steps[i].parallel) return true;
    return false;
}

/* The first `kept` bytes of the plan, in a block of `size`. */
static atri_plan *copy_plan(atri_arena *arena, const atri_plan *plan, int64_t kept, int64_t size) {
    return memcpy(atri_alloc_pages(arena, (size_t)size), plan, (size_t)kept);
}

/* A plan with no preparation, whose constants end with the prepared values instead of those that they came from. */
static const atri_plan *prepared_plan(atri_arena *arena, const atr_program *program) {
    const atri_preparation *preparation = &program->plan->preparation;
    int64_t kept = program->plan->bytes - preparation->constant_bytes, size = kept + preparation->prepared_bytes;
    atri_plan *plan = copy_plan(arena, program->plan, kept, size);
    atr_error error;
    if (atri_prepare(program, NULL, &(atr_prepared){program->plan, (char *)plan + kept}, NULL, &error))
        atri_rethrow(&error);

    atri_place *places = (atri_place *)ATRI_SECTION(plan, atri_place, places);
    for (atri_place *place = places; place < places + plan->places.count; place++)
        if (place->space == ATRI_PREPARED)
            *place = (atri_place){ATRI_CONSTANTS, 0, kept - plan->constants.offset + place->offset};
    plan->bytes = size;
    plan->constants.count = size - plan->constants.offset;
    plan->notes.count -= preparation->notes;
    plan->preparation = (atri_preparation){0};
    return plan;
}

atr_program atri_load_program(atri_arena *arena, const atri_pipeline *pipeline, const atri_code *code) {
    const atri_plan *plan = code->plan;
    atr_program program = {plan, atri_load_kernels(arena, code)};
    if (wants_threads(plan)) program.pool = atri_pool_for(arena, pipeline);
    bool is_final = plan->preparation.steps && !plan->preparation.fixed.count;
    program.plan = is_final ? prepared_plan(arena, &program) : copy_plan(arena, plan, plan->bytes, plan->bytes);
    return program;
}
