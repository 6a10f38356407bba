/* What a sliding tile prefetches. Each block of lanes reads the tile's pixels with a stride, which the hardware
 * prefetcher misses. */
#include "codegen/contraction/sliding/writer.h"

/* What a tile has of x or of y. */
typedef struct pixels {
    atri_ptr start;
    int64_t count, stride, item;
    int64_t advance, row_advance; /* pixels from one tile to the next, along a row and to the output row below */
    int64_t later_row;            /* how many pixels away that is */
} pixels;

/* In a band, each line comes into L1 just once, shortly before its use. It is that of a block further along the pixels,
 * in the next tile or in the next band. The blocks that share a line each take some of the pixels. */
static lines later_in_band(const writer *w, const tile *t, pixels p, atri_reg block) {
    enum { LINES_AHEAD = 2 };
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t sharers = ATRI_LINE_BYTES / (s->block_items * atri_type_bytes(s->c.given_type));
    atri_reg is_last = atri_compare(e, t->number, ATR_EQ, atri_index(e, atri_sliding_tiles(s) - 1));
    atri_reg below = atri_step_by(e, atri_times(e, w->to_next_band, p.row_advance), t->number, -p.advance);
    atri_ptr next_tile = atri_at(e, p.start, atri_select(e, is_last, below, atri_index(e, p.advance)), p.stride);
    atri_reg later = atri_plus(e, block, LINES_AHEAD * sharers), back = atri_sub(e, w->first_block, w->end_block);
    next_tile = atri_at(e, next_tile, back, s->block_items * p.item);
    atri_ptr start = atri_choose(e, atri_compare(e, later, ATR_LT, w->end_block), p.start, next_tile);
    start =
        atri_at(e, atri_at(e, start, later, s->block_items * p.item), atri_take_digit(e, &block, sharers), p.stride);
    return (lines){start, ceil_div(p.count, sharers), sharers * p.stride};
}

/* A tile's pixels are contiguous, so each block takes an equal, contiguous share of the next tile. Groups that take
 * turns at a row share out the tile of a later row. */
static lines later_lines(const writer *w, const tile *t, pixels p, atri_reg block) {
    enum { NEAREST = 2048, MOST_LINES = 32 }; /* bytes ahead, and for each entry */
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    int64_t blocks = atri_sliding_blocks(s), turns = atri_sliding_takes_turns(s) ? s->c.groups : 1;
    int64_t size = p.count * p.stride, element = atri_type_bytes(p.start.type), line = ATRI_LINE_BYTES / element;
    if (s->band_rows > 1) return later_in_band(w, t, p, block);
    if (s->task_blocks < blocks) /* just its own blocks of the next tile */
        return (lines){atri_offset(e, atri_at(e, p.start, block, s->block_items * p.item), p.advance * p.stride),
                       p.count, p.stride};
    int64_t share = ceil_div(size, turns * blocks);
    /* The distance is that of a whole tile, so that a narrow one leaves no gap. */
    int64_t ahead = max64(p.advance * p.stride, NEAREST / element);
    atri_ptr start = atri_offset(e, atri_at(e, p.start, block, share), turns > 1 ? p.later_row * p.stride : ahead);
    if (turns > 1) start = atri_at(e, start, t->turn, blocks * share - p.stride / turns);
    return (lines){start, min64(ceil_div(share, line), MOST_LINES * ceil_div(s->trips, s->together)), line};
}

void atri_find_later_lines(const writer *w, tile *t, atri_reg block) {
    const schedule *s = w->s;
    const atri_axis *a = &s->row.axis, *down = &s->c.axes[max64(s->c.rank - 2, 0)];
    pixels y = {t->y, t->axis.outputs, s->row.y, s->y_item, s->width, a->outputs, a->outputs};
    pixels x = {t->x,
                t->axis.outputs * a->stride / a->lhs_dilation,
                s->row.x,
                s->x_item,
                atri_sliding_advance(s),
                a->inputs * down->stride};
    if (s->band_rows > 1) { /* with the inputs that it shares with its neighbours, which have left L1 */
        int64_t first = max64(t->axis.low, 0),
                span = (t->axis.outputs - 1) * a->stride + (a->taps - 1) * a->dilation + 1;
        x.start = atri_offset(w->e, x.start, first * x.stride);
        x.count = max64(min64(span, t->axis.low + t->axis.inputs) - first, 0);
    }
    if (s->prefetches_y) t->later_y = later_lines(w, t, y, block);
    for (int i = 0; i < s->prefetched_entries; i++) {
        x.later_row += a->inputs;
        t->later_x[i] = later_lines(w, t, x, block);
        x.start = atri_offset(w->e, x.start, -ceil_div(down->dilation, down->lhs_dilation) * a->inputs * x.stride);
    }
}

/* Adds the piece of them that falls to the trip at entry `first` + `more`. The last piece may overlap the next block's,
 * which helps a little where the lines come from memory. */
static void list_lines(const writer *w, tile *t, lines all, int64_t first, atri_reg more) {
    const schedule *s = w->s;
    int64_t piece = ceil_div(all.count, s->trips);
    if (first >= min64(all.count, s->trips)) return;
    atri_ptr start = atri_offset(w->e, all.start, first * piece * all.step);
    if (more && s->trips > s->together) start = atri_at(w->e, start, more, piece * all.step);
    for (int64_t i = 0; i < min64(piece * s->together, all.count); i++)
        ATRI_PUSH(w->e->arena, t->prefetches, atri_offset(w->e, start, i * all.step));
}

void atri_list_prefetches(const writer *w, tile *t, int64_t first, atri_reg more) {
    if (w->s->prefetches_y) list_lines(w, t, t->later_y, first, more);
    for (int i = 0; i < w->s->prefetched_entries; i++) {
        lines x = t->later_x[i];
        x.start = atri_at(w->e, x.start, w->newest, 1);
        list_lines(w, t, x, first, more);
    }
}
