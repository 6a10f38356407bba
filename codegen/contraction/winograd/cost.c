/* Estimating the cycles of a schedule. */
#include "codegen/contraction/winograd/winograd.h"

#include <math.h>

typedef atri_winograd_schedule schedule;

typedef atri_effort effort;

static double effort_for(effort e, int64_t channels, int lanes) {
    return e.setup + e.vector * (double)ceil_div(channels, lanes);
}

/* Each phase of a block of x or y is transformed by itself. */
static double effort_by_phases(effort e, int64_t block, int64_t phase, int lanes) {
    return (double)ceil_div(block, phase) * effort_for(e, min64(block, phase), lanes);
}

static effort effort_of(const atri_rates *rate, int rank, const atri_matrix *const *matrices, bool transposed,
                        bool bounded) {
    effort e = {0};
    for (int axis = 0; axis < rank; axis++) {
        double lines = 1, terms = 0;
        for (int i = 0; i < rank; i++)
            if (i != axis) lines *= (i < axis) != transposed ? matrices[i]->rows : matrices[i]->columns;
        const atri_matrix *m = matrices[axis];
        for (int i = 0; i < m->rows * m->columns; i++) terms += m->at[i / m->columns][i % m->columns] != 0;
        double stores = transposed ? m->columns : m->rows;
        e.vector += lines * fmax(rate->transform_store * stores,
                                 rate->transform_term * terms + rate->transform_access * (m->rows + m->columns));
        e.setup += lines * (rate->loop +
                            (bounded && axis == (transposed ? rank - 1 : 0) ? rate->transform_bound * m->columns : 0));
    }
    return e;
}

/* A filter that stays in registers has no loops, and neither stores nor loads what lies between its passes. */
static effort effort_in_registers(const atri_rates *rate, const atri_matrix *const *matrices, bool transposed) {
    double between = matrices[transposed]->rows * matrices[!transposed]->columns;
    return (effort){effort_of(rate, 2, matrices, transposed, false).vector - 2 * between * rate->transform_access};
}

/* A share of the slabs has a first pass of its own, which finds and loads nearly all of the tile again. */
static effort effort_again(const atri_rates *rate, int rank, const atri_matrix *const *matrices, bool bounded) {
    double lines = 1, loads = matrices[0]->columns - 1;
    for (int i = 1; i < rank; i++) lines *= matrices[i]->columns;
    return (effort){lines * loads * rate->transform_access,
                    lines * (rate->loop + bounded * rate->transform_bound * loads)};
}

/* The elements that the transforms of all tasks read. */
static double elements_read(const schedule *s) {
    const atri_contraction *c = &s->c;
    double shares = (double)atri_winograd_shares(s), x = atri_x_elements(c);
    double other = c->for_filter ? atri_y_elements(c) * (double)(s->shared_y.block ? 1 : atri_winograd_in_blocks(s))
                                 : (double)(!s->shares_filter * atri_filter_size(c) * atri_winograd_parts(s));
    return shares * (x * (double)(s->shared_x.block ? 1 : ceil_div(c->out, s->task_out)) + other);
}

/* The elements that are fetched in vain, where a task's groups have only a short run of each pixel of x or of y. */
static double elements_wasted(const atri_problem *p, const schedule *s, bool of_x) {
    const atri_contraction *c = &s->c;
    if (c->groups == s->task_groups || atri_is_planar(c, of_x)) return 0;
    int64_t run = s->task_groups * (of_x ? c->in : c->out) * atri_type_bytes(c->given_type);
    return (of_x ? atri_x_elements(c) : atri_y_elements(c)) * atri_waste_of_runs(p->target, run);
}

/* The roofline has the first reading. */
static double cycles_of_rereading(const atri_problem *p, const schedule *s) {
    const atri_contraction *c = &s->c;
    double first = atri_x_elements(c) + (c->for_filter ? atri_y_elements(c) : 0);
    double elements = elements_read(s) - first + elements_wasted(p, s, true) + elements_wasted(p, s, false);
    return atri_traffic(p, elements, c->given_type) * p->target->rates->transform_read;
}

/* What only a division for the cores adds: no cache has what its tasks read again, and they hand on their products. */
static double cycles_of_dividing(const atri_problem *p, const schedule *s) {
    const atri_contraction *c = &s->c;
    double handed = (double)((s->task_slabs > 0) * atri_winograd_handed_blocks(s) * atri_winograd_handed_size(s));
    return atri_traffic(p, elements_read(s), c->given_type) * p->target->rates->reread +
           atri_traffic(p, handed, c->sum_type) * p->target->rates->handed;
}

/* A fixed filter comes from memory. The products prefetch a transformed one, but a task's own transform waits. */
static double fixed_filter_cycles(const atri_problem *p, const schedule *s, double blocks, double products) {
    const atri_contraction *c = &s->c;
    double elements = (double)(s->shares_filter ? atri_winograd_filter_size(s) : atri_filter_size(c));
    bool stays = elements * (double)atr_type_size(c->sum_type) < (double)p->target->l2_bytes / 2;
    double fetching =
        atri_traffic(p, elements * (stays ? fmin((double)atri_winograd_parts(s), 2) : blocks), c->sum_type);
    if (!s->shares_filter) return fetching * p->target->rates->cold_filter;
    return atri_wait_for_filter(p, fetching, products);
}

/* Transposing the bands of one block of features, over all tiles. */
static double band_cycles(const atri_problem *p, const schedule *s, bool of_x) {
    if (!atri_is_planar(&s->c, of_x)) return 0;
    double bands = fmax((double)s->tiles / (double)s->bands.tiles, (double)atri_winograd_parts(s));
    return bands * (double)atri_band_elements(s, of_x) / s->c.lanes * p->target->rates->band;
}

/* Of one point, over all tiles. */
static double amx_cycles(const schedule *s) {
    int64_t whole = s->tiles / s->task_tiles, rest = s->tiles % s->task_tiles;
    int64_t sizes[] = {s->block_tiles, s->task_tiles % s->block_tiles, rest % s->block_tiles};
    int64_t counts[] = {whole * (s->task_tiles / s->block_tiles) + rest / s->block_tiles, whole, 1};
    double cycles = 0;
    for (int i = 0; i < 3; i++)
        cycles += sizes[i] ? (double)counts[i] * atri_amx_product_cycles(atri_winograd_sizes(s, sizes[i])) : 0;
    return cycles;
}

/* Of random results. A floor grows with the number of terms, and a result with its root. */
static double share_of_suspects(const schedule *s) {
    const double floor_in_roundings = 6; /* with the largest input of a tile at two deviations */
    int64_t terms = s->c.for_filter ? atri_pixels(&s->c) : atri_taps(&s->c) * s->c.in;
    return fmin(floor_in_roundings * s->growth * atri_rounding(s->c.sum_type) * sqrt((double)terms), 1.0 / s->c.lanes);
}

static int64_t rows_multiplied(const schedule *s) {
    if (!atri_winograd_pads_rows(s)) return s->tiles;
    return s->tiles / s->task_tiles * round_up(s->task_tiles, s->tile.rows) +
           round_up(s->tiles % s->task_tiles, s->tile.rows);
}

/* An estimate in the making. */
typedef struct estimate {
    const atri_problem *p;
    const schedule *s;
    atri_winograd_layout at;
    double ins, outs, blocks; /* how many blocks there are of in, of out and of tiles */
    double spilled;           /* how far those fall out of L2 between a transform and its product */
    double x, w, y;           /* the cycles of each tensor's transforms */
    double product;           /* of one point, for one block of in and of out */
    double after;             /* outside the kernel */
} estimate;

/* The guard's adds much the same share to all, and is left out. */
static double points_of(const estimate *e) { return (double)(e->at.points - 1); }

static double share_spilled(const estimate *e) {
    const schedule *s = e->s;
    const atri_rates *rate = e->p->target->rates;
    double point_bytes = (double)((e->at.task_points - 1) * atri_type_bytes(s->c.sum_type));
    double live = (double)(e->at.size - e->at.x) + (s->shares_filter ? 0.5 * point_bytes * (double)e->at.w_point : 0);
    live += 0.5 * point_bytes * (double)(s->block_tiles * (s->shared_x.block + s->shared_y.block));
    if (s->task_slabs) live += point_bytes * (double)(s->c.for_filter ? e->at.w_point : e->at.y_point);
    live /= (double)e->p->target->l2_bytes;
    return fmin(fmax(live - rate->spill_start, 0) / rate->spill_range, 1) + fmax(log2(live / rate->far_spill), 0);
}

/* With the traffic of its points, and if it is an operand's the repeats for each share of the slabs. */
static effort effort_in(const estimate *e, effort once, effort again, bool is_operand) {
    const atri_rates *rate = e->p->target->rates;
    double more = is_operand ? (double)(atri_winograd_shares(e->s) - 1) : 0;
    double traffic = atri_traffic(e->p, e->s->c.lanes, e->s->c.sum_type) * rate->point_traffic;
    return (effort){once.vector + points_of(e) * (1 + rate->spill * e->spilled) * traffic + more * again.vector,
                    once.setup + more * again.setup};
}

/* For transforming all of x, or of y, once. */
static double image_cycles(const estimate *e, bool of_x) {
    const schedule *s = e->s;
    effort once = of_x ? s->efforts.x : s->efforts.y, again = of_x ? s->efforts.x_again : s->efforts.other_again;
    int64_t block = of_x ? s->block_in : s->block_out, phase = of_x ? s->given.in : s->given.out;
    bool gathers = of_x && atri_winograd_gathers(s);
    double tile = effort_by_phases(effort_in(e, once, again, of_x || s->c.for_filter), s->task_groups * block,
                                   s->task_groups * (gathers ? block : phase), s->c.lanes);
    if (gathers)
        tile += (double)ceil_div(block, phase) * (once.setup + points_of(e) * e->p->target->rates->transform_store);
    return (double)s->c.groups / (double)s->task_groups * (of_x ? e->ins : e->outs) *
           ((double)s->tiles * tile + band_cycles(e->p, s, of_x));
}

/* For all that transform an operand, or else read the one that is shared. */
static double operand_cycles(estimate *e, bool of_x) {
    const schedule *s = e->s;
    const atri_rates *rate = e->p->target->rates;
    double readers = of_x ? (double)ceil_div(s->c.out, s->task_out) : ceil(e->ins);
    if (!atri_winograd_shared(s, of_x)) return readers * image_cycles(e, of_x);
    estimate once = *e;
    once.spilled = 1;
    double trip = atri_traffic(e->p, points_of(e) * (double)(s->tiles * (of_x ? s->c.in : s->c.out)), s->c.sum_type);
    if (!e->p->divides && !(of_x && e->p->borrowed))
        e->after += image_cycles(&once, of_x) + trip * rate->shared_image + rate->barrier;
    double bytes = trip * e->p->target->bytes_per_cycle;
    bool is_cached = bytes < (double)(ATRI_LAST_CACHE_IN_L2S * e->p->target->l2_bytes);
    return (of_x ? ceil(e->outs) : readers) * trip * (is_cached ? rate->cached_filter : rate->distant_filter);
}

static double guard_cycles(const estimate *e) {
    const schedule *s = e->s;
    const atri_contraction *c = &s->c;
    const atri_rates *rate = e->p->target->rates;
    double rows = (double)c->groups * (double)(c->for_filter ? atri_taps(c) * c->in : atri_pixels(c));
    double block =
        effort_by_phases((effort){rate->guard_vector, rate->guard_run}, s->block_out, s->given.out, c->lanes);
    return rows * (e->outs * block + (double)c->out * share_of_suspects(s) * rate->suspect);
}

static void estimate_for_w(estimate *e) {
    const schedule *s = e->s;
    const atri_contraction *c = &s->c;
    const atri_rates *rate = e->p->target->rates;
    double parts = (double)atri_winograd_parts(s);
    e->w = parts * (double)(c->groups * c->in) * e->outs *
           effort_for(effort_in(e, s->efforts.w, s->efforts.other_again, false), s->block_out, c->lanes);
    double multiplying = atri_product_cycles(e->p, s->tile, s->block_in, s->block_out, (double)s->tiles / e->blocks);
    double adding =
        (double)e->at.w_point / (double)(s->task_groups * c->lanes) * rate->filter_sums * (1 + 2 * e->spilled);
    e->product = e->blocks * (multiplying + rate->point + adding);
    if (atri_winograd_guards_later(s)) e->after += atri_traffic(e->p, parts * (double)atri_filter_size(c), c->sum_type);
}

static void estimate_for_y(estimate *e) {
    const schedule *s = e->s;
    const atri_contraction *c = &s->c;
    const atri_rates *rate = e->p->target->rates;
    int64_t width = atri_tile_width(s->tile);
    double adding = (double)(s->tiles * e->at.y_row) / c->lanes * rate->image_sums * (1 + 2 * e->spilled);
    e->product = atri_product_cycles(e->p, s->tile, rows_multiplied(s), s->block_out, (double)s->block_in) +
                 rate->point * e->blocks + (e->ins - 1) / e->ins * adding;
    double once = (double)(c->groups * c->in * ceil_div(c->out, width)) *
                  effort_for(effort_in(e, s->efforts.w, s->efforts.other_again, true), width, c->lanes);
    e->w = once * e->blocks;
    if (!s->shares_filter) return;
    /* Each block streams all of it: nearly free from the last cache, and slow from memory. */
    double filter = (double)c->groups * e->ins * e->outs * points_of(e) * (double)e->at.w_point;
    double l2s = filter * (double)atr_type_size(c->sum_type) / (double)e->p->target->l2_bytes;
    double slow = l2s < 0.5 ? 0 : l2s < ATRI_LAST_CACHE_IN_L2S ? rate->cached_filter : rate->distant_filter;
    if (!e->p->fixed_filter) e->after += once + atri_traffic(e->p, filter, c->sum_type) * (rate->shared_filter + slow);
    e->w = atri_traffic(e->p, filter * e->blocks, c->sum_type) * slow;
}

static double cycles_of_products(const estimate *e) {
    const schedule *s = e->s;
    int64_t x = s->shared_x.block ? s->block_tiles * s->block_in : e->at.x_point;
    int64_t y = s->shared_y.block ? s->block_tiles * s->block_out : e->at.y_point;
    double images = (double)(x + s->c.for_filter * y) / (double)s->task_groups;
    double loaded = (images + (double)(!s->c.for_filter * e->at.w_point)) / s->c.lanes;
    double point = e->product + e->blocks * loaded * e->p->target->rates->product_load;
    if (s->uses_amx) point = amx_cycles(s) + point / points_of(e);
    return point * points_of(e) * (double)s->c.groups * e->ins * e->outs;
}

double atri_winograd_cycles(const atri_problem *p, const void *data) {
    const schedule *s = data;
    const atri_contraction *c = &s->c;
    const atri_rates *rate = p->target->rates;
    int64_t blocks = s->tiles / s->task_tiles * ceil_div(s->task_tiles, s->block_tiles) +
                     ceil_div(s->tiles % s->task_tiles, s->block_tiles);
    estimate e = {p,
                  s,
                  atri_winograd_layout_of(s),
                  (double)c->in / (double)s->block_in,
                  (double)c->out / (double)s->block_out,
                  (double)blocks};
    e.spilled = share_spilled(&e);
    e.x = operand_cycles(&e, true);
    e.y = c->for_filter ? operand_cycles(&e, false) : image_cycles(&e, false);
    (c->for_filter ? estimate_for_w : estimate_for_y)(&e);
    double products = cycles_of_products(&e);
    if (p->fixed_filter) e.w = fixed_filter_cycles(p, s, e.blocks, products) + (s->shares_filter ? 0 : e.w);
    double cycles = e.x + e.y + e.w + guard_cycles(&e) + products;
    cycles += (atri_with_traffic(p, 0) + atri_with_traffic(p, cycles) - cycles) / 2; /* transforms hide little of it */
    cycles += p->divides ? cycles_of_dividing(p, s) : cycles_of_rereading(p, s);
    cycles *= rate->winograd * (c->for_filter ? rate->winograd_for_w : 1);
    int64_t parts = atri_winograd_parts(s);
    if (!p->divides && parts > 1)
        cycles *= 1 + rate->short_task * ((double)(parts * s->task_tiles) / (double)s->tiles - 1);

    /* Other layers have pushed what L2 does not hold of the scratch out to memory, and each core fetches its own. */
    int64_t cold = max64(e.at.size - e.at.x - p->target->l2_bytes, 0) * (p->divides ? p->target->cores : 2);
    e.after += rate->cold_scratch * atri_traffic(p, (double)cold, ATR_U8);
    if (atri_winograd_merges(s) && !p->fixed_filter) /* the filter is transposed once for each axis */
        e.after += atri_traffic(p, rate->moving * (double)(c->rank * atri_filter_size(c)), c->given_type);
    e.after += (double)((s->task_slabs > 0) + s->hands_filter) * atri_barrier_cycles(p->target);
    if (!c->for_filter && !atri_winograd_writes_ranges(s))
        e.after += atri_cost_of_unfused_epilogue(p, atri_y_elements(&p->c));
    return atri_in_tasks(p, cycles, (double)atri_winograd_tasks(s)) + e.after;
}

void atri_winograd_efforts(const atri_problem *p, schedule *s, const atri_filtering *const *axes) {
    const atri_rates *rate = p->target->rates;
    const atri_contraction *c = &s->c;
    ATRI_ASSERT(c->rank > 0 && (c->rank == 2 || !s->holds_filter));
    const atri_matrix *x[ATRI_MAX_TRANSFORM_RANK], *w[ATRI_MAX_TRANSFORM_RANK], *y[ATRI_MAX_TRANSFORM_RANK];
    for (int i = 0; i < c->rank; i++) {
        x[i] = &axes[i]->x;
        w[i] = &axes[i]->w;
        y[i] = &axes[i]->y;
    }
    s->efforts.x = effort_of(rate, c->rank, x, false, true);
    s->efforts.w = s->holds_filter ? effort_in_registers(rate, w, c->for_filter)
                                   : effort_of(rate, c->rank, w, c->for_filter, false);
    s->efforts.y = effort_of(rate, c->rank, y, !c->for_filter, true);
    s->efforts.x_again = effort_again(rate, c->rank, x, true);
    s->efforts.other_again = effort_again(rate, c->rank, c->for_filter ? y : w, c->for_filter);
}

double atri_winograd_least_cycles(const atri_problem *p, const schedule *s) {
    const double on_amx = 0.5; /* the least that products cost there, over their cost in vectors */
    const atri_contraction *c = &s->c;
    const atri_rates *rate = p->target->rates;
    double points = 1, ins = (double)c->in / c->lanes, outs = (double)ceil_div(c->out, c->lanes);
    for (int i = 0; i < c->rank; i++) points *= (double)s->points[i];
    double products = points * (double)c->in * outs / ATRI_FMAS_PER_CYCLE * (s->uses_amx ? on_amx : 1);
    double traffic = points * (ins + outs) * atri_traffic(p, c->lanes, c->sum_type) * rate->point_traffic;
    double tile = products + traffic + ins * s->efforts.x.vector + outs * s->efforts.y.vector;
    return (double)(s->tiles * c->groups) * tile * rate->winograd * (c->for_filter ? rate->winograd_for_w : 1);
}
