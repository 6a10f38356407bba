/* A remap: a tree of ops that only move data, as one table of offsets for each axis.
 *
 *     result[i, j, ...] = the element at base + tables[0][i] + tables[1][j] + ...
 *
 * Padding by reflection, wrapping or edge is such a tree, and so are a roll and a shuffle of channels. A loop nest
 * would try every part of each concatenation for every element. */
#ifndef ATRI_REMAP_H
#define ATRI_REMAP_H

#include "codegen/kernel.h"

enum { ATRI_REMAP_SOURCES = 16, ATRI_SOURCE_SHIFT = 48 }; /* an offset's top bits say which source it is in */

typedef struct atri_remap {
    atr_dims dims;
    int64_t base;
    const int64_t *tables[ATR_MAX_RANK]; /* each starts with 0 */
    atri_nodes sources;
    int concatenations; /* on its longest path */
    bool is_awkward;    /* for a loop nest */
} atri_remap;

/* Replaces each tree that is awkward for a loop nest by a kernel. */
const atri_function *atri_choose_remaps(const atri_function *function, const atri_target *target);
/* NULL if its code would be too long. */
atr_value atri_schedule_remap(const atri_remap *remap, const atri_target *target);
/* The table of the axes from `first` up to `end`, taken as one. */
const int64_t *atri_merged_table(atri_arena *arena, const atri_remap *remap, int first, int end);

#endif
