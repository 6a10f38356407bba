/* The values of a nest's terms: indices, guards, loads and ops. */
#include "codegen/loops/access.h"
#include "codegen/loops/writer.h"
#include "codegen/math/elementwise.h"
#include "support/integer.h"

atri_reg atri_term_base(writer *w, const atri_affine *index) {
    atri_reg base = atri_index(w->e, 0), dynamic = w->values[index->dynamic];
    for (int i = 0; i <= w->last; i++)
        if (index->at[i]) base = atri_step_by(w->e, base, w->counter[i], index->at[i]);
    if (dynamic && !atri_lanes(dynamic)) base = atri_add(w->e, base, dynamic);
    return atri_plus(w->e, base, index->constant);
}

atri_ptr atri_term_address(writer *w, const atri_term *term) {
    return atri_at(w->e, w->buffers[term->buffer], atri_term_base(w, &term->index), 1);
}

static bool is_ragged(writer *w, const atri_affine *index) {
    return w->values[index->dynamic] && atri_lanes(w->values[index->dynamic]);
}

static atri_reg index_value(writer *w, const atri_affine *index, atr_type type) {
    atri_emitter *e = w->e;
    atri_reg value = atri_cast(e, atri_term_base(w, index), ATR_S64, type);
    if (index->at[w->last] && w->nest->lanes)
        value = atri_add(e, value, atri_ramp(e, type, w->nest->lanes, index->at[w->last]));
    return is_ragged(w, index) ? atri_add(e, value, atri_cast(e, w->values[index->dynamic], ATR_S64, type)) : value;
}

/* Do the lanes share the guard, and does it fail only along a border? */
static bool guards_border(const writer *w, const atri_term *term) {
    if (term->index.at[w->last] || !atri_is_narrow_guard(w->nest, term)) return false;
    bool moves_with_taps = false;
    for (int i = 0; i < w->last; i++) moves_with_taps |= w->nest->loops[i].reduced && term->index.at[i];
    if (w->copies > 1) return moves_with_taps;
    int64_t low, high;
    atri_affine_range(&term->index, w->nest->loops, 0, &low, &high);
    return 4 * (min64(high + 1, (int64_t)term->bits) - max64(low, 0)) >= 3 * (high + 1 - low);
}

bool atri_has_interior(const writer *w) {
    enum { FEWEST_GUARDS = 3, LARGE = 1 << 15 };
    double elements = 1;
    int guards = 0;
    for (int i = 0; i <= w->last; i++) elements *= (double)w->nest->loops[i].extent;
    for (int i = 0; i < w->nest->term_count; i++) guards += guards_border(w, &w->nest->terms[i]);
    return guards >= FEWEST_GUARDS && elements >= LARGE;
}

atri_reg atri_is_in_interior(writer *w) {
    atri_reg all = atri_bits(w->e, ATR_PRED, 0, 1);
    for (const atri_term *term = w->nest->terms; term < w->nest->terms + w->nest->term_count; term++) {
        if (!guards_border(w, term)) continue;
        int64_t ends[2];
        atri_affine_range(&term->index, w->nest->loops, w->first_unrolled, &ends[0], &ends[1]);
        for (int i = 0; i < 2; i++) {
            atri_reg end = atri_plus(w->e, atri_term_base(w, &term->index), ends[i] - term->index.constant);
            all = atri_and(w->e, all, atri_within(w->e, end, (int64_t)term->bits));
        }
    }
    return all;
}

static atri_reg within(writer *w, const atri_term *term) {
    if (w->is_inside && guards_border(w, term)) return atri_bits(w->e, ATR_PRED, 0, 1);
    int known = w->stretch < 0 ? -1 : atri_guard_in_stretch(w->nest, term, w->stretch);
    if (known >= 0) return atri_bits(w->e, ATR_PRED, 0, (uint64_t)known);
    atri_reg index = index_value(w, &term->index, atri_is_narrow_guard(w->nest, term) ? ATR_S32 : ATR_S64);
    atri_reg limit = atri_like_bits(index, term->bits);
    if (atri_lanes(index)) return atri_compare_unsigned(w->e, index, ATR_LT, limit);
    /* LLVM would sink a lone comparison into the lanes' loop, and make a mask of it for each vector. */
    return atri_and(w->e, atri_compare_to(w->e, index, ATR_GE, 0), atri_compare(w->e, index, ATR_LT, limit));
}

atri_reg atri_real_lanes(writer *w, atri_reg guard) {
    atri_reg ramp = atri_ramp(w->e, ATR_S32, w->nest->lanes, 1);
    atri_reg real = atri_compare_to(w->e, ramp, ATR_LT, w->count);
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
    atri_reg guard = w->values[term->operands[0]];
    if (atri_is_known(guard, false)) return atri_zero(e, term->type, 0);
    if (atri_is_known(guard, true)) guard = NULL;
    int64_t stride = lanes ? term->index.at[w->last] : 0;
    bool ragged = is_ragged(w, &term->index), masked = guard && atri_lanes(guard);
    int64_t widest = masked && !atri_masks_loads(e->target, term->type) ? 1 : ATRI_SHUFFLED_STRIDE;
    if (ragged || (guard && (stride < 0 || stride > widest || stride * lanes > ATRI_MAX_LANES))) {
        return atri_gather(e, w->buffers[term->buffer], index_value(w, &term->index, ATR_S64),
                           atri_real_lanes(w, guard));
    }
    atri_ptr from = atri_term_address(w, term);
    if (w->nest->coalesced && w->dependences[number] & ~w->uniform) return load_coalesced(w, term, from);
    if (masked && stride) return atri_load_strided_masked(e, from, stride, atri_real_lanes(w, guard));
    if (masked) guard = atri_any(e, atri_real_lanes(w, guard));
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

atri_reg *atri_copy_values(const writer *w, const atri_reg *values) {
    size_t size = (size_t)(w->nest->term_count + 1) * sizeof(atri_reg); /* ATRI_NO_TERM has a slot too */
    return (atri_reg *)atri_copy(w->e->arena, (const void *)(values - 1), size) + 1;
}

void atri_compute_terms(writer *w, uint32_t known, uint32_t before, bool outermost) {
    for (int i = 0; i < w->nest->term_count; i++) {
        const atri_term *term = &w->nest->terms[i];
        if (w->dependences[i] & ~known || !(outermost || w->dependences[i] & ~before)) continue;
        if (w->has_tiles && term->side >= ATRI_ACROSS) {
            w->values[i] = term->side == ATRI_TILED ? atri_read_tile(w, i) : NULL;
            continue;
        }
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
