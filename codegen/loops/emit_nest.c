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
 *
 * A long float sum is compensated. Every few terms it is flushed into a total, and starts again from the rounding error
 * that this made.
 *
 * Where only the edges of the lanes' loop need masks, its interior gets a second copy of the body, which has none.
 */
#include "codegen/long_sums.h"
#include "codegen/loops/access.h"
#include "codegen/loops/nest.h"
#include "codegen/math/elementwise.h"
#include "ir/build/build.h"
#include "support/integer.h"

#include <math.h>

typedef struct writer {
    atri_emitter *e;
    const atri_nest *nest;
    int last;          /* the lanes' loop */
    int first_reduced; /* the loop around which the reductions start and finish, or -1 */
    uint32_t uniform;  /* the set of loops whose counters are the same in every lane */
    const uint32_t *dependences;
    atri_reg begin[ATRI_MAX_LOOPS], end[ATRI_MAX_LOOPS], counter[ATRI_MAX_LOOPS];
    int count;     /* of real lanes, at this point in the code */
    atri_reg part; /* which partial result this task writes */
    atri_reg tile_row;
    int64_t interior; /* where it begins, while its copy of the body is emitted; else -1 */
    atri_reg *values;
    atri_ptr *buffers, *tiles;
    atri_var *sums, *totals;
    int64_t rows;       /* that a column reduction takes at once, or 0 */
    atri_reg first_row; /* of those */
    bool holds_sums;    /* its sums are in registers, at this point in the code */
    atri_var unflushed; /* terms since the last flush; it has no slot if no sum is compensated */
} writer;

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares i */
#define EACH_OUTPUT(i, w) for (int i = (w)->nest->term_count - (w)->nest->outputs; (i) < (w)->nest->term_count; (i)++)

static int64_t sums_bytes(const atri_nest *nest, const atri_term *term) {
    const atri_loop *last = &nest->loops[nest->loop_count - 1];
    if (term->kind != ATRI_TERM_REDUCE || last->reduced) return 0;
    int64_t bytes = round_up((last->block + nest->lanes) * (int64_t)atr_type_size(term->type), 64);
    return atri_is_compensated(nest, term) ? 2 * bytes : bytes;
}

int64_t atri_sums_offset(const atri_nest *nest, int term) {
    int64_t offset = 0;
    for (int i = nest->term_count - nest->outputs; i < term; i++) offset += sums_bytes(nest, &nest->terms[i]);
    return offset;
}

static atri_reg vector_of(writer *w, int term) { return atri_splat_lanes(w->e, w->values[term], w->nest->lanes); }

/* The index in lane 0, without a dynamic part that differs from lane to lane. */
static atri_reg base_of(writer *w, const atri_affine *index) {
    atri_reg base = atri_index(w->e, 0), dynamic = w->values[index->dynamic];
    for (int i = 0; i <= w->last; i++)
        if (index->at[i]) base = atri_step_by(w->e, base, w->counter[i], index->at[i]);
    if (dynamic && !atri_lanes(dynamic)) base = atri_add(w->e, base, dynamic);
    return atri_plus(w->e, base, index->constant);
}

static bool is_ragged(writer *w, const atri_affine *index) {
    return w->values[index->dynamic] && atri_lanes(w->values[index->dynamic]);
}

static atri_reg index_value(writer *w, const atri_affine *index, atr_type type) {
    atri_emitter *e = w->e;
    atri_reg value = atri_cast(e, base_of(w, index), ATR_S64, type);
    if (index->at[w->last] && w->nest->lanes)
        value = atri_add(e, value, atri_ramp(e, type, w->nest->lanes, index->at[w->last]));
    return is_ragged(w, index) ? atri_add(e, value, atri_cast(e, w->values[index->dynamic], ATR_S64, type)) : value;
}

static atri_reg within(writer *w, const atri_term *term) {
    if (w->interior >= 0 && atri_is_lane_guard(w->nest, term))
        return atri_bits(w->e, ATR_PRED, 0,
                         (uint64_t)(term->index.constant + term->index.at[w->last] * w->interior) < term->bits);
    atri_reg index = index_value(w, &term->index, atri_is_narrow_guard(w->nest, term) ? ATR_S32 : ATR_S64);
    return atri_compare_unsigned(w->e, index, ATR_LT, atri_like_bits(index, term->bits));
}

/* `guard`, which may be NULL, in the real lanes alone. */
static atri_reg real_lanes(writer *w, atri_reg guard) {
    atri_reg ramp = atri_ramp(w->e, ATR_S32, w->nest->lanes, 1);
    atri_reg real = atri_compare(w->e, ramp, ATR_LT, atri_like(ramp, w->count));
    return guard ? atri_and(w->e, real, guard) : real;
}

static atri_reg load_coalesced(writer *w, const atri_term *term, atri_ptr from) {
    int64_t offsets[ATRI_MAX_LANES], extent = w->nest->loops[w->last].extent;
    for (int i = 0; i < w->count; i++)
        offsets[i] = i / extent * term->index.at[w->last - 1] + i % extent * term->index.at[w->last];
    return atri_load_shuffled(w->e, from, offsets, w->nest->lanes, w->count);
}

static atri_reg load(writer *w, int number) {
    atri_emitter *e = w->e;
    const atri_term *term = &w->nest->terms[number];
    int lanes = w->nest->lanes;
    if (atri_is_transposed(w->nest, term)) return atri_load(e, atri_at(e, w->tiles[number], w->tile_row, lanes), lanes);
    atri_reg guard = w->values[term->operands[0]];
    int64_t stride = lanes ? term->index.at[w->last] : 0;
    bool ragged = is_ragged(w, &term->index), masked = guard && atri_lanes(guard);
    if (ragged || (guard && stride != 0 && stride != 1)) {
        return atri_gather(e, w->buffers[term->buffer], index_value(w, &term->index, ATR_S64), real_lanes(w, guard));
    }
    atri_ptr from = atri_at(e, w->buffers[term->buffer], base_of(w, &term->index), 1);
    if (w->nest->coalesced && w->dependences[number] & ~w->uniform) return load_coalesced(w, term, from);
    if (masked && stride) return atri_load_masked(e, from, real_lanes(w, guard));
    if (masked) guard = atri_any(e, real_lanes(w, guard));
    if (guard) from = atri_choose(e, guard, from, atri_table(e, term->type, ATRI_MAX_LANES, NULL));
    return stride ? atri_load_strided(e, from, stride, lanes, w->count) : atri_load(e, from, 0);
}

static atri_reg operation(writer *w, const atri_term *term) {
    atri_reg operands[3];
    int count = 0, lanes = 0;
    for (; count < 3 && term->operands[count] != ATRI_NO_TERM; count++)
        lanes |= atri_lanes(operands[count] = w->values[term->operands[count]]);
    for (int i = 0; i < count; i++) operands[i] = atri_splat_lanes(w->e, operands[i], lanes);
    atri_attrs attrs = {.compare = {term->attrs[0], term->attrs[1]}}; /* or reduce-precision's two numbers */
    atr_type from = w->nest->terms[term->operands[count - 1]].type;
    return atri_emit_operation(w->e, (atri_operation){term->op, from, term->type, &attrs}, operands);
}

/* Computes the terms that the loops in `known` allow, but for those that the loops in `before` already did. */
static void compute_terms(writer *w, uint32_t known, uint32_t before, bool outermost) {
    for (int i = 0; i < w->nest->term_count; i++) {
        const atri_term *term = &w->nest->terms[i];
        if (w->dependences[i] & ~known || !(outermost || w->dependences[i] & ~before)) continue;
        switch (term->kind) {
        case ATRI_TERM_CONSTANT: w->values[i] = atri_bits(w->e, term->type, 0, term->bits); break;
        case ATRI_TERM_INDEX: w->values[i] = index_value(w, &term->index, term->type); break;
        case ATRI_TERM_WITHIN: w->values[i] = within(w, term); break;
        case ATRI_TERM_LOAD: w->values[i] = load(w, i); break;
        case ATRI_TERM_OP: w->values[i] = operation(w, term); break;
        case ATRI_TERM_STORE:
        case ATRI_TERM_REDUCE: break;
        }
    }
}

static void store(writer *w, const atri_term *term, atri_reg value) {
    atri_ptr to = atri_at(w->e, w->buffers[term->buffer], base_of(w, &term->index), 1);
    if (term->kind == ATRI_TERM_REDUCE) to = atri_at(w->e, to, w->part, atri_reduction_results(w->nest));
    atri_store_strided(w->e, to, term->index.at[w->last], value, w->count);
}

static atri_ptr sums_in_memory(writer *w, int number) {
    atri_ptr sums = atri_scratch(w->e, atri_sums_offset(w->nest, number), w->nest->terms[number].type);
    return atri_at(w->e, sums, atri_sub(w->e, w->counter[w->last], w->begin[w->last]), 1);
}

static atri_ptr totals_in_memory(writer *w, int number) {
    const atri_term *term = &w->nest->terms[number];
    return atri_offset(w->e, sums_in_memory(w, number), sums_bytes(w->nest, term) / 2 / atri_type_bytes(term->type));
}

static bool is_in_register(const writer *w, bool total) {
    return w->nest->loops[w->last].reduced || (w->holds_sums && !total);
}

/* An accumulator of either form: a running sum, or the total that it is flushed into. */
static atri_reg get_sum(writer *w, int number, bool total) {
    if (is_in_register(w, total)) return atri_get(w->e, (total ? w->totals : w->sums)[number]);
    return atri_load(w->e, (total ? totals_in_memory : sums_in_memory)(w, number), w->nest->lanes);
}

static void set_sum(writer *w, int number, bool total, atri_reg value) {
    if (!is_in_register(w, total)) {
        atri_store(w->e, (total ? totals_in_memory : sums_in_memory)(w, number), value);
        return;
    }
    atri_var *sum = &(total ? w->totals : w->sums)[number];
    if (sum->slot)
        atri_set(w->e, *sum, value);
    else
        *sum = atri_variable(w->e, value);
}

static atri_reg combine(writer *w, const atri_term *term, atri_reg a, atri_reg b) {
    atri_reg result = NULL;
    atri_emit_body(w->e, term->body, atri_lanes(a), (atri_reg[]){a, b}, &result);
    return result;
}

static atri_reg identity(writer *w, const atri_term *term, int lanes) {
    return atri_bits(w->e, term->type, lanes, term->bits);
}

static void reduce_column(writer *w, int first) {
    int count = w->nest->terms[first].body->parameters.count / 2, lanes = w->nest->lanes;
    atri_reg *arguments = ATRI_NEW(w->e->arena, atri_reg, 3 * count), *results = &arguments[(size_t)2 * count];
    for (int i = 0; i < count; i++) {
        arguments[i] = get_sum(w, first + i, false);
        arguments[count + i] = vector_of(w, w->nest->terms[first + i].operands[0]);
    }
    atri_emit_body(w->e, w->nest->terms[first].body, lanes, arguments, results);
    for (int i = 0; i < count; i++) set_sum(w, first + i, false, results[i]);
}

static void reduce_row(writer *w, int number) {
    const atri_term *term = &w->nest->terms[number];
    atri_reg value = vector_of(w, term->operands[0]);
    if (w->count < w->nest->lanes) value = atri_select(w->e, real_lanes(w, NULL), value, identity(w, term, 0));
    set_sum(w, number, false, combine(w, term, get_sum(w, number, false), value));
}

static void write_outputs(writer *w) {
    EACH_OUTPUT(i, w) {
        const atri_term *term = &w->nest->terms[i];
        if (term->kind == ATRI_TERM_STORE)
            store(w, term, vector_of(w, term->operands[0]));
        else if (w->nest->loops[w->last].reduced)
            reduce_row(w, i);
        else if (!term->item)
            reduce_column(w, i);
    }
}

/* Emits `body` in a loop over the task's whole vectors, and once more for a partial one. */
static void for_lanes(writer *w, void (*body)(writer *)) {
    atri_emitter *e = w->e;
    int64_t lanes = max64(w->nest->lanes, 1), extent = w->nest->loops[w->last].extent, whole = extent / lanes * lanes;
    w->count = (int)lanes;
    if (whole) {
        atri_reg end = whole < extent ? atri_lesser(e, w->end[w->last], atri_index(e, whole)) : w->end[w->last];
        ATRI_FOR (e, i, w->begin[w->last], end, lanes) {
            w->counter[w->last] = i;
            body(w);
        }
    }
    if (whole == extent) return;
    w->count = (int)((extent - whole) * max64(w->nest->coalesced, 1));
    w->counter[w->last] = atri_index(e, whole);
    ATRI_IF (e, atri_compare(e, w->end[w->last], ATR_EQ, atri_index(e, extent))) body(w);
}

static void for_sums(writer *w, void (*action)(writer *)) {
    if (w->nest->loops[w->last].reduced)
        action(w);
    else
        for_lanes(w, action);
}

static void flush_sums(writer *w) {
    atri_emitter *e = w->e;
    EACH_OUTPUT(i, w) {
        if (!atri_is_compensated(w->nest, &w->nest->terms[i])) continue;
        atri_reg sum = get_sum(w, i, false), before = get_sum(w, i, true), after = atri_add(e, before, sum);
        atri_reg error = atri_sub(e, sum, atri_sub(e, after, before));
        atri_reg finite = atri_compare(e, atri_abs(e, error), ATR_LT, atri_like(error, INFINITY));
        set_sum(w, i, false, atri_select(e, finite, error, atri_like(error, 0)));
        set_sum(w, i, true, after);
    }
}

/* Called when each accumulator has taken one more term. */
static void flush_if_due(writer *w) {
    atri_emitter *e = w->e;
    if (!w->unflushed.slot) return;
    atri_set(e, w->unflushed, atri_plus(e, atri_get(e, w->unflushed), 1));
    ATRI_IF (e, atri_compare(e, atri_get(e, w->unflushed), ATR_EQ, atri_index(e, ATRI_FLUSH_TERMS))) {
        atri_set(e, w->unflushed, atri_index(e, 0));
        for_sums(w, flush_sums);
    }
}

static uint32_t loops_before(int loop) { return (uint32_t)(((uint64_t)1 << loop) - 1); }

/* How many elements an index covers before its dynamic part, such as the start of a gathered window, changes. */
static int64_t steady_span(const writer *w, const atri_affine *index) {
    if (index->dynamic == ATRI_NO_TERM) return INT64_MAX;
    int first = 0;
    while (first <= w->last && w->dependences[index->dynamic] >> first) first++;
    int64_t low, high;
    atri_affine_range(index, w->nest->loops, first, &low, &high);
    return high - low;
}

/* What to prefetch for `at`, while several rows are taken at once. Whole rows are fetched in the order of memory. */
static atri_ptr in_later_rows(writer *w, const atri_affine *index, atri_ptr at, int64_t distance) {
    int64_t row = index->at[w->last - 1];
    if (row == w->nest->loops[w->last].block) {
        at = atri_at(w->e, at, atri_sub(w->e, w->counter[w->last], w->begin[w->last]), w->rows - 1);
        at = atri_at(w->e, at, atri_sub(w->e, w->counter[w->last - 1], w->first_row), w->count - row);
    }
    return atri_offset(w->e, at, row > 0 ? round_up(distance, w->rows * row) : distance);
}

/* Hardware prefetching falls behind on several streams at once, and above all on stores. */
static void prefetch_streams(writer *w) {
    enum { DISTANCE = 2048, LINE = 64 };
    for (int i = 0; i < w->nest->term_count; i++) {
        const atri_term *term = &w->nest->terms[i];
        if (term->kind != ATRI_TERM_LOAD && term->kind != ATRI_TERM_STORE) continue;
        int64_t size = (int64_t)atr_type_size(term->type), extent = w->nest->loops[w->last].extent, low, high;
        atri_affine_range(&term->index, w->nest->loops, 0, &low, &high);
        bool is_whole_row = w->last && extent < w->nest->lanes;
        bool streams = is_whole_row ? term->index.at[w->last - 1] == extent
                                    : term->index.at[w->last] == 1 && (w->count >= w->nest->lanes || w->rows);
        if (!streams || high - low < w->e->target->l2_bytes / size) continue;
        if (steady_span(w, &term->index) < 4 * DISTANCE / size) continue;
        atri_ptr at = atri_at(w->e, w->buffers[term->buffer], base_of(w, &term->index), 1);
        at = w->rows ? in_later_rows(w, &term->index, at, DISTANCE / size) : atri_offset(w->e, at, DISTANCE / size);
        for (int64_t k = 0; k < w->count; k += LINE / size) atri_prefetch(w->e, atri_offset(w->e, at, k));
    }
}

/* Loads a column reduction's sums into registers, or stores them again. */
static void hold_sums(writer *w, bool holds) {
    EACH_OUTPUT(i, w) {
        if (w->nest->terms[i].kind != ATRI_TERM_REDUCE) continue;
        w->holds_sums = !holds;
        atri_reg sum = get_sum(w, i, false);
        w->holds_sums = holds;
        set_sum(w, i, false, sum);
    }
}

static void take_rows(writer *w) {
    int loop = w->last - 1;
    uint32_t others = ~((uint32_t)1 << loop);
    atri_reg first = w->first_row = w->counter[loop];
    compute_terms(w, others, loops_before(loop), false);
    hold_sums(w, true);
    ATRI_FOR (w->e, row, first, atri_lesser(w->e, atri_plus(w->e, first, w->rows), w->end[loop]), 1) {
        w->counter[loop] = row;
        prefetch_streams(w);
        compute_terms(w, UINT32_MAX, others, false);
        write_outputs(w);
    }
    w->counter[loop] = first;
    flush_sums(w);
    hold_sums(w, false);
}

static void compute_vector(writer *w, int64_t interior) {
    w->interior = interior;
    if (w->rows) {
        take_rows(w);
    } else {
        compute_terms(w, UINT32_MAX, w->uniform, false);
        write_outputs(w);
    }
    w->interior = -1;
}

static void innermost(writer *w) {
    atri_emitter *e = w->e;
    int64_t begin, end;
    if (!w->rows) prefetch_streams(w);
    if (w->count == w->nest->lanes && atri_find_interior(w->nest, &begin, &end)) {
        atri_reg inside = atri_within(e, atri_plus(e, w->counter[w->last], -begin), end - begin - w->count + 1);
        ATRI_IF (e, inside) compute_vector(w, begin);
        ATRI_IF (e, atri_not(e, inside)) compute_vector(w, -1);
    } else {
        compute_vector(w, -1);
    }
    if (w->nest->loops[w->last].reduced) flush_if_due(w);
}

/* A tile is a cache line's worth of the last loop but one, so that the transposed loads use each line whole. */
static int64_t tile_rows(const writer *w) {
    int64_t extent = w->nest->loops[w->last - 1].extent, lanes = w->nest->lanes;
    return extent >= 2 * lanes && lanes < 16 ? 2 * lanes : min64(extent, lanes);
}

/* A tile touches too many rows for the hardware to follow. So it fetches one further along the longest of its loops. */
static void prefetch_for_tile(writer *w, const atri_term *term, atri_ptr at) {
    enum { DISTANCE = 32, TILES_AHEAD = 2, STAYS_IN_CACHE = 1 << 12 };
    const atri_loop *across = &w->nest->loops[w->last - 1], *along = across + 1;
    int continuing = atri_continuing_loop(w->nest);
    if (continuing >= 0)
        atri_prefetch(w->e, atri_offset(w->e, at, TILES_AHEAD * term->index.at[continuing]));
    else if (across->extent * along->extent >= STAYS_IN_CACHE)
        atri_prefetch(w->e, atri_offset(w->e, at, DISTANCE * term->index.at[w->last - (across->block > along->block)]));
}

static void fill_tile(writer *w, int number) {
    atri_emitter *e = w->e;
    const atri_term *term = &w->nest->terms[number];
    int lanes = w->nest->lanes, count = (int)min64(tile_rows(w), lanes);
    atri_ptr corner = atri_at(e, w->buffers[term->buffer], base_of(w, &term->index), 1);
    ATRI_FOR (e, row, atri_index(e, 0), atri_index(e, tile_rows(w)), lanes) {
        atri_reg vectors[ATRI_MAX_LANES];
        for (int i = 0; i < lanes; i++) {
            atri_ptr from = atri_offset(e, atri_at(e, corner, row, 1), i * term->index.at[w->last]);
            if (i < w->count) prefetch_for_tile(w, term, from);
            vectors[i] = i < w->count ? atri_load_first(e, from, lanes, count) : atri_zero(e, term->type, lanes);
        }
        atri_transpose_vectors(e, vectors, lanes, (int)atr_type_size(term->type));
        atri_ptr to = atri_at(e, w->tiles[number], row, lanes);
        for (int i = 0; i < count; i++) atri_store(e, atri_offset(e, to, (int64_t)i * lanes), vectors[i]);
    }
}

/* The last tile is moved back to end with the loop, and its first rows are then skipped. */
static void tile(writer *w) {
    atri_emitter *e = w->e;
    int across = w->last - 1;
    atri_reg first = w->counter[across];
    atri_reg corner = atri_lesser(e, first, atri_index(e, w->nest->loops[across].extent - tile_rows(w)));
    w->counter[across] = corner;
    for (int i = 0; i < w->nest->term_count; i++)
        if (atri_is_transposed(w->nest, &w->nest->terms[i])) fill_tile(w, i);
    ATRI_FOR (e, row, first, atri_lesser(e, atri_plus(e, first, tile_rows(w)), w->end[across]), 1) {
        w->counter[across] = row;
        w->tile_row = atri_sub(e, row, corner);
        compute_terms(w, UINT32_MAX, loops_before(across), false);
        EACH_OUTPUT(i, w) {
            const atri_term *term = &w->nest->terms[i];
            prefetch_for_tile(w, term, atri_at(e, w->buffers[term->buffer], base_of(w, &term->index), 1));
        }
        write_outputs(w);
    }
    w->counter[across] = first;
}

static void start_sums(writer *w) {
    EACH_OUTPUT(i, w) {
        const atri_term *term = &w->nest->terms[i];
        if (term->kind != ATRI_TERM_REDUCE) continue;
        int lanes = w->nest->lanes;
        bool from_init = !w->nest->loops[w->last].reduced && w->nest->parts == 1;
        set_sum(w, i, false, from_init ? vector_of(w, term->operands[1]) : identity(w, term, lanes));
        if (atri_is_compensated(w->nest, term)) set_sum(w, i, true, atri_like(get_sum(w, i, false), -0.0));
    }
}

static atri_reg reduce_lanes(writer *w, const atri_term *term, atri_reg sum) {
    int picks[ATRI_MAX_LANES];
    for (int i = 0; i < ATRI_MAX_LANES; i++) picks[i] = i;
    for (int half = atri_lanes(sum) / 2; half > 1; half /= 2)
        sum = combine(w, term, atri_shuffle(w->e, sum, NULL, half, picks),
                      atri_shuffle(w->e, sum, NULL, half, picks + half));
    if (atri_lanes(sum)) sum = combine(w, term, atri_lane(w->e, sum, 0), atri_lane(w->e, sum, 1));
    return w->nest->parts > 1 ? sum : combine(w, term, w->values[term->operands[1]], sum);
}

static void finish_sums(writer *w) {
    EACH_OUTPUT(i, w) {
        const atri_term *term = &w->nest->terms[i];
        if (term->kind != ATRI_TERM_REDUCE) continue;
        atri_reg sum = get_sum(w, i, false);
        if (atri_is_compensated(w->nest, term)) sum = atri_add(w->e, get_sum(w, i, true), sum);
        store(w, term, w->nest->loops[w->last].reduced ? reduce_lanes(w, term, sum) : sum);
    }
}

static void emit_loop(writer *w, int loop) {
    if (loop == w->first_reduced) for_sums(w, start_sums);
    if (loop == w->first_reduced && w->unflushed.slot) atri_set(w->e, w->unflushed, atri_index(w->e, 0));
    if (loop == w->last) {
        for_lanes(w, w->nest->transposing ? tile : innermost);
        if (!w->nest->loops[loop].reduced) flush_if_due(w);
    } else {
        /* The iterations that are taken at once, with their terms, or 0. */
        int64_t together = loop < w->last - 1 ? 0 : w->nest->transposing ? tile_rows(w) : w->nest->coalesced + w->rows;
        ATRI_FOR (w->e, i, w->begin[loop], w->end[loop], max64(together, 1)) {
            w->counter[loop] = i;
            if (!together) compute_terms(w, loops_before(loop + 1), loops_before(loop), false);
            emit_loop(w, loop + 1);
        }
    }
    if (loop == w->first_reduced) for_sums(w, finish_sums);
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
 * several of them would crowd L1. */
static int64_t rows_at_once(const writer *w) {
    enum { LONGEST_ROW = 256, FEWEST_ROWS = 4, MOST_ROW_TERMS = 4 /* which each vector computes anew */ };
    const atri_nest *nest = w->nest;
    const atri_loop *last = &nest->loops[nest->loop_count - 1];
    bool is_column_reduction = nest->loop_count > 1 && !last->reduced && last[-1].reduced;
    if (!is_column_reduction || last->extent > LONGEST_ROW || last[-1].block < FEWEST_ROWS) return 0;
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
        .interior = -1,
        .dependences = atri_nest_dependences(e->arena, nest),
        .values = ATRI_NEW(e->arena, atri_reg, nest->term_count + 1) + 1, /* ATRI_NO_TERM gives NULL */
        .buffers = ATRI_NEW(e->arena, atri_ptr, nest->inputs + nest->outputs),
        .tiles = ATRI_NEW(e->arena, atri_ptr, nest->term_count),
        .sums = ATRI_NEW(e->arena, atri_var, nest->term_count),
        .totals = ATRI_NEW(e->arena, atri_var, nest->term_count),
    };
    w.rows = rows_at_once(&w);
    for (int i = 0; i < nest->term_count; i++) {
        const atri_term *term = &nest->terms[i];
        if (term->kind == ATRI_TERM_LOAD || atri_is_output(term))
            w.buffers[term->buffer] = atri_buffer(e, term->buffer, term->type);
        if (atri_is_transposed(nest, term)) w.tiles[i] = atri_stack(e, term->type, tile_rows(&w) * nest->lanes);
        if (term->kind == ATRI_TERM_REDUCE) w.first_reduced = 0;
        if (atri_is_compensated(nest, term) && !w.unflushed.slot && !w.rows)
            w.unflushed = atri_variable(e, atri_index(e, 0));
    }
    while (w.first_reduced >= 0 && w.first_reduced < w.last && !nest->loops[w.first_reduced].reduced) w.first_reduced++;
    atri_reg first = atri_times(e, find_ranges(&w), nest->task_ranges);
    compute_terms(&w, 0, 0, true);
    if (!nest->slice_extent)
        emit_loop(&w, 0);
    else if (nest->task_ranges == 1)
        emit_range(&w, first);
    else
        ATRI_FOR (e, range, first, atri_block_end(e, first, nest->task_ranges, nest->ranges), 1) emit_range(&w, range);
}
