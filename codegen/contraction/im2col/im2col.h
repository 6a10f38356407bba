/* The schedule of the im2col strategy: what im2col.c chooses and emit.c emits. */
#ifndef ATRI_IM2COL_H
#define ATRI_IM2COL_H

#include "codegen/contraction/tile.h"
#include "support/integer.h"

typedef struct atri_im2col_schedule {
    atri_contraction c;
    atri_tile_shape tile;
    int64_t chunk, task_pixels;   /* pixels that are gathered at once, and in a task's range */
    int64_t block_taps, block_in; /* several taps only with all of `in` */
    int64_t block_out;
    int64_t packs_y;      /* is it copied to scratch, or read in place? */
    int64_t crops;        /* for w: a block has one tap, and takes only the pixels for which that misses the padding */
    int64_t prefetches_x; /* for w: that of the next chunk, as well as its y */
} atri_im2col_schedule;

static inline int64_t atri_im2col_element_bytes(const atri_im2col_schedule *s) {
    return atri_type_bytes(s->c.sum_type);
}
static inline int64_t atri_im2col_parts(const atri_im2col_schedule *s) {
    return ceil_div(atri_pixels(&s->c), s->task_pixels);
}
static inline int64_t atri_im2col_in_blocks(const atri_im2col_schedule *s) { return ceil_div(s->c.in, s->block_in); }
static inline int64_t atri_im2col_out_blocks(const atri_im2col_schedule *s) { return ceil_div(s->c.out, s->block_out); }

int64_t atri_im2col_scratch_bytes(const atri_im2col_schedule *s);
void atri_emit_im2col(atri_emitter *e, const void *data);

#endif
