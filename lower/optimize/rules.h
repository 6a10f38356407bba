/* The optimizer's rules, filed by topic, and the passes that it is made of.
 * A rule returns a replacement for a node whose operands are already simplified, or NULL. It sees no empty tensor. */
#ifndef ATRI_RULES_H
#define ATRI_RULES_H

#include "ir/build/build.h"

typedef struct atri_simplifier {
    bool exact;
    bool layouts_chosen;    /* then the transposes around a convolution are there on purpose */
    int64_t folding_budget; /* in elements */
    atri_arena *arena;
    atri_map folded;   /* the constants that folding made */
    atri_map commuted; /* the first order in which each commutative op met its operands */
    atri_map matrices; /* the values of those that banded.c has computed */
} atri_simplifier;

typedef atr_value atri_topic(atr_value node, atri_simplifier *simplifier);

atri_topic atri_fold_constants;        /* constants.c */
atri_topic atri_simplify_shapes;       /* shapes.c */
atri_topic atri_sink_reshapes;         /* reshapes.c */
atri_topic atri_simplify_slices;       /* slices.c */
atri_topic atri_update_sparsely;       /* updates.c */
atri_topic atri_select_update;         /* updates.c */
atri_topic atri_simplify_algebra;      /* algebra.c */
atri_topic atri_share_commuted;        /* algebra.c */
atri_topic atri_simplify_reductions;   /* reductions.c */
atri_topic atri_split_argmax;          /* argmax.c */
atri_topic atri_simplify_contractions; /* contractions.c */
atri_topic atri_gather_bands;          /* banded.c */

/* Is the node a sum from 0 that may be regrouped, unless the options are exact? The 16-bit types have too little
 * precision to round a partial sum. */
bool atri_is_loose_sum(atr_value node);
/* Is x some v less a mean of v? */
bool atri_is_centred(atr_value x);
/* If x is constant along the axes of `sum`, its value in the shape of the sum; or else NULL. */
atr_value atri_along_sum(atr_value x, atr_value sum);

/* In a loop's condition or body: is it one item of the state? */
static inline bool atri_is_state_item(atr_value node) {
    return node->op == ATRI_TUPLE_ELEMENT && atri_operand(node, 0)->op == ATRI_PARAMETER;
}

/* Single rules, which other passes need. */
atr_value atri_simplify_reverse(atr_value node);
atr_value atri_forward_tuple(atr_value node);
atr_value atri_remove_empty(atr_value node);

const atri_function *atri_inline_calls(const atri_function *function);
const atri_function *atri_remove_dead_state(const atri_function *function);
const atri_function *atri_recognise_masks(const atri_function *function);
/* Applies every rule until none applies. */
const atri_function *atri_simplify(const atri_function *function, bool exact, bool layouts_chosen);
const atri_function *atri_share_partial_sums(const atri_function *function);
const atri_function *atri_share_moments(const atri_function *function);
const atri_function *atri_fold_users(const atri_function *function);
const atri_function *atri_choose_layouts(const atri_function *function);

#endif
