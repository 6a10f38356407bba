/* Taking the strides out of a 1x1 convolution and its gradients. */
#include "codegen/contraction/compact.h"

#include "ir/build/convolve.h"

atri_compact atri_find_compact(atr_value node) {
    if (node->op != ATRI_CONVOLUTION) return (atri_compact){0};
    atri_convolution conv = node->attrs->convolution;
    atr_value lhs = atri_operand(node, 0);
    atr_dims zeros = atri_dims_fill(atri_rank(node), 0);
    atri_slice slice = {zeros, lhs->shape->dims, atri_dims_fill(zeros.count, 1)};
    atri_compact compact = {.spread = {zeros, zeros, zeros}};
    for (int i = 0; i < conv.window.count; i++) {
        atri_window_axis *w = &conv.window.at[i];
        int64_t from = conv.labels.lhs.spatial[i], to = conv.labels.out.spatial[i], outputs = atri_dim(node, to);
        if (w->lhs_dilation == 1 && (w->size == 1 || outputs == 1) && w->low <= 0) {
            slice.strides.at[from] = w->size == 1 ? w->stride : w->rhs_dilation; /* the latter in a filter gradient */
            slice.starts.at[from] = -w->low;
            slice.limits.at[from] = (w->size * outputs - 1) * slice.strides.at[from] + 1 - w->low;
            if (slice.limits.at[from] > atri_dim(lhs, from)) return (atri_compact){0};
        } else if (w->size == 1 && w->stride == 1 && w->low >= 0 && w->high >= 0) {
            compact.spread.low.at[to] = w->low;
            compact.spread.high.at[to] = w->high;
            compact.spread.interior.at[to] = w->lhs_dilation - 1;
        } else {
            return (atri_compact){0};
        }
        *w = (atri_window_axis){w->size, .stride = 1, .lhs_dilation = 1, .rhs_dilation = 1, .reversed = w->reversed};
    }
    atr_value sliced = atr_slice(lhs, slice.starts, slice.limits, slice.strides);
    if (sliced->shape == lhs->shape) sliced = lhs;
    compact.node = atri_convolve(sliced, atri_operand(node, 1), &conv, atri_type(node));
    if (sliced != lhs) compact.copied += sliced->shape->elements;
    if (compact.node->shape != node->shape) compact.copied += compact.node->shape->elements;
    return compact.copied ? compact : (atri_compact){0};
}

atr_value atri_spread(const atri_compact *compact, atr_value result) {
    const atri_pad *pad = &compact->spread;
    atr_value padded =
        atr_pad(result, atr_scalar(result->graph, atri_type(result), 0), pad->low, pad->high, pad->interior);
    return padded->shape == result->shape ? result : padded;
}
