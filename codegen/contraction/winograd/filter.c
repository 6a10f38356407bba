/* Where the transforms find the taps of a filter, in any layout.
 *
 * They take vectors of out features. PyTorch keeps the taps innermost, and an input gradient has the in features there.
 * Such a filter is transposed a few in features at a time, into a *stage* in scratch, [in, taps, out]. That saves an op
 * which would write all of it to memory, to be read again. */
#include "codegen/contraction/winograd/writer.h"
#include "codegen/loops/access.h"

filter_view atri_view_filter(const writer *w, atri_ptr stored, atri_reg in, atri_reg out) {
    filter_view view = {w->s->c, stored};
    if (!atri_winograd_stages(w->s)) return view;
    int64_t row = atri_winograd_staged_row(w->s);
    view.c.stored = (atri_filter_layout){view.c.stored.tap > 0 ? row : -row, atri_taps(&view.c) * row, 0, 1};
    view.base = atri_scratch(w->e, w->at.staged, view.c.sum_type);
    view.base = atri_at(w->e, atri_at(w->e, view.base, in, -view.c.stored.in), out, -1);
    return view;
}

/* It prefetches only the next in feature, since all taps of a large filter fall in the same sets of L1. */
atri_grid atri_tap_grid(const writer *w, const filter_view *view, atri_reg in, atri_reg out) {
    atr_dims strides = atri_w_strides(&view->c);
    atri_grid grid = {atri_filter_at(w->e, &view->c, view->base, in, w->group, out)};
    if (!atri_winograd_stages(w->s)) grid.ahead = strides.at[view->c.rank];
    for (int i = 0; i < view->c.rank; i++) grid.axes[i].stride = strides.at[i];
    return grid;
}

/* Some runs of the stored filter, one for each out feature. An element of a run belongs to one row of the stage. */
typedef struct runs {
    atri_ptr stored, staged;
    int64_t row; /* in the stage */
} runs;

/* It prefetches the same square of the next in features. */
static void transpose_square(const writer *w, runs at, int outs, int length) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->c;
    bool loads = !c->for_filter;
    int64_t ahead = atri_winograd_staged_ins(w->s) * c->stored.in;
    atri_reg vectors[ATRI_MAX_LANES];
    for (int i = 0; i < c->lanes; i++) {
        atri_ptr run = atri_offset(e, at.stored, i * c->stored.out), row = atri_offset(e, at.staged, i * at.row);
        if (i < outs) atri_prefetch_to_l2(e, atri_offset(e, run, ahead));
        vectors[i] = i < (loads ? outs : length)
                         ? atri_load_as(e, loads ? run : row, c->sum_type, c->lanes, loads ? length : c->lanes)
                         : atri_zero(e, c->sum_type, c->lanes);
    }
    atri_transpose_vectors(e, vectors, c->lanes, (int)atr_type_size(c->sum_type));
    for (int i = 0; i < (loads ? length : outs); i++) {
        atri_ptr to = loads ? atri_offset(e, at.staged, i * at.row) : atri_offset(e, at.stored, i * c->stored.out);
        atri_store_first(e, to, vectors[i], loads ? c->lanes : length);
    }
}

static runs move_along(atri_emitter *e, runs at, atri_reg place, int64_t stored, int64_t staged) {
    return (runs){atri_at(e, at.stored, place, stored), atri_at(e, at.staged, place, staged), at.row};
}

static void transpose_runs(const writer *w, runs at, int outs, int64_t length) {
    atri_emitter *e = w->e;
    int64_t lanes = w->s->c.lanes, whole = length / lanes * lanes;
    ATRI_FOR (e, i, atri_index(e, 0), atri_index(e, whole), lanes)
        transpose_square(w, move_along(e, at, i, 1, at.row), outs, (int)lanes);
    if (whole < length)
        transpose_square(w, move_along(e, at, atri_index(e, whole), 1, at.row), outs, (int)(length - whole));
}

/* A run is the in features of a tap, the taps of an in feature, or both if they follow each other. */
static void transpose_vector(const writer *w, runs at, int outs) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->c;
    int64_t taps = atri_taps(c), ins = atri_winograd_staged_ins(w->s), row = at.row;
    if (c->stored.in == 1) {
        at.row *= taps;
        ATRI_RANGE (e, tap, taps)
            transpose_runs(w, move_along(e, at, tap, max64(c->stored.tap, -c->stored.tap), row), outs, ins);
        return;
    }
    int64_t together = c->stored.in == taps ? ins : 1;
    ATRI_RANGE (e, in, ins / together)
        transpose_runs(w, move_along(e, at, in, c->stored.in, taps * row), outs, together * taps);
}

void atri_move_filter(const writer *w, atri_ptr stored, atri_reg in, atri_reg out, int64_t outs) {
    atri_emitter *e = w->e;
    const atri_contraction *c = &w->s->c;
    if (!atri_winograd_stages(w->s)) return;
    stored =
        atri_at(e, atri_at(e, atri_at(e, stored, in, c->stored.in), w->group, c->stored.group), out, c->stored.out);
    runs at = {stored, atri_scratch(e, w->at.staged, c->sum_type), atri_winograd_staged_row(w->s)};
    int64_t whole = outs / c->lanes * c->lanes;
    ATRI_FOR (e, i, atri_index(e, 0), atri_index(e, whole), c->lanes)
        transpose_vector(w, move_along(e, at, i, c->stored.out, 1), c->lanes);
    if (whole < outs)
        transpose_vector(w, move_along(e, at, atri_index(e, whole), c->stored.out, 1), (int)(outs - whole));
}
