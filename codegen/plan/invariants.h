/* Code motion: finding the values that a function can be given instead of computing them. They move out of a loop, from
 * a run into its preparation, or from an object file's preparation into its constants. */
#ifndef ATRI_INVARIANTS_H
#define ATRI_INVARIANTS_H

#include "ir/graph.h"

/* What is known of a node. */
typedef struct atri_invariant {
    bool movable;             /* it can be computed beforehand */
    bool has_weights;         /* it depends on a fixed argument, or on a constant of several elements */
    bool has_argument;        /* it depends on a fixed argument */
    const atri_shape *source; /* of the largest tensor in memory that it is made from, or NULL */
    bool wanted;              /* a node that stays behind reads it */
    bool only_in_part;        /* all of those read it through a gather or a dynamic slice */
    bool in_memory;           /* one of them is a kernel, which needs it stored anyway */
} atri_invariant;

typedef bool atri_motion_rule(atr_value node, const atri_invariant *facts, const void *context);

typedef struct atri_motion {
    atri_motion_rule *may_move; /* it finds `movable` set if all of the node's operands are */
    atri_motion_rule *stores;   /* is this movable node handed over? If not, its operands are asked */
    const void *context;
    atri_nodes values;
    atri_map places; /* of those in their list */
} atri_motion;

/* Adds to the motion's values. */
void atri_find_invariants(atri_motion *motion, const atri_function *function);
/* The function's root with `arguments` for its parameters, and `values` for the motion's. */
atr_value atri_without_values(const atri_motion *motion, const atri_function *function, const atr_value *arguments,
                              const atr_value *values);

/* ---- For rules ---- */

static inline bool atri_is_control_flow(atr_value node) {
    return atri_class_of(node) == ATRI_CONTROL && node->op != ATRI_TUPLE_ELEMENT;
}
/* Is loading it cheaper than computing it where it is used? */
bool atri_is_worth_storing(atr_value node, const atri_invariant *facts);

/* ---- prepare.c ---- */

/* What the function computes from its fixed parameters and its constants alone. */
atri_motion atri_find_preparable(const atri_function *function);

#endif
