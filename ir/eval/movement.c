/* The evaluator's data movement, as copies between strided views, and scatter, which indexes as gather does. */
#include "ir/eval/ops.h"

#include "support/integer.h"

#include <string.h>

/* In elements. */
typedef struct view {
    int64_t start;
    atr_dims strides;
} view;

static view dense(const atr_dims *dims) { return (view){0, atri_dims_strides(dims)}; }
static view whole(atr_value node) { return dense(&node->shape->dims); }

static inline void copy_row(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count,
                            int64_t size) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_step * size, from + i * from_step * size, (size_t)size);
}

static void copy(char *to, view target, const char *from, view source, atr_dims dims, int64_t size) {
    int64_t count = 1, to_step = 1, from_step = 1;
    while (dims.count && count == 1) {
        count = dims.at[--dims.count];
        to_step = target.strides.at[--target.strides.count];
        from_step = source.strides.at[--source.strides.count];
    }
    if (!count) return;
    ATRI_EACH_INDEX (index, &dims) {
        char *row = to + (target.start + atri_index_offset(index, &target.strides)) * size;
        const char *first = from + (source.start + atri_index_offset(index, &source.strides)) * size;
        if (to_step == 1 && from_step == 1)
            memcpy(row, first, (size_t)(count * size));
        else if (size == 4) /* a known size makes each copy one move */
            copy_row(row, to_step, first, from_step, count, 4);
        else
            copy_row(row, to_step, first, from_step, count, size);
    }
}

char *atri_eval_transposed(const atri_eval_call *call, int operand, const atr_dims *order) {
    atr_value x = atri_operand(call->node, operand);
    atr_dims dims = atri_dims_pick(&x->shape->dims, order), strides = whole(x).strides;
    char *result = ATRI_SCRATCH(call, char, x->shape->bytes);
    copy(result, dense(&dims), call->in[operand], (view){0, atri_dims_pick(&strides, order)}, dims,
         atri_element_size(x));
    return result;
}

static int64_t read_index(atr_type type, const char *indices, int64_t place) {
    uint64_t bits = atri_read_bits(type, indices + place * (int64_t)atr_type_size(type));
    return type == ATR_U64 && bits > INT64_MAX ? INT64_MAX : (int64_t)bits;
}

/* The box of operand 0 that the operands from `first` on place, moved to lie inside it. */
static view dynamic_box(const atri_eval_call *call, int first, const atr_dims *sizes) {
    atr_value x = atri_operand(call->node, 0);
    view box = whole(x);
    for (int i = 0; i < sizes->count; i++) {
        int64_t start = read_index(atri_type(atri_operand(call->node, first + i)), call->in[first + i], 0);
        box.start += clamp64(start, 0, atri_dim(x, i) - sizes->at[i]) * box.strides.at[i];
    }
    return box;
}

/* The result of an op that only picks elements of its operand. */
static view picked(const atri_eval_call *call) {
    atr_value node = call->node, x = atri_operand(node, 0);
    const atr_dims *axes = &node->attrs->axes;
    view source = whole(x);
    atr_dims strides = source.strides;
    switch (node->op) {
    case ATRI_BROADCAST:
        source.strides = atri_dims_fill(atri_rank(node), 0);
        for (int i = 0; i < axes->count; i++) source.strides.at[axes->at[i]] = atri_dim(x, i) == 1 ? 0 : strides.at[i];
        return source;
    case ATRI_TRANSPOSE: return (view){0, atri_dims_pick(&strides, axes)};
    case ATRI_REVERSE:
        ATRI_EACH (axis, *axes) {
            source.start += (atri_dim(x, *axis) - 1) * strides.at[*axis];
            source.strides.at[*axis] *= -1;
        }
        return source;
    case ATRI_SLICE:
        for (int i = 0; i < strides.count; i++) {
            source.start += node->attrs->slice.starts.at[i] * strides.at[i];
            source.strides.at[i] *= min64(node->attrs->slice.strides.at[i], atri_dim(x, i));
        }
        return source;
    default: return dynamic_box(call, 1, &node->shape->dims);
    }
}

static void pad(const atri_eval_call *call) {
    atr_value node = call->node, x = atri_operand(node, 0);
    const atri_pad *padding = &node->attrs->pad;
    int64_t size = atri_element_size(node);
    view target = whole(node), source = whole(x);
    copy(call->out[0], target, call->in[1], (view){0, atri_dims_fill(atri_rank(x), 0)}, node->shape->dims, size);
    atr_dims kept = x->shape->dims;
    for (int i = 0; i < kept.count; i++) {
        int64_t low = padding->low.at[i], step = padding->interior.at[i] + 1, first = max64(0, ceil_div(-low, step));
        kept.at[i] = min64(kept.at[i], ceil_div(atri_dim(node, i) - low, step)) - first;
        if (kept.at[i] <= 0) return;
        source.start += first * source.strides.at[i];
        target.start += (low + first * step) * target.strides.at[i];
        target.strides.at[i] *= min64(step, atri_dim(node, i));
    }
    copy(call->out[0], target, call->in[0], source, kept, size);
}

static void concatenate(const atri_eval_call *call) {
    atr_value node = call->node;
    int64_t axis = node->attrs->axes.at[0];
    view target = whole(node);
    for (int i = 0; i < node->operands.count; i++) {
        atr_value part = atri_operand(node, i);
        copy(call->out[0], target, call->in[i], whole(part), part->shape->dims, atri_element_size(node));
        target.start += atri_dim(part, axis) * target.strides.at[axis];
    }
}

static void dynamic_update(const atri_eval_call *call) {
    atr_value update = atri_operand(call->node, 1);
    memcpy(call->out[0], call->in[0], (size_t)call->node->shape->bytes);
    copy(call->out[0], dynamic_box(call, 2, &update->shape->dims), call->in[1], whole(update), update->shape->dims,
         atri_element_size(update));
}

/* Gather and scatter pair windows of operand 0 with those of `slices`: gather's result, or scatter's updates.
 * There is one window for each index vector, and those are numbered by the axes of `batch`. */
typedef struct windows {
    const atri_indexing *indexing;
    atr_value x, indices;
    const char *index_data;
    atr_dims batch, index_strides, slice_strides; /* for each axis of the batch */
    int64_t component_stride;                     /* within an index vector */
    atr_dims dims, extents;                       /* of a window: on its own axes, and on all of x's */
    view in_x, in_slices;
} windows;

static windows find_windows(const atri_eval_call *call, int indices, atr_value slices) {
    const atri_indexing *indexing = &call->node->attrs->indexing;
    windows w = {indexing, atri_operand(call->node, 0), atri_operand(call->node, indices), call->in[indices]};
    atr_dims index_axes = atri_dims_others(&ATR_DIMS(indexing->index_vector_dim), atri_rank(w.indices));
    atr_dims batch_axes = atri_dims_others(&indexing->window, atri_rank(slices));
    atr_dims window_axes = atri_dims_neither(&indexing->collapsed, &indexing->operand_batching, atri_rank(w.x));
    view x = whole(w.x), index = whole(w.indices), slice = whole(slices);
    w.batch = atri_dims_pick(&slices->shape->dims, &batch_axes);
    w.index_strides = atri_dims_pick(&index.strides, &index_axes);
    w.slice_strides = atri_dims_pick(&slice.strides, &batch_axes);
    if (index_axes.count < atri_rank(w.indices)) w.component_stride = index.strides.at[indexing->index_vector_dim];
    w.dims = atri_dims_pick(&slices->shape->dims, &indexing->window);
    w.extents = atri_dims_fill(atri_rank(w.x), 1);
    for (int i = 0; i < window_axes.count; i++) w.extents.at[window_axes.at[i]] = w.dims.at[i];
    w.in_x.strides = atri_dims_pick(&x.strides, &window_axes);
    w.in_slices.strides = atri_dims_pick(&slice.strides, &indexing->window);
    return w;
}

/* Points the views at one window, moved to lie inside x. Returns whether it lay there already. */
static bool seek_window(windows *w, const int64_t *batch) {
    const atri_indexing *indexing = w->indexing;
    int64_t starts[ATR_MAX_RANK] = {0}, vector = atri_index_offset(batch, &w->index_strides);
    for (int i = 0; i < indexing->index_map.count; i++)
        starts[indexing->index_map.at[i]] =
            read_index(atri_type(w->indices), w->index_data, vector + i * w->component_stride);
    for (int i = 0; i < indexing->index_batching.count; i++) {
        int64_t axis = indexing->index_batching.at[i];
        starts[indexing->operand_batching.at[i]] = batch[axis - (axis > indexing->index_vector_dim)];
    }
    bool inside = true;
    w->in_x.start = 0;
    for (int i = 0; i < atri_rank(w->x); i++) {
        int64_t start = clamp64(starts[i], 0, atri_dim(w->x, i) - w->extents.at[i]);
        inside = inside && start == starts[i];
        w->in_x.start = w->in_x.start * atri_dim(w->x, i) + start;
    }
    w->in_slices.start = atri_index_offset(batch, &w->slice_strides);
    return inside;
}

static void gather(const atri_eval_call *call) {
    windows w = find_windows(call, 1, call->node);
    if (!w.x->shape->elements) { /* a collapsed axis may be empty */
        memset(call->out[0], 0, (size_t)call->node->shape->bytes);
        return;
    }
    ATRI_EACH_INDEX (batch, &w.batch) {
        seek_window(&w, batch);
        copy(call->out[0], w.in_slices, call->in[0], w.in_x, w.dims, atri_element_size(w.x));
    }
}

/* Windows are applied in order. As in XLA, one that is partly outside is left out whole. */
void atri_eval_scatter(const atri_eval_call *call) {
    atr_value node = call->node;
    int count = node->operands.count / 2;
    const char **arguments = ATRI_SCRATCH(call, const char *, (int64_t)2 * count);
    char **results = ATRI_SCRATCH(call, char *, count);
    for (int k = 0; k < count; k++) memcpy(call->out[k], call->in[k], (size_t)atri_operand(node, k)->shape->bytes);
    if (!atri_operand(node, count + 1)->shape->elements) return; /* it may still have billions of empty windows */
    windows w = find_windows(call, count, atri_operand(node, count + 1));
    ATRI_EACH_INDEX (batch, &w.batch) {
        if (!seek_window(&w, batch)) continue;
        ATRI_EACH_INDEX (index, &w.dims) {
            int64_t place = w.in_x.start + atri_index_offset(index, &w.in_x.strides);
            int64_t update = w.in_slices.start + atri_index_offset(index, &w.in_slices.strides);
            for (int k = 0; k < count; k++) {
                int64_t size = atri_element_size(atri_operand(node, k));
                arguments[k] = results[k] = call->out[k] + place * size;
                arguments[count + k] = call->in[count + 1 + k] + update * size;
            }
            atri_eval_body(call, 0, arguments, results);
        }
    }
}

void atri_eval_movement(const atri_eval_call *call) {
    atr_value node = call->node;
    switch ((atri_movement_op)node->op) {
    case ATRI_PAD: pad(call); break;
    case ATRI_CONCATENATE: concatenate(call); break;
    case ATRI_DYNAMIC_UPDATE: dynamic_update(call); break;
    case ATRI_GATHER: gather(call); break;
    case ATRI_RESHAPE: ATRI_UNREACHABLE(); /* it keeps its operand's bytes */
    case ATRI_BROADCAST:
    case ATRI_TRANSPOSE:
    case ATRI_REVERSE:
    case ATRI_SLICE:
    case ATRI_DYNAMIC_SLICE:
        copy(call->out[0], whole(node), call->in[0], picked(call), node->shape->dims, atri_element_size(node));
    }
}
