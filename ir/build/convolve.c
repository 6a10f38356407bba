/* Building blocks for the passes that make convolutions. */
#include "ir/build/convolve.h"

#include "support/integer.h"

atr_value atri_convolve(atr_value lhs, atr_value rhs, const atri_convolution *convolution, atr_type type) {
    atri_spec spec = {ATRI_CONVOLUTION, ATR_VALUES(lhs, rhs), .attrs = ATRI_ATTRS(.convolution = *convolution)};
    atr_value result = atri_make(lhs->graph, spec);
    if (atri_type(result) == type) return result;
    spec.shape = atri_array(lhs->graph, type, result->shape->dims);
    return atri_make(lhs->graph, spec);
}

atr_value atri_move_groups(atr_value x, int64_t groups, int64_t from, int64_t to) {
    if (groups == 1) return x;
    atr_dims split = {0}, order = {0}, merged = x->shape->dims;
    merged.at[from] /= groups;
    for (int axis = 0; axis < atri_rank(x); axis++) {
        if (axis == from) atri_dims_push(&split, groups);
        atri_dims_push(&split, merged.at[axis]);
        if (axis == to) atri_dims_push(&order, from);
        atri_dims_push(&order, axis + (axis >= from));
    }
    merged.at[to] *= groups;
    return atr_reshape(atr_transpose(atr_reshape(x, split), order), merged);
}

int64_t atri_window_block(const atri_window_axis *axis) {
    bool is_plain = axis->stride == 1 && axis->rhs_dilation == 1 && axis->low >= 0 && axis->high >= 0;
    return is_plain ? gcd64(axis->size, axis->lhs_dilation) : 1;
}

atri_window_axis atri_window_of_blocks(const atri_window_axis *axis, int64_t block) {
    int64_t size = axis->size / block;
    return (atri_window_axis){size, 1, size - 1, size - 1, axis->lhs_dilation / block, 1, axis->reversed};
}

atri_layout atri_relabel(atri_layout layout, int64_t spatial_count, const atr_dims *numbers) {
    layout.batch = numbers->at[layout.batch];
    layout.feature = numbers->at[layout.feature];
    for (int i = 0; i < spatial_count; i++) layout.spatial[i] = numbers->at[layout.spatial[i]];
    return layout;
}
