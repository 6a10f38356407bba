/* The checks that shape rules are made of, and their messages. */
#include "ir/verify/verify.h"
#include "support/integer.h"

#include <stdarg.h>
#include <stdio.h>

void atri_reject(const atri_check *c, const char *format, ...) {
    atr_error error;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error.message, sizeof error.message, format, arguments);
    va_end(arguments);
    atri_fail(ATR_INVALID, "%s: expected %s", atri_ops[c->op].name, error.message);
}

const char *atri_dims_text(atr_graph *graph, const atr_dims *dims) {
    atri_text text = {.arena = &graph->arena};
    atri_print_dims(&text, dims);
    return text.chars;
}

const atri_shape *atri_declared(const atri_check *c) {
    ATRI_EXPECT(c, c->declared, "a declared shape, given none");
    atri_expect_types(c, "the result", c->declared, ATRI_ANY);
    return c->declared;
}

void atri_expect_shape(const atri_check *c, const char *what, const atri_shape *given, const atri_shape *expected) {
    ATRI_EXPECT(c, given == expected, "%s to be %s, given %s", what, atri_spelt(c, expected), atri_spelt(c, given));
}

void atri_expect_type(const atri_check *c, const char *what, const atri_shape *given, atr_type type) {
    ATRI_EXPECT(c, given->type == type, "%s to be of type %s, given %s", what, atr_type_name(type),
                atri_spelt(c, given));
}

static const char *set_name(int set) {
    switch (set) {
    case ATRI_FLOAT: return " of floats";
    case ATRI_INTEGER: return " of integers";
    case ATRI_BITS: return " of integers or preds";
    case ATRI_NUMBER: return " of integers or floats";
    default: return "";
    }
}

void atri_expect_types(const atri_check *c, const char *what, const atri_shape *given, int set) {
    ATRI_EXPECT(c, atri_is(given->type, set), "%s to be a tensor%s, given %s", what, set_name(set),
                atri_spelt(c, given));
}

void atri_expect_count(const atri_check *c, const char *what, const atr_dims *list, int count) {
    ATRI_EXPECT(c, list->count == count, "%s to have %d entr%s, given %s", what, count, count == 1 ? "y" : "ies",
                atri_dims_text(c->graph, list));
}

void atri_expect_range(const atri_check *c, const char *what, int64_t value, int64_t low, int64_t high) {
    ATRI_EXPECT(c, value >= low && value <= high, "%s from %" PRId64 " to %" PRId64 ", given %" PRId64, what, low, high,
                value);
}

void atri_expect_axes(const atri_check *c, const char *what, const atr_dims *axes, int rank) {
    for (int i = 0; i < axes->count; i++)
        ATRI_EXPECT(c, axes->at[i] >= 0 && axes->at[i] < rank && atri_dims_find(axes, axes->at[i]) == i,
                    "%s to be distinct axes of a tensor of rank %d, given %s", what, rank,
                    atri_dims_text(c->graph, axes));
}

int64_t atri_only_axis(const atri_check *c) {
    atri_expect_count(c, "dimensions", &c->attrs->axes, 1);
    atri_expect_axes(c, "dimensions", &c->attrs->axes, atri_given(c, 0)->dims.count);
    return c->attrs->axes.at[0];
}

/* Returns value * factor. */
static int64_t within_limit(const atri_check *c, const char *what, int64_t value, int64_t factor, int bits) {
    int64_t product, limit = (int64_t)1 << bits;
    if (__builtin_mul_overflow(value, factor, &product) || product > limit || product < -limit)
        atri_fail(ATR_UNSUPPORTED, "%s: the limit for %s is 2^%d, given %.0f", atri_ops[c->op].name, what, bits,
                  (double)value * (double)factor);
    return product;
}

void atri_expect_step(const atri_check *c, const char *what, int64_t step) {
    ATRI_EXPECT(c, step >= 1, "%s of 1 or more, given %" PRId64, what, step);
    within_limit(c, what, step, 1, ATRI_STEP_BITS);
}

static int64_t dilated(const atri_check *c, const char *what, int64_t size, int64_t dilation) {
    return size ? within_limit(c, what, size - 1, dilation, ATRI_EXTENT_BITS) + 1 : 0;
}

int64_t atri_window_places(const atri_check *c, const atri_window_axis *window, const atri_shape *x, int64_t axis) {
    atri_expect_step(c, "strides", window->stride);
    atri_expect_step(c, "dilations", window->lhs_dilation);
    atri_expect_step(c, "dilations", window->rhs_dilation);
    atri_expect_range(c, "a window's reversal", window->reversed, 0, 1);
    int64_t low = within_limit(c, "padding", window->low, 1, ATRI_EXTENT_BITS);
    int64_t high = within_limit(c, "padding", window->high, 1, ATRI_EXTENT_BITS);
    int64_t extent = dilated(c, "a dilated axis", x->dims.at[axis], window->lhs_dilation);
    int64_t span = dilated(c, "a dilated window", window->size, window->rhs_dilation);

    int64_t reach = max64(max64(extent, span), max64(max64(low, -low), max64(high, -high)));
    reach = max64(reach, max64(window->stride, max64(window->lhs_dilation, window->rhs_dilation)));
    within_limit(c, "a reach in elements", reach, x->elements / max64(x->dims.at[axis], 1), ATRI_REACH_BITS);
    int64_t padded = low + extent + high;
    return padded <= 0 || span > padded ? 0 : (padded - span) / window->stride + 1;
}
