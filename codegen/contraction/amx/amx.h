/* The schedule of the AMX strategy: what plan.c chooses and emit.c emits. */
#ifndef ATRI_AMX_H
#define ATRI_AMX_H

#include "codegen/contraction/amx/product.h"
#include "codegen/contraction/amx/raster.h"
#include "support/integer.h"

typedef struct atri_amx_schedule {
    atri_contraction c;
    atri_raster raster;
    int64_t merges_taps;
    int64_t shares_filter;                  /* for y: a kernel before this one packs the filter, for all tasks */
    int64_t chunk, task_positions;          /* positions that are packed at once, and in a task's range */
    int64_t task_groups, task_in, task_out; /* several groups only with all their features; for y, all of `in` */
} atri_amx_schedule;

/* What lies in a task's scratch, and where. All is in bytes, but for the counts of positions. */
typedef struct atri_amx_layout {
    int64_t x_positions;          /* that are packed for a chunk */
    int64_t x_entries, y_entries; /* in a plane of a table, which runs a chunk ahead for prefetching */
    int64_t a_stride, a_plane, a_piece, b_panel, b_piece, b_bytes;
    int64_t zeros, spare, x_table, y_table, a, b, totals, size;
} atri_amx_layout;

atri_amx_layout atri_amx_layout_of(const atri_amx_schedule *s);
int64_t atri_amx_parts(const atri_amx_schedule *s);  /* the ranges of positions */
int64_t atri_amx_blocks(const atri_amx_schedule *s); /* the blocks of the filter */
/* For w: the tiles of 16 `in` features and one tap, in a task's block of one group. */
int64_t atri_amx_row_tiles(const atri_amx_schedule *s);

/* An Inf turns into NaN when it is split into pieces, and for w when it meets the zero y of a position that is no
 * output. */
static inline bool atri_amx_needs_guard(const atri_amx_schedule *s) {
    return atri_pieces(s->c.given_type) > 1 || (s->c.for_filter && s->raster.halo);
}

static inline atr_type atri_amx_part_type(const atri_amx_schedule *s) {
    return atri_amx_parts(s) > 1 ? ATR_F32 : s->c.result_type;
}
/* For y: the steps in one panel of the packed filter. */
static inline int64_t atri_amx_filter_steps(const atri_contraction *c) {
    return atri_taps(c) * ceil_div(c->in, ATRI_AMX_BLOCK);
}

double atri_plan_amx(const atri_problem *p, void *result);
/* These three are those of its atri_divider. */
double atri_amx_schedule_cycles(const atri_problem *p, const void *data);
void atri_search_amx_cuts(const atri_problem *p, atri_cut_search *q);
bool atri_complete_amx(const atri_problem *p, void *candidate);

/* For y its buffers are x, w, the packed w if that is shared, and y. For w they are x, y, the parts, and if it needs
 * the guard a pred for each task, which says whether that task saw a sum that is not finite. */
void atri_emit_amx(atri_emitter *e, const void *data);
/* Guards w after its parts are added up, if any of those preds is true. Its buffers are the preds, x, y and w. */
void atri_emit_amx_filter_guard(atri_emitter *e, const void *data);
/* Packs w for all tasks. Each of its own packs so many steps of one block. */
void atri_emit_amx_shared_filter(atri_emitter *e, const void *data);
enum { ATRI_AMX_FILTER_TASK_STEPS = 4 };

#endif
