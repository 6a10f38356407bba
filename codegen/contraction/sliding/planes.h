/* The schedule of the planes strategy: what planes.c chooses and emit_planes.c emits. */
#ifndef ATRI_PLANES_H
#define ATRI_PLANES_H

#include "codegen/contraction/sliding/row.h"
#include "codegen/contraction/tile.h"

enum { ATRI_PLANES_SUMS = 32, ATRI_PLANES_TAPS = 32 };

typedef struct atri_planes_schedule {
    atri_contraction c;          /* its axes are unused */
    atri_axis slab, down, along; /* the three spatial axes, outermost first; the lanes lie along the last */
    int64_t is_padded;           /* an op has widened x's rows, so that no load needs a mask and rows spread over L1 */
    /* A tile has so many rows, out features and vectors of columns, with `chunk` of the taps down in registers. For w,
     * it has one vector, and `together` of the taps along. */
    int64_t rows, outs, vectors, chunk, together;
    /* For w, with all taps along together: each tile at a row's ends has code of its own, whose masks are constants and
     * so need no registers. */
    int64_t peels;
    /* For y, a depthwise tile spreads its prefetches among its loads, since one burst would stall it. That only slows
     * the masked loads of AVX2. */
    int64_t spreads;
    /* Under a stride of 2, two taps along share their loads, as the even and the odd elements. */
    int64_t pairs_taps;
    /* A *strip* is one tile's rows, of all columns and features, in one image and group. A task has `task_strips` of
     * those that lie in its `task_groups`. */
    int64_t task_groups, task_strips;
    /* It computes only so many *items* of them. For y, those are a strip's tiles, by block of out and by columns. For
     * w, they are its groups' sums, by block of out, by in and by tap of the slab. */
    int64_t task_items;
} atri_planes_schedule;

int64_t atri_planes_strips(const atri_planes_schedule *s); /* in one block of groups */
int64_t atri_planes_items(const atri_planes_schedule *s);
int64_t atri_planes_column_tiles(const atri_planes_schedule *s);
/* The inputs from one tile of columns to the next. */
int64_t atri_planes_advance(const atri_planes_schedule *s);
/* The inputs of a row that a tile's columns may load, counted from the first of its first column. */
int64_t atri_planes_reach(const atri_planes_schedule *s);
/* The tiles of columns from `first` to `end`, if there are any, need no masks. */
void atri_planes_interior(const atri_planes_schedule *s, int64_t *first, int64_t *end);
/* For w: a group's elements, with the taps along rounded up to whole tiles, and those of a task, to whole vectors. */
int64_t atri_planes_group_sums(const atri_planes_schedule *s);
int64_t atri_planes_task_sums(const atri_planes_schedule *s);
void atri_emit_planes(atri_emitter *e, const void *data);

#endif
