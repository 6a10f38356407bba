/* From a frontend op's attributes to the convolution that its forward pass is. */
#include "ir/conv.h"

#include "support/integer.h"

atri_conv_shapes atri_conv_shapes_of(atri_op op, atr_values operands, const atri_shape *result) {
    const atri_shape *first = operands.at[0]->shape, *second = operands.at[1]->shape;
    if (op == ATRI_CONV || op == ATRI_DEPTHWISE) return (atri_conv_shapes){.x = first, .w = second, .y = result};
    if (op == ATRI_CONV_INPUT || op == ATRI_DEPTHWISE_INPUT)
        return (atri_conv_shapes){.w = first, .y = second, .x = result};
    return (atri_conv_shapes){.x = first, .y = second, .w = result};
}

/* SAME pads just enough for ceil(n / stride) outputs, and puts the odd element at the high end. */
static void pad_same(atri_window_axis *axis, int64_t n) {
    int64_t dilated = (ceil_div(n, axis->stride) - 1) * axis->stride + 1;
    int64_t total = n ? max64(dilated + (axis->size - 1) * axis->rhs_dilation - n, 0) : 0;
    axis->low = total / 2;
    axis->high = total - axis->low;
}

atri_convolution atri_resolve_conv(const atri_conv *conv, const atr_dims *x, const atr_dims *w) {
    int spatial = x->count - 2;
    bool channels_first = conv->format >= ATRI_NCW;
    atri_convolution forward = {.window.count = spatial,
                                .feature_groups = max64(conv->groups, 1),
                                .batch_groups = 1,
                                .precision = conv->precision};
    atri_layout image = {.batch = 0, .feature = channels_first ? 1 : spatial + 1};
    atri_layout filter = {.feature = spatial, .batch = spatial + 1};
    for (int i = 0; i < spatial; i++) {
        image.spatial[i] = i + 1 + channels_first;
        filter.spatial[i] = i;
        atri_window_axis *axis = &forward.window.at[i];
        *axis = (atri_window_axis){w->at[i], conv->strides.at[i], .lhs_dilation = 1, conv->dilations.at[i]};
        if (conv->padding.kind == ATR_SAME) pad_same(axis, x->at[image.spatial[i]]);
        if (conv->padding.kind == ATR_EXPLICIT) {
            axis->low = conv->padding.low.at[i];
            axis->high = conv->padding.high.at[i];
        }
    }
    forward.labels = (atri_labels){spatial, image, filter, image};
    return forward;
}

atri_convolution atri_forward_convolution(atr_value frontend_node) {
    atri_conv_shapes shapes = atri_conv_shapes_of(frontend_node->op, frontend_node->operands, frontend_node->shape);
    return atri_resolve_conv(&frontend_node->attrs->conv, &shapes.x->dims, &shapes.w->dims);
}
