/* A transposed convolution whose windows do not overlap. Each output meets just one input and one tap:
 *
 *     y[n, i * taps + r, out] = sum over in of x[n, i, in] * w[taps - 1 - r, in, out]
 *
 * So the taps are more out features, which then move into space. This is the input gradient of a layer that cuts an
 * image into patches, or whose kernel covers a whole axis. */
#include "codegen/contraction/contraction.h"
#include "codegen/contraction/recast.h"
#include "ir/build/convolve.h"

/* The spatial axes on which that holds. */
static atr_dims tiled_axes(atr_value node) {
    const atri_convolution *conv = &node->attrs->convolution;
    atr_dims axes = {0};
    for (int i = 0; i < conv->window.count; i++) {
        const atri_window_axis *w = &conv->window.at[i];
        bool abuts = w->lhs_dilation == w->size || atri_dim(atri_operand(node, 0), conv->labels.lhs.spatial[i]) == 1;
        if (abuts && w->size > 1 && w->stride == 1 && w->rhs_dilation == 1) atri_dims_push(&axes, i);
    }
    return axes;
}

/* The product with its taps split off its features, and the order that puts each after its spatial axis. */
typedef struct shuffle {
    atr_dims dims, order;
} shuffle;

static shuffle shuffle_of(atr_value original, atr_value product) {
    const atri_convolution *conv = &original->attrs->convolution;
    atr_dims tiled = tiled_axes(original);
    int64_t feature = conv->labels.out.feature;
    shuffle s = {0};
    for (int axis = 0; axis < atri_rank(product); axis++) {
        atri_dims_push(&s.order, axis + tiled.count * (int64_t)(axis >= feature));
        for (int k = 0; k < tiled.count; k++) {
            if (axis == feature) atri_dims_push(&s.dims, conv->window.at[tiled.at[k]].size);
            if (axis == conv->labels.out.spatial[tiled.at[k]]) atri_dims_push(&s.order, feature + k);
        }
        atri_dims_push(&s.dims, atri_dim(axis == feature ? original : product, axis));
    }
    return s;
}

/* A padding other than that of the formula crops the result, or adds zeros to it. */
static atr_value move_into_space(atr_value original, atr_value product) {
    const atri_convolution *conv = &original->attrs->convolution;
    atr_dims tiled = tiled_axes(original), dims = original->shape->dims, low = atri_dims_fill(dims.count, 0),
             high = low;
    ATRI_EACH (i, tiled) {
        const atri_window_axis *w = &conv->window.at[*i];
        int64_t axis = conv->labels.out.spatial[*i];
        dims.at[axis] = atri_dim(product, axis) * w->size;
        low.at[axis] = w->low - (w->size - 1);
        high.at[axis] = w->high - (w->size - 1);
    }
    shuffle s = shuffle_of(original, product);
    atr_value y = atri_view(atri_reorder(product, s.dims, s.order), dims);
    if (atri_dims_all(&low, 0) && atri_dims_all(&high, 0)) return y;
    return atr_pad(y, atr_scalar(y->graph, atri_type(y), 0), low, high, ATR_NO_DIMS);
}

/* Makes w [spatial..., in, taps and out], with `in` last instead if it is so stored, and changes `conv` to match. */
static atr_value taps_into_features(atr_value w, const atr_dims *tiled, atri_convolution *conv) {
    atri_layout stored = conv->labels.rhs;
    int rank = (int)conv->window.count;
    atr_dims order = {0}, dims = {0}, columns = {0}, mirrored = {0};
    for (int i = 0; i < rank; i++) {
        bool is_tiled = atri_dims_has(tiled, i);
        atri_dims_push(is_tiled ? &columns : &order, stored.spatial[i]);
        if (is_tiled && !conv->window.at[i].reversed) atri_dims_push(&mirrored, stored.spatial[i]);
        if (is_tiled) conv->window.at[i] = (atri_window_axis){1, .stride = 1, .lhs_dilation = 1, .rhs_dilation = 1};
        atri_dims_push(&dims, conv->window.at[i].size);
        conv->labels.rhs.spatial[i] = i;
    }
    atri_dims_push(&columns, stored.batch);
    bool is_in_last = stored.feature == rank + 1;
    conv->labels.rhs.feature = rank + is_in_last;
    conv->labels.rhs.batch = rank + !is_in_last;
    atr_dims last_two[] = {ATR_DIMS(stored.feature), columns};
    for (int i = 0; i < 2; i++) {
        order = atri_dims_join(order, last_two[i ^ is_in_last]);
        atri_dims_push(&dims, atri_dims_across(&w->shape->dims, &last_two[i ^ is_in_last]));
    }
    return atri_view(atri_reorder(atri_mirrored(w, mirrored), w->shape->dims, order), dims);
}

atri_recast atri_depth_to_space(atr_value convolution) {
    enum {
        CROPPING = 8
    }; /* copies that take as long, since a crop cuts through the taps and so gathers each element */
    atri_convolution conv = convolution->attrs->convolution;
    atr_dims tiled = tiled_axes(convolution);
    if (!tiled.count || conv.feature_groups * conv.batch_groups > 1) return (atri_recast){0};
    if (atri_rank(convolution) + tiled.count > ATR_MAX_RANK) return (atri_recast){0};
    atr_value stored = atri_operand(convolution, 1), w = taps_into_features(stored, &tiled, &conv);
    atri_recast recast = {atri_convolve(atri_operand(convolution, 0), w, &conv, atri_type(convolution)), 0,
                          move_into_space};
    shuffle s = shuffle_of(convolution, recast.node);
    if (w->varies && atri_before_reshapes(w) != atri_before_reshapes(stored)) recast.copied += w->shape->elements;
    int64_t copies =
        move_into_space(convolution, recast.node)->op == ATRI_PAD ? CROPPING : !atri_keeps_order(&s.dims, &s.order);
    recast.copied += copies * convolution->shape->elements;
    return recast;
}
