/* Mapping an op onto contractions, and transposing its tensors to match. */
#include "codegen/contraction/mapping.h"

#include "ir/build/broadcast.h"

#include <math.h>
#include <string.h>

static bool is_pointwise(const atri_axis *a) {
    return a->taps == 1 && a->stride == 1 && a->lhs_dilation == 1 && !a->low && a->inputs == a->outputs;
}

/* Merges spatial axes into the batch or the features wherever that is only a reshape. So a 1x1 kernel, or one that
 * covers the whole image, ends with rank 0: a plain matrix product. */
static void simplify(atri_contraction *c) {
    bool channels_last = !c->planar_x && !c->planar_y;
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

static double moving_cost(const atri_mapping *m, const atri_roles *tensor, const atr_dims *order) {
    if (atri_keeps_order(&tensor->dims, order)) return 0;
    const atri_target *target = m->problem.target;
    double elements = (double)atri_dims_product(&tensor->dims),
           bytes = elements * (double)atri_type_bytes(m->problem.c.given_type);
    double evicted = atri_share_evicted(bytes, atri_far_bytes(target));
    return atri_traffic(&m->problem, (target->rates->moving + target->rates->far_moving * evicted) * elements,
                        m->problem.c.given_type);
}

/* A tensor's strides once it is transposed into `order`. */
static atr_dims strides_in(const atri_roles *tensor, const atr_dims *order) {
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

static bool find_plain_loops(const atri_mapping *m, atri_plain_loops *loops) {
    const atri_form *p = m->form;
    const atri_roles *lhs = &p->lhs, *rhs = &p->rhs, *out = &p->out;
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

/* Finds the order of x's or y's axes, and returns whether that is channels-first. */
static bool order_image(const atri_roles *image, bool for_filter, atri_layouts layout, atr_dims *order) {
    atr_dims batch = for_filter ? image->second : image->first, features = for_filter ? image->first : image->second;
    atr_dims last = atri_axes_in_order(batch, image->spatial, image->groups, features);
    atr_dims first = atri_axes_in_order(batch, image->groups, features, image->spatial);
    bool is_stored_first = atri_keeps_order(&image->dims, &first) && !atri_keeps_order(&image->dims, &last);
    bool is_planar = layout == ATRI_CHANNELS_FIRST || (layout == ATRI_EITHER_WAY && is_stored_first);
    *order = is_planar ? first : last;
    return is_planar;
}

/* The stride of these axes, taken as one. It is 0 if they do not follow each other in memory, or have one element. */
static int64_t stride_of(const atri_roles *tensor, const atr_dims *axes) {
    atr_dims strides = atri_dims_strides(&tensor->dims);
    int64_t stride = 0, size = 1;
    for (int i = axes->count - 1; i >= 0; size *= tensor->dims.at[axes->at[i--]]) {
        if (size == 1 && tensor->dims.at[axes->at[i]] > 1) stride = strides.at[axes->at[i]];
        if (tensor->dims.at[axes->at[i]] > 1 && strides.at[axes->at[i]] != stride * size) return 0;
    }
    return stride;
}

/* The layout of w, where ops would have to transpose or mirror that. */
static atri_filter_layout stored_layout(const atri_mapping *m) {
    const atri_contraction *c = &m->problem.c;
    const atri_roles *w = c->for_filter ? &m->form->out : &m->form->rhs;
    bool is_mirrored = c->for_filter ? m->form->swapped : m->form->mirrored;
    atri_filter_layout layout = {stride_of(w, &w->spatial) * (is_mirrored ? -1 : 1),
                                 stride_of(w, c->for_filter ? &w->first : &w->second), stride_of(w, &w->groups),
                                 stride_of(w, c->for_filter ? &w->second : &w->first)};
    bool is_usual = !is_mirrored && atri_keeps_order(&w->dims, c->for_filter ? &m->out_order : &m->rhs_order);
    bool has_all_taps = atri_taps(c) == atri_size_of(w, &w->spatial); /* none has joined `in` */
    return !is_usual && has_all_taps && layout.tap && layout.in && layout.out ? layout : (atri_filter_layout){0};
}

static atri_mapping map_onto(const atri_form *p, bool for_filter, atri_layouts layout, atr_type result,
                             const atri_target *target) {
    atri_mapping m = {.form = p, .problem.target = target, .layout = layout};
    atri_contraction *c = &m.problem.c;
    const atri_roles *lhs = &p->lhs, *rhs = &p->rhs, *out = &p->out;
    c->rank = out->spatial.count;
    c->for_filter = for_filter;
    c->groups = atri_size_of(lhs, &lhs->groups);
    c->batch = atri_size_of(lhs, for_filter ? &lhs->second : &lhs->first);
    c->in = atri_size_of(lhs, for_filter ? &lhs->first : &lhs->second);
    c->out = atri_size_of(rhs, &rhs->first);
    atri_choose_types(c, p, result, target);
    for (int i = 0; i < c->rank; i++) {
        atri_axis a = p->axes[i];
        if (for_filter && a.lhs_dilation > 1 && a.inputs > 1) m.cost = INFINITY;
        c->axes[i] = for_filter ? (atri_axis){a.inputs, a.outputs, a.taps, a.dilation, a.stride, a.low, 1} : a;
    }
    c->planar_x = order_image(lhs, for_filter, layout, &m.lhs_order);
    c->planar_y = order_image(for_filter ? rhs : out, for_filter, layout, for_filter ? &m.rhs_order : &m.out_order);
    simplify(c);
    if (for_filter)
        m.out_order = atri_axes_in_order(out->spatial, out->first, out->groups, out->second);
    else
        m.rhs_order = atri_axes_in_order(rhs->spatial, rhs->second, rhs->groups, rhs->first);
    if (layout == ATRI_AS_STORED) {
        m.lhs_order = atri_dims_range(0, lhs->dims.count);
        m.rhs_order = atri_dims_range(0, rhs->dims.count);
        m.out_order = atri_dims_range(0, out->dims.count);
    }
    m.problem.fixed_filter = !for_filter && !p->operands[1]->varies;
    if (!m.problem.fixed_filter) m.problem.stored = stored_layout(&m);
    m.problem.is_plain = find_plain_loops(&m, &m.problem.loops);
    double rhs_cost = p->operands[1]->varies ? moving_cost(&m, rhs, &m.rhs_order) : 0;
    m.filter_cost = for_filter ? moving_cost(&m, out, &m.out_order) : rhs_cost;
    m.cost += rhs_cost + (p->operands[0]->varies ? moving_cost(&m, lhs, &m.lhs_order) : 0);
    /* Strategies stream weights from memory only as w. In another role, each of two cores waits for them. */
    for (int i = 0; i <= for_filter; i++)
        if (!p->operands[i]->varies && p->operands[!i]->varies)
            m.cost += atri_traffic(&m.problem, 2 * (double)p->operands[i]->shape->elements, c->given_type);
    m.cost += moving_cost(&m, out, &m.out_order);
    return m;
}

/* The filter gradient of a transposed convolution is known by its lhs, which has holes, and whose summed axis is the
 * outer one, as a batch is. It computes w only with its operands swapped. */
static bool is_transposed_filter_gradient(const atri_mapping *unswapped) {
    const atri_roles *lhs = &unswapped->form->lhs;
    return isinf(unswapped->cost) && lhs->second.at[0] < lhs->first.at[0];
}

/* With its operands swapped, a convolution may be mostly padding, which not even a forced strategy takes. And that
 * padding meets the lhs. Multiplied as zeros, it would carry a NaN there to outputs that do not read it. That is
 * allowed only in a filter gradient, as for dy in a plain one. */
static void limit_swap(atri_mapping *m, const atri_mapping *unswapped, double fewest_flops) {
    const atri_contraction *c = &m->problem.c;
    bool is_padded = false;
    for (int i = 0; i < c->rank; i++) is_padded |= atri_is_padded(&c->axes[i]);
    if (atri_flops(c) > 4 * fewest_flops) m->cost = INFINITY;
    m->problem.skips_padding = is_padded && !is_transposed_filter_gradient(unswapped);
    m->saves_work = isinf(unswapped->cost) || 2 * atri_flops(c) <= atri_flops(&unswapped->problem.c);
}

static void offer_prologue(atri_mapping *m, atri_fused_operand fused) {
    if (!fused.source || atri_type(fused.source) != m->problem.c.given_type) return;
    fused.prologue.operand ^= m->form->swapped;
    const atri_roles *operand = fused.prologue.operand ? &m->form->rhs : &m->form->lhs;
    bool is_mirrored = m->form->operands[fused.prologue.operand]->op == ATRI_REVERSE;
    if (!is_mirrored && atri_keeps_order(&operand->dims, fused.prologue.operand ? &m->rhs_order : &m->lhs_order))
        m->problem.fused = fused;
}

atri_mapping *atri_find_mappings(atr_value node, const atri_target *target, bool exact, atri_fused_operand fused) {
    static const atri_layouts layouts[] = {ATRI_CHANNELS_LAST, ATRI_CHANNELS_FIRST, ATRI_EITHER_WAY, ATRI_AS_STORED};
    atri_form *forms = ATRI_NEW(&node->graph->arena, atri_form, 2);
    forms[0] = atri_form_of(node);
    forms[1] = atri_swapped(&forms[0]);
    atri_mapping *mappings = ATRI_NEW(&node->graph->arena, atri_mapping, ATRI_MAPPINGS);
    double fewest = INFINITY;
    for (int i = 0; i < ATRI_MAPPINGS; i++) {
        mappings[i] = map_onto(&forms[i / 2 % 2], i % 2, layouts[i / 4], atri_type(node), target);
        mappings[i].problem.exact = exact;
        offer_prologue(&mappings[i], fused);
        if (!isinf(mappings[i].cost)) fewest = fmin(fewest, atri_flops(&mappings[i].problem.c));
    }
    for (atri_mapping *m = mappings; m < mappings + ATRI_MAPPINGS; m++)
        if (m->form->swapped) limit_swap(m, m - 2, fewest);
    for (atri_mapping *m = mappings; m < mappings + ATRI_MAPPINGS; m++) /* these repeat the channels-last ones */
        if (m->layout == ATRI_EITHER_WAY && !m->problem.c.planar_x && !m->problem.c.planar_y) m->cost = INFINITY;
    return mappings;
}

atr_value atri_mapped_x(const atri_mapping *m) {
    return atri_as_type(atri_reorder(m->form->operands[0], m->form->lhs.dims, m->lhs_order), m->problem.c.given_type);
}

void atri_map_operands(atri_mapping *m) {
    const atri_form *p = m->form;
    atr_type given = m->problem.c.given_type;
    m->problem.x = atri_mapped_x(m);
    atr_value other = p->operands[1];
    if (!m->keeps_filter || m->problem.c.for_filter)
        other = atri_reorder(other, p->rhs.dims, m->rhs_order);
    else if (p->mirrored)
        other = atri_operand(other, 0);
    m->problem.other = atri_as_type(other, given);
}

atr_value atri_map_result(const atri_mapping *m, atr_value result, atr_value node) {
    const atri_form *p = m->form;
    if (m->keeps_filter && m->problem.c.for_filter)
        return atri_as_type(atri_view(result, node->shape->dims), atri_type(node));
    result = atri_reorder(result, atri_dims_pick(&p->out.dims, &m->out_order), atri_dims_inverse(&m->out_order));
    atr_dims mirrored = {0};
    ATRI_EACH (axis, p->out.spatial)
        if (p->swapped && p->out.dims.at[*axis] > 1) atri_dims_push(&mirrored, *axis);
    return atri_as_type(atri_view(atri_mirrored(result, mirrored), node->shape->dims), atri_type(node));
}
