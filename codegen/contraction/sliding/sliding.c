/* The sliding strategy, for depthwise, grouped and thin layers: those with too few features for a matrix product.
 * It is a direct convolution that keeps a stretch of one output row in registers, and loads each input under it once.
 *
 *     for output row, in the whole batch
 *         entries = the (x offset, w offset) of each tap on the other axes that is not in padding
 *         for tile of neighbouring outputs, for block of lanes
 *             for entry, for input under the tile, for tap along the row:
 *                 for y:  y[input - tap] += x[input] * w[tap]
 *                 for w:  part[task][tap] += x[input] * y[input - tap]
 *
 * This file chooses what goes in a vector's lanes, the tile and the tasks, and packs the filter. caches.c and
 * ring.c choose how x comes to the tile, cost.c has the estimates, and emit.c the kernel. */
#include "codegen/contraction/sliding/sliding.h"

#include "codegen/contraction/band_fusion.h"
#include "codegen/contraction/divide.h"
#include "codegen/long_sums.h"
#include "ir/build/build.h"
#include "support/integer.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>

typedef atri_sliding_schedule schedule;

/* For `held`. Under an lhs dilation, a row meets only some of the taps. */
static int64_t held_entries(const schedule *s) {
    int64_t entries = 1;
    for (int i = 0; i < s->axis_count; i++) {
        const atri_axis *a = &s->axes[i].axis;
        entries *= ceil_div(a->taps, a->lhs_dilation / gcd64(a->lhs_dilation, a->dilation));
    }
    entries = round_up(entries, s->together);
    return entries <= ATRI_SLIDING_HELD ? entries : 0;
}

int64_t atri_sliding_list_size(const schedule *s) { return 2 * (atri_sliding_entries(s) + s->together); }
int64_t atri_sliding_ring_offset(const schedule *s) {
    return round_up(8 * s->band_rows * atri_sliding_list_size(s), 64);
}

int64_t atri_sliding_sums_offset(const schedule *s) {
    int64_t ring = atri_sliding_ring_size(s) * atri_type_bytes(s->c.given_type);
    return atri_sliding_ring_offset(s) + round_up(ring, 64);
}

static atri_sliding_axis plain_loop(int64_t count, int64_t x, int64_t y, int64_t w) {
    return (atri_sliding_axis){{count, 1, count, 1, 1, 0, 1}, x, y, 0, w};
}

static void add_sum(schedule *s, int64_t count, int64_t x, int64_t w) {
    if (count > 1) s->axes[s->axis_count++] = (atri_sliding_axis){{count, count, 1, 1, 1, 0, 1}, x, 0, w, 0};
}

/* Adds the spatial axes of `c` below `end`. The last of them becomes the row, on which w has the stride `tap`. Returns
 * how many elements of w all their taps take. */
static int64_t add_window(schedule *s, const atri_contraction *c, int end, int64_t tap) {
    atr_dims x = atri_x_strides(c), y = atri_y_strides(c);
    for (int i = end - 1; i >= 0; i--) {
        *(i == end - 1 ? &s->row : &s->axes[s->axis_count + i]) =
            (atri_sliding_axis){c->axes[i], x.at[i], y.at[i], tap, 0};
        tap *= c->axes[i].taps;
    }
    s->axis_count += end - 1;
    return tap;
}

static void add_batch(schedule *s) {
    const atri_contraction *c = &s->c;
    if (c->batch > 1)
        s->axes[s->axis_count++] =
            plain_loop(c->batch, atri_x_strides(c).at[c->rank], atri_y_strides(c).at[c->rank], 0);
}

/* w is packed as [blocks, taps, in, lanes], and a vector has several groups if it can. */
static bool lanes_over_out(schedule *s) {
    const atri_contraction *c = &s->c;
    int64_t together = c->groups > 1 ? min64(c->lanes / max64(c->in, c->out), c->groups) : 0;
    add_batch(s);
    s->w_block = add_window(s, c, c->rank, c->in * c->lanes);
    s->y_step = 1;
    if (together > 1 || (together && c->in == 1)) {
        s->items = c->groups;
        s->block_items = together;
        s->x_item = c->in;
        s->y_item = c->out;
        s->w_size = atri_sliding_blocks(s) * s->w_block;
        return true;
    }
    s->items = c->out;
    s->block_items = c->lanes;
    s->y_item = 1;
    s->repeat = plain_loop(c->groups, c->in, c->out, atri_sliding_blocks(s) * s->w_block);
    add_sum(s, c->in, 1, c->lanes);
    s->w_size = c->groups * atri_sliding_blocks(s) * s->w_block;
    return true;
}

/* w is packed as [out, blocks, taps, vectors of in, lanes]. */
static bool lanes_over_in(schedule *s) {
    const atri_contraction *c = &s->c;
    if (c->for_filter || c->in < 2 || (c->in > c->lanes && c->in % c->lanes)) return false;
    int64_t vectors = ceil_div(c->in, c->lanes);
    add_batch(s);
    s->w_block = add_window(s, c, c->rank, vectors * c->lanes);
    s->items = c->groups;
    s->block_items = c->lanes % c->in ? 1 : c->lanes / c->in;
    s->x_item = c->in;
    s->y_item = s->y_step = c->out;
    s->repeat = plain_loop(c->out, 0, 1, atri_sliding_blocks(s) * s->w_block);
    add_sum(s, vectors, c->lanes, c->lanes);
    s->w_size = c->out * atri_sliding_blocks(s) * s->w_block;
    return true;
}

static void choose_tile(const atri_problem *p, schedule *best) {
    schedule s = *best;
    const atri_axis *a = &s.row.axis;
    int64_t registers = p->target->registers - 1 - (p->c.given_type != p->c.sum_type) - !p->target->has_fma;
    registers = ceil_div(registers, atri_sliding_span(p, &s)); /* the parts of x take turns in one */
    int64_t chunks = ceil_div(a->taps, registers / 2);
    ATRI_ASSERT(chunks > 0);
    s.chunk = ceil_div(a->taps, chunks);
    ATRI_ASSERT(s.chunk > 0);
    double least = INFINITY;
    for (int form = 0; form < (p->c.for_filter ? 2 * ATRI_SLIDING_TOGETHER : 1); form++) {
        s.together = 1 + form / 2;
        s.chains = 1 + form % 2;
        s.held = held_entries(&s);
        if ((s.together * s.chains + 1) * s.chunk > registers || s.together > atri_sliding_entries(&s)) continue;
        int64_t widest =
            min64(p->c.for_filter ? ceil_div(a->outputs, s.phases) : registers - s.chunk, atri_sliding_widest(p, &s));
        for (s.width = atri_period(a); s.width <= widest; s.width += atri_period(a)) {
            double cycles = atri_sliding_row_cycles(p, &s);
            if (cycles < least) *best = s;
            least = fmin(least, cycles);
        }
    }
}

static double choose_tasks(const atri_problem *p, schedule *s) {
    int64_t rows = atri_sliding_rows(s), all = rows * atri_sliding_tiles(s), best_rows = rows,
            best_tiles = atri_sliding_tiles(s);
    int64_t fewest = p->c.for_filter ? ceil_div(atri_pixels(&p->c), ATRI_LONGEST_PIXEL_SUM) : 1;
    double cycles = atri_sliding_cycles(p, s), least = INFINITY;
    for (int64_t tasks = clamp64(fewest, 1, all); tasks < 2 * all; tasks *= 2) {
        s->task_rows = ceil_div(rows, tasks);
        s->task_tiles = ceil_div(atri_sliding_tiles(s), ceil_div(tasks, rows));
        double total = atri_sliding_in_parts(p, s, cycles);
        if (total >= least) continue;
        least = total;
        best_rows = s->task_rows;
        best_tiles = s->task_tiles;
    }
    s->task_rows = best_rows;
    s->task_tiles = best_tiles;
    return least;
}

/* Groups without a window have no row, so the pixels of the batch become rows. */
static atri_contraction with_row(atri_contraction c) {
    enum { LONGEST_ROW = 256 };
    if (c.rank || c.groups == 1) return c;
    int64_t length = min64(c.batch, LONGEST_ROW);
    while (c.batch % length) length--;
    if (length < ATRI_SLIDING_WIDTH) length = c.batch;
    c.axes[c.rank++] = (atri_axis){length, 1, length, 1, 1, 0, 1};
    c.batch /= length;
    return c;
}

/* A depthwise kernel that is one column shares no inputs along a row. It is a dilated kernel on the whole image as one
 * row. */
static atri_contraction with_column_as_row(atri_contraction c) {
    if (c.rank < 2 || c.in > 1 || c.groups == 1) return c;
    atri_axis *down = &c.axes[c.rank - 2], along = c.axes[c.rank - 1];
    bool is_plain = along.taps * along.stride * along.lhs_dilation == 1 && !along.low && along.inputs == along.outputs;
    if (!is_plain || down->stride * down->lhs_dilation > 1) return c;
    if (down->taps > 1 && min64(down->inputs, down->outputs) < 2 * down->dilation) return c; /* too few for phases */
    down->inputs *= along.inputs;
    down->outputs *= along.inputs;
    down->dilation *= along.inputs;
    down->low *= along.inputs;
    c.axes[--c.rank] = (atri_axis){0};
    return with_column_as_row(c);
}

/* Puts a schedule in `best` if it takes under `least` cycles. Returns the new least. */
static double try_modes(const atri_problem *p, bool pads, double least, schedule *best) {
    enum { MOST_ENTRIES = 4096 };
    enum { MOST_DENSE_TAPS = 32 }; /* past which register tiles win, unless the lanes hold groups */
    static bool (*const modes[])(schedule *) = {lanes_over_out, lanes_over_in};
    atri_contraction c = p->c;
    c.lanes *= atri_sliding_choose_span(p);
    for (int mode = 0; mode < ATRI_LENGTH(modes); mode++) {
        schedule s = {.c = c, .pads = pads, .mode = mode, .repeat = plain_loop(1, 0, 0, 0), .band_step = 1};
        if (!modes[mode](&s) || atri_sliding_entries(&s) > MOST_ENTRIES) continue;
        if (s.row.axis.taps > (s.x_item && mode == ATRI_LANES_OUT ? ATRI_SLIDING_TAPS : MOST_DENSE_TAPS)) continue;
        s.task_blocks = atri_sliding_blocks(&s);
        atri_sliding_suit_caches(p, &s);
        s.trips = max64((int64_t)((double)atri_sliding_entries(&s) * atri_density(&c)) * s.row.axis.lhs_dilation, 1);
        if (!s.stack_rows) choose_tile(p, &s);
        if (!s.width) continue; /* no tile fits */
        double cycles = choose_tasks(p, &s);
        if (pads) cycles += atri_traffic(p, p->target->rates->recasting * atri_x_elements(&c), c.given_type);
        if (cycles < least) *best = s;
        least = fmin(least, cycles);
    }
    return least;
}

static atri_contraction seen_by_rows(const atri_problem *p) { return with_row(with_column_as_row(p->c)); }

/* Each tile that meets the padding is code of its own. For a long kernel, padding x beforehand may cost less. */
static double plan(const atri_problem *given, void *best) {
    enum { LONG_KERNEL = 16 };
    atri_problem p = *given;
    p.c = seen_by_rows(given);
    if (!p.c.rank || !atri_is(p.c.sum_type, ATRI_FLOAT)) return INFINITY;
    double least = try_modes(&p, false, INFINITY, best);
    const atri_axis *row = &p.c.axes[p.c.rank - 1];
    if (p.skips_padding || row->taps < LONG_KERNEL || !atri_is_padded(row) || !atri_can_pad_last_axis(&p.c))
        return least;
    atri_pad_last_axis(&p.c, NULL);
    p.fused = (atri_fused_operand){0};
    return try_modes(&p, true, least, best);
}

/* Splits the last axis of [outer, items] into blocks of `size`, and pads each to a vector. */
static atr_value into_blocks(atr_value w, int64_t outer, int64_t size, int64_t lanes) {
    int64_t inner = w->shape->elements / outer, count = ceil_div(inner, size);
    w = atri_pad_axis(w, ATR_DIMS(outer, inner), 1, 0, count * size - inner);
    return atri_pad_axis(w, ATR_DIMS(outer, count, size), 2, 0, lanes - size);
}

static atr_value pack(const schedule *s, atr_value w) {
    const atri_contraction *c = &s->c;
    int64_t taps = atri_taps(c), depth = taps * c->in;
    if (s->mode == ATRI_LANES_OUT) {
        w = into_blocks(w, s->x_item ? depth : depth * c->groups, s->block_items * s->y_item, c->lanes);
        return atri_reorder(w, ATR_DIMS(depth, s->w_size / s->w_block, c->lanes), ATR_DIMS(1, 0, 2));
    }
    int64_t vector = max64(c->in, c->lanes);
    w = atri_reorder(w, ATR_DIMS(taps, c->in, c->groups, c->out), ATR_DIMS(3, 0, 2, 1));
    w = into_blocks(w, c->out * taps, s->block_items * c->in, vector);
    return atri_reorder(w, ATR_DIMS(c->out, taps, atri_sliding_blocks(s), vector), ATR_DIMS(0, 2, 1, 3));
}

static atr_value unpack(const schedule *s, atr_value parts) {
    const atri_contraction *c = &s->c;
    int64_t depth = atri_taps(c) * c->in, count = s->w_size / s->w_block, size = s->block_items * s->y_item;
    atr_value w = atri_reorder(atri_sum_parts(parts), ATR_DIMS(count, depth, c->lanes), ATR_DIMS(1, 0, 2));
    w = atri_pad_axis(w, ATR_DIMS(depth * count, c->lanes), 1, 0, size - c->lanes);
    int64_t outer = s->x_item ? depth : depth * c->groups, inner = w->shape->elements / outer;
    return atri_pad_axis(w, ATR_DIMS(outer, inner), 1, 0, s->items * s->y_item - inner);
}

/* ---- Dividing for the cores ---- */

static void search_cuts(const atri_problem *p, atri_cut_search *search) {
    schedule *s = search->candidate;
    atri_cut blocks = {atri_sliding_blocks(s), 1, &s->task_blocks};
    if (!p->c.for_filter) {
        atri_cut along = {atri_sliding_tiles(s), 1, &s->task_tiles}, down = {atri_sliding_rows(s), 1, &s->task_rows};
        atri_try_cuts(search, 1, 3, (atri_cut[]){blocks, along, down});
        return;
    }
    atri_cut cuts[] = {{s->c.axes[0].taps, 1, &s->task_taps}, blocks, {p->c.groups, 1, &s->task_groups}};
    int count = !s->x_item && p->c.groups > 1 ? 3 : 2;
    atri_try_cuts(search, atri_sliding_parts(s), count - 1, cuts + 1);
    if (s->c.rank > 1 && s->c.axes[0].taps > 1 && !s->stack_rows)
        atri_try_cuts(search, atri_sliding_parts(s), count, cuts);
}

static void describe(const atri_problem *p, atri_kernel *kernel) {
    static const char *const modes[] = {"out features", "in features"};
    static const char *const blocks[] = {[1] = "whole lines", [2] = "pairs", [4] = "quads"};
    const schedule *s = kernel->schedule;
    const atri_contraction *c = &s->c;
    atri_text why = {.arena = &p->x->graph->arena};
    kernel->tasks = atri_sliding_tasks(s);
    kernel->scratch_bytes =
        atri_sliding_sums_offset(s) + (c->for_filter ? 2 * s->w_size * (int64_t)atr_type_size(c->sum_type) : 0);
    atri_printf(&why, "lanes over %s%s; tiles of %" PRId64 " outputs by %" PRId64 " taps; a task has %" PRId64 " rows",
                s->x_item && s->block_items > 1 ? "groups and " : "", modes[s->mode], s->width, s->chunk, s->task_rows);
    if (s->pads) atri_printf(&why, ", padded beforehand");
    if (s->phases > 1) atri_printf(&why, ", in %" PRId64 " phases", s->phases);
    if (atri_sliding_span(p, s) > 1) atri_printf(&why, ", in %s", blocks[atri_sliding_block_lines(s)]);
    if (s->band_rows > 1) atri_printf(&why, ", in bands of up to %" PRId64, s->band_rows);
    if (s->stack_rows) atri_printf(&why, ", in stacks of %" PRId64, s->stack_rows);
    if (s->ring_rows) atri_printf(&why, ", through a ring of %" PRId64, s->ring_rows);
    if (atri_sliding_strip_tiles(s) < s->task_tiles)
        atri_printf(&why, ", in strips of %" PRId64 " tiles", atri_sliding_strip_tiles(s));
    if (atri_sliding_block_ranges(s) > 1) atri_printf(&why, ", for %" PRId64 " vectors", s->task_blocks);
    if (s->task_groups) atri_printf(&why, ", for %" PRId64 " groups", s->task_groups);
    if (s->task_taps) atri_printf(&why, ", for %" PRId64 " taps of the first axis", s->task_taps);
    kernel->why = why.chars;
    if (atri_sliding_writes_ranges(s))
        kernel->partition = atri_even_partition(why.arena, kernel->tasks, s->task_rows * s->row.axis.outputs * s->row.y,
                                                atri_pixels(c) * c->groups * c->out);
}

static atr_value build(const atri_problem *p, atri_kernel kernel) {
    const schedule s = *(const schedule *)kernel.schedule;
    const atri_contraction *c = &s.c;
    atri_divide(p, &kernel, &(atri_divider){atri_sliding_divided_cycles, search_cuts, describe});
    atr_value w = c->for_filter ? NULL : atri_as_type(pack(&s, p->other), c->sum_type);
    atri_contraction unpadded = seen_by_rows(p);
    atr_value x = s.pads ? atri_pad_last_axis(&unpadded, p->x) : p->x;
    if (c->for_filter)
        return unpack(&s, atri_contraction_node(p, kernel, atri_operands_for(p, &s.prologue, x, p->other), c->sum_type,
                                                ATR_DIMS(atri_sliding_parts(&s), s.w_size)));
    schedule fine = s;
    fine.task_rows = s.repeat.axis.outputs;
    fine.task_tiles = atri_sliding_tiles(&s);
    fine.band_rows = fine.band_step = 1;
    fine.ring_rows = fine.gap = 0;
    if (s.phases > 1) fine.prefetched_entries = fine.prefetches_y = 0;
    if (!s.prologue.body) atri_offer_bands(p, c, &kernel, &fine, atri_sliding_tasks(&fine), describe);
    kernel.channels = s.y_step == 1 ? c->groups * c->out : 0;
    return atri_contraction_node(p, kernel, atri_operands_for(p, &s.prologue, x, w), c->result_type,
                                 ATR_DIMS(atri_pixels(c), c->groups * c->out));
}

static bool has_prologue(const void *data) { return ((const schedule *)data)->prologue.body; }

const atri_strategy atri_sliding = {
    .name = "sliding",
    .exact = true,
    .schedule_size = sizeof(schedule),
    .plan = plan,
    .build = build,
    .emit = atri_emit_sliding,
    .has_prologue = has_prologue,
    .skips_padding = true,
    .prices_crowds = true,
};
