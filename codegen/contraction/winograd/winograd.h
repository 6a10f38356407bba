/* The schedule of Winograd's strategy: what plan.c chooses and winograd.c emits. */
#ifndef ATRI_WINOGRAD_H
#define ATRI_WINOGRAD_H

#include "codegen/contraction/amx/product.h"
#include "codegen/contraction/winograd/toom.h"
#include "support/integer.h"

typedef struct atri_winograd_schedule {
    atri_contraction c;
    atri_tile_shape tile;
    int64_t outputs[ATRI_MAX_TRANSFORM_RANK], points[ATRI_MAX_TRANSFORM_RANK]; /* of a tile */
    int64_t tiles, line_tiles;                /* in all, and in one row of tiles of an image */
    int64_t block_tiles, block_in, block_out; /* the last of each may be shorter */
    int64_t task_tiles, task_out;
    int64_t shares_filter; /* a kernel before this one transforms the filter, for all tasks */
    int64_t uses_amx;      /* for every point but the guard's, which would overflow */
} atri_winograd_schedule;

/* The strides of the transformed blocks, and where they lie in a task's scratch. */
typedef struct atri_winograd_layout {
    int64_t points;                                                /* with the guard's, which is the last */
    int64_t x_row, y_row;                                          /* in elements; a result W has the rows of Y */
    int64_t x_point, w_point, y_point;                             /* likewise */
    int64_t zeros, spare, sizes, temporary, x, w, y, packed, size; /* in bytes of scratch */
} atri_winograd_layout;

static inline int64_t atri_winograd_in_blocks(const atri_winograd_schedule *s) {
    return ceil_div(s->c.in, s->block_in);
}
static inline int64_t atri_winograd_out_blocks(const atri_winograd_schedule *s) {
    return ceil_div(s->c.out, s->block_out);
}

atri_winograd_layout atri_winograd_layout_of(const atri_winograd_schedule *s);
/* Of one point's product, in a block of so many tiles. */
atri_amx_sizes atri_winograd_sizes(const atri_winograd_schedule *s, int64_t tiles);
int64_t atri_winograd_tasks(const atri_winograd_schedule *s);
/* Does each task write one contiguous range of y? Then an epilogue can follow it. */
bool atri_winograd_writes_ranges(const atri_winograd_schedule *s);
double atri_plan_winograd(const atri_problem *p, void *result);

#endif
