/* The planes kernel. Its lanes are neighbouring columns, and its tiles slide down the rows:
 *
 *     for strip, for block of out
 *         for y:  for tile of columns                    for w:  for in, for tap of the slab, for taps along
 *                     for in, for tap of the slab                    for vector of columns
 *                         for tap along, for input row                   for input row, for tap along, for tap down
 *                             for tap down, for out: y += x * w              for out: sums[tap, out] += x * y
 *
 * A tap along the row shifts the load, and a mask drops the lanes that fall into the padding. A stride of 2 loads two
 * vectors and keeps the even lanes. An lhs dilation of 2 computes the even and odd columns apart, and interleaves them.
 * For w, each lane has its own sums, which are added up when the task ends. */
#include "codegen/contraction/sliding/planes.h"
#include "codegen/loops/access.h"
#include "codegen/math/elementwise.h"
#include "support/integer.h"

typedef atri_planes_schedule schedule;

typedef struct strip {
    atri_ptr x, y; /* at the tile's first row; x is in slab 0 */
    atri_reg group, slab, tile;
} strip;

typedef struct tile {
    atri_var *sums;
    atri_ptr x, w, y;
    atri_reg column, tap;
    int64_t first_tap;
} tile;

typedef struct writer {
    atri_emitter *e;
    const schedule *s;
    strip at;
    int64_t first_row, rows; /* of the first tile of the run at hand */
    atri_stream streams[2];
    atri_reg first_item;
} writer;

static bool is_signal(const writer *w) { return w->s->c.rank == 1; }
static int stream_count(const writer *w) { return is_signal(w) ? 0 : ATRI_LENGTH(w->streams); }

static bool has_all_items(const schedule *s) { return s->task_items == atri_planes_items(s); }

/* Among the `count` items of run number `run`, the place of the task's first item, or with `end` of its end. */
static atri_reg item_bound(const writer *w, atri_reg run, int64_t count, bool end) {
    atri_emitter *e = w->e;
    if (has_all_items(w->s)) return atri_index(e, end ? count : 0);
    atri_reg place = atri_step_by(e, w->first_item, run, -count);
    return end ? atri_lesser(e, atri_plus(e, place, w->s->task_items), atri_index(e, count))
               : atri_greater(e, place, atri_index(e, 0));
}

static int64_t x_plane(const schedule *s) { return s->slab.inputs * s->down.inputs * s->along.inputs; }
static int64_t y_plane(const schedule *s) { return s->slab.outputs * s->down.outputs * s->along.outputs; }
static int64_t row_advance(const schedule *s) { return s->rows * s->down.stride / s->down.lhs_dilation; }

static strip find_strip(atri_emitter *e, const schedule *s, atri_reg first_group, atri_reg number) {
    const atri_contraction *c = &s->c;
    strip at = {.tile = atri_take_digit(e, &number, ceil_div(s->down.outputs, s->rows))};
    at.slab = atri_take_digit(e, &number, s->slab.outputs);
    at.group = atri_take_digit(e, &number, s->task_groups);
    atri_reg plane = atri_step_by(e, atri_add(e, first_group, at.group), number, c->groups);
    at.x = atri_at(e, atri_buffer(e, 0, c->given_type), plane, c->in * x_plane(s));
    at.x = atri_at(e, at.x, atri_step_by(e, atri_index(e, atri_first_input(&s->down, 0)), at.tile, row_advance(s)),
                   s->along.inputs);
    at.y = c->for_filter ? atri_buffer(e, 1, c->given_type) : atri_buffer(e, 2, c->result_type);
    at.y = atri_at(e, atri_at(e, at.y, plane, c->out * y_plane(s)),
                   atri_step_by(e, atri_times(e, at.tile, s->rows), at.slab, s->down.outputs), s->along.outputs);
    return at;
}

/* x at a tap of the slab. `is_real` says whether that meets an input. */
static atri_ptr slab_at(atri_emitter *e, const schedule *s, const strip *at, atri_reg tap, atri_reg *is_real) {
    const atri_axis *a = &s->slab;
    atri_reg input = atri_plus(e, atri_step_by(e, atri_times(e, tap, a->dilation), at->slab, a->stride), -a->low);
    *is_real = atri_within(e, input, (a->inputs - 1) * a->lhs_dilation + 1);
    *is_real =
        atri_and(e, *is_real, atri_compare(e, atri_take_digit(e, &input, a->lhs_dilation), ATR_EQ, atri_index(e, 0)));
    return atri_at(e, at->x, input, s->down.inputs * s->along.inputs);
}

enum { NEAREST = 2048 }; /* the bytes that are read between a prefetch and its use, at least */

/* A signal's strip may outgrow the caches, and its tiles are too small to keep track of a stream. So they prefetch
 * `count` elements further along the row at hand, which is one of so many that they read side by side. */
static void prefetch_along(atri_emitter *e, atri_ptr at, int64_t count, int64_t rows) {
    int64_t size = atri_type_bytes(at.type), ahead = max64(NEAREST / rows, (int64_t)2 * ATRI_LINE_BYTES) / size;
    for (int64_t i = 0; i < count; i += ATRI_LINE_BYTES / size) atri_prefetch_to_l2(e, atri_offset(e, at, ahead + i));
}

/* Starts to prefetch a later strip: all its y, and the rows of x that the strip before it does not read. */
static void prefetch_ahead(writer *w, atri_reg first_group, atri_reg number, int64_t slots) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t rows = min64(row_advance(s), s->down.inputs), size = atri_type_bytes(w->at.x.type);
    atri_region x = {s->c.in, rows * s->along.inputs, x_plane(s)};
    atri_region y = {s->c.out, min64(s->rows, s->down.outputs) * s->along.outputs, y_plane(s)};
    strip next = find_strip(e, s, first_group, atri_plus(e, number, ceil_div(NEAREST, x.rows * x.columns * size)));
    int64_t overlap = s->rows < s->down.outputs ? (s->down.taps - 1) * s->down.dilation / s->down.lhs_dilation
                                                : -atri_first_input(&s->down, 0);
    atri_reg is_real = NULL;
    atri_ptr fresh =
        atri_offset(e, slab_at(e, s, &next, atri_index(e, s->slab.taps - 1), &is_real), overlap * s->along.inputs);
    w->streams[0] = atri_begin_stream(e, fresh, x, slots);
    w->streams[1] = atri_begin_stream(e, next.y, y, slots);
}

/* The lanes, of those from column `first` + `offset` on, that lie in [0, limit). AVX2 has only a signed comparison, so
 * both sides start from the lowest integer. */
static atri_reg lanes_within(atri_emitter *e, atri_reg first, int64_t offset, int lanes, atri_reg limit) {
    atri_reg ramp = atri_ramp(e, ATR_S32, lanes, 1);
    atri_reg places = atri_add(e, ramp, atri_like_bits(ramp, (uint64_t)(offset + INT32_MIN)));
    atri_reg end = atri_cast(e, atri_plus(e, limit, INT32_MIN), ATR_S64, ATR_S32);
    return atri_compare(e, atri_add(e, atri_cast(e, first, ATR_S64, ATR_S32), places), ATR_LT, end);
}

/* With a stride, AVX2 takes one shuffle to pick columns within each half of a vector, and a second to order them. So
 * x's columns stay out of order, with the middle quarters exchanged, and y's are exchanged to match. */
static int column_of_lane(const writer *w, int lane) {
    const schedule *s = w->s;
    int quarter = s->c.lanes / 4;
    if (s->along.stride == 1 || w->e->target->vector_bytes != 32 || s->c.given_type != s->c.sum_type) return lane;
    if (lane < quarter || lane >= 3 * quarter) return lane;
    return lane < 2 * quarter ? lane + quarter : lane - quarter;
}

static atri_reg in_lane_order(const writer *w, atri_reg columns, int64_t stride, int first) {
    int picks[ATRI_MAX_LANES];
    for (int i = 0; i < w->s->c.lanes; i++) picks[i] = first + column_of_lane(w, i) * (int)stride;
    return w->s->along.stride > 1 ? atri_shuffle(w->e, columns, NULL, w->s->c.lanes, picks) : columns;
}

/* The elements that a vector of every `stride`-th one spans. The mask, which may be NULL, has a lane for each. */
static atri_reg load_span(const writer *w, atri_ptr from, int64_t stride, atri_reg mask) {
    atri_emitter *e = w->e;
    bool is_readable = !mask || w->s->is_padded;
    atri_reg value =
        is_readable ? atri_pin(atri_load(e, from, w->s->c.lanes * (int)stride)) : atri_load_masked(e, from, mask);
    return mask && is_readable ? atri_select(e, mask, value, atri_zero(e, from.type, 0)) : value;
}

/* That vector, from element `first` on. */
static atri_reg pick_columns(const writer *w, atri_reg span, int64_t stride, int first) {
    const atri_contraction *c = &w->s->c;
    atri_reg value = in_lane_order(w, span, stride, first);
    return c->given_type == c->sum_type ? value : atri_emit_convert(w->e, value, c->given_type, c->sum_type);
}

static atri_meetings meetings_of(const writer *w, int64_t first_tap) {
    return atri_find_meetings(w->e->arena, &w->s->down, w->first_row, w->rows, first_tap, w->s->chunk);
}

/* ---- For y ---- */

static atri_var *sum_at(const writer *w, atri_var *sums, int64_t row, int64_t out, int64_t vector) {
    return &sums[(row * w->s->outs + out) * w->s->vectors + vector];
}

/* Adds the products of `count` taps along the row to the vectors of one phase. The first's first lane reads `column`,
 * and a second has the odd elements of the same loads. */
static void add_taps(const writer *w, const tile *t, int64_t phase, int count, bool masked) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t phases = s->along.lhs_dilation, span = s->c.lanes * s->along.stride, vectors = s->vectors / phases;
    atri_reg masks[ATRI_PLANES_SUMS] = {0}, values[2] = {0};
    for (int64_t v = 0; masked && v < vectors; v++)
        masks[v] = lanes_within(e, t->column, v * span, (int)span, atri_index(e, s->along.inputs));
    atri_ptr x = atri_at(e, t->x, t->column, 1);
    atri_burst bursts[ATRI_LENGTH(w->streams)];
    int burst_count = s->spreads ? stream_count(w) : 0;
    for (int i = 0; i < burst_count; i++) bursts[i] = atri_next_burst(e, &w->streams[i]);
    for (int64_t first = 0; first < s->down.taps; first += s->chunk) {
        atri_reg weights[2][ATRI_PLANES_SUMS] = {0};
        atri_meetings list = meetings_of(w, first);
        for (int64_t v = 0; v < vectors; v++) {
            ATRI_EACH (m, list) {
                for (int i = 0; i < burst_count; i++)
                    atri_fetch_burst(e, &bursts[i], v * list.count + (m - list.at) + 1, vectors * list.count);
                if (atri_starts_input(list, m)) {
                    atri_reg loaded = load_span(w, atri_offset(e, x, m->input * s->along.inputs + v * span),
                                                s->along.stride, masks[v]);
                    for (int k = 0; k < count; k++) values[k] = pick_columns(w, loaded, s->along.stride, k);
                }
                for (int64_t i = 0; i < count * s->outs; i++) {
                    int64_t k = i / s->outs, out = i % s->outs;
                    atri_reg *weight = &weights[k][(m->tap - first) * s->outs + out];
                    if (!*weight)
                        *weight = atri_pin(
                            atri_load(e, atri_offset(e, t->w, (k * s->down.taps + m->tap) * s->outs + out), 0));
                    atri_var sum = *sum_at(w, t->sums, m->output, out, v * phases + phase);
                    atri_set(e, sum, atri_pin_vector(e, atri_fma(e, values[k], *weight, atri_get(e, sum))));
                }
            }
        }
    }
}

/* A signal's tile has one row, so a tap is too little work for a turn of a loop, and a short window is unrolled. */
static void add_taps_along(const writer *w, tile start, bool masked) {
    enum { MOST_UNROLLED = 16 };
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    const atri_axis *a = &s->along;
    int64_t phases = a->lhs_dilation, step = phases / gcd64(phases, a->dilation);
    for (int64_t phase = 0; phase < phases; phase++) {
        int64_t first = floor_mod(phase - a->low, phases), shift = phase + first * a->dilation - a->low;
        if (shift % phases) continue; /* all its taps meet holes */
        int64_t taps = ceil_div(max64(a->taps - first, 0), step), paired = s->pairs_taps ? taps / 2 * 2 : 0;
        for (int count = 1 + (paired > 0); count; count--) {
            int64_t begin = count == 2 ? 0 : paired, end = count == 2 ? paired : taps;
            int64_t together = is_signal(w) && !masked && taps <= MOST_UNROLLED ? end - begin : count;
            ATRI_FOR (e, turn, atri_index(e, begin), atri_index(e, end), together) {
                for (int64_t k = 0; k < together; k += count) {
                    atri_reg i = atri_plus(e, turn, k);
                    tile t = start;
                    t.w = atri_at(e, t.w, atri_step_by(e, atri_index(e, first), i, step), s->down.taps * s->outs);
                    t.column = atri_step_by(e, atri_plus(e, t.column, shift / phases), i, step * a->dilation / phases);
                    add_taps(w, &t, phase, count, masked);
                }
            }
        }
    }
}

/* t->column is the input that the tile's first column would have at tap 0, without padding. */
static void sum_tile_for_y(const writer *w, const tile *t, bool masked) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t slab_taps = s->along.taps * s->down.taps * s->outs;
    ATRI_RANGE (e, in, s->c.in) {
        for (int i = 0; i < stream_count(w) && !s->spreads; i++) atri_advance_stream(e, &w->streams[i]);
        if (is_signal(w))
            prefetch_along(
                e, atri_at(e, atri_at(e, w->at.x, in, x_plane(s)), atri_plus(e, t->column, atri_planes_reach(s)), 1),
                atri_planes_advance(s), s->c.in);
        ATRI_RANGE (e, tap, s->slab.taps) {
            atri_reg is_real = NULL;
            tile plane = *t;
            plane.x = atri_at(e, slab_at(e, s, &w->at, tap, &is_real), in, x_plane(s));
            plane.w = atri_at(e, t->w, atri_step_by(e, tap, in, s->slab.taps), slab_taps);
            ATRI_IF (e, is_real) add_taps_along(w, plane, masked);
        }
    }
}

static void store_tile(const writer *w, atri_var *sums, atri_ptr y, int64_t columns) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int lanes = s->c.lanes, picks[ATRI_MAX_LANES];
    for (int64_t i = 0; i < s->outs * w->rows; i++) {
        int64_t out = i / w->rows, row = i % w->rows;
        for (int64_t v = 0; v * lanes < columns; v++) {
            atri_reg value = in_lane_order(w, atri_get(e, *sum_at(w, sums, row, out, v)), 1, 0);
            if (s->along.lhs_dilation > 1) {
                for (int k = 0; k < lanes; k++) picks[k] = k % 2 * lanes + ((int)v % 2 * lanes + k) / 2;
                value = atri_shuffle(e, atri_get(e, *sum_at(w, sums, row, out, v & ~1)),
                                     atri_get(e, *sum_at(w, sums, row, out, v | 1)), lanes, picks);
            }
            atri_store_as(e, atri_offset(e, y, out * y_plane(s) + row * s->along.outputs + v * lanes), s->c.sum_type,
                          value, (int)min64(columns - v * lanes, lanes));
        }
    }
}

/* The tiles of columns that get code without masks: those that keep clear of the row's ends, if they are worth it. */
static void find_unmasked(const schedule *s, int64_t *first, int64_t *end) {
    atri_planes_interior(s, first, end);
    if (*end - *first < (s->is_padded ? 1 : min64(atri_planes_column_tiles(s), 2))) *first = *end = 0;
    *end = min64(*end, atri_planes_column_tiles(s));
}

static void block_for_y(const writer *w, atri_reg block, atri_ptr y) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t width = s->vectors * s->c.lanes, whole = s->along.outputs / width;
    atri_ptr filter =
        atri_at(e, atri_buffer(e, 1, s->c.sum_type), atri_step_by(e, block, w->at.group, s->c.out / s->outs),
                s->c.in * s->slab.taps * s->down.taps * s->along.taps * s->outs);
    int64_t first, end, tiles = atri_planes_column_tiles(s);
    find_unmasked(s, &first, &end);
    ATRI_FOR (e, i, item_bound(w, block, tiles, false), item_bound(w, block, tiles, true), 1) {
        atri_var sums[ATRI_PLANES_SUMS] = {0};
        for (int k = 0; k < w->rows * s->outs * s->vectors; k++)
            sums[k] = atri_variable(e, atri_zero(e, s->c.sum_type, s->c.lanes));
        tile t = {sums, .w = filter, .column = atri_times(e, i, atri_planes_advance(s))};
        atri_reg inside = end == first || end - first == tiles ? atri_bits(e, ATR_PRED, 0, end > first)
                                                               : atri_within(e, atri_plus(e, i, -first), end - first);
        ATRI_IF (e, inside) sum_tile_for_y(w, &t, false);
        ATRI_IF (e, atri_not(e, inside)) sum_tile_for_y(w, &t, true);
        atri_reg is_whole = atri_compare(e, i, ATR_LT, atri_index(e, whole));
        ATRI_IF (e, is_whole) store_tile(w, sums, atri_at(e, y, i, width), width);
        ATRI_IF (e, atri_not(e, is_whole)) store_tile(w, sums, atri_at(e, y, i, width), s->along.outputs % width);
    }
}

/* ---- For w ---- */

/* An Inf in x must not meet the zeros past the end of y, so x's masks end where y's does. */
static void sum_vector_for_w(const writer *w, const tile *t, bool masked) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    const atri_axis *a = &s->along;
    atri_reg masks[ATRI_PLANES_SUMS] = {0}, columns[ATRI_PLANES_SUMS] = {0},
             ys[ATRI_PLANES_SUMS][ATRI_PLANES_SUMS] = {0};
    atri_reg y_mask = masked ? lanes_within(e, t->column, 0, s->c.lanes, atri_index(e, a->outputs)) : NULL;
    for (int k = 0; k < s->together; k++) {
        atri_reg shift = atri_plus(e, atri_times(e, atri_plus(e, t->tap, k), a->dilation), -a->low);
        atri_reg end = atri_greater(e, atri_plus(e, shift, a->outputs * a->stride), atri_index(e, 0));
        columns[k] = atri_step_by(e, shift, t->column, a->stride);
        if (masked)
            masks[k] = lanes_within(e, columns[k], 0, s->c.lanes * (int)a->stride,
                                    atri_lesser(e, end, atri_index(e, a->inputs)));
    }
    atri_meetings list = meetings_of(w, t->first_tap);
    atri_burst bursts[ATRI_LENGTH(w->streams)];
    for (int i = 0; i < stream_count(w); i++) bursts[i] = atri_next_burst(e, &w->streams[i]);
    if (is_signal(w)) prefetch_along(e, atri_at(e, t->x, columns[0], 1), 1, 1);
    /* Where y is read many times, the prefetches cost more than the first reading gains. */
    if (is_signal(w) && s->c.in * s->outs == 1 && s->together == a->taps)
        prefetch_along(e, atri_at(e, t->y, t->column, 1), 1, 1);
    ATRI_EACH (first, list) {
        atri_reg span = NULL;
        for (int i = 0; i < stream_count(w); i++) atri_fetch_burst(e, &bursts[i], first - list.at + 1, list.count);
        for (int k = 0; k < s->together && atri_starts_input(list, first); k++) {
            atri_ptr row = atri_offset(e, t->x, first->input * a->inputs);
            int odd = s->pairs_taps ? k % 2 : 0;
            if (!odd) span = load_span(w, atri_at(e, row, columns[k], 1), a->stride, masks[k]);
            atri_reg value = pick_columns(w, span, a->stride, odd);
            for (const atri_meeting *m = first; m < list.at + list.count && m->input == first->input; m++) {
                for (int64_t out = 0; out < s->outs; out++) {
                    atri_reg *y = &ys[m->output][out];
                    atri_ptr from =
                        atri_offset(e, atri_at(e, t->y, t->column, 1), out * y_plane(s) + m->output * a->outputs);
                    if (!*y && masked && s->is_padded)
                        *y = in_lane_order(
                            w, atri_load_as(e, from, s->c.sum_type, s->c.lanes, (int)(a->outputs % s->c.lanes)), 1, 0);
                    if (!*y) *y = pick_columns(w, load_span(w, from, 1, y_mask), 1, 0);
                    atri_var sum = t->sums[(k * s->chunk + m->tap - t->first_tap) * s->outs + out];
                    atri_set(e, sum, atri_pin_vector(e, atri_fma(e, value, *y, atri_get(e, sum))));
                }
            }
        }
    }
}

static void peel_columns(const writer *w, tile t) {
    atri_emitter *e = w->e;
    int64_t first, end;
    atri_planes_interior(w->s, &first, &end);
    t.tap = atri_index(e, 0);
    for (int64_t i = 0, next; i < atri_planes_column_tiles(w->s); i = next) {
        bool is_inside = i >= first && i < end;
        next = is_inside ? end : i + 1;
        ATRI_FOR (e, number, atri_index(e, i), atri_index(e, next), 1) {
            t.column = atri_times(e, is_inside ? number : atri_index(e, i), w->s->c.lanes);
            sum_vector_for_w(w, &t, !is_inside);
        }
    }
}

/* The columns that need no masks come first, in a loop of their own. */
static void split_columns(const writer *w, tile t) {
    atri_emitter *e = w->e;
    int64_t first, end;
    find_unmasked(w->s, &first, &end);
    ATRI_FOR (e, i, atri_index(e, first), atri_index(e, end), 1) {
        t.column = atri_times(e, i, w->s->c.lanes);
        sum_vector_for_w(w, &t, false);
    }
    ATRI_RANGE (e, i, atri_planes_column_tiles(w->s) - (end - first)) {
        t.column =
            atri_times(e, atri_select(e, atri_within(e, i, first), i, atri_plus(e, i, end - first)), w->s->c.lanes);
        sum_vector_for_w(w, &t, true);
    }
}

static void sum_columns_for_w(const writer *w, tile t) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t size = s->chunk * s->outs, real = min64(s->chunk, s->down.taps - t.first_tap) * s->outs;
    atri_var sums[ATRI_PLANES_SUMS] = {0};
    atri_ptr kept[ATRI_PLANES_SUMS];
    t.sums = sums;
    for (int64_t i = 0; i < s->together * size; i++) {
        kept[i] = atri_offset(e, t.w, ((i / size * s->down.taps + t.first_tap) * s->outs + i % size) * s->c.lanes);
        if (i % size < real) sums[i] = atri_variable(e, atri_load(e, kept[i], s->c.lanes));
    }
    (s->peels ? peel_columns : split_columns)(w, t);
    for (int64_t i = 0; i < s->together * size; i++)
        if (i % size < real) atri_store(e, kept[i], atri_get(e, sums[i]));
}

static void block_for_w(const writer *w, atri_reg block, atri_ptr y) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t along = round_up(s->along.taps, s->together), tap_size = s->down.taps * s->outs * s->c.lanes;
    atri_reg filter = atri_step_by(e, block, w->at.group, s->c.out / s->outs);
    int64_t items = s->c.in * s->slab.taps;
    ATRI_FOR (e, i, item_bound(w, filter, items, false), item_bound(w, filter, items, true), 1) {
        atri_reg in = i, tap = atri_take_digit(e, &in, s->slab.taps), is_real = NULL;
        tile t = {.x = atri_at(e, slab_at(e, s, &w->at, tap, &is_real), in, x_plane(s)), .y = y};
        atri_ptr sums = atri_at(e, atri_scratch(e, 0, s->c.sum_type),
                                atri_step_by(e, i, filter, s->c.in * s->slab.taps), along * tap_size);
        ATRI_IF (e, is_real) {
            ATRI_FOR (e, k, atri_index(e, 0), atri_index(e, along), s->together) {
                t.tap = k;
                t.w = atri_at(e, sums, k, tap_size);
                for (t.first_tap = 0; t.first_tap < s->down.taps; t.first_tap += s->chunk) sum_columns_for_w(w, t);
            }
        }
    }
}

/* The sums of a task's items. */
static int64_t item_sums(const schedule *s) {
    return s->task_items * round_up(s->along.taps, s->together) * s->down.taps * s->outs;
}

static atri_reg first_sum(const writer *w) {
    return atri_times(w->e, w->first_item, item_sums(w->s) / w->s->task_items);
}

static void add_up_lanes(const writer *w, atri_reg number) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int lanes = s->c.lanes;
    atri_ptr part = atri_at(e, atri_buffer(e, 2, s->c.sum_type), number, atri_planes_task_sums(s));
    atri_reg end = atri_block_end(e, first_sum(w), item_sums(s), s->task_groups * atri_planes_group_sums(s));
    ATRI_FOR (e, i, first_sum(w), end, lanes) {
        atri_ptr square = atri_at(e, atri_scratch(e, 0, s->c.sum_type), i, lanes);
        atri_reg vectors[ATRI_MAX_LANES] = {0};
        for (int k = 0; k < lanes; k++) vectors[k] = atri_load(e, atri_offset(e, square, (int64_t)k * lanes), lanes);
        atri_transpose_vectors(e, vectors, lanes, (int)atr_type_size(s->c.sum_type));
        for (int half = lanes / 2; half; half /= 2)
            for (int k = 0; k < half; k++) vectors[k] = atri_add(e, vectors[k], vectors[k + half]);
        if (has_all_items(s)) {
            atri_store(e, atri_at(e, part, i, 1), vectors[0]);
            continue;
        }
        /* The last vector may reach into another task's sums. */
        atri_store(e, square, vectors[0]);
        ATRI_FOR (e, k, atri_index(e, 0), atri_lesser(e, atri_sub(e, end, i), atri_index(e, lanes)), 1)
            atri_store(e, atri_at(e, part, atri_add(e, i, k), 1), atri_load(e, atri_at(e, square, k, 1), 0));
    }
}

/* ---- Both ---- */

static void emit_strip(writer *w) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    for (int64_t run = 0, end; run * s->rows < s->down.outputs; run = end) {
        end = atri_end_of_run(&s->down, s->rows, run);
        w->first_row = run * s->rows;
        w->rows = min64(s->rows, s->down.outputs - w->first_row);
        ATRI_IF (e, atri_within(e, atri_plus(e, w->at.tile, -run), end - run))
            ATRI_RANGE (e, block, s->c.out / s->outs)
                (s->c.for_filter ? block_for_w : block_for_y)(w, block,
                                                              atri_at(e, w->at.y, block, s->outs * y_plane(s)));
    }
}

void atri_emit_planes(atri_emitter *e, const void *data) {
    e->keeps_indices = true;
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    writer w = {e, s};
    atri_reg range = e->task;
    w.first_item =
        atri_times(e, atri_take_digit(e, &range, ceil_div(atri_planes_items(s), s->task_items)), s->task_items);
    atri_reg part = range,
             first_group = atri_times(e, atri_take_digit(e, &part, c->groups / s->task_groups), s->task_groups);
    int64_t slots = c->out / s->outs * c->in * atri_planes_column_tiles(s);
    if (s->spreads) slots *= ceil_div(s->along.taps, 1 + s->pairs_taps);
    if (c->for_filter) {
        slots *= ceil_div(s->along.taps, s->together) * ceil_div(s->down.taps, s->chunk);
        atri_clear(e, atri_at(e, atri_scratch(e, 0, c->sum_type), first_sum(&w), c->lanes),
                   round_up(item_sums(s), c->lanes) * c->lanes);
    }
    atri_reg first = atri_times(e, part, s->task_strips);
    ATRI_FOR (e, number, first, atri_block_end(e, first, s->task_strips, atri_planes_strips(s)), 1) {
        w.at = find_strip(e, s, first_group, number);
        if (!is_signal(&w)) prefetch_ahead(&w, first_group, number, slots);
        emit_strip(&w);
    }
    if (c->for_filter) add_up_lanes(&w, range);
}
