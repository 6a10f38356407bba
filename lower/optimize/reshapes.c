/* Moves work from after a reshape to before it. A group norm splits its channels only to say which share a mean:
 *
 *     reshape(x)[n, h, w, group, c] - mean[n, group]        becomes   x[n, h, w, channel] - mean[n, channel]
 *     a sum of reshape(x) over h, w and c                             a sum over h and w, then a small one over c
 *
 * So the large tensors keep their long last axis, and the reshape meets the one that undoes it. */
#include "lower/optimize/rules.h"

/* The pieces that both sides of a reshape are made of, and the axis that each belongs to before it and after it. */
typedef struct pieces {
    atr_dims sizes, before, after;
} pieces;

/* There are none if the reshape does more than split and merge, as [2, 3] to [3, 2] does, or if it does nothing. */
static pieces pieces_of(atr_value reshape) {
    atr_dims from = atri_operand(reshape, 0)->shape->dims, to = reshape->shape->dims;
    pieces p = {0};
    bool regroups = false;
    for (int i = 0, j = 0; i < from.count && j < to.count; i += from.at[i] == 1, j += to.at[j] == 1) {
        int64_t size = from.at[i] < to.at[j] ? from.at[i] : to.at[j];
        if (size == 1) continue;
        if (from.at[i] % size || to.at[j] % size || p.sizes.count == ATR_MAX_RANK) return (pieces){0};
        regroups |= from.at[i] != to.at[j];
        atri_dims_push(&p.sizes, size);
        atri_dims_push(&p.before, i);
        atri_dims_push(&p.after, j);
        from.at[i] /= size;
        to.at[j] /= size;
    }
    return regroups ? p : (pieces){0};
}

/* The axes of x, the reshape's operand, that have one of these pieces. */
static atr_dims axes_with(const pieces *p, const atr_dims *some, atr_value x) {
    atr_dims owners = atri_dims_pick(&p->before, some);
    return atri_axes_union(&owners, &owners, atri_rank(x));
}

/* Is a tensor on these axes of x small enough beside x that making it costs next to nothing? */
static bool is_small(atr_value x, const atr_dims *axes) {
    enum { RATIO = 8 };
    return !axes->count || atri_dims_across(&x->shape->dims, axes) * RATIO <= x->shape->elements;
}

/* The broadcast with the dims of x, or NULL. */
static atr_value broadcast_before(const pieces *p, atr_value broadcast, atr_value x) {
    atr_dims varying = atri_dims_where(&p->after, &broadcast->attrs->axes), axes = axes_with(p, &varying, x);
    if (!is_small(x, &axes)) return NULL;
    atr_dims needed = atri_dims_where(&p->before, &axes);
    atr_value small = atr_reshape(atri_operand(broadcast, 0), atri_dims_pick(&p->sizes, &varying));
    small = atr_broadcast(small, atri_dims_pick(&p->sizes, &needed), atri_axes_places(&varying, &needed));
    return atr_broadcast(atr_reshape(small, atri_dims_pick(&x->shape->dims, &axes)), x->shape->dims, axes);
}

static atr_value elementwise_before(atr_value node, atr_value reshape) {
    pieces p = pieces_of(reshape);
    if (!p.sizes.count || atri_rank(node) != atri_rank(reshape)) return NULL;
    atr_value x = atri_operand(reshape, 0), operands[3] = {0};
    for (int i = 0; i < node->operands.count; i++) {
        atr_value operand = atri_operand(node, i);
        if (operand->op == ATRI_BROADCAST) operands[i] = broadcast_before(&p, operand, x);
        if (operand->op == ATRI_RESHAPE && atri_dims_equal(&atri_operand(operand, 0)->shape->dims, &x->shape->dims))
            operands[i] = atri_operand(operand, 0);
        if (!operands[i]) return NULL;
    }
    return atr_reshape(atri_reshaped_op(node, operands, node->attrs, x->shape->dims), node->shape->dims);
}

static atr_value sum_before(atr_value node, atr_value reshape) {
    pieces p = pieces_of(reshape);
    atr_value x = atri_operand(reshape, 0);
    atr_dims summed = atri_dims_where(&p.after, &node->attrs->axes), kept = atri_dims_others(&summed, p.sizes.count);
    atr_dims axes = axes_with(&p, &kept, x), left = atri_dims_where(&p.before, &axes);
    if (!p.sizes.count || !is_small(x, &axes)) return NULL;
    atr_value partial = atri_reduce_with(x, ATRI_ADD, atri_dims_others(&axes, atri_rank(x)));
    partial = atr_reshape(partial, atri_dims_pick(&p.sizes, &left));
    atr_dims places = atri_axes_places(&kept, &left);
    return atr_reshape(atri_reduce_with(partial, ATRI_ADD, atri_dims_others(&places, left.count)), node->shape->dims);
}

atr_value atri_sink_reshapes(atr_value node, atri_simplifier *simplifier) {
    if (simplifier->exact) return NULL;
    ATRI_EACH (operand, node->operands) {
        if ((*operand)->op != ATRI_RESHAPE) continue;
        if (atri_class_of(node) == ATRI_ELEMENTWISE) return elementwise_before(node, *operand);
        return atri_is_loose_sum(node) ? sum_before(node, *operand) : NULL;
    }
    return NULL;
}
