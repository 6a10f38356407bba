/* What the files that emit Winograd's kernels share. Start from emit.c. */
#ifndef ATRI_WINOGRAD_WRITER_H
#define ATRI_WINOGRAD_WRITER_H

#include "codegen/contraction/winograd/winograd.h"

typedef atri_winograd_schedule schedule;

typedef struct writer {
    atri_emitter *e;
    const schedule *s;
    atri_winograd_layout at;
    atri_filtering axes[ATRI_MAX_TRANSFORM_RANK];
    atri_transform x, w, y;
    atri_ptr sizes;        /* of the points of the last inverse transform */
    atri_ptr zeros, spare; /* what is read outside an image, and written there */
    atri_reg group;
    atri_reg first_point, end_point; /* of the task */
} writer;

/* Where a block starts. */
typedef struct position {
    atri_reg tile, in, out, group;
} position;

/* What a block's products prefetch for the transforms after them. The arrays have y's and then x's. */
typedef struct lookahead {
    atri_ptr runs[2]; /* lists of addresses */
    atri_reg wanted[2];
    atri_ptr filter;
    atri_reg wants_filter;
} lookahead;

typedef struct block {
    atri_reg tile, tiles, in, out;
    atri_ptr x, w, y; /* the transformed blocks */
    int64_t channels; /* within for_channels: how many the block has, on the side that fills the lanes */
    atri_reg part, first, end;
    atri_reg turn; /* of its group, among those side by side */
    lookahead ahead;
} block;

static inline position either(atri_emitter *e, atri_reg condition, position a, position b) {
    return (position){atri_select(e, condition, a.tile, b.tile), atri_select(e, condition, a.in, b.in),
                      atri_select(e, condition, a.out, b.out), atri_select(e, condition, a.group, b.group)};
}

static inline atri_reg ins_of(const writer *w, const block *b) {
    return atri_block_size(w->e, b->in, w->s->block_in, w->s->c.in);
}

/* The kernel's buffers are its two operands, those of W, X and Y that the graph has, and its result. A handed buffer,
 * which comes last, has W if that is handed, and then the products. */
static inline bool takes_filter(const schedule *s) { return s->shares_filter && !s->hands_filter; }
static inline int shared_buffer(const schedule *s, bool of_x) {
    return 2 + takes_filter(s) + (!of_x && s->shared_x.block);
}
static inline int result_buffer(const schedule *s) { return shared_buffer(s, false) + (s->shared_y.block > 0); }

static inline atri_ptr image_buffer(atri_emitter *e, const schedule *s, bool of_x) {
    if (of_x || s->c.for_filter) return atri_buffer(e, !of_x, s->c.given_type);
    return atri_buffer(e, result_buffer(s), s->c.result_type);
}

/* ---- grids.c ---- */

/* A transformed tile, whose points are `stride` apart. */
atri_grid atri_point_grid(const writer *w, atri_ptr base, int64_t stride);
/* A tile of x or of y, from a feature of the group on. */
atri_grid atri_image_grid(const writer *w, bool of_x, atri_ptr base, atri_reg tile, atri_reg feature);

/* ---- bands.c ---- */

/* Where the block's transforms find that tile: in the image, or in its band if the image is channels-first. */
atri_grid atri_tile_grid(const writer *w, const block *b, bool of_x, atri_reg tile, atri_reg feature);
/* Transposes a band in if the tile is the first to read it, or out if it is the last to write it. */
void atri_move_band(const writer *w, const block *b, bool of_x, atri_reg tile);

/* ---- filter.c ---- */

/* A filter whose out features lie side by side. `c` has its layout. */
typedef struct filter_view {
    atri_contraction c;
    atri_ptr base;
} filter_view;

/* Where transforms find the staged in features from `in` on, and the out features from `out` on. That is the stored
 * filter itself if it needs no staging. */
filter_view atri_view_filter(const writer *w, atri_ptr stored, atri_reg in, atri_reg out);
/* Transposes `outs` out features of those from the stored filter, or for w into it. */
void atri_move_filter(const writer *w, atri_ptr stored, atri_reg in, atri_reg out, int64_t outs);
atri_grid atri_tap_grid(const writer *w, const filter_view *view, atri_reg in, atri_reg out);

/* ---- multiply.c ---- */

/* With the spare rows of a last register tile. */
atri_reg atri_winograd_rows_multiplied(atri_emitter *e, const schedule *s, atri_reg rows);
void atri_winograd_multiply(const writer *w, const block *b, atri_reg accumulate);

/* ---- prefetches.c ---- */

/* `next` is the first block of the next tiles, or of the next task. */
lookahead atri_look_ahead(const writer *w, const block *b, position next);
/* Fills the queue of one point's product. */
void atri_enqueue_for_point(const writer *w, const block *b, atri_reg point, atri_product *p, bool on_amx);

/* ---- finish.c ---- */

/* For the block's tiles from b->first to b->end. */
void atri_winograd_finish_y(const writer *w, const block *b);
/* Likewise for its in features. */
void atri_winograd_finish_w(const writer *w, const block *b);

#endif
