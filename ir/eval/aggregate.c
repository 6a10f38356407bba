/* The evaluator's reductions, windows and sorts. */
#include "ir/eval/ops.h"

#include "ir/build/build.h"
#include "support/integer.h"

#include <string.h>

/* Reduces elements into one place of each result. A plain float sum or product is kept in double, and rounded once. */
typedef struct folder {
    const atri_eval_call *call;
    int count;
    const char **arguments; /* the results so far, then the next elements */
    char **results;
    bool plain;
    atri_op op;
    double total;
} folder;

static folder new_folder(const atri_eval_call *call) {
    folder f = {call, call->node->operands.count / 2};
    f.arguments = ATRI_SCRATCH(call, const char *, call->node->operands.count);
    f.results = ATRI_SCRATCH(call, char *, f.count);
    f.plain = atri_is(atri_type(call->node), ATRI_FLOAT) && atri_body_op(call->node->bodies.at[0], &f.op) &&
              (f.op == ATRI_ADD || f.op == ATRI_MUL);
    return f;
}

static int64_t size_of(const atri_eval_call *call, int operand) {
    return atri_element_size(atri_operand(call->node, operand));
}

static void begin_reduction(folder *f, int64_t place) {
    for (int k = 0; k < f->count; k++) {
        int64_t size = size_of(f->call, k);
        f->arguments[k] = f->results[k] =
            memcpy(f->call->out[k] + place * size, f->call->in[f->count + k], (size_t)size);
    }
    if (f->plain) f->total = atri_read_double(atri_type(f->call->node), f->call->in[1]);
}

/* A place of -1 stands for the initial values. */
static void accumulate(folder *f, int64_t place) {
    for (int k = 0; k < f->count; k++)
        f->arguments[f->count + k] =
            place < 0 ? f->call->in[f->count + k] : f->call->in[k] + place * size_of(f->call, k);
    if (f->plain) {
        double next = atri_read_double(atri_type(f->call->node), f->arguments[1]);
        f->total = f->op == ATRI_ADD ? f->total + next : f->total * next;
    } else {
        atri_eval_body(f->call, 0, f->arguments, f->results);
    }
}

static void end_reduction(const folder *f) {
    if (f->plain) atri_write_double(atri_type(f->call->node), f->results[0], f->total);
}

void atri_eval_reduce(const atri_eval_call *call) {
    const atr_dims *dims = &atri_operand(call->node, 0)->shape->dims;
    atr_dims kept = atri_dims_others(&call->node->attrs->axes, dims->count);
    atr_dims reduced = atri_dims_others(&kept, dims->count), strides = atri_dims_strides(dims);
    atr_dims kept_dims = atri_dims_pick(dims, &kept), kept_strides = atri_dims_pick(&strides, &kept);
    atr_dims reduced_dims = atri_dims_pick(dims, &reduced), reduced_strides = atri_dims_pick(&strides, &reduced);
    folder f = new_folder(call);
    int64_t place = 0;
    ATRI_EACH_INDEX (outer, &kept_dims) {
        int64_t start = atri_index_offset(outer, &kept_strides);
        begin_reduction(&f, place++);
        ATRI_EACH_INDEX (inner, &reduced_dims) accumulate(&f, start + atri_index_offset(inner, &reduced_strides));
        end_reduction(&f);
    }
}

void atri_eval_reduce_window(const atri_eval_call *call) {
    const atri_window *window = &call->node->attrs->window;
    const atr_dims *dims = &atri_operand(call->node, 0)->shape->dims;
    const atr_dims *positions = &atri_leaf_shape(call->node->shape, 0)->dims, taps = atri_window_sizes(window);
    folder f = new_folder(call);
    int64_t place = 0;
    ATRI_EACH_INDEX (position, positions) {
        begin_reduction(&f, place++);
        ATRI_EACH_INDEX (tap, &taps) accumulate(&f, atri_window_source(window, dims, position, tap));
        end_reduction(&f);
    }
}

static bool holds(const atri_eval_call *call, const char *const *arguments) {
    char answer = 0;
    atri_eval_body(call, 0, arguments, (char *[]){&answer});
    return answer;
}

/* Padding is never selected. */
void atri_eval_select_scatter(const atri_eval_call *call) {
    const atri_window *window = &call->node->attrs->window;
    const atr_dims taps = atri_window_sizes(window);
    const char *x = call->in[0], *source = call->in[1];
    int64_t x_size = size_of(call, 0), size = atri_element_size(call->node);
    for (int64_t i = 0; i < call->node->shape->elements; i++)
        memcpy(call->out[0] + i * size, call->in[2], (size_t)size);
    ATRI_EACH_INDEX (position, &atri_operand(call->node, 1)->shape->dims) {
        int64_t chosen = -1;
        ATRI_EACH_INDEX (tap, &taps) {
            int64_t place = atri_window_source(window, &call->node->shape->dims, position, tap);
            if (place < 0) continue;
            if (chosen < 0 || !holds(call, (const char *[]){x + chosen * x_size, x + place * x_size})) chosen = place;
        }
        if (chosen >= 0) {
            char *target = call->out[0] + chosen * size;
            atri_eval_body(call, 1, (const char *[]){target, source}, &target);
        }
        source += size_of(call, 1);
    }
}

/* Sorts the places of one row's elements. */
typedef struct sorter {
    const atri_eval_call *call;
    int64_t length, *places, *spare;
    const char **arguments;
} sorter;

static sorter new_sorter(const atri_eval_call *call, int64_t length) {
    sorter s = {call, length};
    s.places = ATRI_SCRATCH(call, int64_t, length);
    s.spare = ATRI_SCRATCH(call, int64_t, length);
    s.arguments = ATRI_SCRATCH(call, const char *, (int64_t)2 * call->node->operands.count);
    return s;
}

static bool precedes(const sorter *s, int64_t a, int64_t b) {
    atr_value node = s->call->node;
    const char **argument = s->arguments;
    for (int k = 0; k < node->operands.count; k++) {
        *argument++ = s->call->in[k] + a * size_of(s->call, k);
        *argument++ = s->call->in[k] + b * size_of(s->call, k);
    }
    if (node->op == ATRI_SORT) return holds(s->call, s->arguments);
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

static void move_element(const atri_eval_call *call, int k, int64_t to, int64_t from) {
    int64_t size = size_of(call, k);
    memcpy(call->out[k] + to * size, call->in[k] + from * size, (size_t)size);
}

void atri_eval_sort(const atri_eval_call *call) {
    const atri_shape *shape = atri_operand(call->node, 0)->shape;
    int64_t axis = call->node->attrs->axes.at[0], length = shape->dims.at[axis];
    int64_t stride = atri_dims_strides(&shape->dims).at[axis];
    sorter s = new_sorter(call, length);
    for (int64_t row = 0; row < shape->elements / length; row++) {
        int64_t start = row / stride * stride * length + row % stride;
        sort_row(&s, start, stride);
        for (int k = 0; k < call->node->operands.count; k++)
            for (int64_t i = 0; i < length; i++) move_element(call, k, start + i * stride, s.places[i]);
    }
}

void atri_eval_top_k(const atri_eval_call *call) {
    const atri_shape *shape = atri_operand(call->node, 0)->shape;
    int64_t length = shape->dims.at[shape->dims.count - 1], place = 0;
    sorter s = new_sorter(call, length);
    for (int64_t start = 0; start < shape->elements; start += length) {
        sort_row(&s, start, 1);
        for (int64_t i = 0; i < call->node->attrs->top_k.k; i++, place++) {
            move_element(call, 0, place, s.places[i]);
            atri_write_bits(ATR_S32, call->out[1] + place * (int64_t)sizeof(int32_t), (uint64_t)(s.places[i] - start));
        }
    }
}
