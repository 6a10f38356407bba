/* Who reads each node, for the passes that look past one node's operands. */
#ifndef ATRI_USES_H
#define ATRI_USES_H

#include "ir/graph.h"

typedef struct atri_uses {
    atri_nodes order; /* every node of the function and of its control ops' bodies */
    atri_map users;
} atri_uses;

atri_uses atri_find_uses(atri_arena *arena, const atri_function *function);

/* One entry for each use. A use as a function's result is a NULL entry. */
atri_nodes atri_users(const atri_uses *uses, atr_value node);

#endif
