/* Choosing Winograd's tiles and blocks, by estimating each candidate's cycles. */
#include "codegen/contraction/winograd/winograd.h"

#include "codegen/long_sums.h"
#include "support/integer.h"

#include <math.h>
#include <stdlib.h>

typedef atri_winograd_schedule schedule;

atri_amx_sizes atri_winograd_sizes(const schedule *s, int64_t tiles) {
    bool for_filter = s->c.for_filter;
    return (atri_amx_sizes){for_filter ? s->block_in : tiles, round_up(s->block_out, s->c.lanes),
                            for_filter ? tiles : s->block_in, for_filter};
}

/* The last phase of a block is written in whole vectors too. */
static int64_t row_size(int64_t block, int64_t phase, int lanes) {
    return round_up(block > phase ? block - phase + round_up(phase, lanes) : block, lanes);
}

static bool fits_phase(int64_t block, int64_t phase, int64_t all) {
    return phase == all || phase % block == 0 || block % phase == 0;
}

bool atri_winograd_fits_phases(const schedule *s) {
    if (s->c.is_planar && s->c.out > s->given.out && s->block_out < s->c.out) return false; /* a band has them all */
    return fits_phase(s->block_in, s->given.in, s->c.in) && fits_phase(s->block_out, s->given.out, s->c.out);
}

static int64_t bands_bytes(const schedule *s, bool of_x) {
    if (!s->c.is_planar) return 0;
    return atri_winograd_task_blocks(s, of_x) * atri_band_elements(s, of_x) * atri_type_bytes(s->c.sum_type);
}

atri_winograd_layout atri_winograd_layout_of(const schedule *s) {
    atr_type type = s->c.sum_type;
    int64_t size = (int64_t)atr_type_size(type), widest = round_up(max64(s->block_in, s->block_out), 64);
    atri_winograd_layout at = {.points = 1,
                               .x_row = row_size(s->block_in, s->given.in, s->c.lanes),
                               .y_row = round_up(s->block_out, s->c.lanes)};
    int64_t grid = widest;
    for (int i = 0; i < s->c.rank; i++) {
        at.points *= s->points[i];
        grid = grid * ATRI_MAX_POINTS + s->c.lanes;
    }
    at.task_points = (s->task_slabs ? at.points / s->points[0] * s->task_slabs : at.points) + 1;
    at.points++;
    if (s->c.for_filter) { /* a product walks down their columns */
        at.x_row = atri_padded_row(at.x_row, type);
        at.y_row = atri_padded_row(at.y_row, type);
    }
    at.x_point = atri_padded_row(s->block_tiles * at.x_row, type);
    at.y_point = atri_padded_row(s->block_tiles * at.y_row, type);
    at.w_point = atri_padded_row(
        s->block_in * (s->c.for_filter ? at.y_row : round_up(s->block_out, atri_tile_width(s->tile))), type);
    at.spare = at.zeros + widest * size;
    at.sizes = at.spare + widest * 8;
    at.temporary = at.sizes + widest * size;
    at.x = at.temporary + round_up((s->c.rank - 1) * grid * size, 64);
    bool hands_y = s->task_slabs && !s->c.for_filter, hands_w = s->task_slabs && s->c.for_filter;
    at.y = at.x + at.task_points * at.x_point * size * (s->task_out > s->block_out ? atri_winograd_in_blocks(s) : 1);
    at.w = at.y + (hands_y ? 0 : at.task_points * at.y_point * size);
    at.x_bands = at.w + (s->shares_filter || hands_w ? 0 : at.task_points * at.w_point * size);
    at.y_bands = at.x_bands + bands_bytes(s, true);
    at.packed = at.y_bands + bands_bytes(s, false);
    at.size = at.packed + (s->uses_amx ? atri_amx_product_bytes(atri_winograd_sizes(s, s->block_tiles)) : 0);
    return at;
}

int64_t atri_winograd_tasks(const schedule *s) {
    int64_t blocks = s->c.groups * ceil_div(s->c.out, s->task_out) * (s->c.for_filter ? atri_winograd_in_blocks(s) : 1);
    return blocks * atri_winograd_parts(s) * atri_winograd_shares(s);
}

int64_t atri_winograd_handed_blocks(const schedule *s) {
    return atri_winograd_parts(s) * s->c.groups * (s->c.for_filter ? atri_winograd_in_blocks(s) : 1) *
           atri_winograd_out_blocks(s);
}

int64_t atri_winograd_handed_size(const schedule *s) {
    atri_winograd_layout at = atri_winograd_layout_of(s);
    return at.points * (s->c.for_filter ? at.w_point : at.y_point);
}

int64_t atri_winograd_filter_size(const schedule *s) {
    atri_winograd_layout at = atri_winograd_layout_of(s);
    return s->c.groups * atri_winograd_in_blocks(s) * atri_winograd_out_blocks(s) * at.points * at.w_point;
}

bool atri_winograd_writes_ranges(const schedule *s) {
    return !s->c.for_filter && !s->c.is_planar && s->c.groups == 1 && s->task_out == s->c.out &&
           s->c.axes[0].dilation == 1 && s->task_tiles % s->line_tiles == 0 && !s->task_slabs && !s->hands_filter;
}

typedef atri_effort effort;

typedef struct search {
    const atri_problem *p;
    schedule best;
    double least;
} search;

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

/* A share of the slabs has a first pass of its own, which finds and loads nearly all of the tile again. */
static effort effort_again(const atri_rates *rate, int rank, const atri_matrix *const *matrices, bool bounded) {
    double lines = 1, loads = matrices[0]->columns - 1;
    for (int i = 1; i < rank; i++) lines *= matrices[i]->columns;
    return (effort){lines * loads * rate->transform_access,
                    lines * (rate->loop + bounded * rate->transform_bound * loads)};
}

static effort effort_in_shares(effort once, effort again, double vector, int64_t shares) {
    double more = (double)(shares - 1);
    return (effort){once.vector + vector + more * again.vector, once.setup + more * again.setup};
}

/* The elements that the transforms of all tasks read. */
static double elements_read(const schedule *s) {
    const atri_contraction *c = &s->c;
    double shares = (double)atri_winograd_shares(s), x = (double)(c->batch * atri_inputs(c) * c->pixel);
    double other =
        c->for_filter
            ? atri_y_elements(c) * (double)atri_winograd_in_blocks(s)
            : (double)(!s->shares_filter * atri_taps(c) * c->in * c->groups * c->out * atri_winograd_parts(s));
    return shares * (x * (double)ceil_div(c->out, s->task_out) + other);
}

/* The roofline has the first reading. But a group takes only a part of each pixel, and so waits for that one too. */
static double cycles_of_rereading(const atri_problem *p, const schedule *s) {
    const atri_contraction *c = &s->c;
    double first = (double)(c->batch * atri_inputs(c) * c->pixel) + (c->for_filter ? atri_y_elements(c) : 0);
    return atri_traffic(p, elements_read(s) - (c->groups == 1 ? first : 0), c->given_type) *
           p->target->rates->transform_read;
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
    double elements =
        (double)(s->shares_filter ? atri_winograd_filter_size(s) : atri_taps(c) * c->in * c->groups * c->out);
    bool stays = elements * (double)atr_type_size(c->sum_type) < (double)p->target->l2_bytes / 2;
    double fetching =
        atri_traffic(p, elements * (stays ? fmin((double)atri_winograd_parts(s), 2) : blocks), c->sum_type);
    if (!s->shares_filter) return fetching * p->target->rates->cold_filter;
    return atri_wait_for_filter(p, fetching, products);
}

/* Transposing the bands of one block of features, over all tiles. */
static double band_cycles(const atri_problem *p, const schedule *s, bool of_x) {
    if (!s->c.is_planar) return 0;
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

double atri_winograd_cycles(const atri_problem *p, const void *data) {
    const schedule *s = data;
    enum { LAST_CACHE_IN_L2S = 16 };
    const atri_contraction *c = &s->c;
    const atri_rates *rate = p->target->rates;
    atri_winograd_layout at = atri_winograd_layout_of(s);
    double size = (double)atr_type_size(c->sum_type), l2 = (double)p->target->l2_bytes;
    double points = (double)(at.points - 1); /* the guard's adds much the same share to all, and is left out */
    double ins = (double)c->in / (double)s->block_in, outs = (double)c->out / (double)s->block_out,
           groups = (double)c->groups;
    double parts = (double)ceil_div(s->tiles, s->task_tiles), tiles = (double)s->tiles;
    double blocks = floor(tiles / (double)s->task_tiles) * (double)ceil_div(s->task_tiles, s->block_tiles) +
                    (double)ceil_div(s->tiles % s->task_tiles, s->block_tiles);

    /* What falls out of L2 between a transform and its product costs more to write and to read. */
    double task_points = (double)(at.task_points - 1);
    double live = (double)(at.size - at.x) + (s->shares_filter ? 0.5 * task_points * (double)at.w_point * size : 0);
    if (s->task_slabs) live += task_points * (double)(c->for_filter ? at.w_point : at.y_point) * size;
    double spilled = fmin(fmax(live / l2 - rate->spill_start, 0) / rate->spill_range, 1) +
                     fmax(log2(live / l2 / rate->far_spill), 0);
    double vector = points * (1 + rate->spill * spilled) * atri_traffic(p, c->lanes, c->sum_type) * rate->point_traffic;
    int64_t shares = atri_winograd_shares(s);
    effort x = effort_in_shares(s->efforts.x, s->efforts.x_again, vector, shares),
           y = effort_in_shares(s->efforts.y, s->efforts.other_again, vector, c->for_filter ? shares : 1),
           w = effort_in_shares(s->efforts.w, s->efforts.other_again, vector, c->for_filter ? 1 : shares);
    double x_cost = groups * ins *
                    (tiles * effort_by_phases(x, s->block_in, s->given.in, c->lanes) + band_cycles(p, s, true)) *
                    (double)ceil_div(c->out, s->task_out);
    double y_cost = groups * outs *
                    (tiles * effort_by_phases(y, s->block_out, s->given.out, c->lanes) + band_cycles(p, s, false)),
           w_cost, product, after = 0;
    double checked = c->for_filter ? (double)(atri_taps(c) * c->in) : (double)atri_pixels(c); /* by the guard */
    double guard =
        groups * checked * outs *
        effort_by_phases((effort){rate->guard_vector, rate->guard_run}, s->block_out, s->given.out, c->lanes);
    guard += groups * checked * (double)c->out * share_of_suspects(s) * rate->suspect;
    if (c->for_filter) {
        y_cost *= ceil(ins);
        w_cost = parts * groups * (double)c->in * outs * effort_for(w, s->block_out, c->lanes);
        product = blocks * (atri_product_cycles(p, s->tile, s->block_in, s->block_out, tiles / blocks) + rate->point) +
                  blocks * (double)at.w_point / c->lanes * rate->filter_sums * (1 + 2 * spilled);
        after = atri_winograd_guards_later(s)
                    ? atri_traffic(p, parts * (double)(atri_taps(c) * c->in) * groups * (double)c->out, c->sum_type)
                    : 0;
    } else {
        w_cost = groups * (double)c->in * (double)ceil_div(c->out, atri_tile_width(s->tile)) *
                 effort_for(w, atri_tile_width(s->tile), c->lanes);
        double filter = groups * ins * outs * points * (double)at.w_point, bytes = filter * size;
        if (s->shares_filter) {
            /* Each block streams all of it: nearly free from the last cache, and slow from memory. */
            double slow = bytes < l2 / 2                   ? 0
                          : bytes < LAST_CACHE_IN_L2S * l2 ? rate->cached_filter
                                                           : rate->distant_filter;
            after =
                (p->fixed_filter ? 0 : w_cost + atri_traffic(p, filter, c->sum_type) * (rate->shared_filter + slow));
            w_cost = atri_traffic(p, filter * blocks, c->sum_type) * slow;
        } else {
            w_cost *= blocks;
        }
        product = atri_product_cycles(p, s->tile, rows_multiplied(s), s->block_out, (double)s->block_in) +
                  rate->point * blocks +
                  (ins - 1) / ins * tiles * (double)at.y_row / c->lanes * rate->image_sums * (1 + 2 * spilled);
    }
    product +=
        blocks * (double)(at.x_point + (c->for_filter ? at.y_point : at.w_point)) / c->lanes * rate->product_load;
    if (s->uses_amx) product = amx_cycles(s) + product / points;
    product *= points * groups * ins * outs;
    if (p->fixed_filter) w_cost = fixed_filter_cycles(p, s, blocks, product) + (s->shares_filter ? 0 : w_cost);
    double cycles = x_cost + y_cost + w_cost + guard + product;
    cycles += (atri_with_traffic(p, 0) + atri_with_traffic(p, cycles) - cycles) / 2; /* transforms hide little of it */
    cycles += p->divides ? cycles_of_dividing(p, s) : cycles_of_rereading(p, s);
    if (atri_winograd_merges(s) && !p->fixed_filter) /* the filter is transposed once for each axis */
        after += atri_traffic(p, rate->moving * (double)(c->rank * atri_taps(c) * c->in * c->groups * c->out),
                              c->given_type);
    after += (double)((s->task_slabs > 0) + s->hands_filter) * atri_barrier_cycles(p->target);
    return atri_in_tasks(p, cycles * rate->winograd * (c->for_filter ? rate->winograd_for_w : 1),
                         (double)atri_winograd_tasks(s)) +
           after +
           (c->for_filter || atri_winograd_writes_ranges(s) ? 0
                                                            : atri_cost_of_unfused_epilogue(p, atri_y_elements(&p->c)));
}

static void consider(search *q, const schedule *s) {
    double cycles = atri_winograd_cycles(q->p, s);
    if (cycles < q->least) q->best = *s;
    q->least = fmin(q->least, cycles);
}

static void try_tiles_for_w(search *q, schedule s) {
    for (int64_t parts = ceil_div(s.tiles, ATRI_LONGEST_TILE_SUM);
         parts <= ceil_div(s.tiles, 16) && parts <= 64 + s.tiles / 1024; parts *= 2) {
        s.task_tiles = ceil_div(s.tiles, parts);
        for (int64_t most = 16 << 2 * s.uses_amx; most <= 64 << 2 * s.uses_amx; most *= 2) {
            s.block_tiles =
                round_up(ceil_div(s.task_tiles, ceil_div(s.task_tiles, most)), s.uses_amx ? ATRI_AMX_BLOCK : 4);
            consider(q, &s);
        }
    }
}

static void try_tiles_for_y(search *q, schedule s) {
    int64_t rows = s.uses_amx ? ATRI_AMX_BLOCK : s.tile.rows, fewest = s.uses_amx ? rows : 12;
    int64_t multiple = atri_winograd_task_multiple(&s), line = s.c.is_planar ? multiple : s.line_tiles;
    for (int64_t parts = 1; parts <= ceil_div(s.tiles, rows) && parts <= 64 + s.tiles / 256; parts *= 2) {
        int64_t share = ceil_div(s.tiles, parts), lines = max64(share / line, 1);
        int64_t sizes[] = {round_up(share, rows / gcd64(rows, multiple) * multiple), lines * line,
                           max64(lines - 1, 1) * line};
        for (int i = 0; i < (s.task_out == s.c.out || s.c.is_planar ? 3 : 1); i++) {
            s.task_tiles = sizes[i];
            for (int64_t most = fewest; most <= 192 && most < 2 * s.task_tiles + fewest; most *= 2) {
                s.block_tiles = round_up(ceil_div(s.task_tiles, ceil_div(s.task_tiles, most)), rows);
                for (s.shares_filter = atri_winograd_merges(&s); s.shares_filter < 2; s.shares_filter++)
                    consider(q, &s);
            }
        }
    }
}

typedef struct block_sizes {
    int count;
    int64_t at[32];
} block_sizes;

/* Whole vectors that divide the channels. Where there are too few of those, also some that leave a shorter last block,
 * which needs code of its own. */
static block_sizes find_block_sizes(int64_t channels, int lanes, bool must_divide) {
    enum { LARGEST = 256, SMALLEST = 32, ENOUGH = 2 };
    block_sizes sizes = {channels <= LARGEST, {channels}};
    int64_t step = max64(lanes, 8);
    for (int64_t size = min64((channels - 1) / step * step, LARGEST); size >= SMALLEST; size -= step)
        if (channels % size == 0) sizes.at[sizes.count++] = size;
    if (must_divide || sizes.count > ENOUGH) return sizes;
    for (int64_t size = LARGEST; size >= SMALLEST; size /= 2)
        if (channels % size && 2 * channels >= 3 * size) sizes.at[sizes.count++] = size;
    return sizes;
}

static void try_block(search *q, schedule s) {
    const atri_contraction *c = &s.c;
    s.tile = atri_choose_tile(q->p, c->for_filter ? s.block_in : round_up(s.tiles, 12), s.block_out,
                              c->for_filter ? ATRI_TRANSPOSED_TILE_ROWS : 12);
    if (s.uses_amx) s.tile = (atri_tile_shape){8, ATRI_AMX_BLOCK / c->lanes, c->lanes, c->sum_type};
    /* A product has one shorter tile on each side, so only the last block may end in one. */
    if (c->out % s.block_out && s.block_out % atri_tile_width(s.tile))
        s.tile.vectors = (int)gcd64(s.block_out / c->lanes, s.tile.vectors);
    while (c->for_filter && c->in % s.block_in && s.block_in % s.tile.rows) s.tile.rows--;
    s.task_out = s.block_out;
    (c->for_filter ? try_tiles_for_w : try_tiles_for_y)(q, s);
    s.task_out = c->out;
    if (!c->for_filter && s.block_out < c->out) try_tiles_for_y(q, s);
}

static void try_blocks(search *q, schedule s) {
    block_sizes ins = find_block_sizes(s.c.in, s.c.lanes, s.uses_amx),
                outs = find_block_sizes(s.c.out, s.c.lanes, s.uses_amx);
    ATRI_EACH (in, ins) {
        ATRI_EACH (out, outs) {
            s.block_in = *in;
            s.block_out = *out;
            if (atri_winograd_fits_phases(&s)) try_block(q, s);
        }
    }
}

enum { CANDIDATES = 3 };

typedef struct axis_choices {
    int count;
    atri_filtering at[CANDIDATES];
} axis_choices;

static int64_t products(const atri_filtering *f) { return f->tiles * f->x.rows; }

/* For small, middling and large tiles, the one with the fewest products. */
static void find_choices(const atri_axis *axis, int rank, axis_choices *choices) {
    /* Rounding errors multiply across axes. This keeps them near 1e-5 of the largest result in f32. */
    int most_order = rank < 3 ? 8 : 6;
    bool found[CANDIDATES] = {0};
    atri_filtering f, best[CANDIDATES];
    for (int outputs = 1; outputs <= ATRI_MAX_POINTS; outputs++) {
        if (!atri_filtering_for(axis, outputs, &f) || f.order > most_order ||
            (!f.order && outputs > axis->lhs_dilation))
            continue;
        int size = f.order <= 4 ? 0 : f.order <= 6 ? 1 : 2;
        if (!found[size] || products(&f) < products(&best[size])) best[size] = f;
        found[size] = true;
    }
    for (int size = 0; size < CANDIDATES; size++)
        if (found[size] && (!choices->count || products(&best[size]) < products(&choices->at[choices->count - 1])))
            choices->at[choices->count++] = best[size];
}

static void try_filterings(search *q, const atri_contraction *c, const atri_filtering *const *axes) {
    schedule s = {.c = *c, .given = q->p->c, .tiles = c->batch, .line_tiles = 1, .growth = 1};
    const atri_matrix *x[ATRI_MAX_TRANSFORM_RANK], *w[ATRI_MAX_TRANSFORM_RANK], *y[ATRI_MAX_TRANSFORM_RANK];
    double points = 1;
    int order = 0;
    for (int i = 0; i < c->rank; i++) {
        s.outputs[i] = axes[i]->y.columns;
        points *= (double)(s.points[i] = axes[i]->x.rows);
        s.tiles *= axes[i]->tiles;
        s.line_tiles *= i ? axes[i]->tiles : 1;
        s.growth *= atri_error_growth(axes[i]);
        order |= axes[i]->order;
        x[i] = &axes[i]->x;
        w[i] = &axes[i]->w;
        y[i] = &axes[i]->y;
    }
    double at_best = points * (double)s.tiles * (double)(c->groups * c->in) * (double)ceil_div(c->out, c->lanes) / 2;
    bool splits = q->p->target->amx && c->given_type == ATR_F32 && c->sum_type == ATR_F32 &&
                  c->lanes == ATRI_AMX_TILE && min64(c->in, c->out) >= ATRI_AMX_BLOCK;
    const double with_transforms = 1.1, on_amx = 0.6; /* the least that a plan costs, over its products in vectors */
    at_best *= q->p->target->rates->winograd;
    if (!order || at_best * (splits ? on_amx : with_transforms) > q->least) return;
    const atri_rates *rate = q->p->target->rates;
    if (c->is_planar) s.bands = atri_plan_bands(&s, axes);
    s.efforts.x = effort_of(rate, c->rank, x, false, true);
    s.efforts.w = effort_of(rate, c->rank, w, c->for_filter, false);
    s.efforts.y = effort_of(rate, c->rank, y, !c->for_filter, true);
    s.efforts.x_again = effort_again(rate, c->rank, x, true);
    s.efforts.other_again = effort_again(rate, c->rank, c->for_filter ? y : w, c->for_filter);
    bool only_amx = splits && q->p->target->amx == ATRI_AMX_MODEL; /* which is there to test those kernels */
    if (at_best * with_transforms <= q->least && !only_amx) try_blocks(q, s);
    s.uses_amx = true;
    if (splits) try_blocks(q, s);
}

static void try_contraction(search *q, const atri_contraction *c) {
    axis_choices choices[ATRI_MAX_TRANSFORM_RANK] = {0};
    int combinations = 1;
    for (int i = 0; i < c->rank && combinations; i++) {
        find_choices(&c->axes[i], c->rank, &choices[i]);
        combinations *= choices[i].count;
    }
    for (int n = combinations - 1; n >= 0; n--) {
        const atri_filtering *axes[ATRI_MAX_TRANSFORM_RANK];
        for (int i = 0, rest = n; i < c->rank; rest /= choices[i++].count)
            axes[i] = &choices[i].at[rest % choices[i].count];
        try_filterings(q, c, axes);
    }
}

double atri_plan_winograd(const atri_problem *p, void *result) {
    const atri_contraction *c = &p->c;
    if (!c->rank || c->rank > ATRI_MAX_TRANSFORM_RANK || !atri_is(c->sum_type, ATRI_FLOAT)) return INFINITY;
    if (c->is_planar && !p->is_in_place) return INFINITY;
    search q = {.p = p, .least = INFINITY};
    atri_contraction merged;
    try_contraction(&q, c);
    if (atri_merge_phases(c, &merged)) try_contraction(&q, &merged);
    *(schedule *)result = q.best;
    return q.least;
}
