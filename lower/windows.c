/* Reduce-windows whose windows overlap, as in an average pool and its gradient.
 *
 * A loop nest visits every tap of every window, and even the holes of a dilation. So a large window goes one axis at a
 * time, and a sum becomes a depthwise convolution with ones, whose kernels load each input once and skip the holes. */
#include "ir/build/convolve.h"
#include "ir/walk.h"
#include "lower/lower.h"
#include "lower/scan.h"
#include "support/integer.h"

#include <string.h>

enum {
    LARGE = 1 << 12,     /* elements; a smaller result is left to fuse with its neighbours */
    FEW_TAPS = 16,       /* that meet an input; up to this, one pass over memory beats two */
    LONGEST_SUM = 128,   /* taps; a longer sum stays compensated */
    MOST_ONES = 1 << 18, /* in the filter, which has them for each feature */
    LONG_AXIS = 32,      /* taps; a longer window is shortened, or left to a nest if its stride is long too */
};

static const atri_window_axis still = {1, .stride = 1, .lhs_dilation = 1, .rhs_dilation = 1};

static bool moves(const atri_window_axis *a) {
    return a->size > 1 || a->stride > 1 || a->lhs_dilation > 1 || a->low || a->high;
}

static atr_value slide(atr_value like, atr_value x, atri_window window) {
    atri_spec spec = {ATRI_REDUCE_WINDOW, ATR_VALUES(x, atri_operand(like, 1)), like->bodies,
                      ATRI_ATTRS(.window = window)};
    return atri_make(x->graph, spec);
}

/* A gradient comes with its holes in a pad. Where that crops, the window's own padding would bring elements back. */
static atr_value fold_pad(atr_value node) {
    atr_value x = atri_operand(node, 0);
    if (x->op != ATRI_PAD || atri_operand(x, 1) != atri_operand(node, 1)) return NULL;
    const atri_pad *pad = &x->attrs->pad;
    atri_window window = node->attrs->window;
    for (int i = 0; i < window.count; i++) {
        atri_window_axis *a = &window.at[i];
        if (a->lhs_dilation > 1 || (a->low > 0 && pad->low.at[i] < 0) || (a->high > 0 && pad->high.at[i] < 0))
            return NULL;
        a->low += pad->low.at[i];
        a->high += pad->high.at[i];
        a->lhs_dilation = pad->interior.at[i] + 1;
    }
    return slide(node, atri_operand(x, 0), window);
}

/* The innermost of these axes goes first, unless it is too thin for vectors, and so best left until less remains. */
static atr_value split_off_axis(atr_value node, const atr_dims *axes) {
    enum { THIN = 8 };
    int64_t innermost = axes->at[axes->count - 1];
    int64_t axis = atri_dims_strides(&node->shape->dims).at[innermost] < THIN ? axes->at[0] : innermost;
    atri_window rest = node->attrs->window, alone = rest;
    for (int i = 0; i < rest.count; i++) (i == axis ? &rest : &alone)->at[i] = still;
    return slide(node, slide(node, atri_operand(node, 0), alone), rest);
}

/* The windows of one block hold the same inputs. */
static atr_value repeat_windows(atr_value node, int axis, int64_t times) {
    atri_window window = node->attrs->window;
    atri_window_axis given = window.at[axis];
    window.at[axis] = atri_window_of_blocks(&given, times);
    atr_dims low = atri_dims_fill(atri_rank(node), 0), high = low;
    low.at[axis] = atri_idle_outputs(&given, given.low);
    high.at[axis] = atri_idle_outputs(&given, given.high);
    atr_value y = atri_repeated(slide(node, atri_operand(node, 0), window), axis, times);
    return low.at[axis] || high.at[axis] ? atr_pad(y, atri_operand(node, 1), low, high, ATR_NO_DIMS) : y;
}

/* The axes before `first` are its batch, and those after `last` its features. */
static atr_value convolve_with_ones(atr_value node, int first, int last) {
    atr_value x = atri_operand(node, 0);
    atr_dims before = atri_dims_range(0, first), after = atri_dims_range(last + 1, atri_rank(x));
    int64_t rank = last - first + 1, features = atri_dims_across(&x->shape->dims, &after);
    atri_convolution conv = {{rank}, {rank, {0, rank + 1}, {rank + 1, rank}, {0, rank + 1}}, features, 1, ATR_HIGHEST};
    atr_dims image = ATR_DIMS(atri_dims_across(&x->shape->dims, &before)), filter = {0};
    for (int i = 0; i < rank; i++) {
        conv.window.at[i] = node->attrs->window.at[first + i];
        conv.labels.lhs.spatial[i] = conv.labels.out.spatial[i] = i + 1;
        conv.labels.rhs.spatial[i] = i;
        atri_dims_push(&image, atri_dim(x, first + i));
        atri_dims_push(&filter, conv.window.at[i].size);
    }
    if (features > MOST_ONES / atri_dims_product(&filter)) return NULL;
    atri_dims_push(&image, features);
    atr_value ones = atri_full(x->graph, atri_type(x), atri_dims_join(filter, ATR_DIMS(1, features)), 1);
    return atri_as_dims(atri_convolve(atri_as_dims(x, image), ones, &conv, atri_type(x)), node->shape->dims);
}

static bool is_zero_sum(atr_value node, atri_op op) {
    const void *init = atri_splat_literal(atri_operand(node, 1));
    return op == ATRI_ADD && init && !memcmp(init, &(uint64_t){0}, atr_type_size(atri_type(node)));
}

/* With a long stride, a nest does well enough along a window that is long, or contiguous. */
static bool is_better_convolved(atr_value node, int first, int last) {
    enum { LONG_STRIDE = 5, MOST_AXES = 3 };
    const atri_window_axis *a = &node->attrs->window.at[last];
    bool is_contiguous = atri_dims_strides(&node->shape->dims).at[last] == 1;
    return last - first < MOST_AXES && !(a->stride >= LONG_STRIDE && (a->size > LONG_AXIS || is_contiguous));
}

static atr_value lower_axes(atr_value node, bool may_convolve) {
    atr_dims moving = {0}, overlapping = {0};
    double taps = 1, real_taps = 1;
    for (int i = 0; i < atri_rank(node); i++) {
        const atri_window_axis *a = &node->attrs->window.at[i];
        int64_t times = atri_window_block(a);
        if (times > 1 && a->size > LONG_AXIS && atri_rank(node) < ATR_MAX_RANK) return repeat_windows(node, i, times);
        if (moves(a)) atri_dims_push(&moving, i);
        if (a->size > a->stride && atri_dim(node, i) > 1) atri_dims_push(&overlapping, i);
        taps *= (double)a->size;
        real_taps *= (double)ceil_div(a->size, a->lhs_dilation);
    }
    if (overlapping.count > 1 && (real_taps > FEW_TAPS || taps > LONGEST_SUM))
        return split_off_axis(node, &overlapping);
    if (!may_convolve || !overlapping.count || taps > LONGEST_SUM) return NULL;
    int first = (int)moving.at[0], last = (int)moving.at[moving.count - 1];
    return is_better_convolved(node, first, last) ? convolve_with_ones(node, first, last) : NULL;
}

static atr_value lower_window(atr_value node, void *context) {
    (void)context;
    atri_op op;
    if (node->op != ATRI_REDUCE_WINDOW || !atri_body_op(node->bodies.at[0], &op)) return NULL;
    bool is_sum = is_zero_sum(node, op);
    bool is_idempotent = op == ATRI_MAX || op == ATRI_MIN || op == ATRI_AND || op == ATRI_OR;
    if (!is_sum && !is_idempotent) return NULL; /* only these may take their init more often */
    if (node->shape->elements < LARGE || atri_match_scan(node, &(atri_scan){0})) return NULL;
    atr_value folded = is_sum ? fold_pad(node) : NULL;
    return folded ? folded : lower_axes(node, is_sum && atri_is(atri_type(node), ATRI_FLOAT));
}

const atri_function *atri_lower_windows(const atri_function *function) {
    return atri_rewrite(function->root->graph, function,
                        (atri_pass){lower_window, .repeat = true, .control_only = true});
}
