/* The matrix products of a block, one for each point, and what they prefetch meanwhile. */
#include "codegen/contraction/winograd/writer.h"

atri_reg atri_winograd_rows_multiplied(atri_emitter *e, const schedule *s, atri_reg rows) {
    if (!atri_winograd_pads_rows(s)) return rows;
    rows = atri_plus(e, rows, s->tile.rows - 1);
    atri_take_digit(e, &rows, s->tile.rows);
    return atri_times(e, rows, s->tile.rows);
}

typedef struct products {
    const writer *w;
    block b;
    atri_reg accumulate, ins, outs;
    atri_reg first_point, end_point;
    atri_ptr y;
    atri_reg group, needs_y;
    atri_ptr next_filter;
} products;

static atri_product product_of(atri_emitter *e, const products *all, atri_reg point) {
    const schedule *s = all->w->s;
    const atri_winograd_layout *at = &all->w->at;
    bool for_filter = s->c.for_filter;
    int64_t width = atri_tile_width(s->tile),
            columns = round_up(s->c.out % s->block_out ? s->c.out % s->block_out : s->block_out, s->c.lanes);
    atri_ptr x = atri_at(e, all->b.x, point, at->x_point), w = atri_at(e, all->b.w, point, at->w_point);
    atri_ptr y = atri_at(e, all->b.y, point, at->y_point);
    atri_product p = {
        .tile = s->tile,
        .rows = for_filter ? all->ins : atri_winograd_rows_multiplied(e, s, all->b.tiles),
        .columns = all->outs,
        .last_rows = (int)(for_filter                   ? (s->c.in % s->block_in ? s->c.in : s->block_in) % s->tile.rows
                           : atri_winograd_pads_rows(s) ? 0
                                                        : s->tiles % s->tile.rows),
        .last_columns = (int)(columns % width),
        .depth = for_filter ? all->b.tiles : all->ins,
        .depth_multiple = for_filter ? 1 : gcd64(s->block_in, s->c.in),
        .accumulate = all->accumulate,
        .a = x,
        .a_row = for_filter ? 1 : at->x_row,
        .a_step = for_filter ? at->x_row : 1,
        .b = for_filter ? y : w,
        .b_panel = for_filter ? width : width * s->block_in,
        .b_step = for_filter ? at->y_row : width,
        .c = for_filter ? w : y,
        .c_row = at->y_row,
    };
    return p;
}

static int64_t amx_points(const writer *w) { return w->s->uses_amx ? w->at.points - 1 : 0; }

/* The pixels of y that the next transform writes, or for w reads, are prefetched during the products. Each point takes
 * one row of some neighbouring tiles. Bands gain nothing from that. */
typedef struct y_share {
    int64_t rows, tiles;
    atri_region region;
} y_share;

static bool lies_in_rows(const schedule *s, int axis) { return axis < s->c.rank - 1 || s->c.axes[axis].dilation > 1; }

static y_share share_of_y(const atri_emitter *e, const writer *w) {
    const schedule *s = w->s;
    bool is_large = atri_y_elements(&s->c) * (double)atr_type_size(s->c.result_type) > (double)e->target->l2_bytes;
    if (!is_large || s->c.out > s->given.out || s->task_slabs || s->c.planar_y || s->shared_y.block)
        return (y_share){0};
    int64_t rows = 1, pixels = 1;
    for (int i = 0; i < s->c.rank; i++) *(lies_in_rows(s, i) ? &rows : &pixels) *= s->outputs[i];
    int64_t tiles = ceil_div(s->block_tiles, max64(w->at.points / rows, 1));
    return (y_share){rows, tiles, {tiles * pixels, s->block_out, s->c.groups * s->c.out}};
}

static atri_ptr start_of_share(atri_emitter *e, const products *all, y_share share, atri_reg point) {
    writer w = *all->w;
    w.e = e;
    w.group = all->group;
    atri_reg row = atri_take_digit(e, &point, share.rows), tile = atri_step_by(e, all->b.tile, point, share.tiles);
    atri_grid grid =
        atri_image_grid(&w, false, all->y, w.s->c.for_filter ? atri_add(e, tile, all->b.tiles) : tile, all->b.out);
    for (int i = w.s->c.rank - 1; i >= 0; i--) {
        atri_reg place = atri_take_digit(e, &row, lies_in_rows(w.s, i) ? w.s->outputs[i] : 1);
        place = atri_step_by(e, grid.axes[i].origin, place, grid.axes[i].spacing);
        grid.base = atri_at(e, grid.base, place, grid.axes[i].stride);
    }
    return grid.base;
}

/* Where a task transforms a large filter itself, the products prefetch the taps of its next block. Those are `count`
 * regions, and each is shared out among so many points. */
typedef struct filter_share {
    int64_t count, stride, points;
    atri_region region;
} filter_share;

static filter_share share_of_filter(const atri_emitter *e, const writer *w) {
    const schedule *s = w->s;
    const atri_contraction *c = &s->c;
    bool is_large = atri_filter_size(c) * atri_type_bytes(c->given_type) > e->target->l2_bytes / 2;
    if (c->for_filter || s->shares_filter || s->task_slabs || c->groups > 1 || !is_large) return (filter_share){0};
    atri_filter_layout at = atri_filter_layout_of(c);
    int64_t tap = max64(at.tap, -at.tap), count = tap == 1 ? 1 : atri_taps(c);
    atri_region region = at.in < at.out ? (atri_region){s->block_out, s->block_in * at.in, at.out}
                                        : (atri_region){s->block_in, s->block_out * at.out, at.in};
    return (filter_share){count, tap, max64(w->at.points / count, 1), region};
}

/* After a block's last in features come the next block's first, which may be the next task's. */
static atri_ptr next_filter(const writer *w, const block *b, atri_reg is_last) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_filter_layout at = atri_filter_layout_of(&s->c);
    atri_reg zero = atri_index(e, 0), in = atri_select(e, is_last, zero, atri_plus(e, b->in, s->block_in));
    atri_reg out = atri_select(e, is_last, atri_plus(e, b->out, s->block_out), b->out);
    out = atri_select(e, atri_within(e, out, s->c.out), out, zero);
    return atri_at(e, atri_at(e, atri_buffer(e, 1, s->c.given_type), in, at.in), out, at.out);
}

static void enqueue_filter(atri_emitter *e, const products *all, filter_share f, atri_reg point, atri_queue *queue) {
    atri_reg share = atri_take_digit(e, &point, f.points);
    share = atri_select(e, atri_within(e, point, f.count), share, atri_index(e, f.points));
    atri_enqueue_share(e, queue, atri_at(e, all->next_filter, point, f.stride), f.region, share, f.points);
}

/* What a product reads of one point of X, or for w of Y. */
static atri_region region_of(const writer *w, bool of_x) {
    const atri_shared_image *image = atri_winograd_shared(w->s, of_x);
    if (!image) return (atri_region){1, of_x ? w->at.x_point : w->at.y_point};
    return (atri_region){min64(w->s->block_tiles, w->s->tiles), of_x ? w->s->block_in : w->s->block_out, image->row};
}

/* Also prefetches the next point's blocks, where they may be beyond L2. */
static void prefetch(atri_emitter *e, const products *all, atri_reg point, atri_product *p, bool on_amx) {
    const writer *w = all->w;
    const schedule *s = w->s;
    bool for_filter = s->c.for_filter;
    bool is_far = s->task_slabs || w->at.points * w->at.w_point * atri_type_bytes(p->c.type) >= e->target->l2_bytes / 2;
    bool x_is_far = is_far || s->shared_x.block, y_is_far = s->shared_y.block;
    atri_region filter = {1, w->at.w_point};
    y_share y = share_of_y(e, w);
    filter_share taps = share_of_filter(e, w);
    int64_t lines = is_far * atri_region_lines(filter, p->c.type) +
                    x_is_far * atri_region_lines(region_of(w, true), p->c.type) +
                    y_is_far * atri_region_lines(region_of(w, false), p->c.type) +
                    (y.rows ? atri_region_lines(y.region, all->y.type) : 0) +
                    (taps.count ? ceil_div(atri_region_lines(taps.region, s->c.given_type), taps.points) : 0);
    if (!lines) return;
    int64_t tiles = max64((for_filter ? s->block_in : s->block_tiles) / s->tile.rows, 1) *
                    ceil_div(s->block_out, atri_tile_width(s->tile));
    atri_pace_prefetches(p, tiles, for_filter ? s->block_tiles : s->block_in, lines);
    if (on_amx) p->queue.burst = ceil_div(lines, atri_amx_product_steps(atri_winograd_sizes(s, s->block_tiles)));
    if (is_far) atri_enqueue(e, &p->queue, atri_offset(e, for_filter ? p->c : p->b, filter.columns), filter, NULL);
    if (x_is_far) atri_enqueue(e, &p->queue, atri_offset(e, p->a, w->at.x_point), region_of(w, true), NULL);
    if (y_is_far) atri_enqueue(e, &p->queue, atri_offset(e, p->b, w->at.y_point), region_of(w, false), NULL);
    if (y.rows) atri_enqueue(e, &p->queue, start_of_share(e, all, y, point), y.region, all->needs_y);
    if (taps.count) enqueue_filter(e, all, taps, point, &p->queue);
}

static void multiply_in_vectors(atri_emitter *e, const void *context) {
    const products *all = context;
    ATRI_FOR (e, point, atri_plus(e, all->first_point, amx_points(all->w)), all->end_point, 1) {
        atri_product p = product_of(e, all, point);
        prefetch(e, all, point, &p, false);
        atri_emit_product(e, &p);
    }
}

void atri_winograd_multiply(const writer *w, const block *b, atri_reg accumulate) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    products all = {w,
                    *b,
                    accumulate,
                    ins_of(w, b),
                    atri_block_size(e, b->out, round_up(s->block_out, s->c.lanes), round_up(s->c.out, s->c.lanes)),
                    w->first_point,
                    w->end_point,
                    image_buffer(e, s, false),
                    w->group};
    all.needs_y = s->c.for_filter ? atri_bits(e, ATR_PRED, 0, 1)
                                  : atri_compare(e, b->in, ATR_GE, atri_index(e, s->c.in - s->block_in));
    all.next_filter = next_filter(w, b, all.needs_y);
    ATRI_RANGE (e, point, amx_points(w)) {
        atri_product p = product_of(e, &all, point);
        prefetch(e, &all, point, &p, true);
        atri_emit_amx_product(e, &p, atri_winograd_sizes(w->s, w->s->block_tiles),
                              atri_scratch(e, w->at.packed, ATR_U8));
    }
    /* Inline, LLVM would keep the transforms' constants in registers throughout, and spill the sums. */
    atri_reg *uses[] = {&all.b.tiles, &all.b.x.address, &all.b.w.address, &all.b.y.address, &all.accumulate,
                        &all.ins,     &all.outs,        &all.first_point, &all.end_point,   &all.b.tile,
                        &all.b.out,   &all.y.address,   &all.group,       &all.needs_y,     &all.next_filter.address};
    atri_emit_apart(e, NULL, ATRI_LENGTH(uses), uses, multiply_in_vectors, &all);
}
