/* What the evaluator's files share. */
#ifndef ATRI_EVAL_OPS_H
#define ATRI_EVAL_OPS_H

#include "ir/dims.h"
#include "ir/graph.h"
#include "ir/scalar.h"

typedef struct atri_evaluator atri_evaluator;

/* One op to compute, on the tensors of its operands and of its result. No result overlaps an operand. */
typedef struct atri_eval_call {
    atri_evaluator *evaluator;
    atr_value node;
    const char *const *in;
    char *const *out;
} atri_eval_call;

void atri_eval_elementwise(const atri_eval_call *call);
void atri_eval_iota(const atri_eval_call *call);
void atri_eval_movement(const atri_eval_call *call);
void atri_eval_scatter(const atri_eval_call *call);
void atri_eval_dot(const atri_eval_call *call);
void atri_eval_convolution(const atri_eval_call *call); /* and the six frontend ops */
void atri_eval_reduce(const atri_eval_call *call);
void atri_eval_reduce_window(const atri_eval_call *call);
void atri_eval_select_scatter(const atri_eval_call *call);
void atri_eval_sort(const atri_eval_call *call);
void atri_eval_top_k(const atri_eval_call *call);

/* Memory that lasts until the call is done. It is not zeroed. */
void *atri_eval_scratch(const atri_eval_call *call, int64_t count, size_t size);
#define ATRI_SCRATCH(call, type, count) ((type *)atri_eval_scratch(call, count, sizeof(type)))

/* Calls one of the node's bodies. A result may be at an argument's address. */
void atri_eval_body(const atri_eval_call *call, int body, const char *const *arguments, char *const *results);

void atri_convert_element(atr_type from, const void *element, atr_type to, void *result);
/* A number that orders elements as signed integers do, and floats totally. */
int64_t atri_order_key(atr_type type, const void *element);

/* A copy of an operand, in scratch, with its axes in the given order. */
char *atri_eval_transposed(const atri_eval_call *call, int operand, const atr_dims *order);

/* Steps an index through `dims` in row-major order. After the last it returns false, with the index back at zero. */
static inline bool atri_next_index(int64_t *index, const atr_dims *dims) {
    for (int axis = dims->count - 1; axis >= 0; axis--) {
        if (++index[axis] < dims->at[axis]) return true;
        index[axis] = 0;
    }
    return false;
}

#define ATRI_EACH_INDEX(index, dims)                                                                                   \
    for (int64_t index[ATR_MAX_RANK] = {0}, index##_more = atri_dims_product(dims); /* NOLINT: declares `index` */     \
         index##_more; index##_more = atri_next_index(index, dims))

static inline int64_t atri_index_offset(const int64_t *index, const atr_dims *strides) {
    int64_t offset = 0;
    for (int axis = 0; axis < strides->count; axis++) offset += index[axis] * strides->at[axis];
    return offset;
}

/* The row-major place in `dims` that tap `tap` of the window at `position` reads, or -1 in padding or a hole. */
static inline int64_t atri_window_source(const atri_window *window, const atr_dims *dims, const int64_t *position,
                                         const int64_t *tap) {
    int64_t place = 0;
    for (int i = 0; i < window->count; i++) {
        const atri_window_axis *axis = &window->at[i];
        int64_t step = axis->reversed ? axis->size - 1 - tap[i] : tap[i];
        int64_t at = position[i] * axis->stride + step * axis->rhs_dilation - axis->low;
        if (at < 0 || at % axis->lhs_dilation || at / axis->lhs_dilation >= dims->at[i]) return -1;
        place = place * dims->at[i] + at / axis->lhs_dilation;
    }
    return place;
}

static inline atr_dims atri_window_sizes(const atri_window *window) {
    atr_dims sizes = {0};
    for (int i = 0; i < window->count; i++) atri_dims_push(&sizes, window->at[i].size);
    return sizes;
}

static inline int64_t atri_element_size(atr_value node) { return (int64_t)atr_type_size(atri_type(node)); }

#endif
