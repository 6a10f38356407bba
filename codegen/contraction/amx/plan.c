/* Choosing the AMX strategy's raster and blocks, by estimating each candidate's cycles. */
#include "codegen/contraction/amx/amx.h"

#include "codegen/long_sums.h"
#include "support/integer.h"

#include <math.h>

typedef atri_amx_schedule schedule;

enum { TILE = ATRI_AMX_TILE, BLOCK = ATRI_AMX_BLOCK, LINE = ATRI_AMX_LINE };
enum { SUM_BYTES = sizeof(float), ENTRY_BYTES = sizeof(int64_t) };

int64_t atri_amx_parts(const schedule *s) { return ceil_div(s->raster.positions, s->task_positions); }

int64_t atri_amx_blocks(const schedule *s) {
    return ceil_div(s->c.groups, s->task_groups) * ceil_div(s->c.in, s->task_in) * ceil_div(s->c.out, s->task_out);
}

int64_t atri_amx_row_tiles(const schedule *s) { return ceil_div(s->task_in, TILE) * atri_taps(&s->c); }

atri_amx_layout atri_amx_layout_of(const schedule *s) {
    const atri_contraction *c = &s->c;
    int64_t pieces = atri_pieces(c->given_type), panels = ceil_div(s->task_out, BLOCK);
    atri_amx_layout at = {.x_positions = s->chunk + round_up(s->raster.halo, c->for_filter ? BLOCK : 1)};
    at.x_entries = round_up(at.x_positions, BLOCK) + s->chunk;
    at.y_entries = 2 * s->chunk;
    at.a_stride = atri_padded_row(at.x_positions * (c->for_filter ? 2 : LINE), ATR_U8);
    at.a_plane = at.a_stride * (c->for_filter ? round_up(s->task_in, TILE) : ceil_div(c->in, BLOCK));
    at.a_piece = at.a_plane * s->raster.planes;
    at.b_panel = atri_panel_bytes(c->for_filter ? s->chunk : atri_taps(c) * round_up(c->in, BLOCK));
    at.b_piece = at.b_panel * panels * (c->for_filter ? 1 : s->task_groups);
    int64_t pixel = round_up(c->groups * max64(c->in, c->out) * SUM_BYTES, LINE);
    at.spare = at.zeros + pixel;
    at.x_table = at.spare + pixel;
    at.y_table = at.x_table + s->raster.planes * at.x_entries * ENTRY_BYTES;
    at.a = at.y_table + s->raster.phases * at.y_entries * ENTRY_BYTES;
    at.b = at.a + pieces * at.a_piece;
    at.b_bytes = pieces * at.b_piece;
    at.totals = at.b + (s->shares_filter ? 0 : at.b_bytes);
    int64_t totals = s->task_groups * round_up(atri_amx_row_tiles(s), 2) * TILE * panels * BLOCK * SUM_BYTES;
    at.size = at.totals + (c->for_filter && s->task_positions > s->chunk ? totals : 0);
    return at;
}

typedef struct search {
    const atri_problem *p;
    schedule best;
    double least;
} search;

/* How many of A and B come from beyond L1, if A has this many bytes in use at a time and B that many. */
static int far_operands(const atri_problem *p, double a_bytes, double b_bytes) {
    double room = (double)p->target->l1_bytes * 3 / 4;
    return (a_bytes + b_bytes > room) + (a_bytes > room);
}

/* For one chunk of one group, in one task. */
static double chunk_cycles(const atri_problem *p, const schedule *s, const atri_amx_layout *at) {
    const atri_contraction *c = &s->c;
    atr_type type = c->given_type;
    double pieces = atri_pieces(type), taps = (double)atri_taps(c), chunk = (double)s->chunk;
    double in = (double)round_up(s->task_in, c->for_filter ? TILE : BLOCK);
    double x = (double)(s->raster.planes * at->x_positions) * in *
               atri_packing_cycles(type, c->for_filter ? ATRI_A_BY_ROWS : ATRI_A_BY_STEPS);
    if (c->for_filter) {
        int far = far_operands(p, pieces * chunk * (taps > 1 ? LINE / 2 : LINE), pieces * (double)at->b_piece);
        return x + chunk * (double)round_up(s->task_out, BLOCK) * atri_packing_cycles(type, ATRI_B_BY_PANELS) +
               (double)ceil_div(atri_amx_row_tiles(s), 2) * atri_amx_cycles(type, s->task_out, chunk / BLOCK, far);
    }
    double phases = (double)s->raster.phases, steps = taps / phases * in / BLOCK;
    double sharing = s->raster.halo && !(s->raster.unfolded >> (c->rank - 1) & 1) ? 2 : 1; /* neighbouring taps' rows */
    double step_bytes = pieces * ATRI_AMX_STEP_BYTES;
    int far = far_operands(p, steps * step_bytes / sharing, pieces * (double)at->b_piece);
    return x + chunk / BLOCK * phases * atri_amx_cycles(type, s->task_out, steps, far);
}

double atri_amx_schedule_cycles(const atri_problem *p, const void *data) {
    const schedule *s = data;
    const double table_entry = 2.5, chunk_overhead = 100, barrier = 1e4;
    const atri_contraction *c = &s->c;
    atri_amx_layout at = atri_amx_layout_of(s);
    double parts = (double)atri_amx_parts(s), blocks = (double)atri_amx_blocks(s);
    double chunks = (double)round_up(s->raster.positions, BLOCK) / (double)s->chunk;
    double tables = (double)((s->raster.planes + c->rank) * at.x_entries + (s->raster.phases + c->rank) * at.y_entries);
    double cycles = blocks * chunks *
                    ((double)s->task_groups * (chunk_cycles(p, s, &at) + chunk_overhead) + table_entry * tables / 2);
    /* What does not fit L2 comes from the next cache each time. */
    const double usable_share = 0.6, spill_penalty = 3;
    double live = (double)(at.size + s->shares_filter * at.b_bytes), l2 = (double)p->target->l2_bytes;
    cycles *= 1 + spill_penalty * fmax(live / l2 - usable_share, 0);

    /* Each block reads its features of x and y. Those are prefetched, and the filter is not. */
    double x = fmin((double)(s->raster.planes * s->raster.positions * c->in), atri_x_elements(c) / (double)c->groups);
    double y = (double)atri_pixels(c) * (double)c->out, filter = (double)atri_filter_size(c);
    double pixels = x * (double)ceil_div(c->out, s->task_out) + y * (double)ceil_div(c->in, s->task_in);
    cycles = hypot(cycles, atri_traffic(p, pixels * (double)c->groups, c->given_type));
    double after = 0;
    if (c->for_filter) {
        cycles += atri_traffic(p, parts * filter, parts > 1 ? ATR_F32 : c->result_type) / 2;
        after = parts > 1 ? atri_traffic(p, parts * filter, ATR_F32) / 2 : 0;
    } else {
        double packing = filter * atri_packing_cycles(c->given_type, ATRI_B_BY_PANELS),
               reading = atri_traffic(p, filter, c->given_type);
        double size = s->shares_filter ? blocks * (double)at.b_bytes : filter * (double)atr_type_size(c->given_type);
        double fetches = size + live - (double)(s->shares_filter * at.b_bytes) < l2 * 3 / 4 ? fmin(parts, 2) : parts;
        cycles += fetches * atri_traffic(p, size, ATR_U8) +
                  (s->shares_filter ? packing + reading + barrier : parts * packing);
        after = blocks > 1 || s->raster.phases > 1 ? atri_cost_of_unfused_epilogue(p, atri_y_elements(&p->c)) : 0;
    }
    return atri_in_tasks(p, cycles, parts * blocks) + after;
}

/* A chunk is several halos long, since each packs its halo again. For w it is also the length of a block's sums. */
static int64_t longest_chunk(const atri_problem *p, const schedule *s) {
    int64_t pieces = atri_pieces(s->c.given_type), least = s->c.for_filter ? (pieces > 1 ? 8 : 16) * BLOCK : BLOCK;
    int64_t features = s->raster.planes * round_up(s->task_in, BLOCK) + (s->c.for_filter ? s->task_out : 0);
    int64_t fitting = p->target->l2_bytes / 3 / (features * pieces * 2) - s->raster.halo;
    return max64(min64(max64(8 * s->raster.halo, least), fitting), BLOCK) / BLOCK * BLOCK;
}

static void try_parts(search *q, schedule s) {
    int64_t steps = ceil_div(s.raster.positions, BLOCK), longest = longest_chunk(q->p, &s);
    int64_t fewest = s.c.for_filter ? ceil_div(s.raster.positions, ATRI_LONGEST_BLOCK_SUM * longest) : 1;
    for (int64_t parts = fewest; parts <= steps && parts <= 64 * fewest; parts *= 2) {
        s.task_positions = ceil_div(steps, parts) * BLOCK;
        s.chunk = balanced(s.task_positions, longest, BLOCK);
        for (s.shares_filter = 0; s.shares_filter <= (!s.c.for_filter && parts > 1); s.shares_filter++) {
            double cycles = atri_amx_schedule_cycles(q->p, &s);
            if (cycles < q->least) q->best = s;
            q->least = fmin(q->least, cycles);
        }
    }
}

/* The next smaller even share of `features`, in whole blocks, or 0. */
static int64_t smaller(int64_t features, int64_t size) {
    return size > BLOCK ? round_up(ceil_div(features, 2 * ceil_div(features, size)), BLOCK) : 0;
}

static void try_blocks(search *q, schedule s) {
    const atri_contraction *c = &s.c;
    double at_best = (double)(s.raster.positions * atri_taps(c) * c->groups) * atri_piece_products(c->given_type) *
                     (double)(ceil_div(c->in, TILE) * ceil_div(c->out, TILE)) / 2;
    int64_t largest = max64(c->batch * atri_inputs(c) * c->pixel, atri_pixels(c) * c->groups * c->out);
    if (max64(s.raster.positions + s.raster.halo, largest) > INT32_MAX / 2 || at_best > q->least) return;
    s.task_in = c->in;
    s.task_out = c->out;
    for (s.task_groups = c->groups; s.task_groups > 1; s.task_groups = ceil_div(s.task_groups, 2)) try_parts(q, s);
    for (; s.task_in; s.task_in = c->for_filter ? smaller(c->in, s.task_in) : 0)
        for (s.task_out = c->out; s.task_out; s.task_out = smaller(c->out, s.task_out)) try_parts(q, s);
}

static bool applies(const atri_problem *p) {
    enum { MOST_TAPS = 1024, MOST_RANK = 3, FEWEST_PRODUCTS = 16 /* in a group; fewer leave a tile all but empty */ };
    const atri_contraction *c = &p->c;
    for (int i = 0; i < c->rank; i++) {
        const atri_axis *a = &c->axes[i];
        if (a->lhs_dilation > 1 && (a->stride > 1 || a->dilation > 1)) return false;
        if (max64(a->stride, a->lhs_dilation) > MOST_TAPS || a->dilation > INT16_MAX) return false;
    }
    return p->target->amx && c->sum_type == ATR_F32 && c->rank <= MOST_RANK && atri_taps(c) <= MOST_TAPS &&
           c->in * c->out >= FEWEST_PRODUCTS;
}

double atri_plan_amx(const atri_problem *p, void *result) {
    if (!applies(p)) return INFINITY;
    double least = INFINITY;
    const atri_axis *last = &p->c.axes[max64(p->c.rank - 1, 0)];
    bool can_merge = p->c.rank && p->c.groups == 1 && last->taps > 1 && last->dilation == 1 && p->c.in % BLOCK &&
                     atri_can_pad_last_axis(&p->c);
    for (int merges = 0; merges <= can_merge; merges++) {
        schedule s = {.c = p->c, .merges_taps = merges};
        const atri_contraction *c = &s.c;
        if (merges) atri_merge_taps(&s.c, NULL);
        int64_t chain = atri_amx_filter_steps(c) * atri_piece_products(c->given_type);
        if (!c->for_filter && chain > ATRI_LONGEST_SUM_FOR_Y) continue;
        search q = {p, .least = INFINITY};
        int64_t windows = 0; /* a bit for each axis that has several taps, and so may be unfolded */
        for (int i = 0; i < c->rank; i++) windows |= (int64_t)(c->axes[i].taps > 1) << i;
        for (int64_t unfolded = 0; unfolded <= windows; unfolded++) {
            if (unfolded & ~windows) continue;
            s.raster = atri_raster_of(c, unfolded);
            try_blocks(&q, s);
        }
        if (atri_inputs(c) != atri_inputs(&p->c)) q.least += atri_traffic(p, 2 * atri_x_elements(c), c->given_type);
        if (q.least < least) *(schedule *)result = q.best;
        least = fmin(least, q.least);
    }
    return least;
}

/* ---- Dividing for the cores. For w the positions keep their parts and chunks, and a shared filter its blocks. ---- */

bool atri_complete_amx(const atri_problem *p, void *candidate) {
    schedule *s = candidate;
    s->task_in = min64(s->task_in, s->c.in);
    s->task_out = min64(s->task_out, s->c.out);
    if (!s->c.for_filter) s->chunk = balanced(s->task_positions, longest_chunk(p, s), BLOCK);
    return s->task_groups == 1 || (s->task_in == s->c.in && s->task_out == s->c.out);
}

void atri_search_amx_cuts(const atri_problem *p, atri_cut_search *q) {
    schedule *s = q->candidate;
    const atri_contraction *c = &s->c;
    atri_cut cuts[] = {{c->groups, 1, &s->task_groups},
                       {c->out, BLOCK, &s->task_out},
                       {s->raster.positions, BLOCK, &s->task_positions}};
    if (p->c.for_filter) cuts[2] = (atri_cut){c->in, BLOCK, &s->task_in};
    if (s->shares_filter)
        atri_try_cuts(q, atri_amx_blocks(s), 1, &cuts[2]);
    else
        atri_try_cuts(q, c->for_filter ? atri_amx_parts(s) : 1, ATRI_LENGTH(cuts), cuts);
}
