/* A transposed convolution with some of its taps as out features, which then move into space. Where its windows just
 * abut, each output meets one input and one tap:
 *
 *     y[n, i * taps + r, out] = sum over in of x[n, i, in] * w[taps - 1 - r, in, out]
 *
 * In general r runs over a *block*, a factor of both the taps and the stride, and a window that is that many times
 * shorter remains. This fills the lanes of a thin layer: the input gradient of a patch embedding, or an inverse STFT.
 */
#include "codegen/contraction/contraction.h"
#include "codegen/contraction/recast.h"
#include "ir/build/convolve.h"

/* A lone input has no holes, so any dilation describes it. That of the window's size makes the largest block. */
static atri_window window_of(atr_value node) {
    const atri_convolution *conv = &node->attrs->convolution;
    atri_window window = conv->window;
    for (int i = 0; i < window.count; i++)
        if (atri_dim(atri_operand(node, 0), conv->labels.lhs.spatial[i]) == 1)
            window.at[i].lhs_dilation = window.at[i].size;
    return window;
}

/* For each spatial axis. */
static atr_dims blocks_of(atr_value node) {
    atri_window window = window_of(node);
    atr_dims blocks = {0};
    ATRI_EACH (axis, window) atri_dims_push(&blocks, atri_window_block(axis));
    return blocks;
}

/* The product has every output that meets an input. The original may have fewer, or more that are zero. */
static atri_pad margins_of(atr_value node) {
    const atri_convolution *conv = &node->attrs->convolution;
    atr_dims blocks = blocks_of(node), none = atri_dims_fill(atri_rank(node), 0);
    atri_pad margins = {none, none, none};
    for (int i = 0; i < blocks.count; i++) {
        if (blocks.at[i] == 1) continue;
        const atri_window_axis *w = &conv->window.at[i];
        margins.low.at[conv->labels.out.spatial[i]] = atri_idle_outputs(w, w->low);
        margins.high.at[conv->labels.out.spatial[i]] = atri_idle_outputs(w, w->high);
    }
    return margins;
}

static bool is_empty(const atri_pad *pad) { return atri_dims_all(&pad->low, 0) && atri_dims_all(&pad->high, 0); }

/* The product with the blocks split off its features, and the order that puts each after its spatial axis. */
typedef struct shuffle {
    atr_dims dims, order;
} shuffle;

static shuffle shuffle_of(atr_value original, atr_value product) {
    const atri_layout *layout = &original->attrs->convolution.labels.out;
    atr_dims blocks = blocks_of(original);
    shuffle s = {0};
    for (int axis = 0; axis < atri_rank(product); axis++) {
        if (axis == layout->feature) s.dims = atri_dims_join(s.dims, blocks);
        atri_dims_push(&s.order, s.dims.count);
        atri_dims_push(&s.dims, atri_dim(axis == layout->feature ? original : product, axis));
        for (int i = 0; i < blocks.count; i++)
            if (axis == layout->spatial[i]) atri_dims_push(&s.order, layout->feature + i);
    }
    return s;
}

static atr_value move_into_space(atr_value original, atr_value product) {
    atri_pad margins = margins_of(original);
    atr_dims dims = original->shape->dims;
    for (int axis = 0; axis < dims.count; axis++) dims.at[axis] -= margins.low.at[axis] + margins.high.at[axis];
    shuffle s = shuffle_of(original, product);
    atr_value y = atri_view(atri_reorder(product, s.dims, s.order), dims);
    if (is_empty(&margins)) return y;
    return atr_pad(y, atr_scalar(y->graph, atri_type(y), 0), margins.low, margins.high, ATR_NO_DIMS);
}

/* Makes w [spatial..., in, blocks and out], with `in` last instead if it is so stored, and changes `conv` to match. */
static atr_value blocks_into_features(atr_value w, const atr_dims *blocks, atri_convolution *conv) {
    atri_layout *layout = &conv->labels.rhs;
    int rank = blocks->count;
    atr_dims split = {0}, places = {0}; /* w with each block after its axis, and where its own axes went */
    for (int axis = 0; axis < atri_rank(w); axis++) {
        atri_dims_push(&places, split.count);
        atri_dims_push(&split, atri_dim(w, axis));
        for (int i = 0; i < rank; i++) {
            if (axis != layout->spatial[i]) continue;
            split.at[split.count - 1] /= blocks->at[i];
            atri_dims_push(&split, blocks->at[i]);
        }
    }
    atr_dims order = {0}, features = {0}, mirrored = {0};
    for (int i = 0; i < rank; i++) {
        atri_window_axis *a = &conv->window.at[i];
        int64_t place = places.at[layout->spatial[i]];
        atri_dims_push(&order, place);
        atri_dims_push(&features, place + 1);
        layout->spatial[i] = i;
        if (blocks->at[i] == 1) continue;
        if (!a->reversed) atri_dims_push(&mirrored, place + 1);
        *a = atri_window_of_blocks(a, blocks->at[i]);
    }
    atri_dims_push(&features, places.at[layout->batch]);
    bool is_in_last = layout->feature == rank + 1;
    atr_dims last_two[] = {ATR_DIMS(places.at[layout->feature]), features}, dims = atri_dims_pick(&split, &order);
    layout->feature = rank + is_in_last;
    layout->batch = rank + !is_in_last;
    for (int i = 0; i < 2; i++) {
        order = atri_dims_join(order, last_two[i ^ is_in_last]);
        atri_dims_push(&dims, atri_dims_across(&split, &last_two[i ^ is_in_last]));
    }
    return atri_view(atri_reorder(atri_mirrored(atri_view(w, split), mirrored), split, order), dims);
}

atri_recast atri_depth_to_space(atr_value convolution) {
    atri_convolution conv = convolution->attrs->convolution;
    atr_dims blocks = blocks_of(convolution);
    if (atri_dims_all(&blocks, 1) || conv.feature_groups * conv.batch_groups > 1) return (atri_recast){0};
    if (atri_rank(convolution) + blocks.count > ATR_MAX_RANK) return (atri_recast){0};
    atri_window window = window_of(convolution);
    for (int i = 0; i < blocks.count; i++)
        if (blocks.at[i] > 1) conv.window.at[i] = window.at[i];
    atr_value stored = atri_operand(convolution, 1), w = blocks_into_features(stored, &blocks, &conv);
    atri_recast recast = {atri_convolve(atri_operand(convolution, 0), w, &conv, atri_type(convolution)), 0,
                          move_into_space};
    shuffle s = shuffle_of(convolution, recast.node);
    if (w->varies && atri_before_reshapes(w) != atri_before_reshapes(stored)) recast.copied += w->shape->elements;
    atri_pad margins = margins_of(convolution);
    if (!is_empty(&margins))
        recast.cropped = convolution->shape->elements;
    else if (!atri_keeps_order(&s.dims, &s.order))
        recast.copied += convolution->shape->elements;
    return recast;
}
