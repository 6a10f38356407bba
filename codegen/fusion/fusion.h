/* Fusion: which values go to memory, which of those are computed together, and in what order. */
#ifndef ATRI_FUSION_H
#define ATRI_FUSION_H

#include "codegen/loops/nest.h"

enum { ATRI_FUSED_OPERANDS = 4 }; /* the most that a fused concatenation has, since a loop computes them all */

/* A node that is materialized in memory, or one that only aliases such nodes, as a reshape or a tuple does. */
typedef struct atri_stored_value {
    atr_value node;
    bool is_loop; /* a loop nest computes it, and not a kernel or control flow */
    int weight;   /* about how many instructions its loop's body has */
    ATRI_LIST(struct atri_input) inputs;
    ATRI_LIST(struct atri_stored_value *) users;
    int depth;                          /* the longest path to it from a parameter */
    int waiting;                        /* its inputs that are not scheduled yet */
    struct atri_stored_value *follower; /* a loop that does not read it, but follows it to join one that does */
    bool is_put_off;                    /* it is another's follower */
    struct atri_fusion_group *group;
} atri_stored_value;

typedef struct atri_input {
    atri_stored_value *value;
    bool same_element; /* it is read only at the element that is being computed */
} atri_input;

typedef struct atri_stored_values {
    ATRI_LIST(atri_stored_value *) list; /* inputs first; the last is the function's root */
    atri_map of_node;
    atri_map lone_products; /* the multiplies that are not stored and have one user */
} atri_stored_values;

/* Do a transpose's rows lie across its operand's? A loop nest takes those through tiles. */
bool atri_crosses_rows(atr_value node);

/* Decides what to store. All else is computed where it is used, perhaps in several loops. */
atri_stored_values atri_choose_stored_values(atri_arena *arena, const atri_function *function,
                                             const atri_target *target);

/* The values that one loop nest computes, or a single value that is no loop. */
typedef struct atri_fusion_group {
    ATRI_LIST(atri_stored_value *) members;
    int weight, position;
    struct atri_fusion_group *previous, *next;
} atri_fusion_group;

/* Groups and orders the values, and returns the first to run. */
atri_fusion_group *atri_group_and_order(atri_arena *arena, const atri_stored_values *values);

/* The nest for a group of loops. */
atri_fusion atri_fuse_group(const atri_stored_values *values, const atri_fusion_group *group, bool fuses_fma);
/* The nodes that it computes, for a drawing. */
atri_nodes atri_group_nodes(atri_arena *arena, const atri_stored_values *values, const atri_fusion_group *group);

#endif
