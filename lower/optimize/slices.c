/* Slices, pads and concatenations. A slice moves towards the data, and a pad only ever adds elements. */
#include "ir/scalar.h"
#include "lower/optimize/rules.h"
#include "support/integer.h"

#include <math.h>

/* The slice of x that takes `dims` elements. */
static atr_value take(atr_value x, atr_dims starts, const atr_dims *dims, atr_dims strides) {
    atr_dims limits = starts;
    for (int i = 0; i < starts.count; i++) {
        if (dims->at[i] <= 1) strides.at[i] = 1;
        limits.at[i] += (dims->at[i] - 1) * strides.at[i] + 1;
    }
    return atr_slice(x, starts, limits, strides);
}

static atr_value slice_slice(atr_value inner, atri_slice slice, const atr_dims *dims) {
    const atri_slice *first = &inner->attrs->slice;
    for (int i = 0; i < dims->count; i++) {
        slice.starts.at[i] = first->starts.at[i] + slice.starts.at[i] * first->strides.at[i];
        slice.strides.at[i] = dims->at[i] > 1 ? slice.strides.at[i] * first->strides.at[i] : 1;
    }
    return take(atri_operand(inner, 0), slice.starts, dims, slice.strides);
}

static atr_value slice_broadcast(atr_value broadcast, const atri_slice *slice, const atr_dims *dims) {
    const atr_dims *axes = &broadcast->attrs->axes;
    atr_dims sizes = atri_dims_pick(dims, axes);
    atr_value part = take(atri_operand(broadcast, 0), atri_dims_pick(&slice->starts, axes), &sizes,
                          atri_dims_pick(&slice->strides, axes));
    return atr_broadcast(part, *dims, *axes);
}

/* A slice goes through one concatenation or pad. If it followed a chain of them, many slices would take square time. */
static bool is_patchwork(atr_value x) {
    if (x->op == ATRI_SLICE) x = atri_operand(x, 0);
    return x->op == ATRI_CONCATENATE || x->op == ATRI_PAD;
}

/* When the slice lies within one part. */
static atr_value slice_concatenate(atr_value whole, atri_slice slice, const atr_dims *dims) {
    int64_t axis = whole->attrs->axes.at[0], length = (dims->at[axis] - 1) * slice.strides.at[axis] + 1;
    const atr_value *part = whole->operands.at;
    for (; slice.starts.at[axis] >= atri_dim(*part, axis); part++) slice.starts.at[axis] -= atri_dim(*part, axis);
    if (slice.starts.at[axis] + length > atri_dim(*part, axis) || is_patchwork(*part)) return NULL;
    return take(*part, slice.starts, dims, slice.strides);
}

/* A slice without strides is a negative pad, and the two add up. */
static atr_value slice_pad(atr_value padded, const atri_slice *slice) {
    atri_pad pad = padded->attrs->pad;
    if (!atri_dims_all(&slice->strides, 1) || !atri_dims_all(&pad.interior, 0) || is_patchwork(atri_operand(padded, 0)))
        return NULL;
    for (int i = 0; i < atri_rank(padded); i++) {
        pad.low.at[i] -= slice->starts.at[i];
        pad.high.at[i] -= atri_dim(padded, i) - slice->limits.at[i];
    }
    return atr_pad(atri_operand(padded, 0), atri_operand(padded, 1), pad.low, pad.high, pad.interior);
}

static atr_value simplify_slice(atr_value node) {
    atr_value x = atri_operand(node, 0);
    const atri_slice *slice = &node->attrs->slice;
    if (x->shape == node->shape) return x;
    switch (x->op) {
    case ATRI_SLICE: return slice_slice(x, *slice, &node->shape->dims);
    case ATRI_BROADCAST: return slice_broadcast(x, slice, &node->shape->dims);
    case ATRI_CONCATENATE: return slice_concatenate(x, *slice, &node->shape->dims);
    case ATRI_PAD: return slice_pad(x, slice);
    default: return NULL;
    }
}

/* Negative padding becomes a slice of the operand. */
static atr_value crop_first(atr_value node) {
    atr_value x = atri_operand(node, 0), fill = atri_operand(node, 1);
    atri_pad pad = node->attrs->pad;
    atr_dims starts = atri_dims_fill(atri_rank(x), 0), limits = x->shape->dims;
    for (int i = 0; i < atri_rank(x); i++) {
        int64_t step = pad.interior.at[i] + 1;
        int64_t front = ceil_div(max64(-pad.low.at[i], 0), step), back = ceil_div(max64(-pad.high.at[i], 0), step);
        if (front + back >= limits.at[i]) return atr_broadcast(fill, node->shape->dims, ATR_NO_DIMS);
        starts.at[i] = front;
        limits.at[i] -= back;
        pad.low.at[i] += front * step;
        pad.high.at[i] += back * step;
    }
    if (atri_dims_equal(&pad.low, &node->attrs->pad.low) && atri_dims_equal(&pad.high, &node->attrs->pad.high))
        return NULL;
    return atr_pad(atr_slice(x, starts, limits, ATR_NO_DIMS), fill, pad.low, pad.high, pad.interior);
}

static atr_value simplify_pad(atr_value node) {
    atr_value x = atri_operand(node, 0), fill = atri_operand(node, 1), cropped = crop_first(node);
    atri_pad pad = node->attrs->pad;
    if (cropped) return cropped;
    if (x->shape == node->shape) return x;
    if (x->op == ATRI_BROADCAST && atri_operand(x, 0) == fill)
        return atr_broadcast(fill, node->shape->dims, ATR_NO_DIMS);
    if (x->op != ATRI_PAD || atri_operand(x, 1) != fill || !atri_dims_all(&pad.interior, 0)) return NULL;
    for (int i = 0; i < atri_rank(x); i++) {
        pad.low.at[i] += x->attrs->pad.low.at[i];
        pad.high.at[i] += x->attrs->pad.high.at[i];
    }
    return atr_pad(atri_operand(x, 0), fill, pad.low, pad.high, x->attrs->pad.interior);
}

/* Starts are clamped, so an axis that is taken whole needs no constant. */
static atr_value simplify_dynamic_slice(atr_value node) {
    atr_value x = atri_operand(node, 0);
    atr_dims starts = {0};
    for (int i = 0; i < atri_rank(x); i++) {
        atr_value start = atri_operand(node, 1 + i);
        int64_t last = atri_dim(x, i) - atri_dim(node, i);
        if (last && start->op != ATRI_CONSTANT) return NULL;
        double wanted = last ? atri_read_double(atri_type(start), start->attrs->literal) : 0;
        atri_dims_push(&starts, (int64_t)fmin(fmax(wanted, 0), (double)last));
    }
    return take(x, starts, &node->shape->dims, atri_dims_fill(starts.count, 1));
}

atr_value atri_simplify_slices(atr_value node, atri_simplifier *simplifier) {
    (void)simplifier;
    switch (node->op) {
    case ATRI_SLICE: return simplify_slice(node);
    case ATRI_PAD: return simplify_pad(node);
    case ATRI_CONCATENATE: return node->operands.count == 1 ? atri_operand(node, 0) : NULL;
    case ATRI_DYNAMIC_SLICE: return simplify_dynamic_slice(node);
    case ATRI_DYNAMIC_UPDATE: return atri_operand(node, 1)->shape == node->shape ? atri_operand(node, 1) : NULL;
    default: return NULL;
    }
}
