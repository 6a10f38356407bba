/* Constant folding. It never makes a tensor with more elements than the constants that it came from. */
#include "ir/eval/eval.h"
#include "ir/walk.h"
#include "lower/optimize/rules.h"

enum {
    FOLDS_PER_CONSTANT = 8, /* each constant that the graph came with pays for this many folds of its size */
    LARGEST_FOLD = 1 << 14, /* elements; past that, compiling a kernel to prepare them is faster than evaluating */
};

/* A constant whose elements are all alike becomes a broadcast scalar. */
static atr_value shrink_splat(atr_value node) {
    const void *element = node->shape->elements > 1 ? atri_splat_literal(node) : NULL;
    if (!element) return NULL;
    return atri_filled(atr_constant(node->graph, atri_type(node), ATR_NO_DIMS, element), node->shape->dims);
}

static atr_value take_constant_branch(atr_value node) {
    atr_value selector = atri_operand(node, 0);
    if (selector->op != ATRI_CONSTANT) return NULL;
    int branch = atri_branch_taken(node, selector->attrs->literal);
    return atri_inline(node->bodies.at[branch], &node->operands.at[1 + branch]);
}

/* Is the work of evaluating it linear in the size of its operands? */
static bool is_cheap(atr_value node) {
    atri_op op;
    if (node->op == ATRI_REDUCE) return atri_body_op(node->bodies.at[0], &op);
    if (node->op == ATRI_BROADCAST || node->op == ATRI_PAD) return false;
    return atri_class_of(node) == ATRI_ELEMENTWISE || atri_class_of(node) == ATRI_MOVEMENT;
}

static atr_value evaluate(atr_value node, atri_simplifier *simplifier) {
    int64_t stored = 0, work = node->shape->elements;
    ATRI_EACH (operand, node->operands) {
        atr_value source = (*operand)->op == ATRI_BROADCAST ? atri_operand(*operand, 0) : *operand;
        if (source->op != ATRI_CONSTANT) return NULL;
        stored += source->shape->elements;
        if ((*operand)->shape->elements > work) work = (*operand)->shape->elements;
    }
    if (work > stored || work > LARGEST_FOLD || work > simplifier->folding_budget) return NULL;
    if (work > 1) simplifier->folding_budget -= work;
    atr_value constant = atri_evaluate_constant(node);
    atri_map_put(simplifier->arena, &simplifier->folded, constant, constant);
    return constant;
}

atr_value atri_fold_constants(atr_value node, atri_simplifier *simplifier) {
    if (node->op == ATRI_CONDITIONAL) return take_constant_branch(node);
    if (node->op == ATRI_IOTA && atri_dim(node, node->attrs->index) == 1) return atri_splat(node, 0);
    if (node->op != ATRI_CONSTANT) return is_cheap(node) ? evaluate(node, simplifier) : NULL;
    if (!atri_map_get(&simplifier->folded, node))
        simplifier->folding_budget += FOLDS_PER_CONSTANT * node->shape->elements;
    return shrink_splat(node);
}
