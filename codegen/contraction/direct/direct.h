/* The schedule of the direct strategy: what direct.c chooses and emit.c emits. */
#ifndef ATRI_DIRECT_H
#define ATRI_DIRECT_H

#include "codegen/contraction/tile.h"
#include "support/integer.h"

enum { ATRI_DIRECT_PIXELS = 8 }; /* the most that a tile has: the table is filled with vectors of this length */

typedef struct atri_direct_schedule {
    atri_contraction c;
    atri_tile_shape tile;
    int64_t operand_type; /* the sum's; or ATRI_BF16X2, and then c.in and c.pixel count those */
    int64_t task_pixels;
    int64_t by_images;                 /* pixels are numbered with the image fastest, and not slowest */
    int64_t prefetches_x;              /* as one stream, under a single tap */
    int64_t prefetches_groups;         /* each tap of each group, in its turn */
    int64_t block_panels, task_blocks; /* a block is some panels of one group */
    int64_t block_in;                  /* it divides c.in */
} atri_direct_schedule;

static inline int64_t atri_axis_phases(const atri_axis *axis) { return min64(atri_period(axis), axis->outputs); }
static inline int64_t atri_phase_outputs(const atri_axis *axis) { return ceil_div(axis->outputs, atri_period(axis)); }

static inline bool atri_direct_is_padded(const atri_contraction *c) {
    for (int i = 0; i < c->rank; i++)
        if (atri_is_padded(&c->axes[i]) || c->axes[i].lhs_dilation > 1) return true;
    return false;
}

static inline int64_t atri_direct_phases(const atri_contraction *c) {
    int64_t count = 1;
    for (int i = 0; i < c->rank; i++) count *= atri_axis_phases(&c->axes[i]);
    return count;
}

/* The output pixels of one phase, in the whole batch. */
static inline int64_t atri_phase_pixels(const atri_contraction *c) {
    int64_t count = c->batch;
    for (int i = 0; i < c->rank; i++) count *= atri_phase_outputs(&c->axes[i]);
    return count;
}

static inline bool atri_direct_streams(const atri_direct_schedule *s) { return s->block_in < s->c.in; }
static inline int64_t atri_direct_panels(const atri_direct_schedule *s) {
    return ceil_div(s->c.out, atri_tile_width(s->tile));
}
static inline int64_t atri_direct_group_blocks(const atri_direct_schedule *s) {
    return ceil_div(atri_direct_panels(s), s->block_panels);
}
static inline int64_t atri_direct_column_tasks(const atri_direct_schedule *s) {
    return ceil_div(s->c.groups * atri_direct_group_blocks(s), s->task_blocks);
}

static inline int64_t atri_direct_pixel_tasks(const atri_direct_schedule *s) {
    return ceil_div(atri_phase_pixels(&s->c), s->task_pixels);
}
/* Neighbouring tasks fall to one core. They share the larger operand, so that each core reads only a part of it. */
static inline bool atri_direct_shares_columns(const atri_direct_schedule *s) {
    return (double)atri_filter_size(&s->c) > atri_x_elements(&s->c);
}

/* About how many taps a tile takes. It skips those that all of its pixels find in the padding. */
double atri_direct_taps_taken(const atri_direct_schedule *s);
/* How many blocks reuse one table: as many as have their filters in L2 together. */
int64_t atri_direct_blocks_at_once(const atri_direct_schedule *s, const atri_target *target);
/* Where in scratch the sums wait for the next block of `in`. They come last. */
int64_t atri_direct_sums_offset(const atri_direct_schedule *s);
void atri_emit_direct(atri_emitter *e, const void *data);

#endif
