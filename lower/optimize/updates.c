/* Adding a tensor that is nearly all zeros, as the gradient of a slice or a gather is, becomes an update of the few
 * elements that change. In a loop that saves a pass over the whole tensor in each turn. So does making a choice between
 * a tensor and an update of it inside the update.
 *
 * The gradient of a pad by reflection, wrapping or edge crops a tensor and adds an *edge* to it, once for each side.
 * These rules merge all its crops into one, which follows the additions if the tensor can be updated in place, and
 * otherwise precedes them. */
#include "ir/dims.h"
#include "lower/optimize/rules.h"

enum {
    SPARSE = 8,      /* a part is small if the whole has this many times its elements */
    LARGE = 1 << 12, /* elements; a smaller tensor is left alone */
};

static bool is_small_part(atr_value part, atr_value whole) {
    return SPARSE * part->shape->elements <= whole->shape->elements;
}

static atr_value add_at(atr_value a, atr_value part, atr_values starts) {
    return atr_dynamic_update_slice(a, atr_add(atr_dynamic_slice(a, starts, part->shape->dims), part), starts);
}

static bool is_updatable(atr_value x) { return x->op == ATRI_DYNAMIC_UPDATE || x->op == ATRI_CONVOLUTION; }

/* Is it nearly all of a tensor that could be updated in place? */
static bool is_light_crop(atr_value a) {
    if (a->op != ATRI_SLICE || atri_dims_product(&a->attrs->slice.strides) != 1) return false;
    return is_updatable(atri_operand(a, 0)) && 4 * a->shape->elements >= 3 * atri_operand(a, 0)->shape->elements;
}

static atr_value add_padded(atr_value a, atr_value part, const atri_pad *pad) {
    bool crops = is_light_crop(a);
    atr_value starts[ATR_MAX_RANK];
    for (int i = 0; i < atri_rank(a); i++) {
        if (pad->interior.at[i] || pad->low.at[i] < 0 || pad->high.at[i] < 0) return NULL;
        starts[i] =
            atr_scalar(a->graph, ATR_S64, (double)(pad->low.at[i] + (crops ? a->attrs->slice.starts.at[i] : 0)));
    }
    atr_value sum = add_at(crops ? atri_operand(a, 0) : a, part, (atr_values){atri_rank(a), starts});
    return crops ? atri_remake(a->graph, a, &sum, NULL) : sum;
}

static atr_value add_sparse(atr_value a, atr_value b) {
    if (b->op != ATRI_SCATTER && b->op != ATRI_DYNAMIC_UPDATE && b->op != ATRI_PAD) return NULL;
    atr_value zeros = atri_operand(b, b->op == ATRI_PAD);
    atr_value part = atri_operand(b, b->op == ATRI_SCATTER ? 2 : b->op == ATRI_DYNAMIC_UPDATE);
    if (!atri_is_splat(zeros, 0) || !is_small_part(part, b)) return NULL;
    if (b->op == ATRI_DYNAMIC_UPDATE) return add_at(a, part, (atr_values){b->operands.count - 2, b->operands.at + 2});
    if (b->op == ATRI_SCATTER) {
        atri_op op;
        if (!atri_body_op(b->bodies.at[0], &op) || op != ATRI_ADD) return NULL;
        if (atri_is(atri_type(a), ATRI_HALF)) return NULL; /* too coarse to take the updates one by one */
        return atri_remake(a->graph, b, (atr_value[]){a, atri_operand(b, 1), part}, b->bodies.at);
    }
    return add_padded(a, part, &b->attrs->pad);
}

static bool is_edge(atr_value x) {
    return x->op == ATRI_PAD && atri_is_splat(atri_operand(x, 1), 0) && is_small_part(atri_operand(x, 0), x);
}

/* Which operand of a sum is an edge, or -1. */
static int edge_of(atr_value x) {
    if (x->op != ATRI_ADD) return -1;
    return is_edge(atri_operand(x, 1)) ? 1 : is_edge(atri_operand(x, 0)) ? 0 : -1;
}

/* Does it add edges to a crop that must be copied? The search is short, which keeps a long chain's time linear. */
static bool crops_first(atr_value x) {
    enum { LONGEST = 12 }; /* a crop and an edge for each side of a volume */
    bool crops = false;
    for (int i = 0; i <= LONGEST; i++) {
        int edge = edge_of(x);
        if (edge < 0 && (!i || x->op != ATRI_SLICE)) return crops && !is_updatable(x);
        crops |= edge < 0;
        x = atri_operand(x, !edge);
    }
    return false;
}

/* Does the slice take only the edge's zeros? */
static bool misses(const atri_slice *slice, atr_value edge) {
    const atri_pad *pad = &edge->attrs->pad;
    for (int i = 0; i < atri_rank(edge); i++)
        if (slice->limits.at[i] <= pad->low.at[i] || slice->starts.at[i] >= atri_dim(edge, i) - pad->high.at[i])
            return true;
    return false;
}

static atr_value slice_terms(atr_value slice, atr_value sum) {
    const atr_value *terms = sum->operands.at;
    int edge = edge_of(sum);
    atr_value rest = atri_remake(slice->graph, slice, &terms[!edge], NULL);
    if (misses(&slice->attrs->slice, terms[edge])) return rest;
    return atr_add(rest, atri_remake(slice->graph, slice, &terms[edge], NULL));
}

/* An update of a column would visit every row again, so the loop that crops adds it. That loop then adds zeros to all
 * the rest, which costs more in 16-bit floats. */
static bool adds_column_to_crop(atr_value sum) {
    int last = atri_rank(sum) - 1;
    if (atri_is(atri_type(sum), ATRI_HALF)) return false;
    return crops_first(sum) && atri_dim(atri_operand(atri_operand(sum, edge_of(sum)), 0), last) < atri_dim(sum, last);
}

atr_value atri_update_sparsely(atr_value node, atri_simplifier *simplifier) {
    if ((node->op != ATRI_ADD && node->op != ATRI_SLICE) || atri_operand(node, 0)->shape->elements < LARGE) return NULL;
    if (simplifier->exact && atri_is(atri_type(node), ATRI_FLOAT)) return NULL;
    atr_value a = atri_operand(node, 0);
    if (node->op == ATRI_SLICE) return crops_first(a) ? slice_terms(node, a) : NULL;
    atr_value b = atri_operand(node, 1);
    if (atri_is_splat(b, 0) && edge_of(a) >= 0) return a; /* JAX adds an empty edge for each axis that is not padded */
    if (!simplifier->layouts_chosen || adds_column_to_crop(node)) return NULL;
    atr_value sum = add_sparse(a, b);
    return sum ? sum : add_sparse(b, a);
}

/* The update, made to change nothing where the scalar `condition` is false. A scatter leaves out what starts at -1. */
static atr_value update_if(atr_value condition, atr_value update) {
    atr_graph *graph = update->graph;
    int count = update->operands.count;
    atr_value *operands = atri_copy(&graph->arena, (const void *)update->operands.at, (size_t)count * sizeof *operands);
    atr_value given = operands[1], idle;
    if (update->op == ATRI_DYNAMIC_UPDATE)
        idle = atr_dynamic_slice(operands[0], (atr_values){count - 2, operands + 2}, given->shape->dims);
    else if (atri_is(atri_type(given), ATRI_SIGNED) && given->shape->elements)
        idle = atri_splat(given, -1);
    else
        return NULL;
    operands[1] = atr_select(atri_filled(condition, given->shape->dims), given, idle);
    return atri_remake(graph, update, operands, update->bodies.at);
}

atr_value atri_select_update(atr_value node, atri_simplifier *simplifier) {
    (void)simplifier;
    if (node->op != ATRI_SELECT || node->shape->elements < LARGE) return NULL;
    atr_value condition = atri_operand(node, 0);
    if (condition->op == ATRI_BROADCAST) condition = atri_operand(condition, 0);
    if (condition->shape->elements != 1) return NULL;
    for (int side = 1; side <= 2; side++) {
        atr_value update = atri_operand(node, side);
        if (update->op != ATRI_DYNAMIC_UPDATE && update->op != ATRI_SCATTER) continue;
        if (atri_operand(update, 0) != atri_operand(node, 3 - side)) continue;
        if (!is_small_part(atri_operand(update, update->op == ATRI_SCATTER ? 2 : 1), node)) continue;
        condition = atri_as_dims(condition, ATR_NO_DIMS);
        return update_if(side == 1 ? condition : atr_not(condition), update);
    }
    return NULL;
}
