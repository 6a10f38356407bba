/* The filter gradient of a small depthwise window on a narrow map. Its tile is a *stack* of whole rows of y, and slides
 * across them a column at a time. All taps' sums stay in registers, and each line of x and y is loaded once:
 *
 *     for stack, for block of lanes
 *         for column of x, for row of x under the stack, for tap: w[tap] += x[input] * y[input - tap]
 *
 * Stacks that meet the padding at the top or bottom are separate code. A task has those that start in its rows. */
#include "codegen/contraction/sliding/writer.h"

/* A stack's part of x or of y, in one block of lanes, and the same part in a later block. */
typedef struct view {
    atri_ptr now, later;
} view;

typedef struct stack {
    atri_meetings down, across;
    int64_t shared_rows; /* of x, with the stack above */
    int items;
    view x, y;
    atri_ptr w;
} stack;

static atri_reg load_pixel(const writer *w, const stack *t, view v, int64_t offset, bool prefetches) {
    for (int64_t i = 0; prefetches && i < w->s->c.lanes; i += ATRI_LINE_BYTES / atri_type_bytes(v.later.type))
        (w->s->stack_fits_l1 ? atri_prefetch : atri_prefetch_to_l2)(w->e, atri_offset(w->e, v.later, offset + i));
    return atri_load_as(w->e, atri_offset(w->e, v.now, offset), w->s->c.sum_type, w->s->c.lanes, t->items);
}

/* The meeting after those that have the input of `first`. */
static const atri_meeting *end_of_input(atri_meetings list, const atri_meeting *first) {
    const atri_meeting *end = first;
    while (end < list.at + list.count && end->input == first->input) end++;
    return end;
}

static void emit_stack(const writer *w, const stack *t) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    const atri_sliding_axis *down = &s->axes[s->axis_count - 1];
    atri_reg ys[ATRI_SLIDING_STACK][ATRI_SLIDING_STACK_WIDTH] = {0},
             sums[ATRI_SLIDING_FEW_TAPS * ATRI_SLIDING_FEW_TAPS];
    int64_t taps = atri_taps(&s->c);
    for (int64_t i = 0; i < taps; i++) sums[i] = atri_load(e, atri_offset(e, t->w, i * s->row.w), s->c.lanes);
    ATRI_EACH (column, t->across) {
        ATRI_EACH (row, t->down) {
            if (!atri_starts_input(t->across, column) || !atri_starts_input(t->down, row)) continue;
            atri_reg x =
                load_pixel(w, t, t->x, row->input * down->x + column->input * s->row.x, row->input >= t->shared_rows);
            for (const atri_meeting *r = row; r < end_of_input(t->down, row); r++) {
                for (const atri_meeting *c = column; c < end_of_input(t->across, column); c++) {
                    atri_reg *y = &ys[r->output][c->output], *sum = &sums[r->tap * s->row.axis.taps + c->tap];
                    if (!*y) *y = load_pixel(w, t, t->y, r->output * down->y + c->output * s->row.y, true);
                    *sum = pinned(w, atri_fma(e, x, *y, *sum));
                }
            }
        }
    }
    for (int64_t i = 0; i < taps; i++) atri_store(e, atri_offset(e, t->w, i * s->row.w), sums[i]);
}

/* After the task's last block comes its first one, `below` elements further on. */
static view in_block(const writer *w, atri_ptr start, atri_reg block, int64_t below) {
    enum { BLOCKS_AHEAD = 2 };
    atri_emitter *e = w->e;
    atri_reg later = atri_plus(e, block, BLOCKS_AHEAD);
    atri_ptr wrapped =
        atri_at(e, atri_offset(e, start, below), atri_sub(e, w->first_block, w->end_block), w->s->block_items);
    atri_ptr next = atri_choose(e, atri_compare(e, later, ATR_LT, w->end_block), start, wrapped);
    return (view){atri_at(e, start, block, w->s->block_items), atri_at(e, next, later, w->s->block_items)};
}

/* All blocks of a stack that meets the padding as the one at row `first` does. */
static void emit_blocks(const writer *w, tile at, int64_t first) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    const atri_sliding_axis *down = &s->axes[s->axis_count - 1];
    const atri_axis *a = &down->axis;
    int64_t rows = min64(s->stack_rows, a->outputs - first);
    int64_t x_below = first + rows < a->outputs ? rows * a->stride : a->inputs - first * a->stride;
    stack t = {atri_find_meetings(e->arena, a, first, rows, 0, a->taps),
               atri_find_meetings(e->arena, &s->row.axis, 0, s->row.axis.outputs, 0, s->row.axis.taps),
               first ? a->taps - a->stride : 0};
    atri_reg whole = atri_index(e, s->items / s->block_items);
    atri_reg bounds[] = {w->first_block, atri_lesser(e, w->end_block, whole), w->end_block};
    for (int is_last = 0; is_last <= (s->items % s->block_items > 0); is_last++) {
        ATRI_FOR (e, block, bounds[is_last], bounds[is_last + 1], 1) {
            t.items = (int)(is_last ? s->items % s->block_items : s->block_items);
            t.x = in_block(w, at.x, block, x_below * down->x);
            t.y = in_block(w, at.y, block, rows * down->y);
            t.w = atri_at(e, at.w, block, s->w_block);
            emit_stack(w, &t);
        }
    }
}

void atri_emit_sliding_stacks(const writer *w, tile start, atri_reg first_row) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    const atri_sliding_axis *down = &s->axes[s->axis_count - 1];
    const atri_axis *a = &down->axis;
    start.x = atri_offset(e, start.x, -a->low * down->x - s->row.axis.low * s->row.x);
    ATRI_FOR (e, number, first_row, atri_block_end(e, first_row, s->task_rows, atri_sliding_rows(s)), 1) {
        atri_reg image = number, row = atri_take_digit(e, &image, a->outputs), place = row;
        atri_reg is_first = atri_compare(e, atri_take_digit(e, &place, s->stack_rows), ATR_EQ, atri_index(e, 0));
        tile at = start;
        at.x = atri_at(e, at.x, atri_step_by(e, atri_times(e, image, a->inputs), row, a->stride), down->x);
        at.y = atri_at(e, at.y, number, down->y);
        for (int64_t run = 0, end; run * s->stack_rows < a->outputs; run = end) {
            end = atri_end_of_run(a, s->stack_rows, run);
            ATRI_IF (e, atri_and(e, is_first, atri_within(e, atri_plus(e, place, -run), end - run)))
                emit_blocks(w, at, run * s->stack_rows);
        }
    }
}
