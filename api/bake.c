/* Folding, transposing and packing an object's constants on this host, so that its runs need not. What would make the
 * file much larger, such as Winograd's transform or a widened type, is left for the object to prepare. */
#include "api/bake.h"

#include "codegen/llvm/code.h"
#include "codegen/plan/invariants.h"
#include "ir/walk.h"
#include "runtime/cpu.h"
#include "runtime/program.h"
#include "support/integer.h"

#include <math.h>

/* Kernel nodes are not baked: they are scheduled for the object's CPU, whose code this host may be unable to run. */
static bool may_bake(atr_value node, const atri_invariant *facts, const void *context) {
    (void)context;
    return facts->movable && node->op != ATRI_PARAMETER && node->op != ATRI_KERNEL && !atri_is_control_flow(node);
}

/* The constants that stay as they are count too, since they take room beside what is made of them. */
static bool is_baked(atr_value node, const atri_invariant *facts, const void *most_growth) {
    if (node->op == ATRI_CONSTANT) return facts->has_weights;
    return facts->has_weights && atri_is_worth_storing(node, facts) &&
           (double)node->shape->bytes <= *(const double *)most_growth * (double)facts->source->bytes;
}

static atri_motion find_baked(const atri_function *function, double most_growth, double *bytes) {
    atri_motion motion = {may_bake, is_baked, &most_growth};
    atri_find_invariants(&motion, function);
    *bytes = 0;
    ATRI_EACH (value, motion.values) *bytes += (double)(*value)->shape->bytes;
    return motion;
}

/* On the object's CPU if this host can run its code, so that it has the JIT's bits. */
static void *const *compute(atri_pipeline *pipeline, atr_values values) {
    atri_arena *arena = &pipeline->arena;
    atr_graph *graph = values.at[0]->graph;
    const atri_target *target = pipeline->target;
    if (atri_missing_feature(target->needs)) target = atri_find_target(arena, NULL, NULL);
    atr_options options = pipeline->options;
    options.pair_count = 0;
    const atri_function *function = atri_define(graph, (atr_values){0}, atr_tuple(graph, values), NULL);
    atri_schedule schedule = atri_schedule_function(function, target, &options, NULL);
    atr_pool *pool = atri_pool_for(arena, pipeline);
    atri_code code = atri_compile_kernels(arena, &schedule, target, pool);
    atr_program program = {code.plan, atri_load_kernels(arena, &code), pool};

    void **results = ATRI_NEW(arena, void *, values.count);
    for (int i = 0; i < values.count; i++) results[i] = atri_alloc(arena, (size_t)values.at[i]->shape->bytes, 1);
    atr_error error;
    if (atr_run(&program, NULL, results, atri_alloc(arena, atr_workspace_size(&program, NULL), 1), NULL, &error))
        atri_rethrow(&error);
    return results;
}

const atri_function *atri_bake(atri_pipeline *pipeline, const atri_function *function) {
    /* Ever tighter limits on how much one value may grow, as a filter does when it is padded to whole panels. */
    static const double growths[] = {INFINITY, 1.5, 1.25, 1};
    const double most_total_growth = 1.07, spare_bytes = 4096;
    atr_graph *graph = function->root->graph;
    double given, bytes = INFINITY;
    atri_motion motion = find_baked(function, 0, &given);
    for (int i = 0; bytes > most_total_growth * given + spare_bytes; i++) {
        if (i == ATRI_LENGTH(growths)) return function;
        motion = find_baked(function, growths[i], &bytes);
    }
    atri_nodes computed = {0};
    ATRI_EACH (value, motion.values)
        if ((*value)->op != ATRI_CONSTANT) ATRI_PUSH(&graph->arena, computed, *value);
    if (!computed.count) return function;
    void *const *elements = compute(pipeline, atri_values(computed));
    ATRI_EACH (value, motion.values)
        if ((*value)->op != ATRI_CONSTANT)
            *value = atr_constant(graph, atri_type(*value), (*value)->shape->dims, *elements++);
    atr_value root = atri_without_values(&motion, function, function->parameters.at, motion.values.at);
    return atri_define(graph, function->parameters, root, function->name);
}
