/* The direct strategy's code. direct.c has the picture of its loops. */
#include "codegen/contraction/direct/direct.h"
#include "codegen/long_sums.h"

#include <math.h>

typedef atri_direct_schedule schedule;

enum {
    TILE_PIXELS = ATRI_DIRECT_PIXELS,
    /* An entry of the table: a pointer for each pixel, then the tap's offset in w, and padding. */
    ENTRY = 2 * TILE_PIXELS,
    ENTRY_BYTES = ENTRY * sizeof(int64_t),
};

/* Room for a pixel of any type, with so many features in each group. */
static int64_t pixel_bytes(const schedule *s, int64_t features) {
    return round_up(s->c.groups * features * (int64_t)sizeof(double), ATRI_LINE_BYTES);
}

/* Scratch holds the tile's pointers into y, then the table, then zeros for x's padding, then a spare pixel of y for the
 * tile's rows that are past the end, then the sums that wait for the next block of `in`. */
static int64_t zeros_offset(const schedule *s) { return (atri_taps(&s->c) + 1) * ENTRY_BYTES; }

static int64_t spare_offset(const schedule *s) {
    return zeros_offset(s) + (atri_direct_is_padded(&s->c) ? pixel_bytes(s, s->c.in) : 0);
}

int64_t atri_direct_sums_offset(const schedule *s) {
    return spare_offset(s) +
           (atri_direct_phases(&s->c) > 1 || atri_direct_is_padded(&s->c) ? pixel_bytes(s, s->c.out) : 0);
}

typedef struct writer {
    atri_emitter *e;
    const schedule *s;
    atri_ptr x, w, y;
    atri_ptr outputs, table;
    atri_var entries;
    atri_reg panel_in_block, first_in;
    atri_ptr sums;      /* of the tile's pixels */
    atri_stream filter; /* its next block, of which a tile prefetches some for each `segment` of its depth */
    int64_t segment;
    atri_reg places[ATRI_MAX_SPATIAL], phase[ATRI_MAX_SPATIAL]; /* each pixel's coordinates within its phase */
} writer;

/* Loops over the taps of the axes from `axis` on, and adds a table entry for each one that some pixel needs. `offsets`
 * and `real` have a lane for each pixel: where it reads x, and whether that is outside the padding. */
static void list_taps(writer *w, int axis, atri_reg offsets, atri_reg real, atri_reg tap) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->c;
    if (axis == c->rank) {
        atri_ptr entry = atri_at(e, w->table, atri_get(e, w->entries), ENTRY), from = atri_at(e, w->x, offsets, 1);
        if (atri_direct_is_padded(c)) from = atri_choose(e, real, from, atri_scratch(e, zeros_offset(w->s), w->x.type));
        atri_store(e, entry, from.address);
        atri_store(e, atri_offset(e, entry, TILE_PIXELS), atri_times(e, tap, c->in * atri_tile_width(w->s->tile)));
        atri_set(e, w->entries, atri_plus(e, atri_get(e, w->entries), 1));
        return;
    }
    const atri_axis *a = &c->axes[axis];
    int64_t stride = atri_x_strides(c).at[axis];
    atri_reg inputs = atri_times(e, w->places[axis], atri_period(a) * a->stride / a->lhs_dilation);
    offsets = atri_step_by(e, offsets, inputs, stride);
    ATRI_RANGE (e, t, a->taps) {
        atri_reg shift =
            atri_plus(e, atri_step_by(e, atri_times(e, t, a->dilation), w->phase[axis], a->stride), -a->low);
        atri_reg wanted = atri_bits(e, ATR_PRED, 0, 1), here = real;
        if (a->lhs_dilation > 1) {
            wanted = atri_compare(e, atri_binary(e, ATRI_MODULO, shift, atri_index(e, a->lhs_dilation)), ATR_EQ,
                                  atri_index(e, 0));
            shift = atri_div(e, shift, atri_index(e, a->lhs_dilation));
        }
        if (atri_is_padded(a) || a->lhs_dilation > 1) {
            here = atri_and(e, real, atri_within(e, atri_add(e, inputs, shift), a->inputs));
            wanted = atri_and(e, wanted, atri_any(e, here));
        }
        ATRI_IF (e, wanted)
            list_taps(w, axis + 1, atri_step_by(e, offsets, shift, stride), here, atri_step_by(e, t, tap, a->taps));
    }
}

/* Like atri_take_digit, in each lane. */
static atri_reg take_digits(atri_emitter *e, atri_reg *numbers, atr_type type, int64_t base) {
    atri_reg radix = atri_like_bits(*numbers, (uint64_t)base), before = *numbers;
    *numbers = atri_binary(e, ATRI_OVER_UNSIGNED, before, radix);
    return atri_cast(e, atri_sub(e, before, atri_mul(e, *numbers, radix)), type, ATR_S64);
}

/* Finds the coordinates of a tile's pixels: returns their images, and stores the rest in w->places. In a last, partial
 * tile, the spare pixels repeat the last real one. */
static atri_reg locate_pixels(writer *w, atri_reg first) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->c;
    atr_type type = atri_phase_pixels(c) < INT32_MAX - TILE_PIXELS ? ATR_S32 : ATR_S64;
    atri_reg row = atri_add(e, atri_cast(e, first, ATR_S64, type), atri_ramp(e, type, TILE_PIXELS, 1));
    row = atri_lesser(e, row, atri_like_bits(row, (uint64_t)atri_phase_pixels(c) - 1));
    atr_type bits = type == ATR_S32 ? ATR_U32 : type;
    atri_reg images = w->s->by_images ? take_digits(e, &row, bits, c->batch) : NULL;
    for (int i = c->rank - 1; i >= 0; i--) w->places[i] = take_digits(e, &row, bits, atri_phase_outputs(&c->axes[i]));
    return images ? images : atri_cast(e, row, bits, ATR_S64);
}

static void fill_table(writer *w, atri_reg images, atri_reg phase) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->c;
    atr_dims strides = atri_y_strides(c);
    atri_reg offsets = atri_times(e, images, strides.at[c->rank]), real = atri_bits(e, ATR_PRED, TILE_PIXELS, 1);
    for (int i = c->rank - 1; i >= 0; i--) {
        const atri_axis *a = &c->axes[i];
        w->phase[i] = atri_take_digit(e, &phase, atri_axis_phases(a));
        atri_reg output = atri_step_by(e, w->phase[i], w->places[i], atri_period(a));
        if (a->outputs % atri_period(a)) real = atri_and(e, real, atri_within(e, output, a->outputs));
        offsets = atri_step_by(e, offsets, output, strides.at[i]);
    }
    atri_ptr spare = atri_scratch(e, spare_offset(w->s), w->y.type);
    atri_store(e, w->outputs, atri_choose(e, real, atri_at(e, w->y, offsets, 1), spare).address);
    atri_set(e, w->entries, atri_index(e, 0));
    list_taps(w, 0, atri_times(e, images, atri_x_strides(c).at[c->rank]), real, atri_index(e, 0));
}

static void load_pointers(writer *w, atri_ptr entry, atr_type type, atri_reg column, atri_ptr *rows) {
    for (int r = 0; r < w->s->tile.rows; r++)
        rows[r] = atri_at(w->e, atri_load_pointer(w->e, atri_offset(w->e, entry, r), type), column, 1);
}

/* How far along its row an image's next tile lies, in pixels. */
static int64_t tile_step(const schedule *s) { return s->by_images ? ceil_div(s->tile.rows, s->c.batch) : s->tile.rows; }

/* The elements of x from one of a tile's pixels to the next. */
static int64_t pixel_step(const schedule *s) {
    const atri_axis *a = &s->c.axes[max64(s->c.rank - 1, 0)];
    return s->c.pixel * (s->c.rank ? atri_period(a) * a->stride / a->lhs_dilation : 1);
}

/* What the next tile reads for the same tap and group. */
static void prefetch_group(writer *w, const atri_ptr *rows) {
    for (int r = 0; r < w->s->tile.rows; r++)
        for (int64_t k = 0; k < w->s->c.in; k += ATRI_LINE_BYTES / atri_type_bytes(w->x.type))
            atri_prefetch_to_l2(w->e, atri_offset(w->e, rows[r], tile_step(w->s) * pixel_step(w->s) + k));
}

static void multiply(writer *w, atri_tile *tile, atri_reg group, atri_ptr panel, atri_reg first_entry,
                     atri_reg end_entry, atri_reg first_in, atri_reg depth) {
    atri_emitter *e = w->e;
    int64_t width = atri_tile_width(tile->shape);
    tile->depth_multiple = gcd64(gcd64(w->s->block_in, w->segment), ATRI_LONGEST_CHAIN);
    ATRI_FOR (e, i, first_entry, end_entry, 1) {
        atri_ptr entry = atri_at(e, w->table, i, ENTRY), rows[TILE_PIXELS] = {0};
        load_pointers(w, entry, w->x.type, atri_step_by(e, first_in, group, w->s->c.in), rows);
        atri_ptr b =
            atri_at(e, atri_at(e, panel, atri_load(e, atri_offset(e, entry, TILE_PIXELS), 0), 1), first_in, width);
        atri_prefetch_stream ahead = {0};
        if (w->s->prefetches_x) { /* the block's panels share out the prefetching of the next tile's pixels */
            int64_t pixel = pixel_step(w->s), share = ceil_div(tile->rows, w->s->block_panels);
            ahead.start = atri_at(e, atri_offset(e, rows[0], tile->rows * pixel),
                                  atri_lesser(e, w->panel_in_block, atri_index(e, tile->rows)), share * pixel);
            ahead.step = atri_index(e, share * atri_type_bytes(w->x.type));
        }
        if (w->s->prefetches_groups) prefetch_group(w, rows);
        if (!w->segment) {
            atri_tile_product(e, tile, rows, 1, b, width, depth, ahead);
        } else
            ATRI_FOR (e, k, atri_index(e, 0), depth, w->segment) {
                atri_ptr from[TILE_PIXELS];
                for (int r = 0; r < tile->rows; r++) from[r] = atri_at(e, rows[r], k, 1);
                atri_advance_stream(e, &w->filter);
                atri_tile_product(e, tile, from, 1, atri_at(e, b, k, width), width, atri_index(e, w->segment), ahead);
            }
    }
}

/* For a sum that is too long for one accumulator: see long_sums.h. */
static void multiply_in_parts(writer *w, atri_tile *tile, atri_reg group, atri_ptr filter, atri_reg entries) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t width = atri_tile_width(s->tile), in = s->c.in;
    atri_ptr totals = atri_stack(e, s->tile.type, s->tile.rows * width), rows[TILE_PIXELS];
    for (int r = 0; r < s->tile.rows; r++) rows[r] = atri_offset(e, totals, r * width);
    atri_tile_store(e, tile, rows);
    int64_t depth = min64(in, ATRI_LONGEST_CHAIN), taps = ATRI_LONGEST_CHAIN / depth;
    ATRI_FOR (e, i, atri_index(e, 0), entries, taps) {
        ATRI_FOR (e, k, atri_index(e, 0), atri_index(e, in), depth) {
            atri_tile part = atri_zero_tile(e, s->tile, s->tile.rows, tile->columns);
            multiply(w, &part, group, filter, i, atri_lesser(e, atri_plus(e, i, taps), entries), k,
                     atri_block_size(e, k, depth, in));
            atri_tile_add(e, &part, rows);
            atri_tile_store(e, &part, rows);
        }
    }
    atri_tile_add(e, tile, rows);
}

static void finish_tile(writer *w, const atri_tile *tile, atri_reg group, atri_reg panel) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_ptr rows[TILE_PIXELS];
    load_pointers(w, w->outputs, w->y.type,
                  atri_step_by(e, atri_times(e, group, s->c.out), panel, atri_tile_width(s->tile)), rows);
    atri_tile_finish(e, tile, rows);
    int64_t next = tile_step(s) * s->c.groups * s->c.out * (s->c.rank ? atri_period(&s->c.axes[s->c.rank - 1]) : 1);
    atri_tile_prefetch(e, tile, rows, next);
}

static void emit_tile(writer *w, atri_reg group, atri_reg panel, int columns) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t width = atri_tile_width(s->tile);
    atri_ptr filter =
        atri_at(e, w->w, atri_step_by(e, panel, group, atri_direct_panels(s)), atri_taps(&s->c) * s->c.in * width);
    atri_reg zero = atri_index(e, 0), entries = s->c.rank ? atri_get(e, w->entries) : atri_index(e, 1);
    atri_tile tile = atri_zero_tile(e, s->tile, s->tile.rows, columns);
    w->panel_in_block = atri_binary(e, ATRI_MODULO_UNSIGNED, panel, atri_index(e, s->block_panels));
    if (atri_taps(&s->c) * s->block_in <= ATRI_LONGEST_SUM_FOR_Y)
        multiply(w, &tile, group, filter, zero, entries, w->first_in, atri_index(e, s->block_in));
    else
        multiply_in_parts(w, &tile, group, filter, entries);
    atri_ptr sums[TILE_PIXELS], corner = atri_at(e, w->sums, w->panel_in_block, s->tile.rows * width);
    for (int r = 0; r < s->tile.rows; r++) sums[r] = atri_offset(e, corner, r * width);
    atri_reg is_last = atri_compare(e, w->first_in, ATR_EQ, atri_index(e, s->c.in - s->block_in));
    ATRI_IF (e, atri_compare(e, w->first_in, ATR_NE, zero)) atri_tile_add(e, &tile, sums);
    ATRI_IF (e, is_last) finish_tile(w, &tile, group, panel);
    ATRI_IF (e, atri_not(e, is_last)) atri_tile_store(e, &tile, sums);
}

static void emit_block(writer *w, atri_reg block) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t width = atri_tile_width(s->tile), whole = s->c.out / width;
    atri_reg group = block,
             first = atri_times(e, atri_take_digit(e, &group, atri_direct_group_blocks(s)), s->block_panels);
    atri_reg end = atri_plus(e, first, s->block_panels);
    ATRI_FOR (e, panel, first, atri_lesser(e, end, atri_index(e, whole)), 1) emit_tile(w, group, panel, (int)width);
    if (whole == atri_direct_panels(s)) return;
    ATRI_IF (e, atri_compare(e, end, ATR_GT, atri_index(e, whole)))
        emit_tile(w, group, atri_index(e, whole), (int)(s->c.out % width));
}

/* After a block's last features come the next block's first, which may be the next task's. */
static void prefetch_filter(writer *w, atri_reg block) {
    enum { BURST = 4, SHORTEST_SEGMENT = 8 };
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t width = atri_tile_width(s->tile), taps = atri_taps(&s->c);
    atri_region region = {s->block_panels * taps, s->block_in * width, s->c.in * width};
    int64_t tiles = ceil_div(min64(s->task_pixels, atri_phase_pixels(&s->c)), s->tile.rows);
    int64_t trips = (int64_t)ceil(atri_direct_taps_taken(s) * (double)(s->block_panels * tiles));
    int64_t lines = atri_region_lines(region, w->w.type);
    for (w->segment = s->block_in; w->segment % (2 * SHORTEST_SEGMENT) == 0 && lines > BURST * trips; trips *= 2)
        w->segment /= 2;
    atri_reg next = atri_plus(e, w->first_in, s->block_in),
             is_over = atri_compare(e, next, ATR_EQ, atri_index(e, s->c.in));
    atri_reg group = atri_select(e, is_over, atri_plus(e, block, 1), block);
    atri_reg panel = atri_times(e, atri_take_digit(e, &group, atri_direct_group_blocks(s)), s->block_panels);
    atri_ptr start = atri_at(e, w->w, atri_step_by(e, panel, group, atri_direct_panels(s)), taps * region.stride);
    w->filter =
        atri_begin_stream(e, atri_at(e, start, atri_select(e, is_over, atri_index(e, 0), next), width), region, trips);
}

static void emit_pixels(writer *w, atri_reg first_pixel, atri_reg first_block, atri_reg end_block) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    ATRI_FOR (e, row, first_pixel, atri_block_end(e, first_pixel, s->task_pixels, atri_phase_pixels(&s->c)),
              s->tile.rows) {
        atri_reg images = locate_pixels(w, row);
        w->sums = atri_at(e, atri_scratch(e, atri_direct_sums_offset(s), s->tile.type), atri_sub(e, row, first_pixel),
                          s->block_panels * atri_tile_width(s->tile));
        ATRI_RANGE (e, phase, atri_direct_phases(&s->c)) {
            fill_table(w, images, phase);
            ATRI_FOR (e, block, first_block, end_block, 1) emit_block(w, block);
        }
    }
}

void atri_emit_direct(atri_emitter *e, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    writer w = {e,
                s,
                atri_buffer(e, 0, (atr_type)s->operand_type),
                atri_buffer(e, 1, (atr_type)s->operand_type),
                atri_buffer(e, 2, c->result_type),
                atri_scratch(e, 0, ATR_S64),
                atri_scratch(e, ENTRY_BYTES, ATR_S64),
                atri_variable(e, atri_index(e, 0))};
    if (atri_direct_is_padded(c)) atri_clear(e, atri_scratch(e, zeros_offset(s), c->sum_type), c->groups * c->in);
    bool by_columns = atri_direct_shares_columns(s);
    atri_reg outer = e->task;
    atri_reg inner = atri_take_digit(e, &outer, by_columns ? atri_direct_pixel_tasks(s) : atri_direct_column_tasks(s));
    atri_reg first_block = atri_times(e, by_columns ? outer : inner, s->task_blocks);
    atri_reg end_block = atri_block_end(e, first_block, s->task_blocks, c->groups * atri_direct_group_blocks(s));
    atri_reg first_pixel = atri_times(e, by_columns ? inner : outer, s->task_pixels);
    int64_t together = atri_direct_blocks_at_once(s, e->target);
    ATRI_FOR (e, blocks, first_block, end_block, together) {
        ATRI_FOR (e, in, atri_index(e, 0), atri_index(e, c->in), s->block_in) {
            w.first_in = in;
            if (atri_direct_streams(s)) prefetch_filter(&w, blocks);
            emit_pixels(&w, first_pixel, blocks, atri_lesser(e, atri_plus(e, blocks, together), end_block));
        }
    }
}
