/* The sliding kernel. A tile is a few neighbouring outputs of one row, each one vector. Every input under it is loaded
 * once, and meets all of its taps in registers:
 *
 *     x    0 1 2 3 4 5           for row: list the taps of the other axes that are not in padding
 *     y0   a b c                     for tile, for block of lanes
 *     y1     a b c                       for entry in the list
 *     y2       a b c                         for input, for tap: y[input - tap] += x[input] * w[tap]
 *
 * Where pixels are long, a row's inputs have left L1 by the time that the row below needs them again. The loop over the
 * rows of a *band* then goes inside those over tiles and blocks.
 *
 * It reads x where it lies. Tiles at a row's ends are separate code, which leaves out what would meet padding.
 * To compute w it runs the same loops, but holds y and adds to the task's own copy of w. */
#include "codegen/contraction/epilogue.h"
#include "codegen/contraction/sliding/sliding.h"
#include "codegen/loops/access.h"
#include "codegen/math/elementwise.h"
#include "support/integer.h"

typedef atri_sliding_schedule schedule;

typedef struct writer {
    atri_emitter *e;
    const schedule *s;
    atri_reg places[ATRI_SLIDING_LOOPS];
    atri_var entries, listed; /* how many the list has, and the row that it is for */
    atri_ptr list;            /* of entries, for the row at hand */
    atri_ptr counts;          /* of the entries of each row of a band */
    atri_reg band_size;
    atri_reg first_block, end_block, first_group, first_tap; /* of the task */
    atri_ptr ring_tags; /* with a prologue, the row of x that each of the ring's holds */
} writer;

typedef struct tile {
    int64_t first; /* the output with which its run starts */
    int outputs, items;
    atri_ptr x, w, y; /* x is at the input that `first` has at its tap 0, rounded down */
    atri_reg number;  /* in its row */
    atri_reg turn;    /* in the schedule's `repeat` */
    atri_var sums[ATRI_SLIDING_WIDTH];
    /* The lines that each entry prefetches. A burst would stall it, so it takes `pace` for each output. */
    ATRI_LIST(atri_ptr) prefetches;
    int64_t prefetched, pace;
} tile;

/* In out mode with several groups in a vector, each in feature needs a shuffle of its own. */
static int shuffles(const schedule *s) { return s->mode == ATRI_LANES_OUT && s->x_item ? (int)s->x_item : 1; }

static atri_reg load_x(const writer *w, const tile *t, atri_ptr at, int in) {
    const schedule *s = w->s;
    int lanes = s->c.lanes, count = t->items * (int)s->x_item, picks[ATRI_MAX_LANES];
    if (!s->x_item) return atri_splat_lanes(w->e, atri_load_as(w->e, at, s->c.sum_type, 0, 1), lanes);
    if (s->mode == ATRI_LANES_OUT && t->items == 2 && s->x_item == 1 &&
        s->y_item > 1) { /* a blend is quicker than a shuffle across halves */
        for (int i = 0; i < lanes; i++) picks[i] = i < s->y_item ? i : lanes + i;
        atri_reg first = atri_splat_lanes(w->e, atri_load_as(w->e, at, s->c.sum_type, 0, 1), lanes);
        atri_reg second =
            atri_splat_lanes(w->e, atri_load_as(w->e, atri_offset(w->e, at, 1), s->c.sum_type, 0, 1), lanes);
        return atri_shuffle(w->e, first, second, lanes, picks);
    }
    atri_reg x = atri_load_as(w->e, at, s->c.sum_type, lanes, count);
    if (s->mode != ATRI_LANES_OUT || (s->x_item == 1 && s->y_item == 1)) return x;
    for (int i = 0; i < lanes; i++) picks[i] = (int)(min64(i / s->y_item, t->items - 1) * s->x_item) + in;
    return atri_shuffle(w->e, x, NULL, lanes, picks);
}

static atri_reg load_w(const writer *w, atri_ptr at) { return atri_pin(atri_load(w->e, at, w->s->c.lanes)); }

static atri_reg listed(const writer *w, atri_reg entry, int field) {
    return atri_load(w->e, atri_offset(w->e, atri_at(w->e, w->list, entry, 2), field), 0);
}

static atri_ptr x_of(const writer *w, const tile *t, atri_reg entry) {
    return atri_at(w->e, t->x, listed(w, entry, 0), 1);
}

static atri_ptr w_of(const writer *w, const tile *t, atri_reg entry, int in) {
    return atri_offset(w->e, atri_at(w->e, t->w, listed(w, entry, 1), 1), (int64_t)in * w->s->c.lanes);
}

static void prefetch_some(const writer *w, tile *t, int64_t count) {
    for (int i = 0; i < count && t->prefetched < t->prefetches.count; i++)
        atri_prefetch(w->e, t->prefetches.at[t->prefetched++]);
}

static void slide_for_y(const writer *w, tile *t, atri_meetings list, atri_reg entry, int in) {
    atri_emitter *e = w->e;
    atri_ptr x = x_of(w, t, entry), filter = w_of(w, t, entry, in);
    atri_reg weights[ATRI_SLIDING_TAPS] = {0}, value = NULL;
    ATRI_EACH (m, list) {
        if (m->tap == list.at->tap) prefetch_some(w, t, t->pace);
        if (atri_starts_input(list, m)) value = load_x(w, t, atri_offset(e, x, m->input * w->s->row.x), in);
        if (!weights[m->tap]) weights[m->tap] = load_w(w, atri_offset(e, filter, m->tap * w->s->row.w));
        atri_set(e, t->sums[m->output], atri_fma(e, value, weights[m->tap], atri_get(e, t->sums[m->output])));
    }
}

/* Here the taps are the sums, and a row has too few of them to hide an FMA's latency. So it takes several entries at
 * once, or keeps two sums for each tap. */
static void slide_for_w(const writer *w, tile *t, atri_meetings list, atri_reg first_entry, int in) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_reg ys[ATRI_SLIDING_WIDTH] = {0}, sums[ATRI_SLIDING_TOGETHER][ATRI_SLIDING_TAPS][2] = {0};
    atri_ptr x[ATRI_SLIDING_TOGETHER] = {0}, filter[ATRI_SLIDING_TOGETHER] = {0};
    for (int k = 0; k < s->together; k++) {
        x[k] = x_of(w, t, atri_plus(e, first_entry, k));
        filter[k] = w_of(w, t, atri_plus(e, first_entry, k), in);
    }
    ATRI_EACH (first, list) {
        if (first->tap == list.at->tap) prefetch_some(w, t, t->pace);
        for (int k = 0; k < s->together && atri_starts_input(list, first); k++) {
            atri_reg value = load_x(w, t, atri_offset(e, x[k], first->input * s->row.x), in);
            for (const atri_meeting *m = first; m < list.at + list.count && m->input == first->input; m++) {
                atri_reg *y = &ys[m->output], *both = sums[k][m->tap], *sum = &both[m->output % s->chains];
                if (!*y)
                    *y = atri_load_as(e, atri_offset(e, t->y, m->output * s->row.y), s->c.sum_type, s->c.lanes,
                                      t->items * (int)s->y_item);
                if (!both[0]) both[0] = load_w(w, atri_offset(e, filter[k], m->tap * s->row.w));
                *sum = atri_pin_vector(e, *sum ? atri_fma(e, value, *y, *sum) : atri_mul(e, value, *y));
            }
        }
    }
    for (int64_t tap = 0; tap < ATRI_SLIDING_TAPS; tap++) {
        for (int k = 0; k < s->together && sums[k][tap][0]; k++) {
            const atri_reg *both = sums[k][tap];
            atri_store(e, atri_offset(e, filter[k], tap * s->row.w), both[1] ? atri_add(e, both[0], both[1]) : both[0]);
        }
    }
}

/* What a tile has of x or of y. */
typedef struct pixels {
    atri_ptr start;
    int64_t count, stride, item;
    int64_t later_row;      /* how many pixels away that is */
    int64_t step, row_step; /* pixels between two outputs, along a row and from row to row */
} pixels;

/* Where the block lies that this row of a band has next: further along the pixels, in the next tile or in the next
 * band. */
static atri_ptr next_in_band(const writer *w, const tile *t, pixels p, atri_reg block) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_reg is_last = atri_compare(e, t->number, ATR_EQ, atri_index(e, ceil_div(s->row.axis.outputs, s->width) - 1));
    atri_reg below = atri_step_by(e, atri_times(e, w->band_size, p.row_step), t->number, -s->width * p.step);
    atri_ptr next_tile =
        atri_at(e, p.start, atri_select(e, is_last, below, atri_index(e, s->width * p.step)), p.stride);
    atri_reg next = atri_plus(e, block, s->band_blocks), size = atri_sub(e, w->first_block, w->end_block);
    next_tile = atri_at(e, next_tile, size, s->block_items * p.item);
    return atri_at(e, atri_choose(e, atri_compare(e, next, ATR_LT, w->end_block), p.start, next_tile), next,
                   s->block_items * p.item);
}

/* Prefetches a line of each of `count` pixels. */
static void plan_strided_prefetches(const writer *w, tile *t, atri_ptr start, int64_t count, int64_t pixel,
                                    atri_reg entry) {
    int64_t piece = entry ? ceil_div(count, w->s->trips) : count;
    if (entry) start = atri_at(w->e, start, entry, piece * pixel);
    for (int64_t i = 0; i < min64(piece * w->s->together, count); i++)
        ATRI_PUSH(w->e->arena, t->prefetches, atri_offset(w->e, start, i * pixel));
}

/* A tile's pixels are contiguous, but each block of lanes reads them with a stride, which the hardware prefetcher
 * misses. So each block prefetches an equal, contiguous share of the next tile, and `entry`, unless it is NULL, its
 * piece of that. Groups that take turns at a row share out the tile of a later row. */
static void plan_prefetches(const writer *w, tile *t, pixels p, atri_reg block, atri_reg entry) {
    enum { NEAREST = 2048, MOST_LINES = 32 };
    const schedule *s = w->s;
    int64_t blocks = atri_sliding_blocks(s), turns = atri_sliding_takes_turns(s) ? s->c.groups : 1;
    if (s->band_rows > 1 || s->task_blocks < blocks) { /* these take only some blocks of each pixel at a time */
        atri_ptr beside = atri_offset(w->e, atri_at(w->e, p.start, block, s->block_items * p.item), p.count * p.stride);
        plan_strided_prefetches(w, t, s->band_rows > 1 ? next_in_band(w, t, p, block) : beside, p.count, p.stride,
                                entry);
        return;
    }
    int64_t size = p.count * p.stride, element = atri_type_bytes(p.start.type), line = ATRI_LINE_BYTES / element;
    int64_t share = ceil_div(size, turns * blocks), piece = entry ? ceil_div(share, s->trips) : share;
    atri_ptr start = atri_offset(w->e, atri_at(w->e, p.start, block, share),
                                 turns > 1 ? p.later_row * p.stride : max64(size, NEAREST / element));
    if (turns > 1) start = atri_at(w->e, start, t->turn, blocks * share - p.stride / turns);
    if (entry) start = atri_at(w->e, start, entry, piece);
    for (int64_t i = 0; i < min64(min64(piece * s->together, share), MOST_LINES * line); i += line)
        ATRI_PUSH(w->e->arena, t->prefetches, atri_offset(w->e, start, i));
}

static void store_sums(const writer *w, const tile *t) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    const atri_contraction *c = &s->c;
    int count = s->mode == ATRI_LANES_IN ? t->items : t->items * (int)s->y_item;
    atri_finisher finisher = atri_finisher_for(e, atri_channel_of(e, t->y), 0, c->lanes, count);
    atri_finished all[ATRI_SLIDING_WIDTH];
    for (int i = 0; i < t->outputs; i++) {
        atri_reg sum = atri_get(e, t->sums[i]);
        atri_ptr y = atri_offset(e, t->y, i * s->row.y);
        if (s->mode == ATRI_LANES_IN) sum = atri_add_lanes(e, sum, s->block_items > 1 ? (int)s->x_item : c->lanes);
        if (s->y_step == 1)
            all[i] = (atri_finished){finisher, y, sum};
        else
            atri_store_strided(e, y, s->y_step, atri_emit_convert(e, sum, c->sum_type, c->result_type), count);
    }
    if (s->y_step == 1) atri_finish(e, c->sum_type, all, t->outputs);
}

static void emit_tile(const writer *w, tile t, atri_reg block, int items) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    const atri_contraction *c = &s->c;
    const atri_axis *axis = &s->row.axis;
    atri_ptr y = t.y, fresh[2] = {0};
    for (int i = 0; i < s->prefetched_entries; i++) {
        atri_reg entry = atri_greater(e, atri_plus(e, atri_get(e, w->entries), -1 - i), atri_index(e, 0));
        fresh[i] = x_of(w, &t, entry);
    }
    t.items = items;
    t.x = atri_at(e, t.x, block, s->block_items * s->x_item);
    t.w = atri_at(e, t.w, block, s->w_block);
    t.y = atri_at(e, t.y, block, s->block_items * s->y_item);
    for (int i = 0; !c->for_filter && i < t.outputs; i++)
        t.sums[i] = atri_variable(e, atri_zero(e, c->sum_type, c->lanes));
    ATRI_FOR (e, entry, atri_index(e, 0), atri_get(e, w->entries), s->together) {
        atri_reg trip = s->trips > s->together ? entry : NULL;
        if (s->prefetches_y)
            plan_prefetches(w, &t, (pixels){y, t.outputs, s->row.y, s->y_item, axis->outputs, 1, axis->outputs}, block,
                            trip);
        for (int i = 0; i < s->prefetched_entries; i++) {
            pixels x = {fresh[i],
                        t.outputs * axis->stride / axis->lhs_dilation,
                        s->row.x,
                        s->x_item,
                        (i + 1) * axis->inputs,
                        axis->stride,
                        axis->inputs * c->axes[max64(c->rank - 2, 0)].stride};
            plan_prefetches(w, &t, x, block, trip);
        }
        t.pace = ceil_div(t.prefetches.count, (int64_t)t.outputs * shuffles(s));
        for (int64_t tap = 0; tap < axis->taps; tap += s->chunk) {
            atri_meetings list = atri_find_meetings(e->arena, axis, t.first, t.outputs, tap, s->chunk);
            for (int in = 0; in < shuffles(s); in++)
                (c->for_filter ? slide_for_w : slide_for_y)(w, &t, list, entry, in);
        }
        prefetch_some(w, &t, t.prefetches.count);
    }
    if (!c->for_filter) store_sums(w, &t);
}

static void write_entry(const writer *w, atri_reg number, atri_reg x, atri_reg filter) {
    atri_ptr entry = atri_at(w->e, w->list, number, 2);
    atri_store(w->e, entry, x);
    atri_store(w->e, atri_offset(w->e, entry, 1), filter);
}

static int64_t x_row_size(const schedule *s) { return s->row.axis.inputs * s->row.x; }

/* Takes the task's features of one row through the prologue. The rows come in order, so this is x's stream from memory.
 */
static void apply_prologue(const writer *w, atri_ptr from, atri_ptr to) {
    enum { DISTANCE = 4096 };
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t lanes = s->c.lanes, whole = s->c.pixel / lanes * lanes, size = s->block_items * s->x_item;
    int64_t span = ATRI_PROLOGUE_PIXELS * s->c.pixel, ahead = round_up(DISTANCE / atri_type_bytes(from.type), span);
    atri_reg bounds[2][2] = {{atri_and(e, atri_times(e, w->first_block, size), atri_index(e, -lanes)),
                              atri_lesser(e, atri_times(e, w->end_block, size), atri_index(e, whole))},
                             {atri_index(e, whole), atri_index(e, s->c.pixel)}};
    ATRI_FOR (e, first, atri_index(e, 0), atri_index(e, x_row_size(s)), span) {
        for (int last = 0; last < 1 + (whole < s->c.pixel); last++) {
            ATRI_FOR (e, channel, bounds[last][0], bounds[last][1], lanes) {
                int count = (int)(last ? s->c.pixel - whole : lanes);
                atri_loader loader = atri_loader_for(e, &s->prologue, channel, (int)lanes, count);
                ATRI_FOR (e, pixel, first, atri_block_end(e, first, span, x_row_size(s)), s->c.pixel) {
                    atri_reg at = atri_add(e, pixel, channel);
                    atri_prefetch(e, atri_offset(e, atri_at(e, from, at, 1), ahead));
                    atri_store_first(e, atri_at(e, to, at, 1),
                                     atri_load_operand(e, loader, atri_at(e, from, at, 1), from.type), count);
                }
            }
        }
    }
}

/* Loads the row at this offset in x, unless the ring has it. Returns its offset in the ring. */
static atri_reg load_into_ring(const writer *w, atri_reg offset) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_reg row = atri_binary(e, ATRI_OVER_UNSIGNED, offset, atri_index(e, x_row_size(s)));
    atri_reg slot = atri_binary(e, ATRI_MODULO_UNSIGNED, row, atri_index(e, s->ring_rows));
    atri_ptr tag = atri_at(e, w->ring_tags, slot, 1), from = atri_at(e, atri_buffer(e, 0, s->c.given_type), offset, 1);
    atri_ptr to = atri_at(e, atri_scratch(e, atri_sliding_ring_offset(s), from.type), slot, x_row_size(s));
    ATRI_IF (e, atri_compare(e, atri_load(e, tag, 0), ATR_NE, row)) {
        atri_store(e, tag, row);
        apply_prologue(w, from, to);
    }
    return atri_times(e, slot, x_row_size(s));
}

static void list_taps(writer *w, int number, atri_reg x, atri_reg filter) {
    atri_emitter *e = w->e;
    if (number == w->s->axis_count) {
        write_entry(w, atri_get(e, w->entries), w->s->prologue.body ? load_into_ring(w, x) : x, filter);
        atri_set(e, w->entries, atri_plus(e, atri_get(e, w->entries), 1));
        return;
    }
    const atri_sliding_axis *a = &w->s->axes[number];
    atri_reg corner = atri_plus(e, atri_times(e, w->places[number], a->axis.stride), -a->axis.low);
    bool is_cut = w->s->task_taps && number == (w->s->c.batch > 1);
    atri_reg first = is_cut ? w->first_tap : atri_index(e, 0);
    ATRI_FOR (e, tap, first, atri_block_end(e, first, is_cut ? w->s->task_taps : a->axis.taps, a->axis.taps), 1) {
        atri_reg input = atri_step_by(e, corner, tap, a->axis.dilation), real = atri_bits(e, ATR_PRED, 0, 1);
        if (atri_is_padded(&a->axis)) real = atri_within(e, input, (a->axis.inputs - 1) * a->axis.lhs_dilation + 1);
        atri_reg hole = atri_take_digit(e, &input, a->axis.lhs_dilation);
        ATRI_IF (e, atri_and(e, real, atri_compare(e, hole, ATR_EQ, atri_index(e, 0))))
            list_taps(w, number + 1, atri_step_by(e, x, input, a->x), atri_step_by(e, filter, tap, a->w));
    }
}

static void emit_blocks(const writer *w, tile t, atri_reg first, atri_reg end) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t whole = s->items / s->block_items;
    ATRI_FOR (e, block, first, atri_lesser(e, end, atri_index(e, whole)), 1)
        emit_tile(w, t, block, (int)s->block_items);
    if (s->items % s->block_items)
        ATRI_IF (e, atri_compare(e, end, ATR_GT, atri_index(e, whole)))
            emit_tile(w, t, atri_index(e, whole), (int)(s->items % s->block_items));
}

static void choose_list(writer *w, atri_reg row) {
    w->list = atri_at(w->e, atri_scratch(w->e, 0, ATR_S64), row, atri_sliding_list_size(w->s));
}

/* The rows of a band take turns at a few blocks, so that the rows of x which they share are still in L1. */
static void emit_band(writer *w, tile t) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_ptr y = t.y;
    ATRI_FOR (e, first, w->first_block, w->end_block, s->band_blocks) {
        ATRI_FOR (e, row, atri_index(e, 0), w->band_size, 1) {
            choose_list(w, row);
            atri_set(e, w->entries, atri_load(e, atri_at(e, w->counts, row, 1), 0));
            t.y = atri_at(e, y, row, s->row.axis.outputs * s->row.y);
            emit_blocks(w, t, first, atri_lesser(e, atri_plus(e, first, s->band_blocks), w->end_block));
        }
    }
}

static void emit_row(writer *w, tile row, atri_reg first_tile, atri_reg end_tile) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    const atri_axis *axis = &s->row.axis;
    for (int64_t run = 0, end; run * s->width < axis->outputs; run = end) {
        end = atri_end_of_run(axis, s->width, run);
        ATRI_FOR (e, i, atri_greater(e, first_tile, atri_index(e, run)), atri_lesser(e, end_tile, atri_index(e, end)),
                  1) {
            tile t = {.first = run * s->width,
                      .w = row.w,
                      .y = atri_at(e, row.y, i, s->width * s->row.y),
                      .number = i,
                      .turn = row.turn};
            t.outputs = (int)min64(s->width, axis->outputs - t.first);
            atri_reg input = atri_step_by(e, atri_index(e, atri_first_input(axis, t.first)), atri_plus(e, i, -run),
                                          s->width * axis->stride / axis->lhs_dilation);
            t.x = atri_at(e, row.x, input, s->row.x);
            if (s->band_rows > 1)
                emit_band(w, t);
            else
                emit_blocks(w, t, w->first_block, w->end_block);
        }
    }
}

/* Lists the entries of an output row, and moves `row` there. */
static tile list_row(writer *w, tile row, atri_reg number) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_reg turn = atri_take_digit(e, &number, s->repeat.axis.outputs), rest = number;
    row.turn = turn;
    row.x = atri_at(e, row.x, turn, s->repeat.x);
    row.w = atri_at(e, row.w, turn, s->repeat.w_output);
    row.y = atri_at(e, row.y, turn, s->repeat.y);
    for (int64_t i = s->axis_count - 1; i >= 0; i--) {
        w->places[i] = atri_take_digit(e, &rest, s->axes[i].axis.outputs);
        row.y = atri_at(e, row.y, w->places[i], s->axes[i].y);
    }
    ATRI_IF (e, atri_compare(e, number, ATR_NE, atri_get(e, w->listed))) {
        atri_set(e, w->listed, number);
        atri_set(e, w->entries, atri_index(e, 0));
        list_taps(w, 0, atri_index(e, 0), atri_index(e, 0));
        /* Tiles take `together` entries at once, so pad the list with dummies, whose sums go to the spare copy of w. */
        for (int i = 1; i < s->together; i++)
            write_entry(w, atri_plus(e, atri_get(e, w->entries), i - 1), listed(w, atri_index(e, 0), 0),
                        atri_index(e, s->w_size));
    }
    return row;
}

/* The row with this number, or the band that it starts. */
static void emit_numbered_row(writer *w, tile row, atri_reg number, atri_reg first_tile) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    if (s->band_rows > 1) {
        ATRI_FOR (e, i, atri_index(e, 0), w->band_size, 1) {
            choose_list(w, i);
            list_row(w, row, atri_add(e, number, i));
            atri_store(e, atri_at(e, w->counts, i, 1), atri_get(e, w->entries));
        }
        row.y = atri_at(e, row.y, number, s->row.axis.outputs * s->row.y);
        row.turn = atri_index(e, 0);
    } else {
        row = list_row(w, row, number);
    }
    emit_row(w, row, first_tile, atri_plus(e, first_tile, s->task_tiles));
}

/* Copies the task's groups, blocks and taps of w, or with no `from` clears them. */
static void copy_sums(const writer *w, atri_ptr to, const atri_ptr *from) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t taps = s->c.axes[0].taps, tap_size = s->w_block / taps;
    atri_reg first = atri_times(e, w->first_tap, tap_size);
    atri_reg end = atri_block_end(e, first, s->task_taps ? s->task_taps * tap_size : s->w_block, s->w_block);
    int64_t group_size = atri_sliding_blocks(s) * s->w_block,
            size = s->task_groups ? s->task_groups * group_size : s->w_size;
    atri_reg first_group = atri_times(e, w->first_group, group_size);
    ATRI_FOR (e, group, first_group, atri_block_end(e, first_group, size, s->w_size), group_size) {
        ATRI_FOR (e, block, w->first_block, w->end_block, 1) {
            ATRI_FOR (e, i, first, end, s->c.lanes) {
                atri_reg at = atri_step_by(e, atri_add(e, group, i), block, s->w_block);
                atri_store(e, atri_at(e, to, at, 1),
                           from ? atri_load(e, atri_at(e, *from, at, 1), s->c.lanes)
                                : atri_zero(e, to.type, s->c.lanes));
            }
        }
    }
}

void atri_emit_sliding(atri_emitter *e, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    writer w = {e, s, .entries = atri_variable(e, atri_index(e, 0)), .listed = atri_variable(e, atri_index(e, -1))};
    tile start = {.x = atri_buffer(e, 0, c->given_type)};
    int result = 2 + atri_prologue_buffers(&s->prologue);
    if (s->prologue.body) {
        start.x = atri_scratch(e, atri_sliding_ring_offset(s), c->given_type);
        w.ring_tags = atri_stack(e, ATR_S64, s->ring_rows);
        ATRI_RANGE (e, i, s->ring_rows) atri_store(e, atri_at(e, w.ring_tags, i, 1), atri_index(e, -1));
    }
    start.w =
        c->for_filter ? atri_scratch(e, atri_sliding_sums_offset(s), c->sum_type) : atri_buffer(e, 1, c->sum_type);
    start.y = c->for_filter ? atri_buffer(e, 1, c->given_type) : atri_buffer(e, result, c->result_type);
    int64_t tiles = ceil_div(s->row.axis.outputs, s->width), blocks = atri_sliding_blocks(s);
    atri_reg part = e->task;
    w.first_tap = atri_times(e, atri_take_digit(e, &part, atri_sliding_tap_ranges(s)), s->task_taps);
    w.first_block = atri_times(e, atri_take_digit(e, &part, ceil_div(blocks, s->task_blocks)), s->task_blocks);
    w.end_block = atri_block_end(e, w.first_block, s->task_blocks, blocks);
    w.first_group = atri_times(e, atri_take_digit(e, &part, atri_sliding_group_ranges(s)), s->task_groups);
    if (c->for_filter) copy_sums(&w, start.w, NULL);
    atri_reg task = part,
             first_tile = atri_times(e, atri_take_digit(e, &task, ceil_div(tiles, s->task_tiles)), s->task_tiles);
    atri_reg first_row = atri_times(e, task, s->task_rows);
    atri_reg end_row = atri_block_end(e, first_row, s->task_rows, atri_sliding_rows(s));
    w.counts = atri_stack(e, ATR_S64, s->band_rows);
    choose_list(&w, atri_index(e, 0));
    int64_t band = balanced(s->task_rows, s->band_rows, 1);
    ATRI_FOR (e, number, first_row, end_row, band) {
        w.band_size = atri_lesser(e, atri_sub(e, end_row, number), atri_index(e, band));
        atri_reg rest = number, group = atri_take_digit(e, &rest, s->task_groups ? c->groups : 1);
        ATRI_IF (e, atri_within(e, atri_sub(e, group, w.first_group), max64(s->task_groups, 1)))
            emit_numbered_row(&w, start, number, first_tile);
    }
    if (c->for_filter) copy_sums(&w, atri_at(e, atri_buffer(e, result, c->sum_type), part, s->w_size), &start.w);
}
