/* The last passes over a graph, which choose its kernels, and then the plan. */
#include "codegen/schedule.h"

#include "codegen/concatenate.h"
#include "codegen/contraction/band_fusion.h"
#include "codegen/contraction/epilogue.h"
#include "codegen/contraction/strategy.h"
#include "codegen/fusion/fusion.h"
#include "codegen/plan/planner.h"
#include "codegen/sort_scatter/remap.h"
#include "ir/build/build.h"
#include "ir/walk.h"
#include "lower/lower.h"

typedef struct chooser {
    const atri_target *target;
    const atr_options *options;
    bool fuses_fma;
    atri_uses uses;
    atri_map growing, kept; /* concatenations */
    atri_choices choices;
    atr_value original;
} chooser;

/* A reduction can be done in parts only if it starts from a constant. */
static atr_value reduce_then_add_init(atr_value node) {
    atri_op op;
    if (!atri_body_op(node->bodies.at[0], &op) || atri_operand(node, 1)->op == ATRI_CONSTANT) return NULL;
    atr_value operands[] = {atri_operand(node, 0), atri_identity(node->graph, op, atri_type(node))};
    atr_value init = atr_broadcast(atri_operand(node, 1), node->shape->dims, ATR_NO_DIMS);
    atr_value reduced = atri_remake(node->graph, node, operands, node->bodies.at);
    return atri_make(node->graph, (atri_spec){op, ATR_VALUES(init, reduced)});
}

static atr_value choose_kernel(atr_value node, void *context) {
    chooser *c = context;
    if (node->op == ATRI_CONVOLUTION || node->op == ATRI_DOT) {
        atri_fused_operand fused = {0};
        if (!c->options->no_optimize) fused = atri_find_prologue(node, c->original, &c->uses, c->target, c->fuses_fma);
        return atri_schedule_contraction(node, c->target, c->options, fused, &c->choices);
    }
    if (node->op == ATRI_CONCATENATE)
        return atri_schedule_concatenation(node, atri_map_get(&c->growing, c->original), &c->kept);
    if (atri_class_of(node) != ATRI_AGGREGATE) return NULL;
    switch ((atri_aggregate_op)node->op) { /* NOLINT(*EnumCastOutOfRange): its class says so */
    case ATRI_SORT: return atri_schedule_sort(node, c->target);
    case ATRI_TOP_K: return atri_schedule_top_k(node, c->target);
    case ATRI_SCATTER: return atri_schedule_scatter(node, c->target);
    case ATRI_REDUCE: return reduce_then_add_init(node);
    case ATRI_REDUCE_WINDOW: return atri_schedule_scan(node, c->target); /* or else a loop nest */
    case ATRI_SELECT_SCATTER: break;                                     /* legalizing removes it */
    }
    ATRI_UNREACHABLE();
}

static bool fuses_fma(const atri_target *target, const atr_options *options) {
    return target->has_fma && !options->exact && !options->no_optimize;
}

const atri_function *atri_choose_kernels(const atri_function *function, const atri_target *target,
                                         const atr_options *options) {
    atr_graph *graph = function->root->graph;
    function = atri_legalize(function);
    if (!options->no_optimize) function = atri_choose_remaps(atri_lower_windows(function), target);
    chooser c = {target, options, fuses_fma(target, options), atri_find_uses(&graph->arena, function)};
    if (!options->no_optimize) c.growing = atri_find_growing(&graph->arena, &c.uses);
    function =
        atri_rewrite(graph, function, (atri_pass){choose_kernel, &c, .control_only = true, .original = &c.original});
    if (options->no_optimize) return function;
    return atri_fuse_bands(atri_fuse_epilogues(atri_hoist_invariants(function), target, c.fuses_fma), target);
}

atri_schedule atri_schedule_function(const atri_function *function, const atri_target *target,
                                     const atr_options *options, atri_text *dump) {
    atr_graph *graph = function->root->graph;
    int *aliases = ATRI_NEW(&graph->arena, int, function->root->shape->leaves);
    for (int i = 0; i < function->root->shape->leaves; i++) aliases[i] = -1;
    for (int i = 0; i < options->pair_count; i++) aliases[options->pairs[i].result] = options->pairs[i].parameter;
    atri_planner planner = {.arena = &graph->arena, .graph = graph, .target = target, .chains = !options->no_optimize};
    planner.fuses_fma = fuses_fma(target, options);
    atri_plan_entry(&planner, atri_split_phases(function), aliases);
    atri_schedule schedule = atri_assemble(&planner, function, aliases);
    if (dump) atri_print_plan(&planner, schedule.plan, dump);
    return schedule;
}

atri_map atri_fused_groups(const atri_function *function, const atri_target *target) {
    atri_arena *arena = &function->root->graph->arena;
    atri_map groups = {0};
    atri_stored_values values = atri_choose_stored_values(arena, function, target);
    int count = 0;
    for (const atri_fusion_group *group = atri_group_and_order(arena, &values); group; group = group->next) {
        if (!group->members.at[0]->is_loop) continue;
        atri_nodes ops = atri_group_nodes(arena, &values, group);
        const char *label = ops.count > 1 ? atri_format(arena, "loop %d", count++) : NULL;
        ATRI_EACH (op, ops)
            if (label && !atri_map_get(&groups, *op)) atri_map_put(arena, &groups, *op, label);
    }
    return groups;
}
