/* JAX resizes an image by a dot with a matrix for each axis, which it computes from iotas. Few weights in it are not
 * zero, so the dot is done as a few gathers, which also leave the image's axes in their order. Even a request for
 * precision allows that: JAX makes one for every resize, and the other terms are rounded no more than before. */
#include "ir/eval/eval.h"
#include "ir/walk.h"
#include "lower/optimize/rules.h"
#include "support/integer.h"

enum {
    MOST_TAPS = 16,
    MOST_EVALUATED = 1 << 25, /* elements, in all ops that make a matrix */
    FEWEST_ROWS = 64,         /* of the image, to make that worth its time */
};

/* A result is the sum of `width` inputs in a row, from its first on, each with a weight. */
typedef struct band {
    int64_t outputs, width;
    int32_t *firsts;
    double *weights; /* [width, outputs] */
} band;

/* Is it made of iotas and constant scalars and vectors alone? */
static bool is_formula(atr_value node, int *budget) {
    if (node->op == ATRI_CONSTANT) return atri_rank(node) < 2;
    atri_op op;
    bool is_plain_reduce = node->op == ATRI_REDUCE && atri_body_op(node->bodies.at[0], &op);
    bool is_plain = atri_class_of(node) == ATRI_ELEMENTWISE || atri_class_of(node) == ATRI_MOVEMENT;
    if (--*budget < 0 || !(is_plain || node->op == ATRI_IOTA || is_plain_reduce)) return false;
    ATRI_EACH (operand, node->operands)
        if (!is_formula(*operand, budget)) return false;
    return true;
}

static bool may_resize(atr_value matrix, atr_value image) {
    enum { LONGEST_FORMULA = 4096 };
    if (atri_rank(matrix) != 2 || atri_dim(matrix, 0) == atri_dim(matrix, 1)) return false;
    int64_t side = max64(atri_dim(matrix, 0), atri_dim(matrix, 1));
    if (image->shape->elements / FEWEST_ROWS < side || !is_formula(matrix, &(int){LONGEST_FORMULA})) return false;
    atri_nodes ops = atri_postorder(&matrix->graph->arena, ATR_VALUES(matrix));
    double evaluated = 0;
    ATRI_EACH (op, ops) evaluated += (double)(*op)->shape->elements;
    return evaluated <= MOST_EVALUATED;
}

static const double *elements_of(atr_value matrix, atri_simplifier *simplifier) {
    atr_value constant = atri_map_get(&simplifier->matrices, matrix);
    if (!constant) constant = atri_evaluate_constant(atri_as_type(matrix, ATR_F64));
    atri_map_put(simplifier->arena, &simplifier->matrices, matrix, constant);
    return constant->attrs->literal;
}

/* It has no weights if it is wider than `widest`. */
static band find_band(atr_value matrix, int contracted, int64_t widest, atri_simplifier *simplifier) {
    const double *elements = elements_of(matrix, simplifier);
    atr_dims strides = atri_dims_strides(&matrix->shape->dims);
    int64_t inputs = atri_dim(matrix, contracted), step = strides.at[contracted];
    band b = {atri_dim(matrix, !contracted), 1};
    b.firsts = ATRI_NEW(simplifier->arena, int32_t, b.outputs);
    for (int64_t i = 0; i < b.outputs; i++) {
        const double *row = elements + i * strides.at[!contracted];
        int64_t first = 0, end = inputs;
        while (first < end && row[first * step] == 0) first++;
        while (first < end && row[(end - 1) * step] == 0) end--;
        b.firsts[i] = (int32_t)first;
        b.width = max64(b.width, end - first);
    }
    if (b.width > widest) return b;
    b.weights = ATRI_NEW(simplifier->arena, double, (b.width * b.outputs));
    for (int64_t i = 0; i < b.outputs; i++) {
        b.firsts[i] = (int32_t)min64(b.firsts[i], inputs - b.width);
        for (int64_t k = 0; k < b.width; k++)
            b.weights[k * b.outputs + i] = elements[i * strides.at[!contracted] + (b.firsts[i] + k) * step];
    }
    return b;
}

static atr_value apply_band(const band *b, atr_value x, int axis) {
    atr_graph *graph = x->graph;
    atr_dims along = ATR_DIMS(axis), slice = x->shape->dims;
    slice.at[axis] = 1;
    const atr_indexing *numbers = ATR_INDEXING(.window = atri_dims_others(&along, slice.count), .collapsed = along,
                                               .index_map = along, .index_vector_dim = 1);
    atr_value firsts = atr_constant(graph, ATR_S32, ATR_DIMS(b->outputs), b->firsts), sum = NULL;
    for (int64_t k = 0; k < b->width; k++) {
        atr_value tap = atr_gather(x, atr_add(firsts, atri_splat(firsts, (double)k)), slice, numbers);
        atr_value weights = atr_constant(graph, ATR_F64, ATR_DIMS(b->outputs), b->weights + k * b->outputs);
        tap = atr_mul(tap, atr_broadcast(atri_as_type(weights, atri_type(x)), tap->shape->dims, along));
        sum = sum ? atr_add(sum, tap) : tap;
    }
    return sum;
}

/* The dot, with the resized axis where the image has it; or NULL. */
static atr_value resize(atr_value image, int axis, atr_value matrix, int contracted, atri_simplifier *simplifier) {
    enum { SHORT_RUN = 8, TAP_OF_RUNS = 3, TAP_OF_ELEMENTS = 16 }; /* the last two in a dot's multiply-adds */
    if (image->op == ATRI_TRANSPOSE) {
        const atr_dims *order = &image->attrs->axes;
        atr_value y = resize(atri_operand(image, 0), (int)order->at[axis], matrix, contracted, simplifier);
        return y ? atr_transpose(y, *order) : NULL;
    }
    int64_t run = atri_dims_strides(&image->shape->dims).at[axis];
    int64_t widest = atri_dim(image, axis) / (run < SHORT_RUN ? TAP_OF_ELEMENTS : TAP_OF_RUNS);
    band b = widest ? find_band(matrix, contracted, min64(widest, MOST_TAPS), simplifier) : (band){0};
    if (!b.weights) return NULL;
    return apply_band(&b, atri_as_type(image, atri_type(image) == ATR_F64 ? ATR_F64 : ATR_F32), axis);
}

atr_value atri_gather_bands(atr_value node, atri_simplifier *simplifier) {
    if (node->op != ATRI_DOT || simplifier->exact || !simplifier->layouts_chosen) return NULL;
    const atri_dot *dot = &node->attrs->dot;
    if (dot->lhs_batch.count || dot->lhs_contracting.count != 1 || !atri_is(atri_type(node), ATRI_FLOAT)) return NULL;
    const int axes[] = {(int)dot->lhs_contracting.at[0], (int)dot->rhs_contracting.at[0]};
    for (int side = 0; side < 2; side++) {
        atr_value image = atri_operand(node, side), matrix = atri_operand(node, !side);
        if (atri_type(image) != atri_type(node) || !may_resize(matrix, image)) continue;
        atr_value y = resize(image, axes[side], matrix, axes[!side], simplifier);
        if (!y) continue;
        atr_dims resized = ATR_DIMS(axes[side]), others = atri_dims_others(&resized, atri_rank(y));
        y = atri_as_type(y, atri_type(node));
        return atr_transpose(y, side ? atri_dims_join(resized, others) : atri_dims_join(others, resized));
    }
    return NULL;
}
