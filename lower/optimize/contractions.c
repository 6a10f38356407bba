/* A convolution or a dot reads its operands through any strides, so it takes over the data movement before it. */
#include "ir/build/convolve.h"
#include "lower/optimize/permute.h"
#include "lower/optimize/rules.h"
#include "support/integer.h"

/* ---- Convolutions. Each helper returns the operand that is left, having changed `conv` to make up for it. ---- */

static int spatial_place(const atri_layout *layout, const atri_convolution *conv, int64_t axis) {
    for (int i = 0; i < conv->window.count; i++)
        if (layout->spatial[i] == axis) return i;
    return -1;
}

static atr_value fold_reverse(atr_value rhs, atri_convolution *conv) {
    if (rhs->op != ATRI_REVERSE) return rhs;
    atr_dims rest = {0};
    ATRI_EACH (axis, rhs->attrs->axes) {
        int place = spatial_place(&conv->labels.rhs, conv, *axis);
        if (place < 0)
            atri_dims_push(&rest, *axis);
        else
            conv->window.at[place].reversed ^= 1;
    }
    return atri_mirrored(atri_operand(rhs, 0), rest);
}

/* A 1x1 filter may come as a transposed matrix, which is then reshaped. */
static atr_value with_transpose_last(atr_value x) {
    if (x->op != ATRI_RESHAPE || atri_operand(x, 0)->op != ATRI_TRANSPOSE) return x;
    atr_value transpose = atri_operand(x, 0);
    atr_dims stored = atri_dims_inverse(&transpose->attrs->axes), order;
    if (!atri_order_past_units(&transpose->shape->dims, &stored, &x->shape->dims, &order)) return x;
    return atr_transpose(atr_reshape(atri_operand(transpose, 0), atri_dims_pick(&x->shape->dims, &order)),
                         atri_dims_inverse(&order));
}

static atr_value fold_transpose(atr_value x, atri_layout *layout, const atri_convolution *conv) {
    x = with_transpose_last(x);
    if (x->op != ATRI_TRANSPOSE) return x;
    *layout = atri_relabel(*layout, conv->labels.spatial_count, &x->attrs->axes);
    return atri_operand(x, 0);
}

static bool pads_space_with_zeros(atr_value x, const atri_layout *layout) {
    if (x->op != ATRI_PAD || !atri_is_splat(atri_operand(x, 1), 0)) return false;
    return atri_dim(x, layout->batch) == atri_dim(atri_operand(x, 0), layout->batch) &&
           atri_dim(x, layout->feature) == atri_dim(atri_operand(x, 0), layout->feature);
}

static atr_value fold_lhs_pad(atr_value lhs, atri_convolution *conv) {
    if (!pads_space_with_zeros(lhs, &conv->labels.lhs)) return lhs;
    const atri_pad *pad = &lhs->attrs->pad;
    for (int i = 0; i < conv->window.count; i++) {
        atri_window_axis *window = &conv->window.at[i];
        int64_t axis = conv->labels.lhs.spatial[i];
        window->low += pad->low.at[axis] * window->lhs_dilation;
        window->high += pad->high.at[axis] * window->lhs_dilation;
        if (atri_dim(atri_operand(lhs, 0), axis) > 1) window->lhs_dilation *= pad->interior.at[axis] + 1;
    }
    return atri_operand(lhs, 0);
}

/* Taps of zero at the window's ends only move it, as negative padding does. */
static atr_value fold_rhs_pad(atr_value rhs, atri_convolution *conv) {
    if (!pads_space_with_zeros(rhs, &conv->labels.rhs)) return rhs;
    const atri_pad *pad = &rhs->attrs->pad;
    for (int i = 0; i < conv->window.count; i++) {
        atri_window_axis *window = &conv->window.at[i];
        int64_t axis = conv->labels.rhs.spatial[i];
        window->low -= (window->reversed ? pad->high : pad->low).at[axis] * window->rhs_dilation;
        window->high -= (window->reversed ? pad->low : pad->high).at[axis] * window->rhs_dilation;
        window->size = atri_dim(atri_operand(rhs, 0), axis);
        if (window->size > 1) window->rhs_dilation *= pad->interior.at[axis] + 1;
    }
    return atri_operand(rhs, 0);
}

/* A window that is larger than the image may have taps at its ends that meet only padding. */
static atr_value drop_idle_taps(atr_value node, atr_value lhs, atr_value rhs, atri_convolution *conv) {
    atri_slice slice = {atri_dims_fill(atri_rank(rhs), 0), rhs->shape->dims, atri_dims_fill(atri_rank(rhs), 1)};
    bool drops = false;
    for (int i = 0; i < conv->window.count; i++) {
        atri_window_axis *w = &conv->window.at[i];
        int64_t last_input = (atri_dim(lhs, conv->labels.lhs.spatial[i]) - 1) * w->lhs_dilation;
        int64_t last_start = (atri_dim(node, conv->labels.out.spatial[i]) - 1) * w->stride;
        int64_t before = max64(w->low - last_start + w->rhs_dilation - 1, 0) / w->rhs_dilation;
        int64_t after = max64(w->size - 1 - floor_div(w->low + last_input, w->rhs_dilation), 0);
        if (before + after == 0 || before + after >= w->size) continue;
        slice.starts.at[conv->labels.rhs.spatial[i]] += w->reversed ? after : before;
        slice.limits.at[conv->labels.rhs.spatial[i]] -= w->reversed ? before : after;
        w->size -= before + after;
        w->low -= before * w->rhs_dilation;
        w->high -= after * w->rhs_dilation;
        drops = true;
    }
    return drops ? atr_slice(rhs, slice.starts, slice.limits, slice.strides) : rhs;
}

static atr_value simplify_convolution(atr_value node, bool layouts_chosen) {
    atri_convolution conv = node->attrs->convolution;
    atr_value lhs = fold_lhs_pad(atri_operand(node, 0), &conv);
    atr_value rhs = fold_rhs_pad(fold_reverse(atri_operand(node, 1), &conv), &conv);
    rhs = drop_idle_taps(node, lhs, rhs, &conv);
    if (!layouts_chosen) {
        lhs = fold_transpose(lhs, &conv.labels.lhs, &conv);
        rhs = fold_transpose(rhs, &conv.labels.rhs, &conv);
    }
    if (lhs == atri_operand(node, 0) && rhs == atri_operand(node, 1)) return NULL;
    return atri_convolve(lhs, rhs, &conv, atri_type(node));
}

/* ---- Dots ---- */

/* The result has an operand's free axes in their order, so the transpose must keep that. */
static atr_value fold_dot_transpose(atr_value x, atr_dims *batch, atr_dims *contracting) {
    if (x->op != ATRI_TRANSPOSE) return x;
    const atr_dims *order = &x->attrs->axes;
    atr_dims free_axes = atri_dims_neither(batch, contracting, order->count);
    for (int i = 1; i < free_axes.count; i++)
        if (order->at[free_axes.at[i]] < order->at[free_axes.at[i - 1]]) return x;
    *batch = atri_dims_pick(order, batch);
    *contracting = atri_dims_pick(order, contracting);
    return atri_operand(x, 0);
}

/* Zeros around the contracted axes of x need no partners, so `other` is sliced instead. */
static void fold_dot_pad(atr_value *x, const atr_dims *contracting, atr_value *other, const atr_dims *partners) {
    if ((*x)->op != ATRI_PAD || !atri_is_splat(atri_operand(*x, 1), 0)) return;
    atr_value inner = atri_operand(*x, 0);
    const atri_pad *pad = &(*x)->attrs->pad;
    int rank = atri_rank(*other);
    atri_slice slice = {atri_dims_fill(rank, 0), (*other)->shape->dims, atri_dims_fill(rank, 1)};
    for (int axis = 0; axis < atri_rank(inner); axis++) {
        if (atri_dim(inner, axis) == atri_dim(*x, axis)) continue;
        int place = atri_dims_find(contracting, axis);
        if (place < 0) return;
        slice.starts.at[partners->at[place]] = pad->low.at[axis];
        slice.limits.at[partners->at[place]] -= pad->high.at[axis];
        slice.strides.at[partners->at[place]] = pad->interior.at[axis] + 1;
    }
    *x = inner;
    *other = atr_slice(*other, slice.starts, slice.limits, slice.strides);
}

static atr_value simplify_dot(atr_value node) {
    atri_dot dot = node->attrs->dot;
    atr_value lhs = atri_operand(node, 0), rhs = atri_operand(node, 1);
    fold_dot_pad(&lhs, &dot.lhs_contracting, &rhs, &dot.rhs_contracting);
    fold_dot_pad(&rhs, &dot.rhs_contracting, &lhs, &dot.lhs_contracting);
    if (lhs == atri_operand(node, 0)) {
        lhs = fold_dot_transpose(lhs, &dot.lhs_batch, &dot.lhs_contracting);
        rhs = fold_dot_transpose(rhs, &dot.rhs_batch, &dot.rhs_contracting);
    }
    if (lhs == atri_operand(node, 0) && rhs == atri_operand(node, 1)) return NULL;
    return atri_reshaped_op(node, (atr_value[]){lhs, rhs}, ATRI_ATTRS(.dot = dot), node->shape->dims);
}

atr_value atri_simplify_contractions(atr_value node, atri_simplifier *simplifier) {
    if (node->op == ATRI_CONVOLUTION) return simplify_convolution(node, simplifier->layouts_chosen);
    return node->op == ATRI_DOT ? simplify_dot(node) : NULL;
}
