/* Taking the strides out of a 1x1 convolution and its gradients. */
#include "codegen/contraction/recast.h"
#include "ir/build/convolve.h"

static bool is_sliced(const atri_window_axis *w, int64_t outputs) {
    return w->lhs_dilation == 1 && (w->size == 1 || outputs == 1) && w->low <= 0;
}

static atr_value spread(atr_value original, atr_value product) {
    if (product->shape == original->shape) return product;
    const atri_convolution *conv = &original->attrs->convolution;
    atr_dims low = atri_dims_fill(atri_rank(original), 0), high = low, interior = low;
    for (int i = 0; i < conv->window.count; i++) {
        const atri_window_axis *w = &conv->window.at[i];
        int64_t axis = conv->labels.out.spatial[i];
        if (is_sliced(w, atri_dim(original, axis))) continue;
        low.at[axis] = w->low;
        high.at[axis] = w->high;
        interior.at[axis] = w->lhs_dilation - 1;
    }
    return atr_pad(product, atr_scalar(product->graph, atri_type(product), 0), low, high, interior);
}

atri_recast atri_compact(atr_value convolution) {
    atri_convolution conv = convolution->attrs->convolution;
    atr_value lhs = atri_operand(convolution, 0);
    atri_slice slice = {atri_dims_fill(atri_rank(lhs), 0), lhs->shape->dims, atri_dims_fill(atri_rank(lhs), 1)};
    for (int i = 0; i < conv.window.count; i++) {
        atri_window_axis *w = &conv.window.at[i];
        int64_t from = conv.labels.lhs.spatial[i], outputs = atri_dim(convolution, conv.labels.out.spatial[i]);
        if (is_sliced(w, outputs)) {
            slice.strides.at[from] = w->size == 1 ? w->stride : w->rhs_dilation; /* the latter in a filter gradient */
            slice.starts.at[from] = -w->low;
            slice.limits.at[from] = (w->size * outputs - 1) * slice.strides.at[from] + 1 - w->low;
            if (slice.limits.at[from] > atri_dim(lhs, from)) return (atri_recast){0};
        } else if (w->size > 1 || w->stride > 1 || w->low < 0 || w->high < 0) {
            return (atri_recast){0};
        }
        *w = (atri_window_axis){w->size, .stride = 1, .lhs_dilation = 1, .rhs_dilation = 1, .reversed = w->reversed};
    }
    atr_value sliced = atr_slice(lhs, slice.starts, slice.limits, slice.strides);
    if (sliced->shape == lhs->shape) sliced = lhs;
    atri_recast recast = {atri_convolve(sliced, atri_operand(convolution, 1), &conv, atri_type(convolution)), 0,
                          spread};
    if (sliced != lhs) recast.copied += sliced->shape->elements;
    /* The zeros are not counted. In a network they fuse into the sum with the other branch's gradient. */
    if (recast.node->shape != convolution->shape) recast.copied += recast.node->shape->elements;
    return recast.copied ? recast : (atri_recast){0};
}
