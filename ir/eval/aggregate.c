/* The evaluator's reductions, windows and sorts. */
#include "ir/eval/ops.h"

#include "ir/build/build.h"
#include "support/integer.h"

#include <string.h>

/* Folds elements into one place of each result. A plain float sum or product is kept in double, and rounded once. */
typedef struct folder {
    const atri_task *task;
    int count;
    const char **arguments; /* the results so far, then the next elements */
    char **results;
    bool plain;
    atri_op op;
    double total;
} folder;

static folder new_folder(const atri_task *task) {
    folder f = {task, task->node->operands.count / 2};
    f.arguments = ATRI_SCRATCH(task, const char *, task->node->operands.count);
    f.results = ATRI_SCRATCH(task, char *, f.count);
    f.plain = atri_is(atri_type(task->node), ATRI_FLOAT) && atri_body_op(task->node->bodies.at[0], &f.op) &&
              (f.op == ATRI_ADD || f.op == ATRI_MUL);
    return f;
}

static int64_t size_of(const atri_task *task, int operand) {
    return atri_element_size(atri_operand(task->node, operand));
}

static void begin_fold(folder *f, int64_t place) {
    for (int k = 0; k < f->count; k++) {
        int64_t size = size_of(f->task, k);
        f->arguments[k] = f->results[k] =
            memcpy(f->task->out[k] + place * size, f->task->in[f->count + k], (size_t)size);
    }
    if (f->plain) f->total = atri_read_double(atri_type(f->task->node), f->task->in[1]);
}

/* A place of -1 stands for the initial values. */
static void fold_in(folder *f, int64_t place) {
    for (int k = 0; k < f->count; k++)
        f->arguments[f->count + k] =
            place < 0 ? f->task->in[f->count + k] : f->task->in[k] + place * size_of(f->task, k);
    if (f->plain) {
        double next = atri_read_double(atri_type(f->task->node), f->arguments[1]);
        f->total = f->op == ATRI_ADD ? f->total + next : f->total * next;
    } else {
        atri_eval_body(f->task, 0, f->arguments, f->results);
    }
}

static void end_fold(const folder *f) {
    if (f->plain) atri_write_double(atri_type(f->task->node), f->results[0], f->total);
}

void atri_eval_reduce(const atri_task *task) {
    const atr_dims *dims = &atri_operand(task->node, 0)->shape->dims;
    atr_dims kept = atri_dims_others(&task->node->attrs->axes, dims->count);
    atr_dims folded = atri_dims_others(&kept, dims->count), strides = atri_dims_strides(dims);
    atr_dims kept_dims = atri_dims_pick(dims, &kept), kept_strides = atri_dims_pick(&strides, &kept);
    atr_dims folded_dims = atri_dims_pick(dims, &folded), folded_strides = atri_dims_pick(&strides, &folded);
    folder f = new_folder(task);
    int64_t place = 0;
    ATRI_EACH_INDEX (outer, &kept_dims) {
        int64_t start = atri_index_offset(outer, &kept_strides);
        begin_fold(&f, place++);
        ATRI_EACH_INDEX (inner, &folded_dims) fold_in(&f, start + atri_index_offset(inner, &folded_strides));
        end_fold(&f);
    }
}

void atri_eval_reduce_window(const atri_task *task) {
    const atri_window *window = &task->node->attrs->window;
    const atr_dims *dims = &atri_operand(task->node, 0)->shape->dims;
    const atr_dims *positions = &atri_leaf_shape(task->node->shape, 0)->dims, taps = atri_window_sizes(window);
    folder f = new_folder(task);
    int64_t place = 0;
    ATRI_EACH_INDEX (position, positions) {
        begin_fold(&f, place++);
        ATRI_EACH_INDEX (tap, &taps) fold_in(&f, atri_window_source(window, dims, position, tap));
        end_fold(&f);
    }
}

static bool holds(const atri_task *task, const char *const *arguments) {
    char answer = 0;
    atri_eval_body(task, 0, arguments, (char *[]){&answer});
    return answer;
}

/* Padding is never selected. */
void atri_eval_select_scatter(const atri_task *task) {
    const atri_window *window = &task->node->attrs->window;
    const atr_dims taps = atri_window_sizes(window);
    const char *x = task->in[0], *source = task->in[1];
    int64_t x_size = size_of(task, 0), size = atri_element_size(task->node);
    for (int64_t i = 0; i < task->node->shape->elements; i++)
        memcpy(task->out[0] + i * size, task->in[2], (size_t)size);
    ATRI_EACH_INDEX (position, &atri_operand(task->node, 1)->shape->dims) {
        int64_t chosen = -1;
        ATRI_EACH_INDEX (tap, &taps) {
            int64_t place = atri_window_source(window, &task->node->shape->dims, position, tap);
            if (place < 0) continue;
            if (chosen < 0 || !holds(task, (const char *[]){x + chosen * x_size, x + place * x_size})) chosen = place;
        }
        if (chosen >= 0) {
            char *target = task->out[0] + chosen * size;
            atri_eval_body(task, 1, (const char *[]){target, source}, &target);
        }
        source += size_of(task, 1);
    }
}

/* Sorts the places of one row's elements. */
typedef struct sorter {
    const atri_task *task;
    int64_t length, *places, *spare;
    const char **arguments;
} sorter;

static sorter new_sorter(const atri_task *task, int64_t length) {
    sorter s = {task, length};
    s.places = ATRI_SCRATCH(task, int64_t, length);
    s.spare = ATRI_SCRATCH(task, int64_t, length);
    s.arguments = ATRI_SCRATCH(task, const char *, (int64_t)2 * task->node->operands.count);
    return s;
}

static bool precedes(const sorter *s, int64_t a, int64_t b) {
    atr_value node = s->task->node;
    const char **argument = s->arguments;
    for (int k = 0; k < node->operands.count; k++) {
        *argument++ = s->task->in[k] + a * size_of(s->task, k);
        *argument++ = s->task->in[k] + b * size_of(s->task, k);
    }
    if (node->op == ATRI_SORT) return holds(s->task, s->arguments);
    atr_type type = atri_type(atri_operand(node, 0));
    int64_t first = atri_order_key(type, s->arguments[0]), second = atri_order_key(type, s->arguments[1]);
    return node->attrs->top_k.largest ? first > second : first < second;
}

/* A merge sort, which is stable. */
static void sort_row(sorter *s, int64_t start, int64_t stride) {
    for (int64_t i = 0; i < s->length; i++) s->places[i] = start + i * stride;
    for (int64_t run = 1; run < s->length; run *= 2) {
        int64_t *from = s->places, *to = s->spare;
        for (int64_t first = 0; first < s->length; first += 2 * run) {
            int64_t middle = min64(first + run, s->length), end = min64(middle + run, s->length);
            for (int64_t i = first, left = first, right = middle; i < end; i++) {
                bool from_right = left == middle || (right < end && precedes(s, from[right], from[left]));
                to[i] = from_right ? from[right++] : from[left++];
            }
        }
        s->places = to;
        s->spare = from;
    }
}

static void move_element(const atri_task *task, int k, int64_t to, int64_t from) {
    int64_t size = size_of(task, k);
    memcpy(task->out[k] + to * size, task->in[k] + from * size, (size_t)size);
}

void atri_eval_sort(const atri_task *task) {
    const atri_shape *shape = atri_operand(task->node, 0)->shape;
    int64_t axis = task->node->attrs->axes.at[0], length = shape->dims.at[axis];
    int64_t stride = atri_dims_strides(&shape->dims).at[axis];
    sorter s = new_sorter(task, length);
    for (int64_t row = 0; row < shape->elements / length; row++) {
        int64_t start = row / stride * stride * length + row % stride;
        sort_row(&s, start, stride);
        for (int k = 0; k < task->node->operands.count; k++)
            for (int64_t i = 0; i < length; i++) move_element(task, k, start + i * stride, s.places[i]);
    }
}

void atri_eval_top_k(const atri_task *task) {
    const atri_shape *shape = atri_operand(task->node, 0)->shape;
    int64_t length = shape->dims.at[shape->dims.count - 1], place = 0;
    sorter s = new_sorter(task, length);
    for (int64_t start = 0; start < shape->elements; start += length) {
        sort_row(&s, start, 1);
        for (int64_t i = 0; i < task->node->attrs->top_k.k; i++, place++) {
            move_element(task, 0, place, s.places[i]);
            atri_write_bits(ATR_S32, task->out[1] + place * (int64_t)sizeof(int32_t), (uint64_t)(s.places[i] - start));
        }
    }
}
