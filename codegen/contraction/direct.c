/* The direct strategy, which takes every contraction that computes y. It is an indirect convolution: a matrix product
 * that reads x in place, through a table of pointers.
 *
 *     for block of out features, whose packed filter stays in L2
 *         for tile of consecutive output pixels, for phase
 *             table = for each tap that some pixel needs, a pointer into x for each pixel
 *             for panel of out features, a few vectors wide
 *                 sums[pixels, panel] = 0, in registers
 *                 for tap in the table, for in: sums += splat(table[tap][pixel][in]) * w[tap, in, panel]
 *                 y[pixels, panel] = sums
 *
 * A tile may cross the ends of rows and images. A pointer into the padding points at zeros.
 * An lhs dilation of d splits the outputs into d phases, by their index modulo d. All pixels of a phase use the same
 * taps, so the holes between inputs are never multiplied.
 *
 * A filter that comes from memory, or whose panels outgrow L2, is also cut into blocks of `in`. All of a task's tiles
 * take one block while they prefetch the next, and their sums wait in scratch. */
#include "codegen/contraction/divide.h"
#include "codegen/contraction/tile.h"
#include "codegen/long_sums.h"
#include "ir/build/build.h"
#include "support/integer.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>

enum {
    TILE_PIXELS = 8, /* the most that a tile has: the table is filled with vectors of this length */
    ENTRY =
        2 * TILE_PIXELS, /* an entry of the table: a pointer for each pixel, then the tap's offset in w, and padding */
    STREAMED_SHARE = 8,  /* of L2, for one block of a streamed filter */
};

typedef struct schedule {
    atri_contraction c;
    atri_tile_shape tile;
    int64_t operand_type; /* the sum's; or ATRI_BF16X2, and then c.in and c.pixel count those */
    int64_t task_pixels;
    int64_t prefetches_x, prefetches_y;
    int64_t block_panels, task_blocks; /* a block is some panels of one group */
    int64_t block_in;                  /* it divides c.in */
} schedule;

static int64_t phases_of(const atri_axis *axis) { return min64(atri_period(axis), axis->outputs); }
static int64_t phase_outputs(const atri_axis *axis) { return ceil_div(axis->outputs, atri_period(axis)); }

static int64_t phases(const atri_contraction *c) {
    int64_t count = 1;
    for (int i = 0; i < c->rank; i++) count *= phases_of(&c->axes[i]);
    return count;
}

/* The output pixels of one phase, in the whole batch. */
static int64_t phase_pixels(const atri_contraction *c) {
    int64_t count = c->batch;
    for (int i = 0; i < c->rank; i++) count *= phase_outputs(&c->axes[i]);
    return count;
}

static bool streams(const schedule *s) { return s->block_in < s->c.in; }
static int64_t panels(const schedule *s) { return ceil_div(s->c.out, atri_tile_width(s->tile)); }
static int64_t group_blocks(const schedule *s) { return ceil_div(panels(s), s->block_panels); }
static int64_t column_tasks(const schedule *s) { return ceil_div(s->c.groups * group_blocks(s), s->task_blocks); }
static int64_t tasks(const schedule *s) { return ceil_div(phase_pixels(&s->c), s->task_pixels) * column_tasks(s); }

static bool has_padding(const atri_contraction *c) {
    for (int i = 0; i < c->rank; i++)
        if (atri_is_padded(&c->axes[i]) || c->axes[i].lhs_dilation > 1) return true;
    return false;
}

/* Scratch holds the tile's pointers into y, then the table, then zeros for x's padding, then a spare pixel of y for the
 * tile's rows that are past the end, then the sums that wait for the next block of `in`. */
static int64_t zeros_offset(const schedule *s) { return (atri_taps(&s->c) + 1) * ENTRY * 8; }

static int64_t spare_offset(const schedule *s) {
    return zeros_offset(s) + (has_padding(&s->c) ? round_up(s->c.groups * s->c.in * 8, 64) : 0);
}

static int64_t sums_offset(const schedule *s) {
    return spare_offset(s) + (phases(&s->c) > 1 || has_padding(&s->c) ? round_up(s->c.groups * s->c.out * 8, 64) : 0);
}

static int64_t sums_size(const schedule *s) {
    return streams(s) * s->task_pixels * s->block_panels * atri_tile_width(s->tile);
}

/* About how many taps a tile takes. It skips the padding of the axes but the last, unless it straddles two rows. */
static double taps_taken(const schedule *s) {
    const atri_contraction *c = &s->c;
    double taps = (double)atri_taps(c) * atri_density(c);
    for (int i = 0; i < c->rank - 1; i++) {
        int64_t row = phase_outputs(&c->axes[c->rank - 1]);
        double straddling = i == c->rank - 2 ? (double)(s->tile.rows - gcd64(row, s->tile.rows)) / (double)row : 0;
        taps *= 1 - (1 - atri_unpadded_share(&c->axes[i])) * fmax(1 - straddling, 0);
    }
    return taps;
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
        if (has_padding(c)) from = atri_choose(e, real, from, atri_scratch(e, zeros_offset(w->s), w->x.type));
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

/* Finds the coordinates of a tile's pixels: returns their images, and stores the rest in w->places. In a last, partial
 * tile, the spare pixels repeat the last real one. */
static atri_reg locate_pixels(writer *w, atri_reg first) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->c;
    atr_type type = phase_pixels(c) < INT32_MAX - TILE_PIXELS ? ATR_S32 : ATR_S64;
    atri_reg row = atri_add(e, atri_cast(e, first, ATR_S64, type), atri_ramp(e, type, TILE_PIXELS, 1));
    row = atri_lesser(e, row, atri_like_bits(row, (uint64_t)phase_pixels(c) - 1));
    for (int i = c->rank - 1; i >= 0; i--) {
        atri_reg radix = atri_like_bits(row, (uint64_t)phase_outputs(&c->axes[i]));
        atri_reg rest = atri_binary(e, ATRI_OVER_UNSIGNED, row, radix);
        w->places[i] =
            atri_cast(e, atri_sub(e, row, atri_mul(e, rest, radix)), type == ATR_S32 ? ATR_U32 : type, ATR_S64);
        row = rest;
    }
    return atri_cast(e, row, type == ATR_S32 ? ATR_U32 : type, ATR_S64);
}

static void fill_table(writer *w, atri_reg images, atri_reg phase) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->c;
    atr_dims strides = atri_y_strides(c);
    atri_reg offsets = atri_times(e, images, strides.at[c->rank]), real = atri_bits(e, ATR_PRED, TILE_PIXELS, 1);
    for (int i = c->rank - 1; i >= 0; i--) {
        const atri_axis *a = &c->axes[i];
        w->phase[i] = atri_take_digit(e, &phase, phases_of(a));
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
            int64_t pixel = w->s->c.pixel * (w->s->c.rank ? w->s->c.axes[w->s->c.rank - 1].stride : 1),
                    share = ceil_div(tile->rows, w->s->block_panels);
            ahead.start = atri_at(e, atri_offset(e, rows[0], tile->rows * pixel),
                                  atri_lesser(e, w->panel_in_block, atri_index(e, tile->rows)), share * pixel);
            ahead.step = atri_index(e, share * atri_type_bytes(w->x.type));
        }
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
    int64_t next = s->tile.rows * s->c.groups * s->c.out * (s->c.rank ? atri_period(&s->c.axes[s->c.rank - 1]) : 1);
    for (int r = 0; s->prefetches_y && r < s->tile.rows; r++)
        for (int64_t i = 0; i < tile->columns; i += 64 / (int64_t)atr_type_size(w->y.type))
            atri_prefetch(e, atri_offset(e, rows[r], next + i));
}

static void emit_tile(writer *w, atri_reg group, atri_reg panel, int columns) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t width = atri_tile_width(s->tile);
    atri_ptr filter = atri_at(e, w->w, atri_step_by(e, panel, group, panels(s)), atri_taps(&s->c) * s->c.in * width);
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
    atri_reg group = block, first = atri_times(e, atri_take_digit(e, &group, group_blocks(s)), s->block_panels);
    atri_reg end = atri_plus(e, first, s->block_panels);
    ATRI_FOR (e, panel, first, atri_lesser(e, end, atri_index(e, whole)), 1) emit_tile(w, group, panel, (int)width);
    if (whole == panels(s)) return;
    ATRI_IF (e, atri_compare(e, end, ATR_GT, atri_index(e, whole)))
        emit_tile(w, group, atri_index(e, whole), (int)(s->c.out % width));
}

/* How many blocks reuse one table: as many as have their filters in a quarter of L2. */
static int64_t blocks_at_once(const schedule *s, const atri_target *target) {
    int64_t bytes =
        s->block_panels * atri_tile_width(s->tile) * atri_taps(&s->c) * s->c.in * (int64_t)atr_type_size(s->c.sum_type);
    return streams(s) ? 1 : clamp64(target->l2_bytes / 4 / bytes, 1, s->task_blocks);
}

/* After a block's last features come the next block's first, which may be the next task's. */
static void prefetch_filter(writer *w, atri_reg block) {
    enum { BURST = 4, SHORTEST_SEGMENT = 8 };
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t width = atri_tile_width(s->tile), taps = atri_taps(&s->c);
    atri_region region = {s->block_panels * taps, s->block_in * width, s->c.in * width};
    int64_t tiles = ceil_div(min64(s->task_pixels, phase_pixels(&s->c)), s->tile.rows);
    int64_t trips = (int64_t)ceil(taps_taken(s) * (double)(s->block_panels * tiles));
    int64_t lines = atri_region_lines(region, w->w.type);
    for (w->segment = s->block_in; w->segment % (2 * SHORTEST_SEGMENT) == 0 && lines > BURST * trips; trips *= 2)
        w->segment /= 2;
    atri_reg next = atri_plus(e, w->first_in, s->block_in),
             is_over = atri_compare(e, next, ATR_EQ, atri_index(e, s->c.in));
    atri_reg group = atri_select(e, is_over, atri_plus(e, block, 1), block);
    atri_reg panel = atri_times(e, atri_take_digit(e, &group, group_blocks(s)), s->block_panels);
    atri_ptr start = atri_at(e, w->w, atri_step_by(e, panel, group, panels(s)), taps * region.stride);
    w->filter =
        atri_begin_stream(e, atri_at(e, start, atri_select(e, is_over, atri_index(e, 0), next), width), region, trips);
}

static void emit_pixels(writer *w, atri_reg first_pixel, atri_reg first_block, atri_reg end_block) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    ATRI_FOR (e, row, first_pixel, atri_block_end(e, first_pixel, s->task_pixels, phase_pixels(&s->c)), s->tile.rows) {
        atri_reg images = locate_pixels(w, row);
        w->sums = atri_at(e, atri_scratch(e, sums_offset(s), s->tile.type), atri_sub(e, row, first_pixel),
                          s->block_panels * atri_tile_width(s->tile));
        ATRI_RANGE (e, phase, phases(&s->c)) {
            fill_table(w, images, phase);
            ATRI_FOR (e, block, first_block, end_block, 1) emit_block(w, block);
        }
    }
}

static void emit(atri_emitter *e, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    writer w = {e,
                s,
                atri_buffer(e, 0, (atr_type)s->operand_type),
                atri_buffer(e, 1, (atr_type)s->operand_type),
                atri_buffer(e, 2, c->result_type),
                atri_scratch(e, 0, ATR_S64),
                atri_scratch(e, (int64_t)ENTRY * 8, ATR_S64),
                atri_variable(e, atri_index(e, 0))};
    if (has_padding(c)) atri_clear(e, atri_scratch(e, zeros_offset(s), c->sum_type), c->groups * c->in);
    atri_reg pixel_task = e->task,
             first_block = atri_times(e, atri_take_digit(e, &pixel_task, column_tasks(s)), s->task_blocks);
    atri_reg end_block = atri_block_end(e, first_block, s->task_blocks, c->groups * group_blocks(s));
    atri_reg first_pixel = atri_times(e, pixel_task, s->task_pixels);
    int64_t together = blocks_at_once(s, e->target);
    ATRI_FOR (e, blocks, first_block, end_block, together) {
        ATRI_FOR (e, in, atri_index(e, 0), atri_index(e, c->in), s->block_in) {
            w.first_in = in;
            if (streams(s)) prefetch_filter(&w, blocks);
            emit_pixels(&w, first_pixel, blocks, atri_lesser(e, atri_plus(e, blocks, together), end_block));
        }
    }
}

static bool writes_ranges(const schedule *s) { return column_tasks(s) == 1 && phases(&s->c) == 1; }

/* The cost of fetching the filter, beyond its first trip in a roofline, given the cycles of arithmetic. */
static double filter_cycles(const atri_problem *p, const schedule *s, double filter, double arithmetic) {
    const atri_rates *rate = p->target->rates;
    double size = (double)atr_type_size(s->c.sum_type), passes = (double)ceil_div(phase_pixels(&s->c), s->task_pixels);
    if (p->fixed_filter && filter * size < (double)p->target->l2_bytes / 2) passes = fmin(passes, 2);
    double fetching = atri_traffic(p, filter * passes, s->c.sum_type);
    if (streams(s)) return atri_wait_for_filter(p, fetching, arithmetic);
    double panel = filter / (double)(s->c.groups * panels(s)) * size,
           tiles = (double)ceil_div(phase_pixels(&s->c), s->tile.rows);
    double again =
        atri_traffic(p, filter * (tiles - passes), s->c.sum_type) * atri_share_evicted(panel, p->target->l2_bytes);
    return fetching * (p->fixed_filter ? rate->cold_filter : rate->refetch) + fmax(again, 0) * rate->refetch;
}

static double cycles_of(const atri_problem *p, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    const atri_rates *rate = p->target->rates;
    double tiles = (double)ceil_div(phase_pixels(c), s->tile.rows) * (double)phases(c), taps = taps_taken(s);
    double width = (double)(panels(s) * atri_tile_width(s->tile)), ins = (double)c->in / (double)s->block_in;
    double tile = ins * (atri_product_cycles(p, s->tile, s->tile.rows, c->out, taps * (double)s->block_in) +
                         rate->direct_tap * taps * (double)panels(s)) +
                  (ins - 1) * s->tile.rows * width / c->lanes * rate->accumulate;
    double filter = (double)atri_taps(c) * (double)c->in * (double)c->groups * width;
    tile += atri_l2_traffic(p, taps * (double)c->in * width, c->sum_type) *
            atri_share_evicted(filter * (double)atr_type_size(c->sum_type), p->target->l1_bytes);
    double tables = (double)ceil_div(s->task_blocks, blocks_at_once(s, p->target)) * (double)column_tasks(s);
    double table = 2 * rate->tile + rate->table_axis * c->rank + rate->table_entry * (c->rank ? taps : 0);
    /* Each pass fetches its part of x. */
    double x = (double)c->batch * (double)atri_inputs(c) * (double)c->pixel,
           fetched = (tables - 1) * x / (double)c->groups;
    bool hops = c->groups > 1 && x * (double)atr_type_size(c->sum_type) > 2 * (double)p->target->l2_bytes;
    double arithmetic = tiles * ((double)c->groups * tile + ins * tables * table);
    double cycles = atri_with_traffic(p, arithmetic) +
                    atri_traffic(p, fetched * rate->refetch + hops * x * rate->hopping, c->sum_type) +
                    filter_cycles(p, s, filter, arithmetic);
    return atri_in_tasks(p, cycles * rate->direct, (double)tasks(s)) +
           (p->fixed_filter ? 0 : atri_traffic(p, 2 * filter, c->sum_type)) +
           (writes_ranges(s) ? 0 : atri_cost_of_unfused_epilogue(p, atri_y_elements(&p->c)));
}

/* On Zen, vdpbf16ps does twice an FMA's work, but flushes subnormals. */
static bool takes_bf16x2(const atri_problem *p, const atri_contraction *c) {
    bool in_bf16 = c->given_type == ATR_BF16 && c->sum_type == ATR_F32;
    return in_bf16 && p->target->bf16_dot_rate > 1 && !p->exact && c->in % 2 == 0 && c->pixel % 2 == 0;
}

/* Like atri_pack_filter, with each two rows interleaved. */
static atr_value pack_bf16x2(const atri_contraction *c, atr_value w, int64_t width) {
    int64_t depth = atri_taps(c) * c->in / 2, count = ceil_div(c->out, width);
    atr_value padded = atri_pad_axis(w, ATR_DIMS(2 * depth, c->groups, c->out), 2, 0, count * width - c->out);
    atr_value bits =
        atr_convert(atr_bitcast(atri_view(padded, ATR_DIMS(depth, 2, c->groups * count * width)), ATR_U16), ATR_U32);
    atr_value halves[2];
    for (int i = 0; i < 2; i++)
        halves[i] = atr_slice(bits, ATR_DIMS(0, i, 0), ATR_DIMS(depth, i + 1, atri_dim(bits, 2)), ATR_NO_DIMS);
    bits = atr_or(halves[0], atr_shift_left(halves[1], atri_splat(halves[1], 16)));
    return atri_reorder(bits, ATR_DIMS(depth, c->groups * count, width), ATR_DIMS(1, 0, 2));
}

static double try_tasks(const atri_problem *p, schedule s, double handicap, schedule *best, double least) {
    enum { SUMS_SHARE = 4 }; /* of L2 */
    int64_t panel_bytes = atri_taps(&s.c) * s.block_in * s.tile.vectors * p->target->vector_bytes;
    int64_t fitting = max64(p->target->l2_bytes / (streams(&s) ? STREAMED_SHARE : 4) / panel_bytes, 1);
    int64_t tiles = ceil_div(phase_pixels(&s.c), s.tile.rows);
    for (int64_t cuts = 1; cuts < 2 * s.c.groups * panels(&s) && cuts <= 4096; cuts *= 2) {
        int64_t wanted = min64(fitting, ceil_div(panels(&s), ceil_div(cuts, s.c.groups)));
        s.block_panels = ceil_div(panels(&s), ceil_div(panels(&s), wanted));
        s.task_blocks = ceil_div(s.c.groups * group_blocks(&s), cuts);
        for (int64_t parts = 1; parts < 2 * tiles; parts *= 2) {
            s.task_pixels = ceil_div(tiles, parts) * s.tile.rows;
            if (sums_size(&s) * atri_type_bytes(s.tile.type) > p->target->l2_bytes / SUMS_SHARE) continue;
            double cycles = handicap * cycles_of(p, &s);
            if (cycles < least) *best = s;
            least = fmin(least, cycles);
        }
    }
    return least;
}

/* The largest block of `in` that is worth streaming, or all of it if none is. */
static int64_t streamed_features(const atri_problem *p, const schedule *s) {
    enum { FEWEST = 8 };
    int64_t taps = atri_taps(&s->c), bytes = taps * s->tile.vectors * p->target->vector_bytes, size = s->c.in;
    if (phases(&s->c) > 1 || (!p->fixed_filter && size * bytes < p->target->l2_bytes / 2)) return size;
    while (size % (2 * FEWEST) == 0 && (size == s->c.in || size * bytes > p->target->l2_bytes / STREAMED_SHARE))
        size /= 2;
    return taps * size <= ATRI_LONGEST_SUM_FOR_Y && s->c.in / size <= ATRI_LONGEST_BLOCK_SUM ? size : s->c.in;
}

static double plan(const atri_problem *p, void *result) {
    schedule *best = result;
    if (p->c.for_filter) return INFINITY;
    if (p->is_plain && !p->c.rank && p->c.groups == 1 && !takes_bf16x2(p, &p->c)) return INFINITY; /* matmul's */
    schedule s = {.c = p->c};
    if (atri_wants_merged_taps(&s.c)) atri_merge_taps(&s.c, NULL);
    s.operand_type = takes_bf16x2(p, &s.c) ? ATRI_BF16X2 : s.c.sum_type;
    if (takes_bf16x2(p, &s.c)) {
        s.c.in /= 2;
        s.c.pixel /= 2;
    }
    s.prefetches_y = true;
    s.tile = atri_choose_tile(p, phase_pixels(&s.c), s.c.out, TILE_PIXELS);
    /* On a small image, it matters how tiles fall on its rows. */
    atri_tile_shapes tiles = atri_tiles_to_try(p, s.tile, phase_pixels(&s.c), s.c.out, false);
    double least = INFINITY;
    ATRI_EACH (tile, tiles) {
        if (tile > tiles.at && !(s.c.rank > 1 && s.c.axes[s.c.rank - 1].outputs % tile->rows == 0)) continue;
        double handicap = tile == tiles.at ? 1 : p->target->rates->other_tile;
        s.tile = *tile;
        s.block_in = s.c.in;
        s.prefetches_x = atri_taps(&s.c) == 1;
        least = try_tasks(p, s, handicap, best, least);
        s.block_in = streamed_features(p, &s);
        s.prefetches_x = false;
        if (streams(&s)) least = try_tasks(p, s, handicap, best, least);
    }
    double x = (double)s.c.batch * (double)atri_inputs(&s.c) * (double)s.c.pixel;
    bool copies =
        (s.c.given_type != s.c.sum_type && s.operand_type != ATRI_BF16X2) || atri_inputs(&s.c) != atri_inputs(&p->c);
    return least + (copies ? atri_traffic(p, 2 * x, s.c.sum_type) : 0);
}

/* The tiles stay as they are, since each skips the taps that all of its pixels find in the padding. */
static void search_cuts(const atri_problem *p, atri_cut_search *search) {
    (void)p;
    schedule *s = search->candidate;
    for (; s->block_panels; s->block_panels--) {
        if (s->block_panels != balanced(panels(s), s->block_panels, 1)) continue;
        atri_cut cuts[] = {{s->c.groups * group_blocks(s), 1, &s->task_blocks},
                           {phase_pixels(&s->c), s->tile.rows, &s->task_pixels}};
        atri_try_cuts(search, 1, ATRI_LENGTH(cuts), cuts);
    }
}

static void describe(const atri_problem *p, atri_kernel *kernel) {
    const schedule *s = kernel->schedule;
    const atri_contraction *c = &s->c;
    atri_arena *arena = &p->x->graph->arena;
    int64_t columns = c->groups * c->out;
    kernel->tasks = tasks(s);
    kernel->scratch_bytes = sums_offset(s) + sums_size(s) * atri_type_bytes(s->tile.type);
    if (writes_ranges(s))
        kernel->partition = atri_even_partition(arena, tasks(s), s->task_pixels * columns, phase_pixels(c) * columns);
    kernel->why = atri_format(arena,
                              "tiles of %d pixels by %d vectors; %" PRId64 " phases; a task has %" PRId64
                              " pixels, in blocks of %" PRId64 " columns and %" PRId64 " in",
                              s->tile.rows, s->tile.vectors, phases(c), s->task_pixels,
                              s->block_panels * atri_tile_width(s->tile), s->block_in);
}

static atr_value build(const atri_problem *p, atri_kernel kernel) {
    const schedule s = *(const schedule *)kernel.schedule;
    atri_contraction c = p->c;
    bool bf16x2 = s.operand_type == ATRI_BF16X2;
    atr_value x =
        atri_as_type(atri_wants_merged_taps(&c) ? atri_merge_taps(&c, p->x) : p->x, bf16x2 ? ATR_BF16 : c.sum_type);
    atri_divide(p, &kernel, &(atri_divider){cycles_of, search_cuts, describe});
    kernel.channels = phases(&s.c) == 1 ? c.groups * c.out : 0; /* or else some rows of a tile go to scratch */
    atr_value w = (bf16x2 ? pack_bf16x2 : atri_pack_filter)(&c, p->other, atri_tile_width(s.tile));
    return atri_contraction_node(p, kernel, ATR_VALUES(x, w), c.result_type,
                                 ATR_DIMS(atri_pixels(&c), c.groups * c.out));
}

const atri_strategy atri_direct = {"direct", .exact = true, sizeof(schedule), plan, build, emit};
