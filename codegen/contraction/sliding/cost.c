/* Estimating the cycles of a sliding schedule. */
#include "codegen/contraction/sliding/sliding.h"

#include <math.h>

typedef atri_sliding_schedule schedule;

/* Is each element of x splat to all lanes, though a pixel would fill them? Such an x is not prefetched. */
static bool splats_long_pixels(const schedule *s) { return !s->x_item && s->c.groups == 1 && s->c.in >= s->c.lanes; }

/* With the lanes over in features, each out feature reads the whole rows under the window again. */
static double share_missing_l1(const atri_problem *p, const schedule *s, int64_t rows) {
    if (s->mode != ATRI_LANES_IN || s->c.out == 1) return 0;
    double row = (double)(s->row.axis.inputs * s->row.x * atri_type_bytes(s->c.given_type));
    return atri_share_evicted((double)rows * row, p->target->l1_bytes);
}

/* What a load of x waits for a line that its tile has pushed out, where no ring spreads the pixels. In the worst
 * crowds, a group's lines are gone from L2 when it comes back for their next feature. A depthwise window on three axes
 * soon outgrows L1. On fewer, caches.c sees to that. */
static double cycles_of_missing(const atri_problem *p, const schedule *s) {
    const atri_target *target = p->target;
    if (s->gap) return 0;
    int64_t rows = atri_taps(&s->c) / s->row.axis.taps;
    int64_t in_l1 = atri_lines_in_l1(target, s->row.x * atri_type_bytes(s->c.given_type));
    double lines = (double)rows * atri_inputs_loaded(&s->row.axis, s->width, s->row.axis.taps);
    if (s->c.in > 1)
        return target->rates->crowded_load * atri_share_evicted(lines, in_l1 * target->l2_bytes / target->l1_bytes) +
               target->rates->missed_load * share_missing_l1(p, s, rows);
    return s->x_item && s->c.rank > 2 ? target->rates->missed_load * atri_share_evicted(lines, in_l1) : 0;
}

/* Where a vector has several groups, each in feature reads a trip's lines again. In a crowd they are gone by then. */
static double cycles_of_repeating(const atri_problem *p, const schedule *s, double inputs) {
    int64_t size = atri_type_bytes(s->c.given_type);
    double x = s->gap ? 0 : inputs, y = p->c.for_filter ? (double)s->width : 0;
    double crowd = x / (double)atri_lines_in_l1(p->target, s->row.x * size) +
                   y / (double)atri_lines_in_l1(p->target, s->row.y * size);
    return (double)(s->x_item - 1) * (x + y) * p->target->rates->missed_load * atri_share_evicted(crowd, 1);
}

/* Cycles for one trip through a tile's loop over entries. Also stores about how many instructions that has. */
static double trip_cycles(const atri_problem *p, const schedule *s, double *code) {
    const atri_axis *a = &s->row.axis;
    const atri_rates *rate = p->target->rates;
    bool shuffled = s->mode == ATRI_LANES_OUT && s->x_item && s->x_item * s->y_item > 1;
    double repeats = shuffled ? (double)s->x_item : 1, width = (double)s->width, taps = (double)a->taps;
    double chunks = (double)ceil_div(a->taps, s->chunk), together = (double)s->together,
           fmas = together * width * taps / (double)a->lhs_dilation;
    atri_axis phase = *a;
    phase.dilation /= s->phases;
    double inputs = together * atri_inputs_loaded(&phase, s->width, s->chunk),
           chain = ATRI_FMA_LATENCY * taps / (double)a->lhs_dilation;
    double moves = inputs + taps;
    if (p->c.for_filter) {
        moves += chunks * width + (2 * rate->accumulate * together - 1) * taps;
        chain = ATRI_FMA_LATENCY * chunks * (width - 1) / (double)s->chains;
        fmas += (double)(s->chains - 1) * taps;
    }
    fmas *= atri_sliding_span(p, s);
    inputs *= atri_sliding_span(p, s);
    moves *= atri_sliding_span(p, s);
    double extra = (shuffled ? rate->shuffle : 0) + (p->c.given_type != p->c.sum_type ? 1 : 0);
    bool is_thin = !s->x_item && s->c.groups == 1 && !splats_long_pixels(s); /* and so in L1 */
    double load = is_thin ? rate->tile_load : rate->load;
    *code = repeats * (fmas + 2 * inputs) * (s->items % s->block_items && s->items > s->block_items ? 2 : 1);
    return repeats * (fmax(fmax((fmas + extra * inputs) / ATRI_FMAS_PER_CYCLE, moves / rate->loads_per_cycle), chain) +
                      load * moves) +
           rate->loop + cycles_of_missing(p, s) * inputs + (repeats > 1 ? cycles_of_repeating(p, s, inputs) : 0);
}

double atri_sliding_row_cycles(const atri_problem *p, const schedule *s) {
    enum { MOST_CODE = 6000 };
    const atri_axis *a = &s->row.axis;
    const atri_rates *rate = p->target->rates;
    double code, trip = trip_cycles(p, s, &code),
                 runs = (double)(atri_run_count(a, atri_sliding_stretch(s)) + (s->phases > 1));
    if (runs * code > MOST_CODE) return INFINITY;
    double trips =
        (double)ceil_div(atri_sliding_entries(s), s->together) * atri_density(&s->c) * (double)a->lhs_dilation;
    for (int i = 0; i < s->c.rank - 1; i++) trips *= atri_unpadded_share(&s->c.axes[i], 0);
    /* Along the row, a trip skips the products that meet the padding, but still goes through its taps. */
    double share = s->c.rank ? atri_unpadded_share(&s->c.axes[s->c.rank - 1], 0) : 1;
    trip = share * trip + (1 - share) * (rate->loop + rate->skipped_tap * (double)a->taps);
    double sums = p->c.for_filter ? 0 : (double)(s->width * atri_sliding_span(p, s));
    double ends = sums * (s->mode == ATRI_LANES_IN ? rate->lane_sum : rate->accumulate) + rate->tile;
    double count = (double)a->outputs / (double)s->width +
                   rate->partial_tile * (double)min64(a->outputs % atri_sliding_stretch(s), s->phases);
    return count * (double)atri_sliding_blocks(s) * (trips * trip + ends) * (1 + rate->code * runs * code) +
           (rate->block + rate->entry * (double)atri_sliding_entries(s)) / (double)s->repeat.axis.outputs;
}

/* A row of x is read again for each tap on the other axes, and for each out feature that takes a turn at it. It may
 * have left L2 meanwhile. Where nothing prefetches it, even the first reading shows in full. */
static double cycles_of_rereading(const atri_problem *p, const schedule *s) {
    const atri_contraction *c = &s->c;
    double size = (double)atri_type_bytes(c->given_type), row = (double)(s->row.axis.inputs * s->row.x);
    double rows = 1, readers = 1; /* under a window, and of one of those */
    for (int i = 0; i < c->rank - 1; i++) {
        rows *= (double)c->axes[i].taps / (double)c->axes[i].lhs_dilation;
        readers *= (double)c->axes[i].taps / (double)c->axes[i].stride;
    }
    double again =
        fmax(readers - 1, 0) * atri_share_evicted((rows * row + (double)s->w_size) * size, p->target->l2_bytes);
    if (s->mode == ATRI_LANES_IN) again += (double)(c->out - 1) * atri_share_evicted(row * size, p->target->l2_bytes);
    again *= p->target->rates->unprefetched;
    if (splats_long_pixels(s)) again += atri_share_evicted(atri_x_elements(c) * size, 2 * p->target->l2_bytes);
    return atri_traffic(p, again * atri_x_elements(c), c->given_type);
}

double atri_sliding_cycles(const atri_problem *p, const schedule *s) {
    const atri_rates *rate = p->target->rates;
    double cycles = atri_sliding_row_cycles(p, s) * (double)atri_sliding_rows(s);
    /* A filter that outgrows L2 is fetched again for each tile. */
    double filter = (double)(s->w_size * atri_type_bytes(s->c.sum_type));
    cycles *= 1 + (rate->large_filter - 1) * atri_share_evicted(filter, p->target->l2_bytes);
    return (atri_with_traffic(p, cycles) + cycles_of_rereading(p, s)) * rate->sliding;
}

/* A task with few rows cuts its bands short. They then load the rows of x that they share more often. */
static double cycles_of_short_bands(const atri_problem *p, const schedule *s) {
    if (s->band_rows == 1) return 0;
    const atri_axis *down = &s->c.axes[s->c.rank - 2];
    int64_t bands = min64(s->band_step * ceil_div(s->task_rows, s->band_step * s->band_rows), s->task_rows);
    double more = (double)bands / (double)s->task_rows - 1 / (double)s->band_rows;
    return atri_traffic(p, more * (double)(down->taps - down->stride) / (double)down->stride * atri_x_elements(&s->c),
                        s->c.given_type) *
           p->target->rates->short_band;
}

double atri_sliding_in_parts(const atri_problem *p, const schedule *s, double cycles) {
    const atri_rates *rate = p->target->rates;
    double count = (double)atri_sliding_parts(s),
           filters = 2 + (p->c.for_filter ? rate->sliding_part * rate->part * count : 0);
    return atri_in_tasks(p, cycles + atri_sliding_ring_cycles(p, s) + cycles_of_short_bands(p, s), count) +
           atri_traffic(p, filters * (double)s->w_size, p->c.sum_type);
}

double atri_sliding_divided_cycles(const atri_problem *p, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    const atri_rates *rate = p->target->rates;
    double rows = (double)atri_sliding_rows(s), taps = (double)atri_sliding_tap_ranges(s);
    double visits = (double)(atri_sliding_block_ranges(s) * ceil_div(atri_sliding_tiles(s), s->task_tiles)) *
                    taps; /* to each row */
    double cycles = rows * (atri_sliding_row_cycles(p, s) +
                            (visits - 1) * (rate->block + rate->entry * (double)atri_sliding_entries(s) / taps));
    double bytes = (double)(s->task_blocks * atri_sliding_span(p, s) * p->target->vector_bytes);
    double reread = (atri_sliding_block_ranges(s) > 1 ? rate->run_ends / bytes : 0) + (taps - 1) * rate->refetch;
    if (s->task_taps)
        cycles *= (double)round_up(atri_sliding_entries(s) / c->axes[0].taps * s->task_taps, s->together) * taps /
                  (double)round_up(atri_sliding_entries(s), s->together);
    cycles = atri_with_traffic(p, cycles) + reread * atri_with_traffic(p, 0) + taps * atri_sliding_ring_cycles(p, s);
    return atri_in_tasks(p, cycles + cycles_of_short_bands(p, s), (double)atri_sliding_tasks(s)) +
           (c->for_filter || atri_sliding_writes_ranges(s) ? 0 : atri_cost_of_unfused_epilogue(p, atri_y_elements(c)));
}
