/* Fusion: which values go to memory, which of those are computed together, and in what order. */
#ifndef ATRI_FUSE_H
#define ATRI_FUSE_H

#include "codegen/loops/nest.h"

enum { ATRI_FUSED_PARTS = 4 }; /* the most that a fused concatenation has, since a loop computes them all */

/* A node that is in memory, or is a name for some that are. */
typedef struct atri_unit {
    atr_value node;
    bool is_loop;
    int weight; /* about how many instructions its loop's body has */
    ATRI_LIST(struct atri_input) inputs;
    ATRI_LIST(struct atri_unit *) users;
    int depth, waiting;
    struct atri_job *job;
} atri_unit;

typedef struct atri_input {
    atri_unit *unit;
    bool direct; /* it is read only at the element that is being computed */
} atri_input;

typedef struct atri_units {
    ATRI_LIST(atri_unit *) list; /* inputs first; the last is the function's root */
    atri_map of_node;
    atri_map lone_products; /* the multiplies that are not stored and have one user */
} atri_units;

/* Decides what to store. All else is computed where it is used, perhaps in several loops. */
atri_units atri_find_units(atri_arena *arena, const atri_function *function);

/* One loop nest, or one node that is no loop. */
typedef struct atri_job {
    ATRI_LIST(atri_unit *) members;
    int weight, rank;
    struct atri_job *previous, *next;
} atri_job;

/* Groups units into jobs, and returns the first to run. */
atri_job *atri_order_units(atri_arena *arena, const atri_units *units);

/* The nest for a job of loops. */
atri_fusion atri_fuse_job(const atri_units *units, const atri_job *job, bool contracts);
/* The nodes that it computes, for a drawing. */
atri_nodes atri_job_nodes(atri_arena *arena, const atri_units *units, const atri_job *job);

#endif
