/* Emitting a nest. Each term is computed in the outermost loop that it can be, and as a scalar unless it depends on
 * the lanes. A reduction has one of two forms:
 *
 *     row reduction, with sums in registers:   column reduction, with sums in memory:
 *         for kept                                 for kept
 *             sum = identity                           sums[lanes] = init
 *             for reduced, lanes: sum += x             for reduced: for lanes: sums[lanes] += x
 *             result = init + all of sum's lanes       result[lanes] = sums[lanes]
 *
 * Where rows are short, a column reduction takes several at once, and holds each vector's sums in registers meanwhile.
 * One with only a few terms, such as a pool's window, is unrolled inside the lanes' loop. So is a short loop whose
 * results take turns in memory, such as that over a pixel's channels.
 *
 * Loads that run along the last loop but one go through the *tiles* of emit_tiles.c.
 *
 * A long float sum is compensated. Every few terms it is flushed into a total, and starts again from the rounding error
 * that this made.
 *
 * Each stretch of the lanes' loop that needs no masks gets a copy of the body, without what its guards rule out. So
 * does the *interior* of the outer loops, where a pool or its gradient meets no padding.
 */
#include "codegen/long_sums.h"
#include "codegen/loops/access.h"
#include "codegen/loops/writer.h"
#include "support/integer.h"

static void for_vectors(writer *w, void (*body)(writer *), atri_reg begin, atri_reg end, int count) {
    w->count = count;
    ATRI_FOR (w->e, i, begin, end, count) {
        w->counter[w->last] = i;
        body(w);
    }
}

/* Emits `body` in a loop over the task's whole vectors, and once more for a partial one. */
static void for_lanes(writer *w, void (*body)(writer *)) {
    atri_emitter *e = w->e;
    int64_t lanes = max64(w->nest->lanes, 1), extent = w->nest->loops[w->last].extent, whole = extent / lanes * lanes;
    atri_reg begin = w->begin[w->last], end = w->end[w->last];
    if (w->nest->has_leftovers) {
        atri_reg rest = atri_sub(e, end, atri_and(e, atri_sub(e, end, begin), atri_index(e, lanes - 1)));
        for_vectors(w, body, begin, rest, (int)lanes);
        for_vectors(w, body, rest, end, 1);
        return;
    }
    if (whole)
        for_vectors(w, body, begin, whole < extent ? atri_lesser(e, end, atri_index(e, whole)) : end, (int)lanes);
    if (whole == extent) return;
    w->count = (int)((extent - whole) * max64(w->nest->coalesced, 1));
    w->counter[w->last] = atri_index(e, whole);
    ATRI_IF (e, atri_compare(e, end, ATR_EQ, atri_index(e, extent))) body(w);
}

static void for_sums(writer *w, void (*action)(writer *)) {
    if (w->nest->loops[w->last].reduced)
        action(w);
    else
        for_lanes(w, action);
}

/* Called when each accumulator has taken one more term. */
static void flush_if_due(writer *w) {
    atri_emitter *e = w->e;
    if (!w->unflushed.slot) return;
    atri_set(e, w->unflushed, atri_plus(e, atri_get(e, w->unflushed), 1));
    ATRI_IF (e, atri_compare(e, atri_get(e, w->unflushed), ATR_EQ, atri_index(e, ATRI_FLUSH_TERMS))) {
        atri_set(e, w->unflushed, atri_index(e, 0));
        for_sums(w, atri_flush_sums);
    }
}

static void take_rows(writer *w) {
    int loop = w->last - 1;
    uint32_t others = ~((uint32_t)1 << loop);
    atri_reg first = w->first_row = w->counter[loop];
    atri_compute_terms(w, others, loops_before(loop), false);
    atri_hold_sums(w, true);
    ATRI_FOR (w->e, row, first, atri_lesser(w->e, atri_plus(w->e, first, w->rows), w->end[loop]), 1) {
        w->counter[loop] = row;
        atri_prefetch_streams(w);
        atri_compute_terms(w, UINT32_MAX, others, false);
        atri_write_outputs(w);
    }
    w->counter[loop] = first;
    atri_flush_sums(w);
    atri_hold_sums(w, false);
}

static void move_to_copy(writer *w, int64_t copy) {
    for (int loop = w->last - 1; loop >= w->first_unrolled; copy /= w->nest->loops[loop--].extent)
        w->counter[loop] = atri_index(w->e, copy % w->nest->loops[loop].extent);
}

static void interleave_rows(writer *w) {
    for (int64_t row = w->copies - 1; row >= 0; row--) {
        move_to_copy(w, row);
        w->values = w->copy_values[row];
        atri_prefetch_streams(w);
        atri_compute_terms(w, UINT32_MAX, w->uniform, false);
    }
    atri_write_interleaved(w);
}

static void take_taps(writer *w) {
    enum { MOST_PREFETCHED = 9 };
    atri_start_sums(w);
    for (int64_t tap = 0; tap < w->taps; tap++) {
        move_to_copy(w, tap);
        w->values = w->copy_values[tap];
        if (w->taps <= MOST_PREFETCHED) atri_prefetch_streams(w);
        atri_compute_terms(w, UINT32_MAX, w->uniform, false);
        atri_write_outputs(w);
        if ((tap + 1) % ATRI_FLUSH_TERMS == 0) atri_flush_sums(w);
    }
    atri_finish_sums(w);
}

static void compute_vector(writer *w) {
    if (w->taps) {
        take_taps(w);
    } else if (w->copies > 1) {
        interleave_rows(w);
    } else if (w->rows) {
        take_rows(w);
    } else {
        atri_compute_terms(w, UINT32_MAX, w->uniform, false);
        atri_write_outputs(w);
    }
}

/* Emits `body` for each stretch that the vector at hand may lie in, and once more with masks. */
static void for_stretches(writer *w, void (*body)(writer *)) {
    atri_emitter *e = w->e;
    atri_stretches stretches = w->count == w->nest->lanes ? atri_find_stretches(w->nest) : (atri_stretches){0};
    atri_reg is_masked = atri_bits(e, ATR_PRED, 0, !stretches.cover_all);
    ATRI_EACH (stretch, stretches) {
        atri_reg inside =
            atri_within(e, atri_plus(e, w->counter[w->last], -stretch->begin), stretch->end - stretch->begin);
        w->stretch = stretch->begin;
        ATRI_IF (e, inside) body(w);
        if (!stretches.cover_all) is_masked = atri_and(e, is_masked, atri_not(e, inside));
    }
    w->stretch = -1;
    ATRI_IF (e, is_masked) body(w);
}

static void write_tile_row(writer *w) {
    atri_compute_terms(w, UINT32_MAX, loops_before(w->last - 1), false);
    for (const atri_term *term = w->nest->terms; term < w->nest->terms + w->nest->term_count; term++) {
        bool streams = term->kind == ATRI_TERM_LOAD && term->side == ATRI_ALONG && term->index.at[w->last] == 1 &&
                       !atri_is_known(w->values[term->operands[0]], false);
        if (streams || term->kind == ATRI_TERM_STORE) atri_prefetch_for_tile(w, term, atri_term_address(w, term));
    }
    atri_write_outputs(w);
    flush_if_due(w);
}

/* The last tile is moved back to end with the loop, and its first rows are then skipped. */
static void tile(writer *w) {
    atri_emitter *e = w->e;
    int across = w->last - 1;
    atri_reg first = w->counter[across];
    atri_reg corner = atri_lesser(e, first, atri_index(e, w->nest->loops[across].extent - atri_tile_rows(w->nest)));
    w->counter[across] = w->tile_corner = corner;
    atri_fill_tiles(w);
    atri_reg end = atri_lesser(e, atri_plus(e, first, atri_tile_rows(w->nest)), w->end[across]);
    ATRI_FOR (e, row, first, end, max64(w->rows, 1)) {
        w->counter[across] = row;
        (w->rows ? take_rows : write_tile_row)(w);
    }
    w->counter[across] = first;
}

static void innermost(writer *w) {
    if (w->nest->transposing) {
        for_stretches(w, tile);
        return;
    }
    if (!w->rows && w->copies == 1) atri_prefetch_streams(w);
    for_stretches(w, compute_vector);
    if (w->nest->loops[w->last].reduced) flush_if_due(w);
}

/* Each copy has its own values, of which those that are the same in all lanes are computed first. */
static void emit_copies(writer *w, bool is_inside) {
    w->is_inside = is_inside;
    atri_reg *outer = w->values;
    uint32_t known = w->copies > 1 ? loops_before(w->first_unrolled) : 0;
    w->copy_values = ATRI_NEW(w->e->arena, atri_reg *, w->copies);
    for (int64_t copy = 0; copy < w->copies; copy++) {
        move_to_copy(w, copy);
        w->values = w->copy_values[copy] = atri_copy_values(w, outer);
        atri_compute_terms(w, w->uniform, known, false);
    }
    for_lanes(w, innermost);
    w->values = outer;
}

static void emit_interior_and_border(writer *w) {
    move_to_copy(w, 0);
    atri_reg is_inside = atri_is_in_interior(w);
    ATRI_IF (w->e, is_inside) emit_copies(w, true);
    ATRI_IF (w->e, atri_not(w->e, is_inside)) emit_copies(w, false);
}

static void emit_loop(writer *w, int loop) {
    if (loop == w->first_unrolled && w->copies > 1) {
        emit_interior_and_border(w);
        return;
    }
    if (loop == w->first_reduced) for_sums(w, atri_start_sums);
    if (loop == w->first_reduced && w->unflushed.slot) atri_set(w->e, w->unflushed, atri_index(w->e, 0));
    if (loop == w->last) {
        if (!w->rows && !w->nest->transposing && !w->nest->coalesced && atri_has_interior(w))
            emit_interior_and_border(w);
        else
            for_lanes(w, innermost);
        if (!w->nest->loops[loop].reduced) flush_if_due(w);
    } else {
        /* The iterations that are taken at once, with their terms, or 0. */
        int64_t together = loop < w->last - 1     ? 0
                           : w->nest->transposing ? atri_tile_rows(w->nest)
                                                  : w->nest->coalesced + w->rows;
        ATRI_FOR (w->e, i, w->begin[loop], w->end[loop], max64(together, 1)) {
            w->counter[loop] = i;
            if (!together) atri_compute_terms(w, loops_before(loop + 1), loops_before(loop), false);
            emit_loop(w, loop + 1);
        }
    }
    if (loop == w->first_reduced) for_sums(w, atri_finish_sums);
}

/* Finds the task's range on each loop. Returns its number among the tasks of a partition. */
static atri_reg find_ranges(writer *w) {
    atri_emitter *e = w->e;
    const atri_nest *nest = w->nest;
    atri_reg task = e->task;
    int64_t parts = 1;
    w->part = atri_index(e, 0);
    for (int i = w->last; i >= 0; i--) {
        const atri_loop *loop = &nest->loops[i];
        int64_t blocks = ceil_div(loop->extent, loop->block);
        atri_reg block = atri_take_digit(e, &task, blocks);
        w->begin[i] = atri_times(e, block, loop->block);
        w->end[i] = atri_lesser(e, atri_plus(e, w->begin[i], loop->block), atri_index(e, loop->extent));
        if (!loop->reduced) continue;
        w->part = atri_step_by(e, w->part, block, parts);
        parts *= blocks;
    }
    return task;
}

static void emit_range(writer *w, atri_reg range) {
    atri_emitter *e = w->e;
    const atri_nest *nest = w->nest;
    atri_ptr partition = atri_at(e, atri_buffer(e, nest->inputs + nest->outputs, ATR_S64), range, 1);
    w->begin[0] = atri_times(e, atri_load(e, partition, 0), nest->slice_extent);
    w->end[0] = atri_times(e, atri_load(e, atri_offset(e, partition, 1), 0), nest->slice_extent);
    if (nest->loops[0].reduced) w->part = range;
    emit_loop(w, 0);
}

/* The store of a sum and its next load take longer than the few vectors of a short row. Long rows hide that, and
 * several of them would crowd L1. But sums that are wider than their terms take too many stores to hide. */
static int64_t rows_at_once(const writer *w) {
    enum { FEWEST_ROWS = 4, MOST_ROW_TERMS = 4 /* which each vector computes anew */ };
    const atri_nest *nest = w->nest;
    const atri_loop *last = &nest->loops[nest->loop_count - 1];
    bool is_column_reduction = nest->loop_count > 1 && !last->reduced && last[-1].reduced;
    if (is_column_reduction && nest->transposing) return min64(atri_tile_rows(w->nest), ATRI_FLUSH_TERMS);
    if (!is_column_reduction || (last->extent > ATRI_SHORT_ROW && !atri_has_exact_products(nest)) ||
        last[-1].block < FEWEST_ROWS)
        return 0;
    int row_terms = 0;
    for (int i = 0; i < nest->term_count; i++) row_terms += w->dependences[i] >> (w->last - 1) == 1;
    return row_terms <= MOST_ROW_TERMS ? ATRI_FLUSH_TERMS : 0;
}

void atri_emit_nest(atri_emitter *e, const void *schedule) {
    const atri_nest *nest = schedule;
    writer w = {
        .e = e,
        .nest = nest,
        .last = nest->loop_count - 1,
        .first_reduced = -1,
        .uniform = loops_before(nest->loop_count) >> (nest->coalesced ? 2 : 1),
        .continuing = atri_continuing_loop(nest),
        .taps = atri_unrolled_taps(nest),
        .copies = 1,
        .stretch = -1,
        .dependences = atri_nest_dependences(e->arena, nest),
        .values = ATRI_NEW(e->arena, atri_reg, nest->term_count + 1) + 1, /* ATRI_NO_TERM gives NULL */
        .buffers = ATRI_NEW(e->arena, atri_ptr, nest->inputs + nest->outputs),
        .tiles = ATRI_NEW(e->arena, atri_ptr, nest->term_count),
        .sums = ATRI_NEW(e->arena, atri_var, nest->term_count),
        .totals = ATRI_NEW(e->arena, atri_var, nest->term_count),
    };
    w.rows = w.taps ? 0 : rows_at_once(&w);
    for (int i = 0; i < nest->term_count; i++) {
        const atri_term *term = &nest->terms[i];
        if (term->kind == ATRI_TERM_LOAD || atri_is_output(term))
            w.buffers[term->buffer] = atri_buffer(e, term->buffer, term->type);
        if (term->side == ATRI_TILED)
            w.tiles[i] = atri_stack(e, term->type, max64(atri_tile_rows(nest), nest->lanes) * nest->lanes);
        if (term->kind == ATRI_TERM_REDUCE) w.first_reduced = 0;
        if (atri_is_compensated(nest, term) && !w.unflushed.slot && !w.rows && !w.taps)
            w.unflushed = atri_variable(e, atri_index(e, 0));
    }
    while (w.first_reduced >= 0 && w.first_reduced < w.last && !nest->loops[w.first_reduced].reduced) w.first_reduced++;
    w.first_unrolled = w.taps ? w.first_reduced : atri_first_interleaved(nest);
    for (int i = w.first_unrolled; i < w.last; i++) w.copies *= nest->loops[i].extent;
    atri_reg first = atri_times(e, find_ranges(&w), nest->task_ranges);
    atri_compute_terms(&w, 0, 0, true);
    if (!nest->slice_extent)
        emit_loop(&w, 0);
    else if (nest->task_ranges == 1)
        emit_range(&w, first);
    else
        ATRI_FOR (e, range, first, atri_block_end(e, first, nest->task_ranges, nest->ranges), 1) emit_range(&w, range);
}
