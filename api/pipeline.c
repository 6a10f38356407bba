/* Checking the options, and the passes in their order. */
#include "api/pipeline.h"

#include "api/shared_pool.h"
#include "ir/walk.h"
#include "lower/autodiff/flat.h"
#include "lower/lower.h"
#include "lower/optimize/optimize.h"
#include "runtime/cpu_count.h"
#include "runtime/program.h"

#include <string.h>

/* Each tensor gets a parameter of its own, since a tuple may be fixed in part. */
static const atri_function *with_fixed_parameters(const atri_function *function, const bool *fixed) {
    atr_graph *graph = function->root->graph;
    const atri_function *flat = atri_flatten(function, NULL);
    atri_nodes parameters = {0};
    for (int i = 0; i < flat->parameters.count; i++)
        ATRI_PUSH(&graph->arena, parameters,
                  atri_make(graph, (atri_spec){ATRI_PARAMETER, .attrs = ATRI_ATTRS(.parameter = {i, fixed[i]}),
                                               .shape = flat->parameters.at[i]->shape}));
    return atri_define(graph, atri_values(parameters), atri_inline(flat, parameters.at), function->name);
}

const atri_function *atri_function_at(atri_pipeline *pipeline, atr_stage stage) {
    atr_graph *graph = atri_graph_in(&pipeline->arena);
    graph->lender = pipeline->parsed->root->graph;
    graph->watch = &pipeline->watch;
    pipeline->graph = graph;
    const atri_function *function = atri_rewrite(graph, pipeline->parsed, (atri_pass){0});
    if (stage >= ATR_LOWERED) function = atri_lower(function);
    if (stage >= ATR_OPTIMIZED && pipeline->fixed) function = with_fixed_parameters(function, pipeline->fixed);
    if (stage >= ATR_OPTIMIZED && !pipeline->options.no_optimize)
        function = atri_optimize(function, pipeline->options.exact);
    return function;
}

const atri_function *atri_final_function(atri_pipeline *pipeline) {
    return atri_choose_kernels(atri_function_at(pipeline, ATR_OPTIMIZED), pipeline->target, &pipeline->options);
}

atri_schedule atri_final_schedule(atri_pipeline *pipeline, atri_text *dump) {
    return atri_schedule_function(atri_final_function(pipeline), pipeline->target, &pipeline->options, dump);
}

static void free_pool(void *pool) { atr_pool_free(pool); }

atr_pool *atri_pool_for(atri_arena *arena, const atri_pipeline *pipeline) {
    int threads = pipeline->options.threads;
    if (threads == 1) return NULL;
    void **own = atri_defer(arena, free_pool);
    atr_pool *pool = pipeline->shares_pool ? atri_share_pool(arena, threads) : (*own = atr_pool_new(threads));
    if (!pool) atri_fail(ATR_OUT_OF_MEMORY, "out of memory: cannot start %d threads", threads);
    return pool;
}

static atri_shapes flat_shapes(atri_arena *arena, atr_values values) {
    atri_shapes leaves = {0};
    ATRI_EACH (value, values) atri_push_leaves(arena, &leaves, (*value)->shape);
    return leaves;
}

static void check_pairs(atri_pipeline *pipeline) {
    const atr_options *options = &pipeline->options;
    if (!options->pair_count) return;
    ATRI_REQUIRE(options->pair_count > 0 && options->pairs, "pair_count is %d, but there are not that many pairs",
                 options->pair_count);
    atri_shapes parameters = flat_shapes(&pipeline->arena, pipeline->parsed->parameters);
    atri_shapes results = flat_shapes(&pipeline->arena, ATR_VALUES(pipeline->parsed->root));
    bool *paired = ATRI_NEW(&pipeline->arena, bool, parameters.count + results.count);
    for (int i = 0; i < options->pair_count; i++) {
        int result = options->pairs[i].result, parameter = options->pairs[i].parameter;
        ATRI_REQUIRE(result >= 0 && result < results.count, "pair %d: there is no result %d: the graph has %d", i,
                     result, results.count);
        ATRI_REQUIRE(parameter >= 0 && parameter < parameters.count,
                     "pair %d: there is no parameter %d: the graph has %d", i, parameter, parameters.count);
        ATRI_REQUIRE(!paired[result], "pair %d: result %d is in an earlier pair", i, result);
        ATRI_REQUIRE(!paired[results.count + parameter], "pair %d: parameter %d is in an earlier pair", i, parameter);
        paired[result] = paired[results.count + parameter] = true;
        if (results.at[result] == parameters.at[parameter]) continue;
        atr_graph *scratch = atri_graph_in(&pipeline->arena);
        atri_fail(ATR_INVALID, "pair %d: result %d is %s, but parameter %d is %s", i, result,
                  atri_shape_text(scratch, results.at[result]), parameter,
                  atri_shape_text(scratch, parameters.at[parameter]));
    }
}

static void read_fixed(atri_pipeline *pipeline) {
    const atr_options *options = &pipeline->options;
    if (!options->fixed_count) return;
    ATRI_REQUIRE(options->fixed_count > 0 && options->fixed, "fixed_count is %d, but there are not that many fixed",
                 options->fixed_count);
    int count = flat_shapes(&pipeline->arena, pipeline->parsed->parameters).count;
    pipeline->fixed = ATRI_NEW(&pipeline->arena, bool, count);
    for (const int *index = options->fixed; index < options->fixed + options->fixed_count; index++) {
        ATRI_REQUIRE(*index >= 0 && *index < count, "fixed: there is no parameter %d: the graph has %d", *index, count);
        pipeline->fixed[*index] = true;
    }
    for (int i = 0; i < options->pair_count; i++)
        ATRI_REQUIRE(!pipeline->fixed[options->pairs[i].parameter],
                     "pair %d: parameter %d is fixed, so no run may update it", i, options->pairs[i].parameter);
}

static void check_strategy(atri_arena *arena, const char *strategy) {
    atri_text names = {.arena = arena};
    for (int i = 0; atr_strategy_name(i); i++) {
        if (!strcmp(atr_strategy_name(i), strategy)) return;
        atri_printf(&names, "%s%s", i ? ", " : "", atr_strategy_name(i));
    }
    atri_fail(ATR_INVALID, "unknown strategy '%.100s': the strategies are %s", strategy, names.chars);
}

static void read_options(atri_pipeline *pipeline, const atr_options *given) {
    atr_options *options = &pipeline->options;
    ATRI_REQUIRE(atri_read_options(options, sizeof *options, given),
                 "the options have no size, or come from a later version of atrous");
    ATRI_REQUIRE(options->engine == ATR_JIT || options->engine == ATR_INTERP, "unknown engine %d", options->engine);
    ATRI_REQUIRE(options->threads >= 0 && options->threads <= ATRI_MAX_THREADS,
                 "threads must be from 1 to %d, or 0 for the default, and is %d", ATRI_MAX_THREADS, options->threads);
    pipeline->shares_pool = !options->threads;
    if (!options->threads) options->threads = atri_cpu_count();
    ATRI_REQUIRE(options->cores >= 0 && options->cores <= ATRI_MAX_THREADS,
                 "cores must be from 1 to %d, or 0 for the default, and is %d", ATRI_MAX_THREADS, options->cores);
    if (options->strategy) check_strategy(&pipeline->arena, options->strategy);
    pipeline->watch = (atri_watch){options->progress, options->progress_context};
    check_pairs(pipeline);
    read_fixed(pipeline);
    atri_target *target = atri_find_target(&pipeline->arena, options->cpu, options->target);
    target->cores = options->cores ? options->cores : options->threads;
    pipeline->target = target;
}

typedef struct call {
    atri_pipeline pipeline;
    const atr_graph *graph;
    const atr_options *options;
    void (*body)(atri_pipeline *, void *);
    void *context;
} call;

static void make_call(void *context) {
    call *c = context;
    c->pipeline.parsed = atri_entry(c->graph);
    c->pipeline.name = c->graph->name;
    c->pipeline.names = c->graph->names;
    read_options(&c->pipeline, c->options);
    c->body(&c->pipeline, c->context);
}

atr_status atri_serve(const atr_graph *graph, const atr_options *options, void (*body)(atri_pipeline *, void *),
                      void *context, atr_error *error) {
    call c = {.graph = graph, .options = options, .body = body, .context = context};
    atr_status status = atri_try_isolated(make_call, &c, error);
    if (status && status != ATR_CANCELLED && c.pipeline.graph) atri_blame(error, c.pipeline.graph->origin);
    atri_arena_free(&c.pipeline.arena);
    return status;
}
