/* A nest's outputs: its stores, and the accumulators of its reductions, in registers or in scratch. */
#include "codegen/loops/access.h"
#include "codegen/loops/writer.h"
#include "codegen/math/elementwise.h"
#include "support/integer.h"

#include <math.h>

static int64_t sums_bytes(const atri_nest *nest, const atri_term *term) {
    const atri_loop *last = &nest->loops[nest->loop_count - 1];
    if (term->kind != ATRI_TERM_REDUCE || last->reduced || atri_unrolled_taps(nest)) return 0;
    int64_t bytes = round_up((last->block + nest->lanes) * atri_type_bytes(term->type), ATRI_LINE_BYTES);
    return atri_is_compensated(nest, term) ? 2 * bytes : bytes;
}

int64_t atri_sums_offset(const atri_nest *nest, int term) {
    int64_t offset = 0;
    for (int i = nest->term_count - nest->outputs; i < term; i++) offset += sums_bytes(nest, &nest->terms[i]);
    return offset;
}

static atri_reg vector_of(writer *w, int term) { return atri_splat_lanes(w->e, w->values[term], w->nest->lanes); }

static void store(writer *w, const atri_term *term, atri_reg value) {
    atri_ptr to = atri_term_address(w, term);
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
    return w->nest->loops[w->last].reduced || w->taps || (w->holds_sums && !total);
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

static void add_product(writer *w, int number) {
    const int *factors = w->nest->terms[w->nest->terms[number].operands[0]].operands;
    set_sum(w, number, false,
            atri_fma(w->e, vector_of(w, factors[0]), vector_of(w, factors[1]), get_sum(w, number, false)));
}

static void reduce_row(writer *w, int number) {
    const atri_term *term = &w->nest->terms[number];
    atri_reg value = vector_of(w, term->operands[0]);
    if (w->count < w->nest->lanes) value = atri_select(w->e, atri_real_lanes(w, NULL), value, identity(w, term, 0));
    set_sum(w, number, false, combine(w, term, get_sum(w, number, false), value));
}

void atri_write_outputs(writer *w) {
    bool is_row = w->nest->loops[w->last].reduced;
    EACH_OUTPUT(i, w) {
        const atri_term *term = &w->nest->terms[i];
        if (term->kind == ATRI_TERM_STORE)
            store(w, term, vector_of(w, term->operands[0]));
        else if (atri_sums_by_fma(w->nest, term) && (!is_row || w->count == w->nest->lanes))
            add_product(w, i);
        else if (is_row)
            reduce_row(w, i);
        else if (!term->item)
            reduce_column(w, i);
    }
}

void atri_write_interleaved(writer *w) {
    EACH_OUTPUT(i, w) {
        const atri_term *term = &w->nest->terms[i];
        atri_reg rows[ATRI_MAX_INTERLEAVED];
        for (int64_t row = w->copies - 1; row >= 0; row--) {
            w->values = w->copy_values[row];
            rows[row] = vector_of(w, term->operands[0]);
        }
        atri_ptr to = atri_term_address(w, term);
        atri_store_interleaved(w->e, to, rows, (int)w->copies, w->count);
    }
}

void atri_hold_sums(writer *w, bool holds) {
    EACH_OUTPUT(i, w) {
        if (w->nest->terms[i].kind != ATRI_TERM_REDUCE) continue;
        w->holds_sums = !holds;
        atri_reg sum = get_sum(w, i, false);
        w->holds_sums = holds;
        set_sum(w, i, false, sum);
    }
}

void atri_flush_sums(writer *w) {
    atri_emitter *e = w->e;
    EACH_OUTPUT(i, w) {
        if (!atri_is_compensated(w->nest, &w->nest->terms[i])) continue;
        atri_reg sum = get_sum(w, i, false), before = get_sum(w, i, true), after = atri_add(e, before, sum);
        atri_reg error = atri_sub(e, sum, atri_sub(e, after, before));
        atri_reg finite = atri_compare_to(e, atri_abs(e, error), ATR_LT, INFINITY);
        set_sum(w, i, false, atri_select(e, finite, error, atri_like(error, 0)));
        set_sum(w, i, true, after);
    }
}

void atri_start_sums(writer *w) {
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

void atri_finish_sums(writer *w) {
    EACH_OUTPUT(i, w) {
        const atri_term *term = &w->nest->terms[i];
        if (term->kind != ATRI_TERM_REDUCE) continue;
        atri_reg sum = get_sum(w, i, false);
        if (atri_is_compensated(w->nest, term)) sum = atri_add(w->e, get_sum(w, i, true), sum);
        store(w, term, w->nest->loops[w->last].reduced ? reduce_lanes(w, term, sum) : sum);
    }
}
