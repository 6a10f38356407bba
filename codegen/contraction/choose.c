/* From a convolution or a dot to the cheapest contraction and strategy.
 *
 * An op maps onto a contraction in four ways: either operand may be x, and the other may be w or y. Every strategy
 * estimates its cycles on every mapping, and the cheapest wins. So nothing needs to recognize a filter gradient, which
 * arrives as a convolution with a huge window: it is simply cheapest under a mapping that computes w. */
#include "codegen/contraction/strategy.h"
#include "ir/build/broadcast.h"
#include "ir/build/build.h"
#include "support/integer.h"
#include "support/text.h"

#include <math.h>
#include <string.h>

static const atri_strategy *const strategies[] = {&atri_matmul,   &atri_direct, &atri_im2col, &atri_sliding,
                                                  &atri_winograd, &atri_fft,    &atri_amx,    &atri_planes};

const char *atr_strategy_name(int index) {
    return index >= 0 && index < ATRI_LENGTH(strategies) ? strategies[index]->name : NULL;
}

/* A tensor's axes by their role. In an operand, `first` are the free axes and `second` the contracted ones. In the
 * result, `first` are the lhs's free axes and `second` the rhs's. */
typedef struct roles {
    atr_dims dims, groups, spatial, first, second;
} roles;

/* A convolution or a dot, in one form. */
typedef struct product {
    atr_value operands[2];
    roles lhs, rhs, out;
    atri_axis axes[ATRI_MAX_SPATIAL];
    bool swapped;
} product;

/* Splits `groups` off the front of one of the two feature axes. */
static roles conv_roles(const atri_shape *shape, const atri_layout *layout, int rank, bool groups_in_first,
                        int64_t groups) {
    int64_t split = groups_in_first ? layout->batch : layout->feature;
    roles r = {.groups = {1, {split}}};
    for (int i = 0; i < shape->dims.count; i++) {
        if (i == split) atri_dims_push(&r.dims, groups);
        atri_dims_push(&r.dims, shape->dims.at[i] / (i == split ? groups : 1));
    }
    r.first = ATR_DIMS(layout->batch + (layout->batch >= split));
    r.second = ATR_DIMS(layout->feature + (layout->feature >= split));
    for (int i = 0; i < rank; i++) atri_dims_push(&r.spatial, layout->spatial[i] + (layout->spatial[i] > split));
    return r;
}

static product of_convolution(atr_value node) {
    const atri_convolution *conv = &node->attrs->convolution;
    const atri_labels *labels = &conv->labels;
    int rank = (int)labels->spatial_count;
    int64_t groups = conv->feature_groups * conv->batch_groups;
    atr_value lhs = atri_operand(node, 0), rhs = atri_operand(node, 1);
    product p = {
        .lhs = conv_roles(lhs->shape, &labels->lhs, rank, conv->batch_groups > 1, groups),
        .rhs = conv_roles(rhs->shape, &labels->rhs, rank, true, groups),
        .out = conv_roles(node->shape, &labels->out, rank, false, groups),
    };
    atr_dims mirrored = {0};
    for (int i = 0; i < rank; i++) {
        const atri_window_axis *w = &conv->window.at[i];
        p.axes[i] = (atri_axis){atri_dim(lhs, labels->lhs.spatial[i]),
                                w->size,
                                atri_dim(node, labels->out.spatial[i]),
                                w->stride,
                                w->rhs_dilation,
                                w->low,
                                w->lhs_dilation};
        if (w->reversed && w->size > 1) atri_dims_push(&mirrored, labels->rhs.spatial[i]);
    }
    p.operands[0] = lhs;
    p.operands[1] = atri_mirrored(rhs, mirrored);
    return p;
}

static roles dot_roles(atr_value operand, atr_dims batch, atr_dims contracting) {
    return (roles){
        operand->shape->dims, batch, {0}, atri_dims_neither(&batch, &contracting, atri_rank(operand)), contracting};
}

static product of_dot(atr_value node) {
    const atri_dot *dot = &node->attrs->dot;
    product p = {.operands = {atri_operand(node, 0), atri_operand(node, 1)}};
    p.lhs = dot_roles(p.operands[0], dot->lhs_batch, dot->lhs_contracting);
    p.rhs = dot_roles(p.operands[1], dot->rhs_batch, dot->rhs_contracting);
    int batch = dot->lhs_batch.count, rows = batch + p.lhs.first.count;
    p.out = (roles){node->shape->dims,
                    atri_dims_range(0, batch),
                    {0},
                    atri_dims_range(batch, rows),
                    atri_dims_range(rows, atri_rank(node))};
    return p;
}

/* The same sums with the operands exchanged. The result comes out mirrored. */
static product swapped(const product *p) {
    product q = {{p->operands[1], p->operands[0]}, p->rhs, p->lhs, p->out, .swapped = true};
    q.out.first = p->out.second;
    q.out.second = p->out.first;
    for (int i = 0; i < p->out.spatial.count; i++) {
        const atri_axis *a = &p->axes[i];
        q.axes[i] = (atri_axis){a->taps,    a->inputs,       a->outputs,
                                a->stride,  a->lhs_dilation, (a->outputs - 1) * a->stride - a->low,
                                a->dilation};
    }
    return q;
}

/* One mapping of a product onto a contraction, with the order into which each tensor's axes must be transposed. */
typedef struct mapping {
    const product *product;
    atri_problem problem;
    atri_layouts layout;
    atr_dims lhs_order, rhs_order, out_order;
    double cost, rhs_cost; /* of those transposes, and of the second alone */
} mapping;

static atr_dims in_order(atr_dims a, atr_dims b, atr_dims c, atr_dims d) {
    return atri_dims_join(atri_dims_join(a, b), atri_dims_join(c, d));
}

static int64_t size_of(const roles *r, const atr_dims *axes) { return atri_dims_across(&r->dims, axes); }

static bool is_pointwise(const atri_axis *a) {
    return a->taps == 1 && a->stride == 1 && a->lhs_dilation == 1 && !a->low && a->inputs == a->outputs;
}

/* Merges spatial axes into the batch or the features wherever that is only a reshape. So a 1x1 kernel, or one that
 * covers the whole image, ends with rank 0: a plain matrix product. */
static void simplify(atri_contraction *c, bool channels_last) {
    for (int i = c->rank - 1; i >= 0; i--) {
        atri_axis *a = &c->axes[i];
        if (a->taps == 1) a->dilation = 1;
        if (a->outputs == 1) a->stride = 1;
        if (a->inputs == 1) a->lhs_dilation = 1;
        bool tiles = a->dilation == 1 && a->lhs_dilation == 1 && !a->low && a->inputs % a->taps == 0 &&
                     a->inputs / a->taps == a->outputs && (a->stride == a->taps || a->outputs == 1);
        if (channels_last && tiles && i == c->rank - 1 && c->groups == 1) {
            c->in *= a->taps;
            *a = (atri_axis){a->outputs, 1, a->outputs, 1, 1, 0, 1};
        }
        if (!is_pointwise(a) || a->outputs > 1) continue;
        memmove(a, a + 1, (size_t)(--c->rank - i) * sizeof *a);
    }
    while (channels_last && c->rank && is_pointwise(&c->axes[0])) {
        c->batch *= c->axes[0].outputs;
        memmove(c->axes, c->axes + 1, (size_t)--c->rank * sizeof(atri_axis));
    }
    memset(c->axes + c->rank, 0, (size_t)(ATRI_MAX_SPATIAL - c->rank) * sizeof(atri_axis));
    c->pixel = c->groups * c->in;
}

static void choose_types(atri_contraction *c, const product *p, atr_type result, const atri_target *target) {
    atr_type lhs = atri_type(p->operands[0]), rhs = atri_type(p->operands[1]);
    bool floats = atri_is(lhs, ATRI_FLOAT) || atri_is(rhs, ATRI_FLOAT) || atri_is(result, ATRI_FLOAT);
    bool doubles = lhs == ATR_F64 || rhs == ATR_F64 || result == ATR_F64;
    c->sum_type = floats ? (doubles ? ATR_F64 : ATR_F32) : (atr_type_size(result) == 8 ? ATR_S64 : ATR_S32);
    c->given_type = lhs == rhs && atri_is(lhs, ATRI_FLOAT) ? lhs : c->sum_type;
    c->result_type = atri_is(result, ATRI_FLOAT) ? result : c->sum_type;
    c->lanes = target->vector_bytes / (int)atr_type_size(c->sum_type);
}

static double moving_cost(const mapping *m, const roles *tensor, const atr_dims *order) {
    if (atri_keeps_order(&tensor->dims, order)) return 0;
    return atri_traffic(&m->problem, m->problem.target->rates->moving * (double)atri_dims_product(&tensor->dims),
                        m->problem.c.given_type);
}

/* A tensor's strides once it is transposed into `order`. */
static atr_dims strides_in(const roles *tensor, const atr_dims *order) {
    atr_dims dims = atri_dims_pick(&tensor->dims, order), strides = atri_dims_strides(&dims);
    atr_dims places = atri_dims_inverse(order);
    return atri_dims_pick(&strides, &places);
}

static bool continues(const atri_plain_loop *outer, const atri_plain_loop *inner) {
    return outer->a == inner->a * inner->extent && outer->b == inner->b * inner->extent &&
           outer->c == inner->c * inner->extent;
}

static void add_loop(atri_plain_loops *loops, atri_plain_loop loop) {
    if (loop.extent == 1) return;
    ATRI_EACH (other, *loops) {
        if (!continues(other, &loop) && !continues(&loop, other)) continue;
        atri_plain_loop both = continues(other, &loop) ? loop : *other;
        both.extent = loop.extent * other->extent;
        *other = loops->at[--loops->count];
        add_loop(loops, both);
        return;
    }
    loops->at[loops->count++] = loop;
}

static bool find_plain_loops(const mapping *m, atri_plain_loops *loops) {
    const product *p = m->product;
    const roles *lhs = &p->lhs, *rhs = &p->rhs, *out = &p->out;
    atr_dims a = strides_in(lhs, &m->lhs_order), b = strides_in(rhs, &m->rhs_order), c = strides_in(out, &m->out_order);
    for (int i = 0; i < out->spatial.count; i++) {
        const atri_axis *axis = &p->axes[i];
        int64_t input = a.at[lhs->spatial.at[i]];
        if (axis->low || atri_is_padded(axis) || (axis->lhs_dilation > 1 && axis->inputs > 1)) return false;
        add_loop(loops, (atri_plain_loop){axis->outputs, input * axis->stride, 0, c.at[out->spatial.at[i]]});
        add_loop(loops, (atri_plain_loop){axis->taps, input * axis->dilation, b.at[rhs->spatial.at[i]], 0});
    }
    for (int i = 0; i < lhs->groups.count; i++)
        add_loop(loops, (atri_plain_loop){lhs->dims.at[lhs->groups.at[i]], a.at[lhs->groups.at[i]],
                                          b.at[rhs->groups.at[i]], c.at[out->groups.at[i]]});
    for (int i = 0; i < lhs->first.count; i++)
        add_loop(loops,
                 (atri_plain_loop){lhs->dims.at[lhs->first.at[i]], a.at[lhs->first.at[i]], 0, c.at[out->first.at[i]]});
    for (int i = 0; i < rhs->first.count; i++)
        add_loop(loops,
                 (atri_plain_loop){rhs->dims.at[rhs->first.at[i]], 0, b.at[rhs->first.at[i]], c.at[out->second.at[i]]});
    for (int i = 0; i < lhs->second.count; i++)
        add_loop(loops, (atri_plain_loop){lhs->dims.at[lhs->second.at[i]], a.at[lhs->second.at[i]],
                                          b.at[rhs->second.at[i]], 0});
    return true;
}

static mapping map_onto(const product *p, bool for_filter, atri_layouts layout, atr_type result,
                        const atri_target *target) {
    mapping m = {.product = p, .problem.target = target, .layout = layout};
    atri_contraction *c = &m.problem.c;
    const roles *lhs = &p->lhs, *rhs = &p->rhs, *out = &p->out;
    c->rank = out->spatial.count;
    c->for_filter = for_filter;
    c->groups = size_of(lhs, &lhs->groups);
    c->batch = size_of(lhs, for_filter ? &lhs->second : &lhs->first);
    c->in = size_of(lhs, for_filter ? &lhs->first : &lhs->second);
    c->out = size_of(rhs, &rhs->first);
    choose_types(c, p, result, target);
    for (int i = 0; i < c->rank; i++) {
        atri_axis a = p->axes[i];
        if (for_filter && a.lhs_dilation > 1 && a.inputs > 1) m.cost = INFINITY;
        c->axes[i] = for_filter ? (atri_axis){a.inputs, a.outputs, a.taps, a.dilation, a.stride, a.low, 1} : a;
    }
    simplify(c, layout != ATRI_CHANNELS_FIRST);
    if (for_filter) {
        m.lhs_order = in_order(lhs->second, lhs->spatial, lhs->groups, lhs->first);
        m.rhs_order = in_order(rhs->second, rhs->spatial, rhs->groups, rhs->first);
        m.out_order = in_order(out->spatial, out->first, out->groups, out->second);
    } else {
        m.lhs_order = in_order(lhs->first, lhs->spatial, lhs->groups, lhs->second);
        m.rhs_order = in_order(rhs->spatial, rhs->second, rhs->groups, rhs->first);
        m.out_order = in_order(out->first, out->spatial, out->groups, out->second);
        m.problem.constant_filter = atri_is_constant(p->operands[1]);
    }
    if (layout == ATRI_CHANNELS_FIRST && for_filter) {
        m.lhs_order = in_order(lhs->second, lhs->groups, lhs->first, lhs->spatial);
        m.rhs_order = in_order(rhs->second, rhs->groups, rhs->first, rhs->spatial);
    } else if (layout == ATRI_CHANNELS_FIRST) {
        m.lhs_order = in_order(lhs->first, lhs->groups, lhs->second, lhs->spatial);
        m.out_order = in_order(out->first, out->groups, out->second, out->spatial);
    } else if (layout == ATRI_AS_STORED) {
        m.lhs_order = atri_dims_range(0, lhs->dims.count);
        m.rhs_order = atri_dims_range(0, rhs->dims.count);
        m.out_order = atri_dims_range(0, out->dims.count);
    }
    m.problem.is_plain = find_plain_loops(&m, &m.problem.loops);
    m.cost += moving_cost(&m, lhs, &m.lhs_order) + moving_cost(&m, out, &m.out_order);
    m.cost += m.rhs_cost = moving_cost(&m, rhs, &m.rhs_order);
    return m;
}

/* With its operands swapped, a convolution may be mostly padding. And the padding then meets the other operand, where
 * it can turn an Inf into a NaN. So that needs a reason, even for a forced strategy. */
static bool may_swap(const mapping *m, const mapping *unswapped, double fewest_flops) {
    const atri_contraction *c = &m->problem.c;
    bool is_padded = false;
    for (int i = 0; i < c->rank; i++) is_padded |= atri_is_padded(&c->axes[i]);
    if (atri_flops(c) > 4 * fewest_flops) return false;
    return !is_padded || isinf(unswapped->cost) || 2 * atri_flops(c) <= atri_flops(&unswapped->problem.c);
}

static void offer_prologue(mapping *m, atri_fused_operand fused) {
    if (!fused.source || atri_type(fused.source) != m->problem.c.given_type) return;
    fused.prologue.operand ^= m->product->swapped;
    const roles *operand = fused.prologue.operand ? &m->product->rhs : &m->product->lhs;
    bool is_mirrored = m->product->operands[fused.prologue.operand]->op == ATRI_REVERSE;
    if (!is_mirrored && atri_keeps_order(&operand->dims, fused.prologue.operand ? &m->rhs_order : &m->lhs_order))
        m->problem.fused = fused;
}

/* A strategy's plan for one mapping. */
typedef struct candidate {
    mapping *mapping;
    const atri_strategy *strategy;
    atri_kernel kernel;
    double cost; /* of the kernel and the mapping's transposes */
} candidate;

static bool has_prologue(const candidate *c) {
    return c->strategy->has_prologue && c->strategy->has_prologue(c->kernel.schedule);
}

/* What a layer without the prologue pays: the loop, and half of the write and the read, since its filter gradient
 * shares them. */
static double cost_of_storing(const atri_problem *p) {
    double elements = (double)p->fused.source->shape->elements;
    return elements / p->c.lanes * (double)p->fused.prologue.instructions / 2 +
           atri_traffic(p, elements, p->c.given_type);
}

static candidate plan_candidate(atri_arena *arena, const atri_strategy *strategy, mapping *m) {
    if (!(m->layout & (strategy->layouts ? strategy->layouts : ATRI_CHANNELS_LAST)) || isinf(m->cost))
        return (candidate){.cost = INFINITY};
    void *schedule = atri_alloc(arena, 1, strategy->schedule_size);
    atri_kernel kernel = {strategy->name, .emit = strategy->emit, .schedule = schedule,
                          .schedule_size = strategy->schedule_size, .cycles = strategy->plan(&m->problem, schedule)};
    /* A filter's transpose mostly fuses into its packing, unless the strategy could read it as it is stored. */
    bool is_packed = !m->problem.c.for_filter && !(strategy->layouts & ATRI_AS_STORED);
    candidate c = {m, strategy, kernel,
                   m->cost - (is_packed ? (1 - m->problem.target->rates->packed_moving) * m->rhs_cost : 0) +
                       kernel.cycles};
    if (has_prologue(&c)) c.cost -= cost_of_storing(&m->problem);
    return c;
}

static atr_value build(const candidate *chosen, atr_value node) {
    mapping *m = chosen->mapping;
    const product *p = m->product;
    atr_type given = m->problem.c.given_type;
    m->problem.x = atri_as_type(atri_reorder(p->operands[0], p->lhs.dims, m->lhs_order), given);
    m->problem.other = atri_as_type(atri_reorder(p->operands[1], p->rhs.dims, m->rhs_order), given);
    atr_value result = chosen->strategy->build(&m->problem, chosen->kernel);
    result = atri_reorder(result, atri_dims_pick(&p->out.dims, &m->out_order), atri_dims_inverse(&m->out_order));
    atr_dims mirrored = {0};
    ATRI_EACH (axis, p->out.spatial)
        if (p->swapped && p->out.dims.at[*axis] > 1) atri_dims_push(&mirrored, *axis);
    return atri_as_type(atri_view(atri_mirrored(result, mirrored), node->shape->dims), atri_type(node));
}

/* A matrix-vector product uses each element of the matrix once, so packing it for register tiles gains nothing, and a
 * multiply and a reduce are faster. Tiles still win on a constant matrix, which is packed at compile time, and on one
 * that is stored transposed, which they read in place, unless its rows fall into the same few sets of the cache. */
static bool is_better_reduced(const product *p) {
    enum {
        TINY = 128,            /* products, in a matrix so small that packing it takes longer than they do */
        ALIASING_PITCH = 2048, /* bytes: half of a way of L1 */
    };
    const roles *matrix = &p->lhs;
    int64_t columns = size_of(&p->rhs, &p->rhs.first), groups = size_of(matrix, &matrix->groups);
    bool is_tiny = groups > 1 && atri_dims_product(&matrix->dims) / groups * columns <= TINY;
    bool is_outer_product = size_of(matrix, &matrix->second) == 1;
    if (columns > 1) return !p->swapped && (is_tiny || is_outer_product) && matrix->dims.count < ATR_MAX_RANK;
    if (size_of(matrix, &matrix->first) == 1 || groups > 1) return true;
    atr_dims order = atri_dims_join(matrix->first, matrix->second);
    int64_t pitch = size_of(matrix, &matrix->first) * (int64_t)atr_type_size(atri_type(p->operands[0]));
    return !atri_is_constant(p->operands[0]) &&
           (atri_keeps_order(&matrix->dims, &order) || pitch % ALIASING_PITCH == 0);
}

static atr_value multiply_and_reduce(const product *p, atr_value node, const atri_target *target) {
    atri_contraction c = {0};
    choose_types(&c, p, atri_type(node), target);
    atr_dims columns = size_of(&p->rhs, &p->rhs.first) > 1 ? ATR_DIMS(size_of(&p->rhs, &p->rhs.first)) : ATR_NO_DIMS;
    atr_value matrix =
        atri_reorder(p->operands[0], p->lhs.dims, in_order(p->lhs.groups, ATR_NO_DIMS, p->lhs.first, p->lhs.second));
    atr_value vector =
        atri_reorder(p->operands[1], p->rhs.dims, in_order(p->rhs.groups, ATR_NO_DIMS, p->rhs.second, p->rhs.first));
    int rank = atri_rank(matrix), summed = rank - p->lhs.second.count;
    atr_dims dims = atri_dims_join(matrix->shape->dims, columns);
    atr_dims shared = atri_dims_join(atri_dims_range(0, p->lhs.groups.count), atri_dims_range(summed, dims.count));
    vector = atr_broadcast(atri_as_type(atri_view(vector, atri_dims_pick(&dims, &shared)), c.sum_type), dims, shared);
    matrix = atri_as_type(matrix, c.sum_type);
    if (columns.count) matrix = atr_broadcast(matrix, dims, atri_dims_range(0, rank));
    atr_value terms = atr_mul(matrix, vector);
    atr_value sums = size_of(&p->lhs, &p->lhs.second) == 1
                         ? atr_add(terms, atri_splat(terms, 0)) /* which fuses further */
                         : atri_reduce_with(terms, ATRI_ADD, atri_dims_range(summed, rank));
    return atri_as_type(atri_view(sums, node->shape->dims), atri_type(node));
}

atr_value atri_schedule_contraction(atr_value node, const atri_target *target, const atr_options *options,
                                    atri_fused_operand fused) {
    product products[2];
    products[0] = node->op == ATRI_DOT ? of_dot(node) : of_convolution(node);
    products[1] = swapped(&products[0]);
    for (int i = 0; i < 2 && node->op == ATRI_DOT && !options->strategy; i++)
        if (is_better_reduced(&products[i])) return multiply_and_reduce(&products[i], node, target);
    int64_t precision = node->op == ATRI_DOT ? node->attrs->dot.precision : node->attrs->convolution.precision;
    bool exact = options->exact || precision == ATR_HIGHEST;
    enum { MAPPINGS = 9 }; /* four in each of two layouts, and the one as stored */
    mapping *mappings = ATRI_NEW(&node->graph->arena, mapping, MAPPINGS);
    double fewest = INFINITY;
    for (int i = 0; i < MAPPINGS; i++) {
        static const atri_layouts layouts[] = {ATRI_CHANNELS_LAST, ATRI_CHANNELS_FIRST, ATRI_AS_STORED};
        mappings[i] = map_onto(&products[i / 2 % 2], i % 2, layouts[i / 4], atri_type(node), target);
        mappings[i].problem.exact = exact;
        offer_prologue(&mappings[i], fused);
        if (!isinf(mappings[i].cost)) fewest = fmin(fewest, atri_flops(&mappings[i].problem.c));
    }
    for (mapping *m = mappings; m < mappings + MAPPINGS; m++)
        if (m->product->swapped && !may_swap(m, m - 2, fewest)) m->cost = INFINITY;

    atr_graph *graph = node->graph;
    candidate best = {.cost = INFINITY};
    bool forced = false;
    atri_text rivals = {.arena = &graph->arena};
    atri_printf(&rivals, "estimated cycles:");
    for (int s = 0; s < ATRI_LENGTH(strategies); s++) {
        if (exact && !strategies[s]->exact) continue;
        candidate cheapest = {.cost = INFINITY};
        for (int i = 0; i < MAPPINGS; i++) {
            candidate next = plan_candidate(&graph->arena, strategies[s], &mappings[i]);
            if (next.cost < cheapest.cost) cheapest = next;
        }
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
    best.kernel.flops = atri_flops(&best.mapping->problem.c);
    best.kernel.ops = atri_format(&graph->arena, "%s: %s of %s and %s", atri_shape_text(graph, node->shape),
                                  atri_ops[node->op].name, atri_shape_text(graph, atri_operand(node, 0)->shape),
                                  atri_shape_text(graph, atri_operand(node, 1)->shape));
    return build(&best, node);
}
