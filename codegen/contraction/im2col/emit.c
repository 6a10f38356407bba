/* The im2col strategy's code. im2col.c has the picture of its loops. */
#include "codegen/contraction/im2col/im2col.h"
#include "codegen/contraction/matmul/pack.h"

typedef atri_im2col_schedule schedule;

/* ---- Scratch holds the patches, the panels of y, the addresses to prefetch, and zeros for the padding. ---- */

static int64_t patch_row(const schedule *s) {
    return atri_padded_row(s->block_taps * s->block_in + s->c.lanes - 1, s->c.sum_type);
}
static int64_t panels_offset(const schedule *s) { return s->chunk * patch_row(s) * atri_im2col_element_bytes(s); }

static int64_t list_offset(const schedule *s, bool of_x) {
    int64_t panels = s->packs_y * s->chunk * s->block_out * atri_im2col_element_bytes(s);
    return panels_offset(s) + round_up(panels, ATRI_LINE_BYTES) + of_x * s->chunk * (int64_t)sizeof(int64_t);
}

static int64_t zeros_offset(const schedule *s) {
    return round_up(list_offset(s, true) + s->chunk * s->block_taps * (int64_t)sizeof(int64_t), ATRI_LINE_BYTES);
}

int64_t atri_im2col_scratch_bytes(const schedule *s) {
    return zeros_offset(s) + (s->block_in + s->c.lanes) * atri_im2col_element_bytes(s);
}

/* ---- Pixels ---- */

typedef struct block {
    atri_reg group, tap, in, out; /* where it starts */
    /* If it crops, its pixels are numbered within this box of each image. */
    atri_reg firsts[ATRI_MAX_SPATIAL], sizes[ATRI_MAX_SPATIAL];
    atri_reg all_pixels;
    atri_reg first_pixel, pixels; /* the chunk */
} block;

/* The first output whose window, at the tap with this offset, reads input `input` or a later one. */
static atri_reg first_output(atri_emitter *e, const atri_axis *a, atri_reg offset, int64_t input) {
    atri_reg distance = atri_sub(e, atri_index(e, input + a->low + a->stride - 1), offset);
    distance = atri_greater(e, distance, atri_index(e, 0));
    atri_take_digit(e, &distance, a->stride);
    return atri_lesser(e, distance, atri_index(e, a->outputs));
}

static void find_pixels(atri_emitter *e, const schedule *s, block *b) {
    b->all_pixels = atri_index(e, s->crops ? s->c.batch : atri_pixels(&s->c));
    atri_reg tap = b->tap;
    for (int i = s->c.rank - 1; i >= 0 && s->crops; i--) {
        const atri_axis *a = &s->c.axes[i];
        atri_reg offset = atri_times(e, atri_take_digit(e, &tap, a->taps), a->dilation);
        b->firsts[i] = first_output(e, a, offset, 0);
        b->sizes[i] = atri_sub(e, first_output(e, a, offset, a->inputs), b->firsts[i]);
        b->all_pixels = atri_mul(e, b->all_pixels, b->sizes[i]);
    }
}

typedef struct pixel {
    atri_reg image, corner[ATRI_MAX_SPATIAL]; /* of its window */
    atri_reg in_y;                            /* its number among all of y's */
} pixel;

static pixel pixel_at(atri_emitter *e, const schedule *s, const block *b, atri_reg number) {
    pixel p = {.image = number, .in_y = atri_index(e, 0)};
    int64_t step = 1;
    for (int i = s->c.rank - 1; i >= 0; step *= s->c.axes[i--].outputs) {
        const atri_axis *a = &s->c.axes[i];
        atri_reg output;
        if (s->crops) {
            output = atri_add(e, b->firsts[i], atri_binary(e, ATRI_MODULO_UNSIGNED, p.image, b->sizes[i]));
            p.image = atri_binary(e, ATRI_OVER_UNSIGNED, p.image, b->sizes[i]);
        } else {
            output = atri_take_digit(e, &p.image, a->outputs);
        }
        p.corner[i] = atri_plus(e, atri_times(e, output, a->stride), -a->low);
        p.in_y = atri_step_by(e, p.in_y, output, step);
    }
    p.in_y = atri_step_by(e, p.in_y, p.image, step);
    return p;
}

/* The block's features under one of its taps, or zeros. */
static atri_ptr x_at(atri_emitter *e, const schedule *s, const block *b, const pixel *p, atri_reg tap) {
    const atri_contraction *c = &s->c;
    atr_dims strides = atri_x_strides(c);
    atri_ptr x = atri_at(e, atri_buffer(e, 0, c->given_type), atri_step_by(e, b->in, b->group, c->in), 1);
    atri_reg real = atri_bits(e, ATR_PRED, 0, 1);
    x = atri_at(e, x, p->image, strides.at[c->rank]);
    tap = atri_add(e, b->tap, tap);
    for (int i = c->rank - 1; i >= 0; i--) {
        atri_reg digit = i ? atri_take_digit(e, &tap, c->axes[i].taps) : tap;
        atri_reg input = atri_step_by(e, p->corner[i], digit, c->axes[i].dilation);
        if (atri_is_padded(&c->axes[i]) && !s->crops)
            real = atri_and(e, real, atri_within(e, input, c->axes[i].inputs));
        x = atri_at(e, x, input, strides.at[i]);
    }
    return atri_choose(e, real, x, atri_scratch(e, zeros_offset(s), c->given_type));
}

static atri_ptr y_at(atri_emitter *e, const schedule *s, const block *b, atri_reg number) {
    atri_ptr y = s->c.for_filter ? atri_buffer(e, 1, s->c.given_type) : atri_buffer(e, 2, s->c.result_type);
    return atri_at(e, atri_at(e, y, atri_step_by(e, b->out, b->group, s->c.out), 1), number, s->c.groups * s->c.out);
}

/* ---- Packing ---- */

/* Copies a run, four vectors at a time. It writes whole vectors. */
static void copy_run(atri_emitter *e, atri_ptr from, atri_ptr to, int64_t count, int lanes) {
    int64_t width = 4 * (int64_t)lanes;
    for (int pass = 0; pass < 2; pass++) {
        int64_t first = pass ? count / width : 0, end = pass ? ceil_div(count, width) : count / width;
        ATRI_FOR (e, piece, atri_index(e, first), atri_index(e, end), 1) {
            int64_t size = pass ? count % width : width;
            for (int64_t i = 0; i < size; i += lanes) {
                atri_ptr at = atri_offset(e, atri_at(e, from, piece, width), i);
                atri_store(e, atri_offset(e, atri_at(e, to, piece, width), i),
                           atri_load_as(e, at, to.type, lanes, (int)min64(size - i, lanes)));
            }
        }
    }
}

static void gather_patches(atri_emitter *e, const schedule *s, const block *b, int64_t count) {
    ATRI_FOR (e, row, atri_index(e, 0), b->pixels, 1) {
        pixel p = pixel_at(e, s, b, atri_add(e, b->first_pixel, row));
        atri_ptr patch = atri_at(e, atri_scratch(e, 0, s->c.sum_type), row, patch_row(s));
        ATRI_RANGE (e, tap, s->block_taps)
            copy_run(e, x_at(e, s, b, &p, tap), atri_at(e, patch, tap, s->block_in), count, s->c.lanes);
    }
}

/* Gathers a whole block of `in`, or the shorter last one. */
static void gather_block(atri_emitter *e, const schedule *s, const block *b) {
    atri_reg whole =
        atri_compare(e, atri_block_size(e, b->in, s->block_in, s->c.in), ATR_EQ, atri_index(e, s->block_in));
    ATRI_IF (e, whole) gather_patches(e, s, b, s->block_in);
    ATRI_IF (e, atri_not(e, whole)) gather_patches(e, s, b, s->c.in % s->block_in);
}

static void pack_y(atri_emitter *e, const schedule *s, const block *b, const atri_product *p) {
    int64_t width = atri_tile_width(s->tile);
    atri_ptr panels = atri_scratch(e, panels_offset(s), s->c.sum_type);
    atri_panels pack = {y_at(e, s, b, b->first_pixel),
                        panels,
                        s->c.lanes,
                        .lines = b->pixels,
                        .length = p->columns,
                        .last_length = p->last_columns,
                        .line_stride = p->c_row,
                        .stride = 1,
                        .width = width,
                        .packed_line = width,
                        .panel_size = s->chunk * width,
                        .channel = b->out};
    if (!s->crops) {
        atri_pack_panels(e, &pack);
        return;
    }
    pack.lines = atri_index(e, 1);
    ATRI_FOR (e, row, atri_index(e, 0), b->pixels, 1) {
        pack.from = y_at(e, s, b, pixel_at(e, s, b, atri_add(e, b->first_pixel, row)).in_y);
        pack.to = atri_at(e, panels, row, width);
        atri_pack_panels(e, &pack);
    }
}

/* ---- Prefetching the next chunk, for w ---- */

/* A listed address stands for a few pixels, as many as are worth a slot of the queue. */
static atri_region runs_of(const schedule *s, bool of_x) {
    enum { SLOT_BYTES = 4 * ATRI_LINE_BYTES };
    const atri_contraction *c = &s->c;
    int64_t run = of_x ? s->block_in : min64(s->block_out, c->out), size = atri_type_bytes(c->given_type);
    int64_t stride = of_x ? c->pixel * c->axes[c->rank - 1].stride : c->groups * c->out;
    if (!of_x && !s->crops) return (atri_region){s->chunk, run, stride};
    if (of_x && !s->prefetches_x) return (atri_region){0};
    int64_t rows = ceil_div(SLOT_BYTES, run * size);
    return (atri_region){rows, run, stride, ceil_div(s->chunk, rows) * (of_x ? s->block_taps : 1)};
}

static atri_ptr list_runs(atri_emitter *e, const schedule *s, const block *b, bool of_x, atri_reg first, int64_t rows) {
    atri_ptr list = atri_scratch(e, list_offset(s, of_x), ATR_S64);
    int64_t taps = of_x ? s->block_taps : 1;
    ATRI_IF (e, atri_compare(e, first, ATR_LT, b->all_pixels)) {
        ATRI_RANGE (e, i, ceil_div(s->chunk, rows)) {
            pixel p = pixel_at(e, s, b, atri_step_by(e, first, i, rows));
            ATRI_RANGE (e, tap, taps)
                atri_store(e, atri_at(e, list, atri_step_by(e, tap, i, taps), 1),
                           (of_x ? x_at(e, s, b, &p, tap) : y_at(e, s, b, p.in_y)).address);
        }
    }
    return (atri_ptr){list.address, s->c.given_type};
}

static void prefetch_next(atri_emitter *e, const schedule *s, const block *b, atri_product *p) {
    atri_region x = runs_of(s, true), y = runs_of(s, false);
    int64_t tiles = ceil_div(s->block_taps * s->block_in, s->tile.rows) * ceil_div(y.columns, atri_tile_width(s->tile));
    atri_pace_prefetches(p, tiles, s->chunk,
                         atri_region_lines(y, s->c.given_type) + (x.rows ? atri_region_lines(x, s->c.given_type) : 0));
    atri_reg next = atri_add(e, b->first_pixel, b->pixels), wanted = atri_compare(e, next, ATR_LT, b->all_pixels);
    if (x.rows) atri_enqueue(e, &p->queue, list_runs(e, s, b, true, next, x.rows), x, wanted);
    atri_enqueue(e, &p->queue, y.copies ? list_runs(e, s, b, false, next, y.rows) : y_at(e, s, b, next), y, wanted);
}

/* ---- Products ---- */

static void multiply_for_y(atri_emitter *e, const schedule *s, const block *b, atri_product *p) {
    int64_t depth = atri_taps(&s->c) * s->c.in, width = atri_tile_width(s->tile);
    p->rows = b->pixels;
    p->last_rows = (int)(atri_pixels(&s->c) % s->tile.rows);
    p->depth = atri_index(e, depth);
    p->accumulate = atri_bits(e, ATR_PRED, 0, 0);
    p->a_row = patch_row(s);
    p->a_step = 1;
    p->b = atri_at(e, atri_buffer(e, 1, s->c.sum_type), atri_step_by(e, b->out, b->group, round_up(s->c.out, width)),
                   depth);
    p->b_panel = depth * width;
    p->c = y_at(e, s, b, b->first_pixel);
    p->c_is_result = true;
}

static void multiply_for_w(atri_emitter *e, const schedule *s, const block *b, atri_product *p, atri_reg part) {
    const atri_contraction *c = &s->c;
    p->rows = atri_times(e, atri_block_size(e, b->in, s->block_in, c->in), s->block_taps);
    p->last_rows = (int)(s->block_taps * c->in % s->tile.rows);
    p->depth = b->pixels;
    p->a_row = 1;
    p->a_step = patch_row(s);
    if (s->packs_y) pack_y(e, s, b, p);
    p->b = s->packs_y ? atri_scratch(e, panels_offset(s), c->sum_type) : y_at(e, s, b, b->first_pixel);
    p->b_panel = atri_tile_width(s->tile) * (s->packs_y ? s->chunk : 1);
    if (!s->packs_y) p->b_step = p->c_row;
    prefetch_next(e, s, b, p);
    atri_reg row = atri_step_by(e, b->in, atri_step_by(e, b->tap, part, atri_taps(c)), c->in);
    p->c = atri_at(e, atri_at(e, atri_buffer(e, 2, c->sum_type), row, p->c_row),
                   atri_step_by(e, b->out, b->group, c->out), 1);
}

void atri_emit_im2col(atri_emitter *e, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    atri_reg part = e->task, range = atri_index(e, s->task_pixels);
    block b = {.out = atri_times(e, atri_take_digit(e, &part, atri_im2col_out_blocks(s)), s->block_out)};
    b.in = atri_times(e, atri_take_digit(e, &part, atri_im2col_in_blocks(s)), s->block_in);
    b.tap = atri_times(e, atri_take_digit(e, &part, atri_taps(c) / s->block_taps), s->block_taps);
    b.group = atri_take_digit(e, &part, c->groups);
    atri_clear(e, atri_scratch(e, zeros_offset(s), c->sum_type), s->block_in);
    find_pixels(e, s, &b);
    if (s->crops) {
        range = atri_plus(e, b.all_pixels, atri_im2col_parts(s) - 1);
        atri_take_digit(e, &range, atri_im2col_parts(s));
    }
    atri_reg first = atri_lesser(e, atri_mul(e, part, range), b.all_pixels);
    atri_reg end = atri_lesser(e, atri_add(e, first, range), b.all_pixels);
    /* A range that cropping has left empty takes one empty chunk, which writes its zeros. */
    ATRI_FOR (e, next, first, atri_greater(e, end, atri_plus(e, first, 1)), s->chunk) {
        b.first_pixel = next;
        b.pixels = atri_lesser(e, atri_sub(e, end, next), atri_index(e, s->chunk));
        gather_block(e, s, &b);
        atri_product p = {
            .tile = s->tile,
            .columns = atri_block_size(e, b.out, s->block_out, c->out),
            .last_columns = (int)(c->out % atri_tile_width(s->tile)),
            .accumulate = atri_compare(e, next, ATR_NE, first),
            .a = atri_scratch(e, 0, c->sum_type),
            .b_step = atri_tile_width(s->tile),
            .c_row = c->groups * c->out,
        };
        if (c->for_filter)
            multiply_for_w(e, s, &b, &p, part);
        else
            multiply_for_y(e, s, &b, &p);
        atri_emit_product(e, &p);
    }
}
