/* From a convolution or a dot to the cheapest mapping and strategy.
 *
 * Every strategy estimates its cycles on every mapping that it takes, and the cheapest wins. So nothing needs to
 * recognize a filter gradient, which arrives as a convolution with a huge window: it is simply cheapest under a mapping
 * that computes w. */
#include "codegen/contraction/mapping.h"
#include "codegen/contraction/recast.h"
#include "support/integer.h"
#include "support/text.h"

#include <math.h>
#include <string.h>

static const atri_strategy *const strategies[] = {&atri_matmul,   &atri_direct, &atri_im2col, &atri_sliding,
                                                  &atri_winograd, &atri_fft,    &atri_amx,    &atri_planes};

const char *atr_strategy_name(int index) {
    return index >= 0 && index < ATRI_LENGTH(strategies) ? strategies[index]->name : NULL;
}

static atri_recast (*const recasts[])(atr_value) = {atri_compact, atri_unfold, atri_fold, atri_depth_to_space};

/* The node itself, or a recast of it, with its mappings. */
typedef struct variant {
    atri_recast recast;
    atri_mapping *mappings;
} variant;

typedef struct variants {
    int count;
    variant at[1 + ATRI_LENGTH(recasts)];
} variants;

/* A strategy's plan for one mapping. */
typedef struct candidate {
    atri_mapping *mapping;
    const atri_strategy *strategy;
    atri_kernel kernel;
    double cost; /* of the kernel and the mapping's transposes */
    const atri_recast *recast;
} candidate;

static bool has_prologue(const candidate *c) {
    return c->strategy->has_prologue && c->strategy->has_prologue(c->kernel.schedule);
}

static bool keeps_filter(const candidate *c) {
    return c->strategy->keeps_filter && c->strategy->keeps_filter(c->kernel.schedule);
}

/* What a layer without the prologue pays: the loop, and half of the write and the read, since its filter gradient
 * shares them. */
static double cost_of_storing(const atri_problem *p) {
    double elements = (double)p->fused.source->shape->elements;
    return elements / p->c.lanes * atri_prologue_cycles(&p->fused.prologue) +
           atri_traffic(p, elements, p->c.given_type);
}

/* Networks repeat their layers, so each problem is planned once. A plan depends on none of its operands' nodes. */
static const atri_kernel *plan_once(atri_arena *arena, atri_map *plans, const atri_strategy *strategy,
                                    const atri_problem *problem) {
    struct {
        const atri_strategy *strategy;
        atri_problem problem;
    } key = {strategy, *problem};
    key.problem.fused = (atri_fused_operand){problem->fused.prologue};
    const atri_kernel *known = atri_table_get(plans, &key, sizeof key);
    if (known) return known;
    void *schedule = atri_alloc(arena, 1, strategy->schedule_size);
    atri_kernel kernel = {strategy->name, .emit = strategy->emit, .schedule = schedule,
                          .schedule_size = strategy->schedule_size, .cycles = strategy->plan(&key.problem, schedule)};
    known = atri_copy(arena, &kernel, sizeof kernel);
    atri_table_put(arena, plans, atri_copy(arena, &key, sizeof key), sizeof key, known);
    return known;
}

/* A swap that saves no products may still find its transform made, or fill the lanes. */
static bool may_take(const atri_strategy *strategy, const atri_mapping *m) {
    const atri_contraction *c = &m->problem.c;
    if (!(m->layout & (strategy->layouts ? strategy->layouts : ATRI_CHANNELS_LAST)) || isinf(m->cost)) return false;
    if (!m->problem.skips_padding) return true;
    bool gains = c->for_filter && (m->problem.borrowed || (c->in < c->lanes && c->in < c->out));
    return strategy->skips_padding && (m->saves_work || (strategy->gains_by_swap && gains));
}

static candidate plan_candidate(atri_arena *arena, atri_map *plans, const atri_strategy *strategy, atri_mapping *m) {
    if (!may_take(strategy, m)) return (candidate){.cost = INFINITY};
    atri_kernel kernel = *plan_once(arena, plans, strategy, &m->problem);
    bool is_packed = !m->problem.c.for_filter && !strategy->reads_filter;
    candidate c = {m, strategy, kernel,
                   m->cost - (is_packed ? (1 - m->problem.target->rates->packed_moving) * m->filter_cost : 0) +
                       kernel.cycles};
    if (!strategy->prices_crowds) c.cost += atri_cost_of_crowding(&m->problem);
    if (keeps_filter(&c)) c.cost -= m->filter_cost;
    if (has_prologue(&c)) c.cost -= cost_of_storing(&m->problem);
    return c;
}

static const char *kind_of(atr_value node, const atri_contraction *c) {
    if (node->op == ATRI_DOT) return "matrix product";
    if (c->groups > 1) return c->in == 1 || c->out == 1 ? "depthwise convolution" : "grouped convolution";
    return atri_taps(c) == 1 ? "pointwise convolution" : "dense convolution";
}

static candidate plan_strategy(atri_arena *arena, atri_map *plans, const atri_strategy *strategy, const variants *all) {
    candidate cheapest = {.cost = INFINITY};
    ATRI_EACH (each, *all) {
        for (int i = 0; i < ATRI_MAPPINGS; i++) {
            candidate next = plan_candidate(arena, plans, strategy, &each->mappings[i]);
            next.recast = &each->recast;
            if (next.cost < cheapest.cost) cheapest = next;
        }
    }
    return cheapest;
}

static variants variants_of(atr_value node, const atri_target *target, bool exact, atri_fused_operand fused) {
    variants all = {1, {{{node}, atri_find_mappings(node, target, exact, fused)}}};
    for (int i = 0; node->op == ATRI_CONVOLUTION && i < ATRI_LENGTH(recasts); i++) {
        atri_recast recast = recasts[i](node);
        if (!recast.node) continue;
        atri_mapping *mappings = atri_find_mappings(recast.node, target, exact, (atri_fused_operand){0});
        double moved =
            target->rates->recasting * (double)recast.copied + target->rates->cropping * (double)recast.cropped;
        for (atri_mapping *m = mappings; m < mappings + ATRI_MAPPINGS; m++)
            m->cost += atri_traffic(&m->problem, moved, m->problem.c.given_type);
        all.at[all.count++] = (variant){recast, mappings};
    }
    return all;
}

static void offer_transforms(atri_mapping *mappings, const atri_map *transforms) {
    for (atri_mapping *m = mappings; m < mappings + ATRI_MAPPINGS; m++) {
        if (!m->problem.skips_padding || !m->problem.c.for_filter || m->saves_work || isinf(m->cost)) continue;
        const atri_transformed *known = atri_map_get(transforms, m->form->operands[0]);
        if (known && known->x == atri_mapped_x(m)) m->problem.borrowed = known;
    }
}

static atr_value build(candidate *best, atr_value node, atri_map *transforms) {
    atr_graph *graph = node->graph;
    atri_problem *problem = &best->mapping->problem;
    best->kernel.flops = atri_flops(&problem->c);
    best->kernel.ops = atri_format(&graph->arena, "%s: %s of %s and %s", atri_shape_text(graph, node->shape),
                                   atri_ops[node->op].name, atri_shape_text(graph, atri_operand(node, 0)->shape),
                                   atri_shape_text(graph, atri_operand(node, 1)->shape));
    best->mapping->keeps_filter = keeps_filter(best);
    atri_map_operands(best->mapping);
    problem->lent = ATRI_NEW(&graph->arena, atri_transformed, 1);
    atr_value result = best->strategy->build(problem, best->kernel);
    if (problem->lent->points) atri_map_put(&graph->arena, transforms, best->mapping->form->operands[0], problem->lent);
    return atri_map_result(best->mapping, result, node);
}

atr_value atri_schedule_contraction(atr_value node, const atri_target *target, const atr_options *options,
                                    atri_fused_operand fused, atri_choices *choices) {
    atr_value reduced = node->op == ATRI_DOT && !options->strategy ? atri_reduce_thin_dot(node, target) : NULL;
    if (reduced) return reduced;
    int64_t precision = node->op == ATRI_DOT ? node->attrs->dot.precision : node->attrs->convolution.precision;
    bool exact = options->exact || precision == ATR_HIGHEST;
    variants all = variants_of(node, target, exact, fused);
    offer_transforms(all.at[0].mappings, &choices->transforms);
    candidate best = {.cost = INFINITY};
    bool forced = false;
    atri_text rivals = {.arena = &node->graph->arena};
    atri_printf(&rivals, "estimated cycles:");
    for (int s = 0; s < ATRI_LENGTH(strategies); s++) {
        if (exact && !strategies[s]->exact) continue;
        candidate cheapest = plan_strategy(rivals.arena, &choices->plans, strategies[s], &all);
        if (!cheapest.mapping) continue;
        bool asked = options->strategy && !strcmp(options->strategy, strategies[s]->name);
        atri_printf(&rivals, " %s %.3g%s", strategies[s]->name, cheapest.cost, asked ? " (forced)" : "");
        if (forced || !(asked || cheapest.cost < best.cost)) continue;
        forced = asked;
        best = cheapest;
    }
    ATRI_ASSERT(best.mapping);
    if (has_prologue(&best)) atri_printf(&rivals, "; with a prologue");
    best.mapping->problem.rivals = rivals.chars;
    best.kernel.kind =
        kind_of(node, &(best.recast->node->op == node->op ? best.mapping : all.at[0].mappings)->problem.c);
    atr_value result = build(&best, best.recast->node, &choices->transforms);
    return best.recast->finish ? best.recast->finish(node, result) : result;
}
