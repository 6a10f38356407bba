/* What a block's products prefetch.
 *
 * A transform does too little arithmetic to hide a trip to memory. So the products before it fetch its pixels or taps
 * into L2, and each point takes a share of them. */
#include "codegen/contraction/winograd/writer.h"

/* ---- The images ---- */

/* The runs of a block, if they are worth prefetching. Bands gain nothing from that. */
static atri_region runs_of(const writer *w, bool of_x) {
    const schedule *s = w->s;
    const atri_contraction *c = &s->given;
    double bytes = (of_x ? atri_x_elements(c) : atri_y_elements(c)) * (double)atri_type_bytes(c->given_type);
    int64_t channels = of_x ? s->block_in : s->block_out;
    bool has_phases = channels > (of_x ? c->in : c->out);
    if (bytes <= (double)w->e->target->l2_bytes || has_phases || s->task_slabs) return (atri_region){0};
    if (atri_is_planar(c, of_x) || atri_winograd_shared(s, of_x)) return (atri_region){0};
    int last = c->rank - 1;
    int64_t stride = w->axes[last].spacing * (of_x ? atri_x_strides(c) : atri_y_strides(c)).at[last];
    stride *= atri_winograd_merged_places(s, last, of_x);
    return (atri_region){atri_winograd_advance(s, last, of_x), s->task_groups * channels, stride,
                         atri_winograd_runs(s, of_x)};
}

/* It leaves out the first places on each axis, which the tile before has fetched. */
static void list_tile(const writer *w, bool of_x, atri_ptr list, atri_grid tile, int axis, atri_reg number) {
    atri_emitter *e = w->e;
    int64_t count = atri_winograd_advance(w->s, axis, of_x), step = tile.axes[axis].spacing * tile.axes[axis].stride;
    atri_ptr first = atri_at(e, tile.base, tile.axes[axis].origin, tile.axes[axis].stride);
    if (of_x) first = atri_offset(e, first, (w->axes[axis].x.columns - count) * step);
    if (axis == w->s->c.rank - 1) {
        atri_store(e, atri_at(e, list, number, 1), first.address);
        return;
    }
    ATRI_RANGE (e, i, count) {
        tile.base = atri_at(e, first, i, step);
        list_tile(w, of_x, list, tile, axis + 1, atri_step_by(e, i, number, count));
    }
}

static atri_ptr list_runs(writer w, bool of_x, position at, atri_reg wanted) {
    atri_emitter *e = w.e;
    atri_ptr image = image_buffer(e, w.s, of_x), list = atri_scratch(e, of_x ? w.at.x_runs : w.at.y_runs, ATR_S64);
    w.group = at.group;
    ATRI_IF (e, runs_of(&w, of_x).copies ? wanted : atri_bits(e, ATR_PRED, 0, 0)) {
        ATRI_RANGE (e, i, w.s->block_tiles) {
            atri_grid tile = atri_image_grid(&w, of_x, image, atri_add(e, at.tile, i), of_x ? at.in : at.out);
            list_tile(&w, of_x, list, tile, 0, i);
        }
    }
    return (atri_ptr){list.address, image.type};
}

static int64_t shares_of_runs(const writer *w) { return w->s->task_groups * w->at.points; }

static void enqueue_runs(const writer *w, const block *b, bool of_x, atri_reg point, atri_queue *queue) {
    atri_emitter *e = w->e;
    atri_region runs = runs_of(w, of_x);
    if (!runs.copies) return;
    atri_reg share = atri_select(e, b->ahead.wanted[of_x], atri_step_by(e, point, b->turn, w->at.points),
                                 atri_index(e, shares_of_runs(w)));
    atri_enqueue_share(e, queue, b->ahead.runs[of_x], runs, share, shares_of_runs(w));
}

/* ---- The filter ---- */

/* Where a task transforms a large filter itself, the products prefetch the taps of its next block, or for w those that
 * it will write. They are `count` regions, and each is shared out among so many points. */
typedef struct filter_share {
    int64_t count, stride, points;
    atri_region region;
} filter_share;

static filter_share share_of_filter(const writer *w) {
    const schedule *s = w->s;
    const atri_contraction *c = &s->c;
    bool is_large = atri_filter_size(c) * atri_type_bytes(c->given_type) > w->e->target->l2_bytes / 2;
    bool is_apart = c->for_filter ? atri_winograd_guards_later(s) : s->shares_filter;
    if (is_apart || s->task_slabs || c->groups > 1 || !is_large) return (filter_share){0};
    atri_filter_layout at = atri_filter_layout_of(c);
    int64_t tap = max64(at.tap, -at.tap), count = tap == 1 ? 1 : atri_taps(c);
    atri_region region = at.in < at.out ? (atri_region){s->block_out, s->block_in * at.in, at.out}
                                        : (atri_region){s->block_in, s->block_out * at.out, at.in};
    return (filter_share){count, tap, max64(w->at.points / count, 1), region};
}

/* For y, after a block's last in features come the next block's first, which may be the next task's. */
static atri_ptr next_filter(const writer *w, const block *b, atri_reg is_last) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_filter_layout at = atri_filter_layout_of(&s->c);
    if (s->c.for_filter)
        return atri_at(e, atri_at(e, atri_buffer(e, result_buffer(s), s->c.sum_type), b->in, at.in), b->out, at.out);
    atri_reg zero = atri_index(e, 0), in = atri_select(e, is_last, zero, atri_plus(e, b->in, s->block_in));
    atri_reg out = atri_select(e, is_last, atri_plus(e, b->out, s->block_out), b->out);
    out = atri_select(e, atri_within(e, out, s->c.out), out, zero);
    return atri_at(e, atri_at(e, atri_buffer(e, 1, s->c.given_type), in, at.in), out, at.out);
}

static void enqueue_filter(const writer *w, const block *b, atri_reg point, atri_queue *queue) {
    atri_emitter *e = w->e;
    filter_share f = share_of_filter(w);
    if (!f.count) return;
    atri_reg share = atri_take_digit(e, &point, f.points);
    atri_reg wanted = atri_and(e, b->ahead.wants_filter, atri_within(e, point, f.count));
    share = atri_select(e, wanted, share, atri_index(e, f.points));
    atri_enqueue_share(e, queue, atri_at(e, b->ahead.filter, point, f.stride), f.region, share, f.points);
}

/* ---- All of them ---- */

/* For w, both images are the next block's. For y, that is the block's own, which is written after its last in features.
 * x is transformed with a task's first out features only. */
lookahead atri_look_ahead(const writer *w, const block *b, position next) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_reg always = atri_bits(e, ATR_PRED, 0, 1);
    atri_reg is_last = atri_compare(e, b->in, ATR_GE, atri_index(e, s->c.in - s->block_in));
    lookahead ahead = {.wanted = {always, always}, .filter = next_filter(w, b, is_last), .wants_filter = always};
    position x = next, y = next;
    if (s->c.for_filter) { /* it is written after the task's last tiles */
        atri_reg end = atri_block_end(e, atri_times(e, b->part, s->task_tiles), s->task_tiles, s->tiles);
        ahead.wants_filter = atri_compare(e, atri_add(e, b->tile, b->tiles), ATR_GE, end);
    } else {
        y = (position){b->tile, atri_plus(e, b->in, s->block_in), b->out, w->group};
        x = either(e, is_last, next, y);
        ahead.wanted[0] = is_last;
        if (s->task_out > s->block_out) ahead.wanted[1] = atri_compare(e, b->out, ATR_EQ, atri_index(e, 0));
    }
    for (int of_x = 0; of_x < 2; of_x++) ahead.runs[of_x] = list_runs(*w, of_x, of_x ? x : y, ahead.wanted[of_x]);
    return ahead;
}

/* What a product reads of one point of X, or for w of Y. */
static atri_region region_of(const writer *w, bool of_x) {
    const atri_shared_image *image = atri_winograd_shared(w->s, of_x);
    if (!image) return (atri_region){1, of_x ? w->at.x_point : w->at.y_point};
    return (atri_region){min64(w->s->block_tiles, w->s->tiles), of_x ? w->s->block_in : w->s->block_out, image->row};
}

/* First come the next point's blocks, where they may be beyond L2. */
void atri_enqueue_for_point(const writer *w, const block *b, atri_reg point, atri_product *p, bool on_amx) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    bool for_filter = s->c.for_filter;
    bool is_far = s->task_slabs || w->at.points * w->at.w_point * atri_type_bytes(p->c.type) >= e->target->l2_bytes / 2;
    bool x_is_far = is_far || s->shared_x.block, y_is_far = s->shared_y.block;
    atri_region filter = {1, w->at.w_point};
    filter_share taps = share_of_filter(w);
    int64_t lines = is_far * atri_region_lines(filter, p->c.type) +
                    x_is_far * atri_region_lines(region_of(w, true), p->c.type) +
                    y_is_far * atri_region_lines(region_of(w, false), p->c.type) +
                    (taps.count ? ceil_div(atri_region_lines(taps.region, b->ahead.filter.type), taps.points) : 0);
    for (int of_x = 0; of_x < 2; of_x++)
        lines += ceil_div(atri_region_lines(runs_of(w, of_x), b->ahead.runs[of_x].type), shares_of_runs(w));
    if (!lines) return;
    int64_t tiles = max64((for_filter ? s->block_in : min64(s->block_tiles, s->tiles)) / s->tile.rows, 1) *
                    ceil_div(s->block_out, atri_tile_width(s->tile));
    atri_pace_prefetches(p, tiles, for_filter ? s->block_tiles : s->block_in, lines);
    if (on_amx) p->queue.burst = ceil_div(lines, atri_amx_product_steps(atri_winograd_sizes(s, s->block_tiles)));
    if (is_far) atri_enqueue(e, &p->queue, atri_offset(e, for_filter ? p->c : p->b, filter.columns), filter, NULL);
    if (x_is_far) atri_enqueue(e, &p->queue, atri_offset(e, p->a, w->at.x_point), region_of(w, true), NULL);
    if (y_is_far) atri_enqueue(e, &p->queue, atri_offset(e, p->b, w->at.y_point), region_of(w, false), NULL);
    for (int of_x = 0; of_x < 2; of_x++) enqueue_runs(w, b, of_x, point, &p->queue);
    enqueue_filter(w, b, point, &p->queue);
}
