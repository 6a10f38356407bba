/* What the verifier's files share. Each shape rule checks a node to be, and returns the shape of its result. */
#ifndef ATRI_VERIFY_H
#define ATRI_VERIFY_H

#include "ir/dims.h"
#include "ir/graph.h"

#include <inttypes.h>

/* Within these limits, no arithmetic on a window, a slice or a padding overflows. */
enum {
    ATRI_STEP_BITS = 30,   /* a stride or a dilation */
    ATRI_EXTENT_BITS = 40, /* a padding, or an axis or a window once dilated */
    ATRI_REACH_BITS = 56,  /* any of those, times the elements across the tensor's other axes */
};

typedef struct atri_check {
    atr_graph *graph;
    atri_op op;
    atr_values operands;
    atri_bodies bodies;
    atri_attrs *attrs;
    const atri_shape *declared; /* may be NULL */
} atri_check;

/* Fails with "op: expected ...". */
_Noreturn void atri_reject(const atri_check *c, const char *format, ...) ATRI_PRINTF(2);
#define ATRI_EXPECT(c, condition, ...) ((condition) ? (void)0 : atri_reject(c, __VA_ARGS__))

static inline const atri_shape *atri_given(const atri_check *c, int operand) { return c->operands.at[operand]->shape; }
static inline const char *atri_spelt(const atri_check *c, const atri_shape *s) { return atri_shape_text(c->graph, s); }
/* As HLO writes a list: "{1,2}". */
const char *atri_dims_text(atr_graph *graph, const atr_dims *dims);

/* The declared shape, which must be a tensor's. */
const atri_shape *atri_declared(const atri_check *c);
void atri_expect_shape(const atri_check *c, const char *what, const atri_shape *given, const atri_shape *expected);
void atri_expect_type(const atri_check *c, const char *what, const atri_shape *given, atr_type type);
void atri_expect_types(const atri_check *c, const char *what, const atri_shape *given, int set);
void atri_expect_count(const atri_check *c, const char *what, const atr_dims *list, int count);
void atri_expect_range(const atri_check *c, const char *what, int64_t value, int64_t low, int64_t high);
/* Distinct axes below `rank`. */
void atri_expect_axes(const atri_check *c, const char *what, const atr_dims *axes, int rank);
/* The one axis that concatenate and sort have. */
int64_t atri_only_axis(const atri_check *c);

void atri_expect_step(const atri_check *c, const char *what, int64_t step);
/* Checks a window's motion along one axis of a tensor, and returns how many places it takes. */
int64_t atri_window_places(const atri_check *c, const atri_window_axis *window, const atri_shape *x, int64_t axis);

typedef const atri_shape *atri_shape_rule(const atri_check *c);

atri_shape_rule atri_infer_broadcast, atri_infer_reshape, atri_infer_transpose, atri_infer_reverse, atri_infer_slice,
    atri_infer_pad, atri_infer_concatenate, atri_infer_dynamic_slice, atri_infer_dynamic_update, atri_infer_gather;
atri_shape_rule atri_infer_convolution, atri_infer_dot, atri_infer_frontend_conv;
atri_shape_rule atri_infer_reduce, atri_infer_reduce_window, atri_infer_select_scatter, atri_infer_scatter,
    atri_infer_sort, atri_infer_top_k;
atri_shape_rule atri_infer_tuple, atri_infer_tuple_element, atri_infer_call, atri_infer_while, atri_infer_conditional;

/* Checks the dimension numbers of a gather or scatter, and returns the dims of the gathered or scattered slices.
 * `window` has a size for each of the axes that those keep from `x`. */
atr_dims atri_check_indexing(const atri_check *c, const atri_shape *x, const atri_shape *indices, atr_dims window);

#endif
