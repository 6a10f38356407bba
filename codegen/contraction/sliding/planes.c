/* The planes strategy, a direct convolution on channels-first tensors, whose vectors hold neighbouring pixels. It needs
 * no features to fill them, so it suits depthwise, grouped and thin layers in that layout, and filters on plain images
 * and signals in either. This file chooses the tile and the tasks, and packs the filter. emit_planes.c has the kernel.
 */
#include "codegen/contraction/sliding/planes.h"

#include "codegen/contraction/divide.h"
#include "codegen/long_sums.h"
#include "ir/build/build.h"
#include "support/integer.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>

typedef atri_planes_schedule schedule;

static int64_t plane_strips(const schedule *s) { return s->slab.outputs * ceil_div(s->down.outputs, s->rows); }
int64_t atri_planes_strips(const schedule *s) { return s->c.batch * s->task_groups * plane_strips(s); }
int64_t atri_planes_column_tiles(const schedule *s) { return ceil_div(s->along.outputs, s->vectors * s->c.lanes); }
static int64_t taps_along(const schedule *s) { return round_up(s->along.taps, s->together); }

int64_t atri_planes_advance(const schedule *s) {
    return s->vectors * s->c.lanes * s->along.stride / s->along.lhs_dilation;
}

int64_t atri_planes_reach(const schedule *s) {
    const atri_axis *a = &s->along;
    return ceil_div(s->vectors * s->c.lanes * a->stride + (taps_along(s) - 1) * a->dilation + a->lhs_dilation - 1,
                    a->lhs_dilation);
}

void atri_planes_interior(const schedule *s, int64_t *first, int64_t *end) {
    int64_t advance = atri_planes_advance(s), origin = atri_first_input(&s->along, 0);
    *first = max64(ceil_div(-origin, advance), 0);
    *end = floor_div(s->along.inputs - origin - atri_planes_reach(s), advance) + 1;
    if (s->c.for_filter) *end = min64(*end, s->along.outputs / s->c.lanes);
}

int64_t atri_planes_group_sums(const schedule *s) {
    return s->c.out * s->c.in * s->slab.taps * taps_along(s) * s->down.taps;
}

int64_t atri_planes_task_sums(const schedule *s) {
    return round_up(s->task_groups * atri_planes_group_sums(s), s->c.lanes);
}

int64_t atri_planes_items(const schedule *s) {
    return s->c.out / s->outs *
           (s->c.for_filter ? s->task_groups * s->c.in * s->slab.taps : atri_planes_column_tiles(s));
}

static int64_t item_ranges(const schedule *s) { return ceil_div(atri_planes_items(s), s->task_items); }
static int64_t parts(const schedule *s) { return ceil_div(atri_planes_strips(s), s->task_strips); }
static int64_t tasks(const schedule *s) { return parts(s) * (s->c.groups / s->task_groups) * item_ranges(s); }

static bool writes_ranges(const schedule *s) {
    return !s->c.for_filter && s->task_strips % plane_strips(s) == 0 && item_ranges(s) == 1;
}

/* The rows of `length` elements that L1 holds at one column. */
static int64_t rows_in_l1(const atri_problem *p, int64_t length) {
    return atri_lines_in_l1(p->target, length * atri_type_bytes(p->c.given_type));
}

/* May a tile's rows push each other out? */
static bool may_crowd(const atri_problem *p, int64_t length) { return rows_in_l1(p, length) < 2 * ATRI_PLANES_TAPS; }

/* The zeros before and after each row of x that put all loads inside it, and spread the rows over L1. */
static void find_margins(const atri_problem *p, const schedule *s, int64_t *low, int64_t *high) {
    int64_t origin = atri_first_input(&s->along, 0);
    int64_t advance = atri_planes_advance(s);
    *low = max64(-origin, 0);
    *high = max64(origin + (atri_planes_column_tiles(s) - 1) * advance + atri_planes_reach(s) - s->along.inputs, 0);
    if (may_crowd(p, *low + s->along.inputs + *high)) *high += s->c.lanes;
}

/* ---- The tile ---- */

/* The share of a tile's loads that miss L1, because its rows push each other out. */
static double crowded_share(const atri_problem *p, const schedule *s) {
    double rows = s->is_padded ? 0 : atri_inputs_loaded(&s->down, s->rows, s->down.taps);
    double load = rows / (double)rows_in_l1(p, s->along.inputs);
    if (s->c.for_filter) load += (double)s->rows / (double)rows_in_l1(p, s->along.outputs);
    return fmin(fmax(2 * load - 1.5, 0), 1); /* other data takes a quarter of the ways */
}

/* Cycles for one trip through the innermost loop. Also stores about how many instructions that has. */
static double trip_cycles(const atri_problem *p, const schedule *s, double *code) {
    const atri_rates *rate = p->target->rates;
    const atri_axis *down = &s->down;
    double outs = (double)s->outs, stride = (double)s->along.stride, chunks = (double)ceil_div(down->taps, s->chunk);
    double vectors = (double)(s->vectors * s->together) / (double)s->along.lhs_dilation;
    double meetings = (double)(s->rows * down->taps) / (double)down->lhs_dilation, fmas = meetings * outs * vectors;
    double inputs = atri_inputs_loaded(down, s->rows, s->chunk) * vectors;
    double others = outs * (s->c.for_filter ? chunks * (double)s->rows : (double)down->taps);
    double chain = s->c.for_filter ? chunks * (double)s->rows : (double)down->taps / (double)down->lhs_dilation;
    double masks = s->is_padded ? 0 : vectors * stride * 2 * fmin(1, 3 / (double)atri_planes_column_tiles(s));
    double arithmetic = fmas + masks + inputs * (stride - 1 + (s->c.given_type != s->c.sum_type ? 2 : 0));
    bool others_straddle = s->c.for_filter && s->along.outputs % s->c.lanes;
    double spans = s->c.for_filter && s->pairs_taps ? (double)ceil_div(s->together, 2) / (double)s->together : 1;
    double loads =
        rate->unaligned_load * inputs * stride * spans + (others_straddle ? rate->unaligned_load : 1) * others;
    *code = fmas + 2 * inputs * stride + others;
    double fetching = !s->c.for_filter ? 0
                      : s->c.rank > 1  ? chunks * rate->bursts
                                       : (stride + outs) * rate->streamed_load;
    return fmax(fmax(arithmetic, loads) / ATRI_FMAS_PER_CYCLE + fetching, ATRI_FMA_LATENCY * chain) +
           rate->load * loads + rate->crowded_load * crowded_share(p, s) * (inputs + (s->c.for_filter ? others : 0));
}

/* How many times the kernel has the code of a tile. */
static int64_t copies_of_tile(const schedule *s) {
    int64_t first, end, tiles = atri_planes_column_tiles(s);
    if (!s->peels) return tiles > 3 ? 2 : 1;
    atri_planes_interior(s, &first, &end);
    return tiles - max64(end - first - 1, 0);
}

/* A tile of y reads all in features. If a strip's rows of those outgrow L2, each tile fetches its lines of them again.
 */
static double refetch_cycles(const atri_problem *p, const schedule *s) {
    if (s->c.for_filter) return 0;
    double rows = (double)(s->c.in * s->slab.taps) * atri_inputs_loaded(&s->down, s->rows, s->down.taps);
    int64_t size = atri_type_bytes(s->c.given_type);
    double run = fmax((double)atri_planes_advance(s), (double)ATRI_LINE_BYTES / (double)size);
    double fetched = rows * run * (double)(atri_planes_column_tiles(s) * s->c.out) / (double)s->outs;
    return atri_share_evicted(rows * (double)(s->along.inputs * size), p->target->l2_bytes) *
           atri_traffic(p, fmax(fetched - rows * (double)s->along.inputs, 0), s->c.given_type) *
           p->target->rates->reread;
}

static double strip_cycles(const atri_problem *p, const schedule *s) {
    enum { MOST_CODE = 2500 };
    const atri_rates *rate = p->target->rates;
    double code, trip = trip_cycles(p, s, &code), columns = (double)atri_planes_column_tiles(s);
    code *= (double)(atri_run_count(&s->down, s->rows) * copies_of_tile(s) * s->along.lhs_dilation);
    if (code > MOST_CODE && s->rows * s->outs > s->down.lhs_dilation) return INFINITY;
    double planes = (double)(s->c.in * s->slab.taps) / (double)s->slab.lhs_dilation;
    double trips = planes * (double)taps_along(s) / (double)s->together;
    double sums = (double)(s->outs * (s->c.for_filter ? s->together * s->down.taps : s->rows * s->vectors));
    /* For y, each phase loops over its taps along, unless those of a signal are unrolled. */
    double loops = planes * (s->c.rank > 1 ? (double)s->along.lhs_dilation : 0);
    double ends = s->c.for_filter ? trips * sums * rate->accumulate + trips * columns * rate->loop
                                  : columns * (sums * rate->unaligned_load + loops * rate->loop);
    double cycles = (double)s->c.out / (double)s->outs * (columns * trips * trip + ends);
    return cycles * (1 + rate->code * code) + rate->block + refetch_cycles(p, s);
}

/* The registers that a tile needs, beside one for x. At the ends of a long row, it can afford to spill. */
static int64_t registers_of(const atri_problem *p, const schedule *s) {
    enum { LONG_ROW = 12 }; /* vectors */
    int64_t masks =
        p->target->has_masks || s->is_padded ? 0 : s->along.stride * s->vectors * s->together / s->along.lhs_dilation;
    if (masks && s->c.for_filter) masks += 2; /* that of y, and the lanes' numbers */
    if (s->peels || (masks && s->c.for_filter && atri_planes_column_tiles(s) >= LONG_ROW)) masks = 1;
    int64_t spare = masks + s->along.stride - 1 + (s->c.given_type != s->c.sum_type) + !p->target->has_fma;
    if (!s->c.for_filter) return spare + s->outs * (s->rows * s->vectors + s->chunk);
    return spare + s->outs * (s->together * s->chunk + min64(ceil_div(s->chunk, s->down.stride), s->rows));
}

/* A short last strip has fewer sums to hide the latency with. */
static double plane_cycles(const atri_problem *p, schedule s) {
    int64_t whole = s.down.outputs / s.rows;
    double cycles = strip_cycles(p, &s);
    if (isinf(cycles) || !whole) return cycles;
    s.rows = round_up(s.down.outputs % s.rows, atri_period(&s.down));
    return (double)whole * cycles + (s.rows ? fmin(strip_cycles(p, &s), cycles) : 0);
}

static double choose_rows(const atri_problem *p, schedule s, schedule *best, double least) {
    enum { TALLEST = 16 };
    int64_t period = atri_period(&s.down);
    for (s.rows = period; s.rows < min64(s.down.outputs, TALLEST) + period; s.rows += period) {
        if (registers_of(p, &s) >= p->target->registers) break;
        double strips = (double)s.down.outputs / (double)s.rows;
        double code, bound = strips * trip_cycles(p, &s, &code) *
                             (double)(s.c.in * taps_along(&s) * atri_planes_column_tiles(&s)) * (double)s.c.out /
                             (double)(s.outs * s.together);
        double cycles = bound < least ? plane_cycles(p, s) : INFINITY;
        if (cycles < least) *best = s;
        least = fmin(least, cycles);
    }
    return least;
}

/* Returns the cycles for one slab of one image and group. */
static double choose_tile(const atri_problem *p, schedule *best) {
    enum { MOST_OUTS = 8, WIDEST = 8, MOST_MASKS = 6, MOST_COPIES = 4 };
    schedule s = *best;
    int64_t phases = s.along.lhs_dilation, vectors = round_up(ceil_div(s.along.outputs, s.c.lanes), phases);
    bool may_pair = s.along.stride == 2 && s.along.dilation == 1;
    double least = INFINITY;
    for (s.outs = 1; s.outs <= MOST_OUTS; s.outs++) {
        for (int64_t chunks = 1; s.c.out % s.outs == 0 && chunks < 2 * s.down.taps; chunks *= 2) {
            s.chunk = ceil_div(s.down.taps, chunks);
            s.pairs_taps = may_pair && chunks == 1;
            for (int64_t n = phases; n <= min64(s.c.for_filter ? s.along.taps : vectors, WIDEST); n += phases) {
                *(s.c.for_filter ? &s.together : &s.vectors) = n;
                s.peels = s.c.for_filter && n == s.along.taps && !p->target->has_masks && !s.is_padded;
                s.peels &= copies_of_tile(&s) <= MOST_COPIES;
                if (s.c.rank == 1 || n * s.along.stride <= MOST_MASKS) least = choose_rows(p, s, best, least);
            }
        }
    }
    if (s.c.for_filter) return least;
    best->spreads = s.c.in * s.c.out * s.slab.taps == 1 && p->target->has_masks;
    best->pairs_taps = may_pair && registers_of(p, best) + best->outs * best->chunk + 2 < p->target->registers;
    return least;
}

/* ---- The tasks ---- */

static double cycles_in_tasks(const atri_problem *p, const schedule *s, double cycles) {
    if (!s->c.for_filter) return atri_in_tasks(p, cycles, (double)tasks(s));
    double sums = (double)tasks(s) * (double)atri_planes_task_sums(s),
           bytes = (double)atri_planes_task_sums(s) * p->target->vector_bytes;
    if (bytes > (double)p->target->l2_bytes / 2 && s->task_groups > 1) return INFINITY;
    double crowding = 1 + p->target->rates->exposed * atri_share_evicted(bytes, p->target->l1_bytes) +
                      atri_share_evicted(bytes, p->target->l2_bytes);
    if (s->c.rank == 1) crowding = 1; /* a signal visits each sum once in a whole row */
    return atri_in_tasks(p, cycles * crowding + sums * p->target->rates->transpose, (double)tasks(s)) +
           atri_traffic(p, 2 * sums, s->c.sum_type);
}

/* Tasks that part a strip's items each fetch what those share. They share only within a block of out, or a group. */
static double cycles_of_parting(const atri_problem *p, const schedule *s) {
    double apart = (double)(s->c.for_filter ? s->task_groups : atri_planes_column_tiles(s));
    return (double)(item_ranges(s) - 1) / apart * p->target->rates->refetch * atri_with_traffic(p, 0);
}

/* A few long signals have too few strips to share. */
static double cut_items(const atri_problem *p, schedule *best, double cycles, double least) {
    enum { ENOUGH = 32 };
    double unfused = best->c.for_filter ? 0 : atri_cost_of_unfused_epilogue(p, atri_y_elements(&best->c));
    for (schedule s = *best; s.task_strips == 1 && s.task_items > 1 && tasks(&s) < ENOUGH;) {
        s.task_items = ceil_div(s.task_items, 2);
        double total = cycles_in_tasks(p, &s, cycles + cycles_of_parting(p, &s)) + unfused;
        if (total < least) *best = s;
        least = fmin(least, total);
    }
    return least;
}

static double choose_tasks(const atri_problem *p, schedule *best, double cycles) {
    enum { MOST_GROUPS = 64 };
    schedule s = *best;
    double least = INFINITY;
    for (int64_t groups = 1; groups <= (s.c.for_filter ? min64(s.c.groups, MOST_GROUPS) : 1); groups++) {
        s.task_groups = s.c.for_filter ? groups : s.c.groups;
        if (s.c.groups % s.task_groups) continue;
        s.task_items = atri_planes_items(&s);
        int64_t strips = atri_planes_strips(&s), chain = strips / s.task_groups * s.rows * atri_planes_column_tiles(&s);
        for (int64_t count = s.c.for_filter ? min64(ceil_div(chain, ATRI_LONGEST_PIXEL_SUM), strips) : 1;
             count < 2 * strips; count *= 2) {
            s.task_strips = ceil_div(strips, count);
            if (s.task_strips > plane_strips(&s)) s.task_strips = round_up(s.task_strips, plane_strips(&s));
            double total = cycles_in_tasks(p, &s, cycles);
            if (total < least) *best = s;
            least = fmin(least, total);
        }
    }
    return cut_items(p, best, cycles, least);
}

static bool is_supported(const atri_contraction *c) {
    enum { FARTHEST = 1 << 28 }; /* masks count columns in 32 bits */
    if (!c->rank || c->rank > 3 || !atri_is(c->sum_type, ATRI_FLOAT)) return false;
    const atri_axis *a = &c->axes[c->rank - 1];
    if (c->rank > 1 && c->axes[c->rank - 2].taps > ATRI_PLANES_TAPS) return false;
    if (!c->for_filter && atri_taps(c) * c->in > ATRI_LONGEST_SUM_FOR_Y) return false;
    double span = (double)a->inputs + (double)a->outputs + (double)a->taps * (double)a->dilation + fabs((double)a->low);
    return a->stride <= 2 && a->lhs_dilation <= 2 / a->stride && span < FARTHEST;
}

/* A signal's rows are read in order, which hides part of what a tile does beside its products. */
static double with_traffic(const atri_problem *p, const schedule *s, double cycles) {
    const atri_contraction *c = &s->c;
    const atri_rates *rate = p->target->rates;
    double total = atri_with_traffic(p, cycles) * rate->planes;
    if (c->rank > 1) return total;
    double products = (double)atri_pixels(c) * (double)atri_filter_size(c) / (double)s->along.lhs_dilation;
    double peak = fmin(products / (c->lanes * ATRI_FMAS_PER_CYCLE), total);
    return peak + (total - peak) * (c->for_filter ? rate->signal_for_w : rate->signal_for_y);
}

static double plan_with(const atri_problem *p, schedule *s, bool is_padded) {
    const atri_contraction *c = &p->c;
    *s = (schedule){*c, .is_padded = is_padded, .vectors = 1, .together = 1};
    atri_axis *axes[] = {&s->along, &s->down, &s->slab};
    for (int i = 0; i < 3; i++) *axes[i] = i < c->rank ? c->axes[c->rank - 1 - i] : (atri_axis){1, 1, 1, 1, 1, 0, 1};
    double cycles = choose_tile(p, s) * (double)(c->batch * c->groups * s->slab.outputs) *
                    atri_unpadded_share(&s->slab, 0) * atri_unpadded_share(&s->down, 0);
    if (isinf(cycles)) return INFINITY;
    int64_t low, high;
    find_margins(p, s, &low, &high);
    double x = (double)(c->batch * c->pixel * s->slab.inputs * s->down.inputs) * (double)(low + s->along.inputs + high);
    double filter = p->fixed_filter ? 0 : (double)atri_filter_size(c);
    return choose_tasks(p, s, with_traffic(p, s, cycles)) + filter * p->target->rates->narrow_packing +
           (s->is_padded ? atri_traffic(p, 2 * x, c->given_type) : 0);
}

static double plan(const atri_problem *p, void *result) {
    const atri_contraction *c = &p->c;
    if (!is_supported(c)) return INFINITY;
    if (p->is_plain && atri_taps(c) == 1 && min64(c->in, c->out) >= c->lanes) return INFINITY; /* matmul's */
    bool must_pad = !atri_masks_loads(p->target, c->given_type);
    double cycles = plan_with(p, result, must_pad);
    if (must_pad || c->rank == 1 || !may_crowd(p, c->axes[c->rank - 1].inputs)) return cycles;
    schedule padded;
    double with_padding = plan_with(p, &padded, true);
    if (with_padding < cycles) *(schedule *)result = padded;
    return fmin(cycles, with_padding);
}

static atr_value pad_rows(const atri_problem *p, schedule *s) {
    int64_t low, high, inputs = s->along.inputs;
    find_margins(p, s, &low, &high);
    s->along.inputs += low + high;
    s->along.low -= low * s->along.lhs_dilation;
    return atri_pad_axis(p->x, ATR_DIMS(p->x->shape->elements / inputs, inputs), 1, low, high);
}

/* The kernel has w as [groups, blocks of out, in, taps of the slab, taps along, taps down, outs]. */
static const atr_dims packed_order = {7, {4, 5, 3, 0, 2, 1, 6}};

static atr_dims filter_dims(const schedule *s, int64_t along) {
    return ATR_DIMS(s->slab.taps, s->down.taps, along, s->c.in, s->c.groups, s->c.out / s->outs, s->outs);
}

static atr_value unpack(const schedule *s, atr_value sums) {
    int64_t size = atri_planes_task_sums(s), real = s->task_groups * atri_planes_group_sums(s);
    atr_value w = atri_pad_axis(atri_sum_parts(sums), ATR_DIMS(s->c.groups / s->task_groups, size), 1, 0, real - size);
    atr_dims dims = filter_dims(s, taps_along(s));
    w = atri_reorder(w, atri_dims_pick(&dims, &packed_order), atri_dims_inverse(&packed_order));
    return atri_pad_axis(w, dims, 2, 0, s->along.taps - taps_along(s));
}

/* ---- Dividing for the cores ---- */

static double divided_cycles(const atri_problem *p, const void *data) {
    const schedule *s = data;
    const atri_rates *rate = p->target->rates;
    double strips = (double)(s->c.batch * s->c.groups * plane_strips(s)), again = (double)item_ranges(s) - 1;
    double cycles = atri_with_traffic(p, strips * (strip_cycles(p, s) + again * rate->block)) + cycles_of_parting(p, s);
    return atri_in_tasks(p, cycles, (double)tasks(s)) +
           (s->c.for_filter || writes_ranges(s) ? 0 : atri_cost_of_unfused_epilogue(p, atri_y_elements(&s->c)));
}

static void search_cuts(const atri_problem *p, atri_cut_search *search) {
    schedule *s = search->candidate;
    atri_cut items = {atri_planes_items(s), 1, &s->task_items};
    if (p->c.for_filter) {
        atri_try_cuts(search, tasks(s), 1, &items);
        return;
    }
    atri_try_cuts(search, 1, 1, &(atri_cut){atri_planes_strips(s), plane_strips(s), &s->task_strips});
    atri_try_cuts(search, 1, 2, (atri_cut[]){items, {atri_planes_strips(s), 1, &s->task_strips}});
}

static void describe(const atri_problem *p, atri_kernel *kernel) {
    const schedule *s = kernel->schedule;
    const atri_contraction *c = &s->c;
    atri_text why = {.arena = &p->x->graph->arena};
    kernel->tasks = tasks(s);
    atri_printf(&why,
                "tiles of %" PRId64 " rows by %" PRId64 " %s by %" PRId64 " out, with %" PRId64
                " taps down; a task has %" PRId64 " strips of %" PRId64 " groups",
                s->rows, s->vectors * s->together, c->for_filter ? "taps along" : "vectors", s->outs, s->chunk,
                s->task_strips, s->task_groups);
    if (item_ranges(s) > 1)
        atri_printf(&why, ", for %" PRId64 " of %" PRId64 " items", s->task_items, atri_planes_items(s));
    kernel->why = why.chars;
    /* A last, shorter range of items clears as many sums as the others. */
    if (c->for_filter)
        kernel->scratch_bytes = atri_planes_task_sums(s) * p->target->vector_bytes * min64(item_ranges(s), 2);
    int64_t size = atri_pixels(c) * c->groups * c->out, group_size = size / c->batch / c->groups;
    if (writes_ranges(s))
        kernel->partition =
            atri_even_partition(why.arena, kernel->tasks, s->task_strips / plane_strips(s) * group_size, size);
}

static atr_value build(const atri_problem *p, atri_kernel kernel) {
    schedule s = *(const schedule *)kernel.schedule;
    const atri_contraction *c = &s.c;
    atr_value x = s.is_padded ? pad_rows(p, &s) : p->x;
    kernel.schedule = &s;
    atri_divide(p, &kernel, &(atri_divider){divided_cycles, search_cuts, describe});
    if (c->for_filter) {
        atr_dims dims = ATR_DIMS(parts(&s), c->groups / s.task_groups * atri_planes_task_sums(&s));
        return unpack(&s, atri_contraction_node(p, kernel, ATR_VALUES(x, p->other), c->sum_type, dims));
    }
    int64_t size = atri_pixels(c) * c->groups * c->out;
    atr_value w = atri_as_type(atri_reorder(p->other, filter_dims(&s, s.along.taps), packed_order), c->sum_type);
    return atri_contraction_node(p, kernel, ATR_VALUES(x, w), c->result_type, ATR_DIMS(size));
}

const atri_strategy atri_planes = {
    .name = "planes",
    .exact = true,
    .schedule_size = sizeof(schedule),
    .plan = plan,
    .build = build,
    .emit = atri_emit_planes,
    .layouts = ATRI_CHANNELS_FIRST,
};
