/* The gradients of ops that move data. Each is linear, and its gradient moves the cotangent back. */
#include "lower/autodiff/grad.h"

#include "ir/scalar.h"
#include "support/integer.h"

/* Sums over the axes that the broadcast added or stretched. */
static atr_value unbroadcast(atr_value g, atr_value x, const atr_dims *axes) {
    atr_dims kept = {0};
    for (int i = 0; i < axes->count; i++)
        if (atri_dim(x, i) != 1) atri_dims_push(&kept, axes->at[i]);
    atr_dims summed = atri_dims_others(&kept, atri_rank(g)), sorted = atri_dims_others(&summed, atri_rank(g));
    g = atri_dims_across(&g->shape->dims, &summed) == 1 ? atri_as_dims(g, atri_dims_pick(&g->shape->dims, &sorted))
                                                        : atri_reduce_with(g, ATRI_ADD, summed);
    return atri_as_dims(atri_in_order(g, atri_axes_places(&kept, &sorted)), x->shape->dims);
}

static atr_value unslice(atr_value g, atr_value x, const atri_slice *slice) {
    atr_dims high = x->shape->dims, interior = slice->strides;
    for (int i = 0; i < high.count; i++) {
        interior.at[i]--;
        high.at[i] -= slice->starts.at[i] + atri_dim(g, i) + max64(atri_dim(g, i) - 1, 0) * interior.at[i];
    }
    return atr_pad(g, atr_scalar(g->graph, atri_type(g), 0), slice->starts, high, interior);
}

/* Slices out the elements that the pad kept, and restores as zeros those that negative padding cut. */
static atr_value unpad(atr_value g, atr_value x, const atri_pad *pad) {
    int rank = atri_rank(x);
    atr_dims starts = pad->low, limits = pad->low, strides = pad->interior, before = pad->low, after = pad->high;
    for (int i = 0; i < rank; i++) {
        int64_t stride = ++strides.at[i];
        before.at[i] = ceil_div(max64(-pad->low.at[i], 0), stride);
        after.at[i] = ceil_div(max64(-pad->high.at[i], 0), stride);
        int64_t kept = atri_dim(x, i) - before.at[i] - after.at[i];
        if (kept <= 0) return atri_splat(x, 0);
        starts.at[i] += before.at[i] * stride;
        limits.at[i] = starts.at[i] + (kept - 1) * stride + 1;
    }
    g = atr_slice(g, starts, limits, strides);
    return g->shape == x->shape ? g : atr_pad(g, atr_scalar(g->graph, atri_type(g), 0), before, after, ATR_NO_DIMS);
}

static atr_value sum_of_padding(atr_value g, atr_value x, const atri_pad *pad) {
    atr_value inside = atri_full(g->graph, ATR_PRED, x->shape->dims, 0);
    atr_value mask = atr_pad(inside, atr_scalar(g->graph, ATR_PRED, 1), pad->low, pad->high, pad->interior);
    return atri_total(atri_masked(mask, g));
}

static void split(const atri_grad_step *s, int64_t axis) {
    atr_dims starts = atri_dims_fill(atri_rank(s->g), 0), limits = s->g->shape->dims;
    for (int i = 0; i < s->inputs.count; i++) {
        limits.at[axis] = starts.at[axis] + atri_dim(atri_operand(s->node, i), axis);
        ATRI_SEND(s, i, atr_slice(s->g, starts, limits, ATR_NO_DIMS));
        starts.at[axis] = limits.at[axis];
    }
}

static atr_values operands_from(atr_value node, int first) {
    return (atr_values){node->operands.count - first, node->operands.at + first};
}

/* Adds in place, so that a loop over the rows of a tensor touches one row of its gradient in each turn. */
static void add_to_slice(atri_slot *slot, atr_value x, atr_values starts, atr_value g) {
    if (slot->cotangent) g = atr_add(atr_dynamic_slice(slot->cotangent, starts, g->shape->dims), g);
    slot->cotangent = atr_dynamic_update_slice(slot->cotangent ? slot->cotangent : atri_splat(x, 0), g, starts);
}

atr_value atri_clamp_indices(atr_value indices, const atri_indexing *indexing, const atr_dims *dims) {
    atr_type type = atri_type(indices);
    const atr_dims *map = &indexing->index_map;
    uint64_t bounds[ATR_MAX_RANK]; /* holds elements of any width */
    for (int i = 0; i < map->count; i++)
        atri_write_double(type, (char *)bounds + (size_t)i * atr_type_size(type),
                          (double)(dims->at[map->at[i]] - indexing->slice_sizes.at[map->at[i]]));
    bool vectors = indexing->index_vector_dim < atri_rank(indices);
    atr_value high = atr_constant(indices->graph, type, vectors ? ATR_DIMS(map->count) : ATR_NO_DIMS, bounds);
    high = atr_broadcast(high, indices->shape->dims, vectors ? ATR_DIMS(indexing->index_vector_dim) : ATR_NO_DIMS);
    return atr_clamp(atri_splat(indices, 0), indices, high);
}

atr_value atri_scatter_with(const atri_function *body, atr_value x, atr_value indices, atr_value updates,
                            const atri_indexing *indexing) {
    return atri_make(x->graph, (atri_spec){ATRI_SCATTER, ATR_VALUES(x, indices, updates), ATRI_BODIES(body),
                                           ATRI_ATTRS(.indexing = *indexing)});
}

/* A gather clamps an index that is out of range, where a scatter would drop it. */
static atr_value ungather(atr_value g, atr_value x, atr_value indices, const atri_indexing *indexing) {
    return atri_scatter_with(atri_binary_body(g->graph, ATRI_ADD, atri_type(g)), atri_splat(x, 0),
                             atri_clamp_indices(indices, indexing, &x->shape->dims), g, indexing);
}

void atri_grad_movement(const atri_grad_step *s) {
    atr_value y = s->node, x = atri_operand(y, 0), g = s->g;
    const atri_attrs *attrs = y->attrs;
    switch ((atri_movement_op)y->op) {
    case ATRI_BROADCAST: ATRI_SEND(s, 0, unbroadcast(g, x, &attrs->axes)); break;
    case ATRI_RESHAPE: ATRI_SEND(s, 0, atri_as_dims(g, x->shape->dims)); break;
    case ATRI_TRANSPOSE: ATRI_SEND(s, 0, atr_transpose(g, atri_dims_inverse(&attrs->axes))); break;
    case ATRI_REVERSE: ATRI_SEND(s, 0, atr_reverse(g, attrs->axes)); break;
    case ATRI_SLICE: ATRI_SEND(s, 0, unslice(g, x, &attrs->slice)); break;
    case ATRI_PAD:
        ATRI_SEND(s, 0, unpad(g, x, &attrs->pad));
        ATRI_SEND(s, 1, sum_of_padding(g, x, &attrs->pad));
        break;
    case ATRI_CONCATENATE: split(s, attrs->axes.at[0]); break;
    case ATRI_DYNAMIC_SLICE:
        if (s->inputs.at[0]->active) add_to_slice(s->inputs.at[0], x, operands_from(y, 1), g);
        break;
    case ATRI_DYNAMIC_UPDATE:
        ATRI_SEND(s, 0, atr_dynamic_update_slice(g, atri_splat(atri_operand(y, 1), 0), operands_from(y, 2)));
        ATRI_SEND(s, 1, atr_dynamic_slice(g, operands_from(y, 2), atri_operand(y, 1)->shape->dims));
        break;
    case ATRI_GATHER: ATRI_SEND(s, 0, ungather(g, x, atri_operand(y, 1), &attrs->indexing)); break;
    }
}
