/* The ways in which a convolution or a dot maps onto a contraction.
 *
 * Either operand may be x, and the other may be w or y. Each of those four comes channels-last, channels-first
 * and mixed, and one more leaves every tensor as it is stored. */
#ifndef ATRI_MAPPING_H
#define ATRI_MAPPING_H

#include "codegen/contraction/form.h"
#include "codegen/contraction/strategy.h"

enum { ATRI_MAPPINGS = 13 };

/* A mapping, with the order into which each tensor's axes must be transposed. */
typedef struct atri_mapping {
    const atri_form *form;
    atri_problem problem;
    atri_layouts layout;
    atr_dims lhs_order, rhs_order, out_order;
    double cost, filter_cost; /* of those transposes, and of w's alone; INFINITY rules it out */
    bool saves_work;          /* it swaps the operands, and so halves the products or makes w computable at all */
    bool keeps_filter;        /* w is not transposed after all, and keeps the layout of problem.stored */
} atri_mapping;

atri_mapping *atri_find_mappings(atr_value node, const atri_target *target, bool exact, atri_fused_operand fused);
atr_value atri_mapped_x(const atri_mapping *m);
/* Gives the mapping's problem its operands. */
void atri_map_operands(atri_mapping *m);
/* What replaces the node, given the result of a strategy's `build`. */
atr_value atri_map_result(const atri_mapping *m, atr_value result, atr_value node);

#endif
