/* The sliding kernel. A tile is a few neighbouring outputs of one row, each one vector. Every input under it is loaded
 * once, and meets all of its taps in registers:
 *
 *     x    0 1 2 3 4 5           for row: list the taps of the other axes that are not in padding
 *     y0   a b c                     for tile, for block of lanes
 *     y1     a b c                       for entry in the list
 *     y2       a b c                         for input, for tap: y[input - tap] += x[input] * w[tap]
 *
 * It reads x where it lies. Tiles at a row's ends are separate code, which leaves out what would meet padding.
 * To compute w it runs the same loops, but holds y and adds to the task's own copy of w. */
#include "codegen/elementwise.h"
#include "codegen/loops/access.h"
#include "codegen/strategies/sliding.h"
#include "support/integer.h"

typedef atri_sliding_schedule schedule;

typedef struct writer {
    atri_emitter *e;
    const schedule *s;
    atri_reg places[ATRI_SLIDING_LOOPS];
    atri_var entries;
} writer;

typedef struct tile {
    int64_t first; /* the output with which its run starts */
    int outputs, items;
    atri_ptr x, w, y; /* x is at the input that `first` has at its tap 0, rounded down */
    int64_t origin;
    atri_var sums[ATRI_SLIDING_WIDTH];
} tile;

/* In out mode with several groups in a vector, each in feature needs a shuffle of its own. */
static int shuffles(const schedule *s) { return s->mode == ATRI_LANES_OUT && s->x_item ? (int)s->x_item : 1; }

static atri_reg load_x(const writer *w, const tile *t, atri_ptr at, int in) {
    const schedule *s = w->s;
    int lanes = s->c.lanes, count = t->items * (int)s->x_item, picks[ATRI_MAX_LANES];
    if (!s->x_item) return atri_spread(w->e, atri_load_as(w->e, at, s->c.sum_type, 0, 1), lanes);
    atri_reg x = atri_load_as(w->e, at, s->c.sum_type, lanes, count);
    if (s->mode != ATRI_LANES_OUT || (s->x_item == 1 && s->y_item == 1)) return x;
    for (int i = 0; i < lanes; i++) picks[i] = (int)(min64(i / s->y_item, t->items - 1) * s->x_item) + in;
    return atri_shuffle(w->e, x, NULL, lanes, picks);
}

static atri_reg load_w(const writer *w, atri_ptr at) {
    bool broadcast = w->s->mode == ATRI_LANES_PIXELS && !w->s->c.for_filter;
    return atri_spread(w->e, atri_pin(atri_load(w->e, at, broadcast ? 0 : w->s->c.lanes)), w->s->c.lanes);
}

/* The next input after `input` that the tile meets through these taps, or INT64_MAX. */
static int64_t next_input(const atri_axis *axis, const tile *t, int first_tap, int taps, int64_t input) {
    int64_t next = INT64_MAX, met;
    for (int i = 0; i < t->outputs * taps; i++)
        if (atri_meets(axis, t->first + i / taps, first_tap + i % taps, &met) && met > input) next = min64(next, met);
    return next;
}

static void slide(const writer *w, const tile *t, atri_ptr x, atri_ptr filter, int in, int first_tap, int taps) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    const atri_axis *axis = &s->row.axis;
    atri_reg weights[ATRI_SLIDING_TAPS] = {0};
    filter = atri_offset(e, filter, (int64_t)in * s->c.lanes + first_tap * s->row.w);
    for (int64_t input = -1, met; (input = next_input(axis, t, first_tap, taps, input)) < INT64_MAX;) {
        atri_reg value = load_x(w, t, atri_offset(e, x, (input - t->origin) * s->row.x), in);
        for (int i = 0; i < t->outputs * taps; i++) {
            int output = i / taps, tap = i % taps;
            if (!atri_meets(axis, t->first + output, first_tap + tap, &met) || met != input) continue;
            if (!weights[tap]) weights[tap] = load_w(w, atri_offset(e, filter, tap * s->row.w));
            atri_reg y = atri_get(e, t->sums[output]);
            if (s->c.for_filter)
                weights[tap] = atri_fma(e, value, y, weights[tap]);
            else
                atri_set(e, t->sums[output], atri_fma(e, value, weights[tap], y));
        }
    }
    for (int tap = 0; s->c.for_filter && tap < taps; tap++)
        if (weights[tap]) atri_store(e, atri_offset(e, filter, tap * s->row.w), weights[tap]);
}

/* Adds up each item's lanes, and brings the sums to the front. */
static atri_reg add_lanes(const writer *w, atri_reg sum) {
    int lanes = w->s->c.lanes, size = w->s->block_items > 1 ? (int)w->s->x_item : lanes, picks[ATRI_MAX_LANES];
    for (int distance = size / 2; distance; distance /= 2) {
        for (int i = 0; i < lanes; i++) picks[i] = i ^ distance;
        sum = atri_add(w->e, sum, atri_shuffle(w->e, sum, NULL, lanes, picks));
    }
    for (int i = 0; i < lanes; i++) picks[i] = i * size % lanes;
    return atri_shuffle(w->e, sum, NULL, lanes, picks);
}

static void emit_tile(const writer *w, tile t, atri_reg block, int items) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    const atri_contraction *c = &s->c;
    int count = s->mode == ATRI_LANES_IN ? items : items * (int)s->y_item;
    t.items = items;
    t.x = atri_at(e, t.x, block, s->block_items * s->x_item);
    t.w = atri_at(e, t.w, block, s->w_block);
    t.y = atri_at(e, t.y, block, s->block_items * s->y_item);
    for (int i = 0; i < t.outputs; i++)
        t.sums[i] = atri_variable(
            e, c->for_filter ? atri_load_as(e, atri_offset(e, t.y, i * s->row.y), c->sum_type, c->lanes, count)
                             : atri_zero(e, c->sum_type, c->lanes));
    ATRI_FOR (e, i, atri_index(e, 0), atri_get(e, w->entries), 1) {
        atri_ptr entry = atri_at(e, atri_scratch(e, 0, ATR_S64), i, 2);
        atri_ptr x = atri_at(e, t.x, atri_load(e, entry, 0), 1),
                 filter = atri_at(e, t.w, atri_load(e, atri_offset(e, entry, 1), 0), 1);
        for (int in = 0; in < shuffles(s); in++)
            for (int64_t tap = 0; tap < s->row.axis.taps; tap += s->chunk)
                slide(w, &t, x, filter, in, (int)tap, (int)min64(s->chunk, s->row.axis.taps - tap));
    }
    for (int i = 0; !c->for_filter && i < t.outputs; i++) {
        atri_reg sum = atri_get(e, t.sums[i]);
        if (s->mode == ATRI_LANES_IN) sum = add_lanes(w, sum);
        if (c->result_type != c->sum_type) sum = atri_emit_convert(e, sum, c->sum_type, c->result_type);
        atri_store_strided(e, atri_offset(e, t.y, i * s->row.y), s->y_step, sum, count);
    }
}

static void list_taps(writer *w, int number, atri_reg x, atri_reg filter) {
    atri_emitter *e = w->e;
    if (number == w->s->axis_count) {
        atri_ptr entry = atri_at(e, atri_scratch(e, 0, ATR_S64), atri_get(e, w->entries), 2);
        atri_store(e, entry, x);
        atri_store(e, atri_offset(e, entry, 1), filter);
        atri_set(e, w->entries, atri_plus(e, atri_get(e, w->entries), 1));
        return;
    }
    const atri_sliding_axis *a = &w->s->axes[number];
    atri_reg corner = atri_plus(e, atri_times(e, w->places[number], a->axis.stride), -a->axis.low);
    filter = atri_step_by(e, filter, w->places[number], a->w_output);
    ATRI_RANGE (e, tap, a->axis.taps) {
        atri_reg input = atri_step_by(e, corner, tap, a->axis.dilation), real = atri_bits(e, ATR_PRED, 0, 1);
        if (atri_is_padded(&a->axis)) real = atri_within(e, input, (a->axis.inputs - 1) * a->axis.spread + 1);
        atri_reg hole = atri_take_digit(e, &input, a->axis.spread);
        ATRI_IF (e, atri_and(e, real, atri_compare(e, hole, ATR_EQ, atri_index(e, 0))))
            list_taps(w, number + 1, atri_step_by(e, x, input, a->x), atri_step_by(e, filter, tap, a->w));
    }
}

static void emit_row(writer *w, tile row, atri_reg first_tile, atri_reg end_tile) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    const atri_axis *axis = &s->row.axis;
    int64_t whole = s->items / s->block_items;
    for (int64_t run = 0, end; run * s->width < axis->outputs; run = end) {
        end = atri_end_of_run(s, run);
        ATRI_FOR (e, i, atri_greater(e, first_tile, atri_index(e, run)), atri_lesser(e, end_tile, atri_index(e, end)),
                  1) {
            tile t = {.first = run * s->width, .w = row.w, .y = atri_at(e, row.y, i, s->width * s->row.y)};
            t.outputs = (int)min64(s->width, axis->outputs - t.first);
            t.origin = floor_div(t.first * axis->stride - axis->low, axis->spread);
            atri_reg input =
                atri_step_by(e, atri_index(e, t.origin), atri_plus(e, i, -run), s->width * axis->stride / axis->spread);
            t.x = atri_at(e, row.x, input, s->row.x);
            ATRI_RANGE (e, block, whole) emit_tile(w, t, block, (int)s->block_items);
            if (s->items % s->block_items) emit_tile(w, t, atri_index(e, whole), (int)(s->items % s->block_items));
        }
    }
}

void atri_emit_sliding(atri_emitter *e, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    writer w = {e, s, .entries = atri_variable(e, atri_index(e, 0))};
    tile start = {.x = atri_buffer(e, 0, c->given_type)};
    start.w =
        c->for_filter ? atri_at(e, atri_buffer(e, 2, c->sum_type), e->task, s->w_size) : atri_buffer(e, 1, c->sum_type);
    start.y = c->for_filter ? atri_buffer(e, 1, c->given_type) : atri_buffer(e, 2, c->result_type);
    if (c->for_filter) atri_clear(e, start.w, s->w_size);
    int64_t tiles = ceil_div(s->row.axis.outputs, s->width);
    atri_reg task = e->task,
             first_tile = atri_times(e, atri_take_digit(e, &task, ceil_div(tiles, s->task_tiles)), s->task_tiles);
    atri_reg first_row = atri_times(e, task, s->task_rows);
    ATRI_FOR (e, number, first_row, atri_block_end(e, first_row, s->task_rows, atri_sliding_rows(s)), 1) {
        tile row = start;
        atri_reg rest = number;
        for (int64_t i = s->axis_count - 1; i >= 0; i--) {
            w.places[i] = atri_take_digit(e, &rest, s->axes[i].axis.outputs);
            row.y = atri_at(e, row.y, w.places[i], s->axes[i].y);
        }
        atri_set(e, w.entries, atri_index(e, 0));
        list_taps(&w, 0, atri_index(e, 0), atri_index(e, 0));
        emit_row(&w, row, first_tile, atri_plus(e, first_tile, s->task_tiles));
    }
}
