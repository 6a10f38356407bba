/* Shape rules of the ops that move data. */
#include "ir/verify/verify.h"
#include "support/integer.h"

static const atri_shape *resized(const atri_check *c, atr_dims dims) {
    return atri_array(c->graph, atri_given(c, 0)->type, dims);
}

const atri_shape *atri_infer_broadcast(const atri_check *c) {
    const atri_shape *x = atri_given(c, 0), *result = atri_declared(c);
    const atr_dims *axes = &c->attrs->axes;
    atri_expect_count(c, "dimensions", axes, x->dims.count);
    atri_expect_axes(c, "dimensions", axes, result->dims.count);
    for (int i = 0; i < axes->count; i++)
        ATRI_EXPECT(c, x->dims.at[i] == 1 || x->dims.at[i] == result->dims.at[axes->at[i]],
                    "axis %d of the operand to have size 1 or %" PRId64 ", given %s", i, result->dims.at[axes->at[i]],
                    atri_spelt(c, x));
    return resized(c, result->dims);
}

const atri_shape *atri_infer_reshape(const atri_check *c) {
    const atri_shape *x = atri_given(c, 0), *result = atri_declared(c);
    ATRI_EXPECT(c, x->elements == result->elements, "a result with the %" PRId64 " elements of %s, given %s",
                x->elements, atri_spelt(c, x), atri_spelt(c, result));
    return resized(c, result->dims);
}

const atri_shape *atri_infer_reverse(const atri_check *c) {
    atri_expect_axes(c, "dimensions", &c->attrs->axes, atri_given(c, 0)->dims.count);
    return atri_given(c, 0);
}

const atri_shape *atri_infer_transpose(const atri_check *c) {
    const atri_shape *x = atri_infer_reverse(c);
    atri_expect_count(c, "dimensions", &c->attrs->axes, x->dims.count);
    return resized(c, atri_dims_pick(&x->dims, &c->attrs->axes));
}

const atri_shape *atri_infer_slice(const atri_check *c) {
    const atri_shape *x = atri_given(c, 0);
    const atri_slice *slice = &c->attrs->slice;
    atr_dims dims = x->dims;
    atri_expect_count(c, "the starts", &slice->starts, dims.count);
    atri_expect_count(c, "the limits", &slice->limits, dims.count);
    atri_expect_count(c, "the strides", &slice->strides, dims.count);
    for (int i = 0; i < dims.count; i++) {
        atri_expect_range(c, "a start", slice->starts.at[i], 0, dims.at[i]);
        atri_expect_range(c, "a limit", slice->limits.at[i], slice->starts.at[i], dims.at[i]);
        atri_window_places(c, &(atri_window_axis){1, slice->strides.at[i], 0, 0, 1, 1, 0}, x, i);
        dims.at[i] = ceil_div(slice->limits.at[i] - slice->starts.at[i], slice->strides.at[i]);
    }
    return resized(c, dims);
}

const atri_shape *atri_infer_pad(const atri_check *c) {
    const atri_shape *x = atri_given(c, 0);
    const atri_pad *pad = &c->attrs->pad;
    atr_dims dims = x->dims;
    atri_expect_shape(c, "the padding value", atri_given(c, 1), resized(c, ATR_NO_DIMS));
    atri_expect_count(c, "the low padding", &pad->low, dims.count);
    atri_expect_count(c, "the high padding", &pad->high, dims.count);
    atri_expect_count(c, "the interior padding", &pad->interior, dims.count);
    for (int i = 0; i < dims.count; i++) {
        int64_t low = pad->low.at[i], high = pad->high.at[i], interior = pad->interior.at[i];
        atri_expect_range(c, "interior padding", interior, 0, ((int64_t)1 << ATRI_STEP_BITS) - 1);
        atri_window_places(c, &(atri_window_axis){1, 1, low, high, interior + 1, 1, 0}, x, i);
        dims.at[i] += low + high + max64(dims.at[i] - 1, 0) * interior;
        ATRI_EXPECT(c, dims.at[i] >= 0,
                    "padding that leaves axis %d of %s a size of 0 or more, given %" PRId64 "_%" PRId64, i,
                    atri_spelt(c, x), low, high);
    }
    return resized(c, dims);
}

const atri_shape *atri_infer_concatenate(const atri_check *c) {
    const atri_shape *first = atri_given(c, 0);
    int64_t axis = atri_only_axis(c), total = 0;
    atr_dims dims = first->dims;
    ATRI_EACH (operand, c->operands) {
        const atri_shape *part = (*operand)->shape;
        dims.at[axis] = part->dims.at[axis];
        ATRI_EXPECT(c, part->type == first->type && atri_dims_equal(&dims, &part->dims),
                    "operands that differ only along axis %" PRId64 ", given %s and %s", axis, atri_spelt(c, first),
                    atri_spelt(c, part));
        total = min64(total + dims.at[axis], 2 * ATRI_MAX_BYTES); /* which atri_array refuses */
    }
    dims.at[axis] = total;
    return resized(c, dims);
}

static void expect_sizes_inside(const atri_check *c, const char *what, const atr_dims *sizes) {
    const atri_shape *x = atri_given(c, 0);
    atri_expect_count(c, what, sizes, x->dims.count);
    for (int i = 0; i < sizes->count; i++)
        ATRI_EXPECT(c, sizes->at[i] >= 0 && sizes->at[i] <= x->dims.at[i], "%s to fit in %s, given %s", what,
                    atri_spelt(c, x), atri_dims_text(c->graph, sizes));
}

/* The operands from `first` on are one start for each axis. */
static void expect_starts(const atri_check *c, int first) {
    int count = first + atri_given(c, 0)->dims.count;
    ATRI_EXPECT(c, c->operands.count == count, "%d operands, with a start for each axis of %s, given %d", count,
                atri_spelt(c, atri_given(c, 0)), c->operands.count);
    for (int i = first; i < count; i++) {
        atri_expect_types(c, "a start", atri_given(c, i), ATRI_INTEGER);
        atri_expect_shape(c, "a start", atri_given(c, i),
                          atri_array(c->graph, atri_given(c, first)->type, ATR_NO_DIMS));
    }
}

const atri_shape *atri_infer_dynamic_slice(const atri_check *c) {
    expect_starts(c, 1);
    expect_sizes_inside(c, "dynamic_slice_sizes", &c->attrs->sizes);
    return resized(c, c->attrs->sizes);
}

const atri_shape *atri_infer_dynamic_update(const atri_check *c) {
    expect_starts(c, 2);
    atri_expect_type(c, "the update", atri_given(c, 1), atri_given(c, 0)->type);
    expect_sizes_inside(c, "the update's dims", &atri_given(c, 1)->dims);
    return atri_given(c, 0);
}

/* Gather and scatter list their fields in one order, under different names. */
enum { WINDOW, COLLAPSED, INDEX_MAP, OPERAND_BATCHING, INDEX_BATCHING };
static const char *field_name(const atri_check *c, int field) { return atri_ops[c->op].fields[field].name; }

static void expect_sorted_axes(const atri_check *c, int field, const atr_dims *axes, int rank) {
    atri_expect_axes(c, field_name(c, field), axes, rank);
    for (int i = 1; i < axes->count; i++)
        ATRI_EXPECT(c, axes->at[i - 1] < axes->at[i], "%s to be sorted, given %s", field_name(c, field),
                    atri_dims_text(c->graph, axes));
}

static void check_batching(const atri_check *c, const atri_shape *x, const atri_shape *indices) {
    const atri_indexing *n = &c->attrs->indexing;
    expect_sorted_axes(c, OPERAND_BATCHING, &n->operand_batching, x->dims.count);
    atri_expect_axes(c, field_name(c, INDEX_BATCHING), &n->index_batching, indices->dims.count);
    atri_expect_count(c, field_name(c, INDEX_BATCHING), &n->index_batching, n->operand_batching.count);
    for (int i = 0; i < n->operand_batching.count; i++) {
        int64_t axis = n->operand_batching.at[i], index_axis = n->index_batching.at[i];
        ATRI_EXPECT(c, !atri_dims_has(&n->collapsed, axis) && !atri_dims_has(&n->index_map, axis),
                    "a batching axis to be in neither %s nor %s, given %" PRId64, field_name(c, COLLAPSED),
                    field_name(c, INDEX_MAP), axis);
        ATRI_EXPECT(c, index_axis != n->index_vector_dim, "%s without index_vector_dim, given %s",
                    field_name(c, INDEX_BATCHING), atri_dims_text(c->graph, &n->index_batching));
        ATRI_EXPECT(c, x->dims.at[axis] == indices->dims.at[index_axis],
                    "batching axes of one size, given axis %" PRId64 " of %s and axis %" PRId64 " of %s", axis,
                    atri_spelt(c, x), index_axis, atri_spelt(c, indices));
    }
}

atr_dims atri_check_indexing(const atri_check *c, const atri_shape *x, const atri_shape *indices, atr_dims window) {
    const atri_indexing *n = &c->attrs->indexing;
    int rank = x->dims.count;
    atri_expect_types(c, "the indices", indices, ATRI_INTEGER);
    atri_expect_range(c, "index_vector_dim", n->index_vector_dim, 0, indices->dims.count);
    int64_t length = n->index_vector_dim < indices->dims.count ? indices->dims.at[n->index_vector_dim] : 1;
    atri_expect_range(c, "an index vector's length", length, 0, rank);
    atri_expect_count(c, field_name(c, INDEX_MAP), &n->index_map, (int)length);
    atri_expect_axes(c, field_name(c, INDEX_MAP), &n->index_map, rank);
    expect_sorted_axes(c, COLLAPSED, &n->collapsed, rank);
    check_batching(c, x, indices);
    atri_expect_count(c, field_name(c, WINDOW), &n->window, rank - n->collapsed.count - n->operand_batching.count);

    atr_dims batch = atri_dims_others(&ATR_DIMS(n->index_vector_dim), indices->dims.count), dims = {0};
    int slices_rank = batch.count + n->window.count;
    expect_sorted_axes(c, WINDOW, &n->window, slices_rank);
    for (int i = 0, next = 0; i < slices_rank; i++) {
        int place = atri_dims_find(&n->window, i);
        atri_dims_push(&dims, place >= 0 ? window.at[place] : indices->dims.at[batch.at[next++]]);
    }
    return dims;
}

const atri_shape *atri_infer_gather(const atri_check *c) {
    const atri_shape *x = atri_given(c, 0);
    const atri_indexing *n = &c->attrs->indexing;
    expect_sizes_inside(c, "slice_sizes", &n->slice_sizes);
    atr_dims dropped = atri_dims_join(n->collapsed, n->operand_batching);
    atr_dims kept = atri_dims_others(&dropped, x->dims.count);
    const atri_shape *result =
        resized(c, atri_check_indexing(c, x, atri_given(c, 1), atri_dims_pick(&n->slice_sizes, &kept)));
    /* An empty slice has nothing to give to a result that has elements. */
    ATRI_EACH (axis, dropped)
        ATRI_EXPECT(c, n->slice_sizes.at[*axis] == 1 || (!n->slice_sizes.at[*axis] && !result->elements),
                    "slice_sizes to be 1 on collapsed and batching axes, given %s",
                    atri_dims_text(c->graph, &n->slice_sizes));
    return result;
}
