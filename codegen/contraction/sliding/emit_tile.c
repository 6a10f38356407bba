/* One tile of the sliding kernel: its multiply-adds and its stores. */
#include "codegen/contraction/epilogue.h"
#include "codegen/contraction/sliding/writer.h"
#include "codegen/loops/access.h"
#include "codegen/math/elementwise.h"
#include "support/integer.h"

/* In out mode with several groups in a vector, each in feature needs a shuffle of its own. */
static int shuffles(const schedule *s) { return s->mode == ATRI_LANES_OUT && s->x_item ? (int)s->x_item : 1; }

static atri_reg load_x(const writer *w, const tile *t, atri_ptr at, int in) {
    const schedule *s = w->s;
    int lanes = t->lanes, count = t->items * (int)s->x_item, picks[ATRI_MAX_LANES];
    if (!s->x_item || (count == 1 && s->block_items == 1))
        return atri_splat_lanes(w->e, atri_load_as(w->e, at, s->c.sum_type, 0, 1), lanes);
    if (s->mode == ATRI_LANES_OUT && t->items == 2 && s->x_item == 1 &&
        s->y_item > 1) { /* a blend is quicker than a shuffle across halves */
        for (int i = 0; i < lanes; i++) picks[i] = i < s->y_item ? i : lanes + i;
        atri_reg first = atri_splat_lanes(w->e, atri_load_as(w->e, at, s->c.sum_type, 0, 1), lanes);
        atri_reg second =
            atri_splat_lanes(w->e, atri_load_as(w->e, atri_offset(w->e, at, 1), s->c.sum_type, 0, 1), lanes);
        return atri_shuffle(w->e, first, second, lanes, picks);
    }
    atri_reg x = atri_load_as(w->e, at, s->c.sum_type, lanes, count);
    if (s->mode != ATRI_LANES_OUT || (s->x_item == 1 && s->y_item == 1)) return x;
    for (int i = 0; i < lanes; i++) picks[i] = (int)(min64(i / s->y_item, t->items - 1) * s->x_item) + in;
    return atri_shuffle(w->e, x, NULL, lanes, picks);
}

static atri_reg load_w(const writer *w, const tile *t, atri_ptr at) { return atri_pin(atri_load(w->e, at, t->lanes)); }

static atri_ptr x_of(const writer *w, const tile *t, entry at) { return atri_at(w->e, t->x, at.x, 1); }

static atri_ptr w_of(const writer *w, const tile *t, entry at, int in) {
    return atri_offset(w->e, atri_at(w->e, t->w, at.w, 1), (int64_t)in * w->s->c.lanes);
}

static void prefetch_some(const writer *w, tile *t, int64_t count) {
    for (int i = 0; i < count && t->prefetched < t->prefetches.count; i++)
        atri_prefetch(w->e, t->prefetches.at[t->prefetched++]);
}

static void slide_for_y(const writer *w, tile *t, atri_meetings list, const entry *at, int in) {
    atri_emitter *e = w->e;
    atri_ptr x = x_of(w, t, *at), filter = w_of(w, t, *at, in);
    atri_reg weights[ATRI_SLIDING_TAPS] = {0}, value = NULL;
    ATRI_EACH (m, list) {
        if (m->tap == list.at->tap) prefetch_some(w, t, t->pace);
        if (atri_starts_input(list, m))
            value = load_x(w, t, atri_offset(e, x, atri_sliding_x_offset(w->s, m->input)), in);
        if (!weights[m->tap]) weights[m->tap] = load_w(w, t, atri_offset(e, filter, m->tap * w->s->row.w));
        atri_reg sum = atri_fma(e, value, weights[m->tap], atri_get(e, t->sums[m->output]));
        atri_set(e, t->sums[m->output], pinned(w, sum));
    }
}

/* Here the taps are the sums, and a row has too few of them to hide an FMA's latency. So it takes several entries at
 * once, or keeps two sums for each tap. */
static void slide_for_w(const writer *w, tile *t, atri_meetings list, const entry *entries, int in) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    atri_reg ys[ATRI_SLIDING_WIDTH] = {0}, sums[ATRI_SLIDING_TOGETHER][ATRI_SLIDING_TAPS][2] = {0};
    atri_ptr x[ATRI_SLIDING_TOGETHER] = {0}, filter[ATRI_SLIDING_TOGETHER] = {0};
    for (int k = 0; k < s->together; k++) {
        x[k] = x_of(w, t, entries[k]);
        filter[k] = w_of(w, t, entries[k], in);
    }
    ATRI_EACH (first, list) {
        if (first->tap == list.at->tap) prefetch_some(w, t, t->pace);
        for (int k = 0; k < s->together && atri_starts_input(list, first); k++) {
            atri_reg value = load_x(w, t, atri_offset(e, x[k], atri_sliding_x_offset(s, first->input)), in);
            for (const atri_meeting *m = first; m < list.at + list.count && m->input == first->input; m++) {
                atri_reg *y = &ys[m->output], *both = sums[k][m->tap], *sum = &both[m->output % s->chains];
                if (!*y)
                    *y = atri_load_as(e, atri_offset(e, t->y, m->output * s->phases * s->row.y), s->c.sum_type,
                                      t->lanes, t->items * (int)s->y_item);
                if (!both[0]) both[0] = load_w(w, t, atri_offset(e, filter[k], m->tap * s->row.w));
                *sum = pinned(w, *sum ? atri_fma(e, value, *y, *sum) : atri_mul(e, value, *y));
            }
        }
    }
    for (int64_t tap = 0; tap < ATRI_SLIDING_TAPS; tap++) {
        for (int k = 0; k < s->together && sums[k][tap][0]; k++) {
            const atri_reg *both = sums[k][tap];
            atri_store(e, atri_offset(e, filter[k], tap * s->row.w), both[1] ? atri_add(e, both[0], both[1]) : both[0]);
        }
    }
}

static void store_sums(const writer *w, const tile *t) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    const atri_contraction *c = &s->c;
    int count = s->mode == ATRI_LANES_IN ? t->items : t->items * (int)s->y_item;
    atri_finisher finisher = atri_finisher_for(e, atri_channel_of(e, t->y), 0, t->lanes, count);
    atri_finished all[ATRI_SLIDING_WIDTH];
    for (int i = 0; i < t->axis.outputs; i++) {
        atri_reg sum = atri_get(e, t->sums[i]);
        atri_ptr y = atri_offset(e, t->y, i * s->phases * s->row.y);
        if (s->mode == ATRI_LANES_IN) sum = atri_add_lanes(e, sum, s->block_items > 1 ? (int)s->x_item : c->lanes);
        if (s->y_step == 1)
            all[i] = (atri_finished){finisher, y, sum};
        else
            atri_store_strided(e, y, s->y_step, atri_emit_convert(e, sum, c->sum_type, c->result_type), count);
    }
    if (s->y_step == 1) atri_finish(e, c->sum_type, all, (int)t->axis.outputs);
}

/* Takes entry `first` + `more`, and those that go together with it. */
static void emit_trip(const writer *w, tile t, int64_t first, atri_reg more, const entry *entries) {
    const schedule *s = w->s;
    atri_list_prefetches(w, &t, first, more);
    t.pace = ceil_div(t.prefetches.count, t.axis.outputs * shuffles(s));
    for (int64_t tap = 0; tap < s->row.axis.taps; tap += s->chunk) {
        atri_meetings list = atri_find_meetings(w->e->arena, &t.axis, 0, t.axis.outputs, tap, s->chunk);
        for (int in = 0; in < shuffles(s); in++)
            (s->c.for_filter ? slide_for_w : slide_for_y)(w, &t, list, entries, in);
    }
    prefetch_some(w, &t, t.prefetches.count);
}

void atri_emit_sliding_tile(const writer *w, tile t) {
    atri_emitter *e = w->e;
    const schedule *s = w->s;
    const atri_contraction *c = &s->c;
    for (int i = 0; !c->for_filter && i < t.axis.outputs; i++)
        t.sums[i] = atri_variable(e, atri_zero(e, c->sum_type, t.lanes));
    for (int64_t i = 0; i < s->held; i += s->together)
        ATRI_IF (e, atri_compare(e, atri_get(e, w->entries), ATR_GT, atri_index(e, i)))
            emit_trip(w, t, i, NULL, &w->held[i]);
    ATRI_FOR (e, number, atri_index(e, 0), s->held ? atri_index(e, 0) : atri_get(e, w->entries), s->together) {
        entry entries[ATRI_SLIDING_TOGETHER];
        for (int k = 0; k < s->together; k++) entries[k] = listed(w, atri_plus(e, number, k));
        emit_trip(w, t, 0, number, entries);
    }
    if (!c->for_filter) store_sums(w, &t);
}
