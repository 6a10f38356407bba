/* Choosing Winograd's tiles and blocks: the candidates, of which cost.c finds the cheapest. */
#include "codegen/contraction/winograd/winograd.h"

#include "codegen/long_sums.h"

#include <math.h>
#include <string.h>

typedef atri_winograd_schedule schedule;

typedef struct search {
    const atri_problem *p;
    const schedule *lender; /* whose shared x every candidate takes, or NULL */
    schedule best;
    double least;
} search;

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
    int64_t multiple = atri_winograd_task_multiple(&s), line = s.c.planar_y ? multiple : s.line_tiles;
    for (int64_t parts = 1; parts <= ceil_div(s.tiles, rows) && parts <= 64 + s.tiles / 256; parts *= 2) {
        int64_t share = ceil_div(s.tiles, parts), lines = max64(share / line, 1);
        int64_t sizes[] = {round_up(share, rows / gcd64(rows, multiple) * multiple), lines * line,
                           max64(lines - 1, 1) * line};
        for (int i = 0; i < (s.task_out == s.c.out || s.c.planar_y ? 3 : 1); i++) {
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

static void try_tiles(search *q, schedule s) { (s.c.for_filter ? try_tiles_for_w : try_tiles_for_y)(q, s); }

/* Shares the operands that tasks would transform more than once, unless the workspace would grow by too much. */
static void try_sharing(search *q, schedule s) {
    enum { MOST_L2S = 4 * ATRI_LAST_CACHE_IN_L2S };
    if (s.c.groups > 1 || s.uses_amx) return;
    if (s.block_out < s.c.out && !q->lender) atri_winograd_share(&s, true);
    if (s.c.for_filter && s.block_in < s.c.in) atri_winograd_share(&s, false);
    int64_t size = atri_winograd_shared_size(&s, true) + atri_winograd_shared_size(&s, false);
    if (size && size * atri_type_bytes(s.c.sum_type) <= MOST_L2S * q->p->target->l2_bytes) try_tiles(q, s);
}

/* For y, the rows are tiles. Many are cut into blocks to suit the register tile, and a few must suit it as they are. */
static atri_tile_shape choose_register_tile(const atri_problem *p, const schedule *s) {
    enum { TALLEST = 12 };
    if (s->c.for_filter) return atri_choose_tile(p, s->block_in, s->block_out, ATRI_TRANSPOSED_TILE_ROWS);
    return atri_choose_tile(p, s->tiles < 2 * TALLEST ? s->tiles : round_up(s->tiles, TALLEST), s->block_out, TALLEST);
}

static void try_block(search *q, schedule s) {
    const atri_contraction *c = &s.c;
    s.tile = choose_register_tile(q->p, &s);
    if (s.uses_amx) s.tile = (atri_tile_shape){8, ATRI_AMX_BLOCK / c->lanes, c->lanes, c->sum_type};
    /* A product has one shorter tile on each side, so only the last block may end in one. */
    if (c->out % s.block_out && s.block_out % atri_tile_width(s.tile))
        s.tile.vectors = (int)gcd64(s.block_out / c->lanes, s.tile.vectors);
    while (c->for_filter && c->in % s.block_in && s.block_in % s.tile.rows) s.tile.rows--;
    s.task_out = s.block_out;
    try_tiles(q, s);
    try_sharing(q, s);
    s.task_out = c->out;
    if (!c->for_filter && s.block_out < c->out) try_tiles_for_y(q, s);
}

static void try_groups(search *q, schedule s) {
    enum { WIDEST = 128 };
    const atri_contraction *c = &s.c;
    bool is_whole = s.block_in == c->in && s.block_out == c->out && c->out % c->lanes == 0;
    bool may_join = is_whole && !s.uses_amx && !atri_winograd_merges(&s);
    int64_t most = may_join ? max64(WIDEST / max64(c->in, c->out), 1) : 1;
    for (; s.task_groups <= most; s.task_groups++)
        if (c->groups % s.task_groups == 0) try_block(q, s);
}

/* The error of a result is its tile's noise, times that of a running sum, which grows with the root of its terms. These
 * keep it to about 2e-5 of the largest result in f32. */
enum { MOST_NOISE = 50, USUAL_SUM = 64 };

static void try_blocks(search *q, schedule s, double noise) {
    block_sizes ins = find_block_sizes(s.c.in, s.c.lanes, s.uses_amx),
                outs = find_block_sizes(s.c.out, s.c.lanes, s.uses_amx);
    if (q->lender) s.shared_x = q->lender->shared_x;
    ATRI_EACH (in, ins) {
        if (!atri_winograd_lies_within(*in, s.shared_x, s.c.in)) continue;
        if (!s.c.for_filter && !s.uses_amx && noise * sqrt((double)*in / USUAL_SUM) > MOST_NOISE) continue;
        ATRI_EACH (out, outs) {
            s.block_in = *in;
            s.block_out = *out;
            if (atri_winograd_fits_phases(&s)) try_groups(q, s);
        }
    }
}

/* One for each order, but that orders up to 4 compete for one place, and so do 5 and 6. */
enum { CANDIDATES = ATRI_MAX_ORDER - 4 };

typedef struct axis_choices {
    int count;
    atri_filtering at[CANDIDATES];
} axis_choices;

static int64_t products(const atri_filtering *f) { return f->tiles * f->x.rows; }

/* For each size of tile, the one with the fewest products, if those are fewer than a smaller one's. */
static void find_choices(const atri_axis *axis, axis_choices *choices) {
    int64_t fewest = INT64_MAX, last_size = -1;
    for (int outputs = 1; outputs <= ATRI_MAX_POINTS; outputs++) {
        atri_filtering f;
        if (!atri_filtering_for(axis, outputs, &f) || (!f.order && outputs > axis->lhs_dilation)) continue;
        if (products(&f) >= fewest) continue;
        int64_t size = f.order <= 4 ? 0 : max64(f.order - 5, 1); /* which only grows with the outputs */
        choices->count += size > last_size;
        choices->at[choices->count - 1] = f;
        fewest = products(&f);
        last_size = size;
    }
}

/* Is there room for a filter on two axes, once it is transformed on one of them? */
static bool fits_registers(const atri_problem *p, const atri_filtering *const *axes) {
    enum { SPARE = 4 };
    const atri_matrix *points = &axes[p->c.for_filter]->w, *taps = &axes[!p->c.for_filter]->w;
    return points->rows * taps->columns + SPARE <= p->target->registers;
}

static void try_filterings(search *q, const atri_contraction *c, const atri_filtering *const *axes) {
    schedule s = {.c = *c, .given = q->p->c, .tiles = c->batch, .line_tiles = 1, .task_groups = 1, .growth = 1};
    double noise = 1;
    int order = 0;
    for (int i = 0; i < c->rank; i++) {
        s.outputs[i] = axes[i]->y.columns;
        if (q->lender && s.outputs[i] != q->lender->outputs[i]) return;
        s.points[i] = axes[i]->x.rows;
        s.tiles *= axes[i]->tiles;
        s.line_tiles *= i ? axes[i]->tiles : 1;
        s.growth *= atri_error_growth(axes[i]);
        noise *= atri_noise(axes[i]);
        order |= axes[i]->order;
    }
    if (!order || noise > MOST_NOISE) return;
    if (c->planar_x || c->planar_y) s.bands = atri_plan_bands(&s, axes);
    s.holds_filter = c->rank == 2 && fits_registers(q->p, axes);
    atri_winograd_efforts(q->p, &s, axes);
    bool splits = !q->lender && q->p->target->amx && c->given_type == ATR_F32 && c->sum_type == ATR_F32 &&
                  c->lanes == ATRI_AMX_TILE && min64(c->in, c->out) >= ATRI_AMX_BLOCK;
    bool only_amx = splits && q->p->target->amx == ATRI_AMX_MODEL; /* which is there to test those kernels */
    for (s.uses_amx = only_amx; s.uses_amx <= splits; s.uses_amx++)
        if (atri_winograd_least_cycles(q->p, &s) < q->least) try_blocks(q, s, noise);
}

static void try_contraction(search *q, const atri_contraction *c) {
    axis_choices choices[ATRI_MAX_TRANSFORM_RANK] = {0};
    int combinations = 1;
    for (int i = 0; i < c->rank && combinations; i++) {
        find_choices(&c->axes[i], &choices[i]);
        combinations *= choices[i].count;
    }
    for (int n = combinations - 1; n >= 0; n--) {
        const atri_filtering *axes[ATRI_MAX_TRANSFORM_RANK];
        for (int i = 0, rest = n; i < c->rank; rest /= choices[i++].count)
            axes[i] = &choices[i].at[rest % choices[i].count];
        try_filterings(q, c, axes);
    }
}

/* A shared filter is small beside y, whose guard then gains more from the usual layout than transposing costs. */
static bool may_keep_filter(const schedule *s) {
    return !s->shares_filter && !atri_winograd_merges(s) && !atri_winograd_guards_later(s);
}

/* For storing a vector of w, and for guarding it on the spot. The taps of a large window may crowd one set of L1. */
static double cycles_of_crowded_taps(const atri_problem *p, const schedule *s) {
    const atri_contraction *c = &p->c;
    if (!c->for_filter || atri_winograd_guards_later(s)) return 0;
    int64_t room = atri_lines_in_l1(p->target, c->in * c->groups * c->out * atri_type_bytes(c->sum_type));
    return 2 * p->target->rates->crowded_load * atri_share_evicted((double)atri_taps(c), 2 * room);
}

/* For transposing a vector of w. For y, half of that is reading it, which the estimate counts against the transform. */
static double cycles_of_staging(const atri_problem *p) {
    return p->target->rates->transpose / (p->c.for_filter ? 1 : 2);
}

static bool has_same_tiles(const atri_contraction *a, const atri_contraction *b) {
    return a->rank == b->rank && a->batch == b->batch && a->in == b->in && a->groups == b->groups &&
           a->planar_x == b->planar_x && a->sum_type == b->sum_type && !memcmp(a->axes, b->axes, sizeof a->axes);
}

double atri_plan_winograd(const atri_problem *p, void *result) {
    const atri_contraction *c = &p->c;
    if (!c->rank || c->rank > ATRI_MAX_TRANSFORM_RANK || !atri_is(c->sum_type, ATRI_FLOAT)) return INFINITY;
    search q = {.p = p, .least = INFINITY};
    if (p->borrowed) q.lender = p->borrowed->schedule;
    if (q.lender && (atri_winograd_merges(q.lender) || !has_same_tiles(&q.lender->c, c))) return INFINITY;
    atri_contraction merged;
    try_contraction(&q, c);
    if (!q.lender && atri_merge_phases(c, &merged)) try_contraction(&q, &merged);
    if (isinf(q.least)) return INFINITY;
    if (may_keep_filter(&q.best)) q.best.c.stored = q.best.given.stored = p->stored;
    *(schedule *)result = q.best;
    double vector = atri_winograd_stages(&q.best) ? cycles_of_staging(p) : cycles_of_crowded_taps(p, &q.best);
    return q.least + (double)atri_filter_size(c) / c->lanes * vector;
}
