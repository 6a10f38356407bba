/* A convolution as a dot that reads the filter, or writes it, just as it is stored. With p(q, t) the input that output
 * q meets at tap t:
 *
 *     unfold:  y[n, q, out] = sum over t and in of patches[n, q, t, in] * w[t, in, out],  patches = x[n, p(q, t), in]
 *     fold:    y[n, q, out] = sum over t of products[n, p(q, t), t, out],  products = sum over in of x * w
 *
 * These are also known as im2col and col2im. A fold multiplies no holes, so it suits a strided input gradient. */
#include "codegen/contraction/form.h"
#include "codegen/contraction/recast.h"
#include "support/integer.h"

/* An operand or the result, with its spatial axes taken as one. The numbers are places among the three. */
typedef struct flat {
    atr_dims dims;
    int64_t batch, pixels, feature;
} flat;

typedef struct flats {
    flat lhs, rhs, out;
} flats;

/* It has no dims unless the spatial axes follow each other in order. */
static flat flatten(atr_value x, const atri_layout *layout) {
    int64_t first = layout->spatial[0], merged = atri_rank(x) - 3;
    for (int i = 0; i <= merged; i++)
        if (layout->spatial[i] != first + i) return (flat){0};
    flat f = {{3},
              layout->batch - merged * (layout->batch > first),
              first,
              layout->feature - merged * (layout->feature > first)};
    f.dims.at[f.batch] = atri_dim(x, layout->batch);
    f.dims.at[f.feature] = atri_dim(x, layout->feature);
    f.dims.at[f.pixels] = x->shape->elements / f.dims.at[f.batch] / f.dims.at[f.feature];
    return f;
}

static flats flatten_all(atr_value node) {
    const atri_labels *labels = &node->attrs->convolution.labels;
    return (flats){flatten(atri_operand(node, 0), &labels->lhs), flatten(atri_operand(node, 1), &labels->rhs),
                   flatten(node, &labels->out)};
}

static int64_t pixels_of(const flat *f) { return f->dims.at[f->pixels]; }

/* A fixed filter is packed only once, so there is nothing to save. One tap or one output is atri_compact's case. */
static bool can_recast(atr_value node) {
    const atri_convolution *conv = &node->attrs->convolution;
    if (conv->feature_groups * conv->batch_groups > 1 || !conv->window.count) return false;
    if (!node->shape->elements || !atri_operand(node, 0)->shape->elements) return false;
    if (!atri_is(atri_type(node), ATRI_FLOAT) || !atri_operand(node, 1)->varies) return false;
    flats f = flatten_all(node);
    return f.lhs.dims.count && f.rhs.dims.count && f.out.dims.count &&
           min64(pixels_of(&f.rhs), pixels_of(&f.out)) > 1 &&
           (double)pixels_of(&f.lhs) * (double)pixels_of(&f.rhs) < INT32_MAX;
}

/* p(q, t), or -1 for padding and holes. */
static int64_t input_at(atr_value node, int64_t output, int64_t tap) {
    const atri_convolution *conv = &node->attrs->convolution;
    int64_t input = 0, stride = 1;
    for (int64_t i = conv->window.count - 1; i >= 0; i--) {
        const atri_window_axis *w = &conv->window.at[i];
        int64_t inputs = atri_dim(atri_operand(node, 0), conv->labels.lhs.spatial[i]);
        int64_t outputs = atri_dim(node, conv->labels.out.spatial[i]);
        int64_t t = w->reversed ? w->size - 1 - tap % w->size : tap % w->size;
        int64_t place = output % outputs * w->stride + t * w->rhs_dilation - w->low;
        if (place < 0 || place % w->lhs_dilation || place / w->lhs_dilation >= inputs) return -1;
        input += place / w->lhs_dilation * stride;
        stride *= inputs;
        output /= outputs;
        tap /= w->size;
    }
    return input;
}

/* Replaces an axis of x, which has three, by outputs and taps. It runs over the inputs, or over inputs and taps. */
static atr_value gather_taps(atr_value node, atr_value x, int64_t axis, bool has_taps) {
    flats f = flatten_all(node);
    int64_t outputs = pixels_of(&f.out), taps = pixels_of(&f.rhs), count = outputs * taps;
    int32_t *table = ATRI_NEW(&x->graph->arena, int32_t, count);
    for (int64_t i = 0; i < count; i++) {
        int64_t input = input_at(node, i / taps, i % taps);
        table[i] = (int32_t)(has_taps && input >= 0 ? input * taps + i % taps : input);
    }
    atr_value indices = atri_constant(x->graph, atri_array(x->graph, ATR_S32, ATR_DIMS(outputs, taps)), table);
    atr_dims sizes = x->shape->dims, places = ATR_DIMS(axis, axis + 1);
    sizes.at[axis] = 1;
    atr_value gathered = atr_gather(x, indices, sizes,
                                    ATR_INDEXING(.window = atri_dims_others(&places, 4), .collapsed = ATR_DIMS(axis),
                                                 .index_map = ATR_DIMS(axis), .index_vector_dim = 2));
    atr_value is_real = atr_compare(indices, ATR_GE, atri_splat(indices, 0));
    return atr_select(atr_broadcast(is_real, gathered->shape->dims, places), gathered, atri_splat(gathered, 0));
}

static atr_value dot_of(atr_value node, atr_value lhs, atr_dims lhs_axes, atr_value rhs, atr_dims rhs_axes,
                        atr_type type) {
    atri_dot dot = {.lhs_contracting = lhs_axes, .rhs_contracting = rhs_axes, node->attrs->convolution.precision};
    atri_spec spec = {ATRI_DOT, ATR_VALUES(lhs, rhs), .attrs = ATRI_ATTRS(.dot = dot)};
    spec.shape = atri_array(node->graph, type, atri_make(node->graph, spec)->shape->dims);
    return atri_make(node->graph, spec);
}

/* The original's value, from a tensor that has its flat axes in this order. */
static atr_value as_result(atr_value original, atr_value y, atr_dims order) {
    atr_value ordered = atri_reorder(y, y->shape->dims, atri_dims_inverse(&order));
    return atri_as_type(atri_view(ordered, original->shape->dims), atri_type(original));
}

/* The places of a tensor's pixels and of another of its axes, in the order of memory. */
static atr_dims with_pixels(const flat *f, int64_t other) {
    return other < f->pixels ? ATR_DIMS(other, f->pixels) : ATR_DIMS(f->pixels, other);
}

static atr_value finish_unfolded(atr_value original, atr_value product) {
    flat out = flatten_all(original).out;
    return as_result(original, product,
                     out.feature ? atri_dims_join(with_pixels(&out, out.batch), ATR_DIMS(out.feature))
                                 : ATR_DIMS(0, 1, 2));
}

/* The patches have a row for each pixel and a column for each weight of an out feature, or in a filter gradient the
 * reverse. So they are no larger than the filter if the pixels are no more than the out features. */
static bool has_few_pixels(const flats *f) {
    int64_t columns = f->out.dims.at[f->out.feature];
    int64_t rows = atri_dims_product(&f->out.dims) / columns, depth = atri_dims_product(&f->rhs.dims) / columns;
    return min64(rows, depth) <= columns && max64(pixels_of(&f->out), pixels_of(&f->rhs)) <= columns;
}

atri_recast atri_unfold(atr_value convolution) {
    if (!can_recast(convolution)) return (atri_recast){0};
    ATRI_EACH (axis, convolution->attrs->convolution.window)
        if (axis->lhs_dilation > 1) return (atri_recast){0};
    flats f = flatten_all(convolution);
    if (!has_few_pixels(&f)) return (atri_recast){0};
    atr_value w = atri_view(atri_operand(convolution, 1), f.rhs.dims);

    /* The patches take the order of their free axes from the result, and that of the others from w. */
    atr_value patches =
        gather_taps(convolution, atri_view(atri_operand(convolution, 0), f.lhs.dims), f.lhs.pixels, false);
    int64_t output = f.lhs.pixels, tap = output + 1;
    int64_t batch = f.lhs.batch + (f.lhs.batch > output), feature = f.lhs.feature + (f.lhs.feature > output);
    atr_dims kept = f.out.batch < f.out.pixels ? ATR_DIMS(batch, output) : ATR_DIMS(output, batch);
    atr_dims summed = f.rhs.feature < f.rhs.pixels ? ATR_DIMS(feature, tap) : ATR_DIMS(tap, feature);
    bool is_kept_last = batch == 3;
    patches = atri_in_order(patches, is_kept_last ? atri_dims_join(summed, kept) : atri_dims_join(kept, summed));
    atr_dims axes = is_kept_last ? ATR_DIMS(0, 1) : ATR_DIMS(2, 3), w_axes = with_pixels(&f.rhs, f.rhs.feature);
    atr_type type = atri_type(convolution);
    atr_value product = f.out.feature ? dot_of(convolution, patches, axes, w, w_axes, type)
                                      : dot_of(convolution, w, w_axes, patches, axes, type);
    bool copies_runs = is_kept_last ? f.out.pixels < f.out.batch : feature == 3 && f.rhs.pixels < f.rhs.feature;
    int64_t copied = (2 - copies_runs) * patches->shape->elements + (f.out.feature == 1) * product->shape->elements;
    return (atri_recast){product, copied, finish_unfolded};
}

static atr_value finish_folded(atr_value original, atr_value product) {
    flats f = flatten_all(original);
    bool inputs_first = f.lhs.pixels < f.lhs.batch, taps_first = f.rhs.pixels < f.rhs.batch;
    product = atri_in_order(product, ATR_DIMS(inputs_first, !inputs_first, 3 - taps_first, 2 + taps_first));
    product =
        atri_view(product, ATR_DIMS(atri_dim(product, 0), pixels_of(&f.lhs) * pixels_of(&f.rhs), atri_dim(product, 3)));
    atr_value sums = atri_reduce_with(gather_taps(original, product, 1, true), ATRI_ADD, ATR_DIMS(2));
    return as_result(original, sums, ATR_DIMS(f.out.batch, f.out.pixels, f.out.feature));
}

atri_recast atri_fold(atr_value convolution) {
    if (!can_recast(convolution)) return (atri_recast){0};
    flats f = flatten_all(convolution);
    int64_t pixels = f.lhs.dims.at[f.lhs.batch] * max64(pixels_of(&f.lhs), pixels_of(&f.out));
    if (pixels > f.lhs.dims.at[f.lhs.feature]) return (atri_recast){0};
    atr_value x = atri_view(atri_operand(convolution, 0), f.lhs.dims),
              w = atri_view(atri_operand(convolution, 1), f.rhs.dims);
    atr_type type = atri_sum_type(atri_type(x), atri_type(w), atri_type(convolution));
    atr_value product = dot_of(convolution, x, ATR_DIMS(f.lhs.feature), w, ATR_DIMS(f.rhs.feature), type);
    bool is_transposed = f.rhs.batch < f.rhs.pixels;
    int64_t gathered = convolution->shape->elements * pixels_of(&f.rhs); /* and not stored */
    return (atri_recast){product, is_transposed * product->shape->elements + gathered / 2, finish_folded};
}
