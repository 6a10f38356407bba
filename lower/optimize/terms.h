/* Sums of tensors with broadcast coefficients, of which a normalization and its gradient are made. */
#ifndef ATRI_TERMS_H
#define ATRI_TERMS_H

#include "ir/build/build.h"

/* tensor * coefficient, or the coefficient alone. */
typedef struct atri_summand {
    atr_value tensor; /* may be NULL */
    atr_value coefficient;
} atri_summand;

enum { ATRI_MAX_SUMMANDS = 6 };

typedef struct atri_summands {
    int count;
    atri_summand at[ATRI_MAX_SUMMANDS];
} atri_summands;

/* The terms of a short sum in which each has a coefficient. There are none if the node is anything else. */
atri_summands atri_summands_of(atr_value node);

/* May this node's arithmetic be regrouped? The 16-bit types have too little range and precision to spare. */
static inline bool atri_may_regroup(atr_value node, bool exact) {
    return !exact && (atri_type(node) == ATR_F32 || atri_type(node) == ATR_F64);
}

/* Is the node a sum from 0 that may be regrouped, unless the options are exact? */
static inline bool atri_is_loose_sum(atr_value node) {
    atri_op op;
    return node->op == ATRI_REDUCE && atri_may_regroup(node, false) && atri_body_op(node->bodies.at[0], &op) &&
           op == ATRI_ADD && atri_is_splat(atri_operand(node, 1), 0);
}

#endif
