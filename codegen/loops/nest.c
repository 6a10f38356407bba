/* What can be told from a nest's indices. */
#include "codegen/loops/nest.h"

#include "codegen/long_sums.h"
#include "ir/build/build.h"
#include "support/integer.h"

#include <string.h>

static size_t size_for(int term_count) { return sizeof(atri_nest) + (size_t)term_count * sizeof(atri_term); }
size_t atri_nest_size(const atri_nest *nest) { return size_for(nest->term_count); }

atri_nest *atri_new_nest(atri_arena *arena, int term_count) {
    atri_nest *nest = atri_alloc(arena, 1, size_for(term_count));
    nest->term_count = term_count;
    nest->parts = 1;
    return nest;
}

uint32_t *atri_nest_dependences(atri_arena *arena, const atri_nest *nest) {
    uint32_t *sets = ATRI_NEW(arena, uint32_t, nest->term_count + 1) + 1; /* ATRI_NO_TERM depends on none */
    for (int i = 0; i < nest->term_count; i++) {
        const atri_term *term = &nest->terms[i];
        sets[i] = sets[term->index.dynamic];
        for (int k = 0; k < 3; k++) sets[i] |= sets[term->operands[k]];
        for (int k = 0; k < nest->loop_count; k++) sets[i] |= (uint32_t)(term->index.at[k] != 0) << k;
    }
    return sets;
}

void atri_affine_range(const atri_affine *index, const atri_loop *loops, int first, int64_t *low, int64_t *high) {
    const double far = 0x1p61; /* an index that may have wrapped is out of every range */
    double reach = (double)index->constant * (index->constant < 0 ? -1 : 1);
    *low = *high = index->constant;
    for (int i = first; i < ATRI_MAX_LOOPS && reach < far; i++) {
        if (!index->at[i]) continue;
        reach += (double)index->at[i] * (double)(loops[i].extent - 1) * (index->at[i] < 0 ? -1 : 1);
        if (reach < far) *(index->at[i] < 0 ? low : high) += index->at[i] * (loops[i].extent - 1);
    }
    if (reach < far) return;
    *low = -(int64_t)far;
    *high = (int64_t)far;
}

bool atri_is_associative(const atri_nest *nest) {
    atri_op op;
    for (int i = 0; i < nest->term_count; i++) {
        const atri_term *term = &nest->terms[i];
        if (term->kind != ATRI_TERM_REDUCE) continue;
        if (!atri_body_op(term->body, &op) || nest->terms[term->operands[1]].kind != ATRI_TERM_CONSTANT) return false;
    }
    return true;
}

/* Does each result of the body add up its own two parameters? */
static bool only_adds(const atri_function *body) {
    int count = body->parameters.count / 2;
    if (count > 1 && body->root->op != ATRI_TUPLE) return false;
    for (int i = 0; i < count; i++) {
        atr_value sum = count > 1 ? atri_operand(body->root, i) : body->root;
        if (sum->op != ATRI_ADD) return false;
        int swapped = atri_operand(sum, 0) != body->parameters.at[i];
        if (atri_operand(sum, swapped) != body->parameters.at[i]) return false;
        if (atri_operand(sum, !swapped) != body->parameters.at[count + i]) return false;
    }
    return true;
}

static bool is_widened(const atri_nest *nest, int number) {
    const atri_term *term = &nest->terms[number];
    return term->kind == ATRI_TERM_OP && term->op == ATRI_CONVERT && nest->terms[term->operands[0]].type == ATR_F32;
}

bool atri_sums_exact_products(const atri_nest *nest, const atri_term *term) {
    if (term->kind != ATRI_TERM_REDUCE || term->type != ATR_F64 || term->body->parameters.count > 2 ||
        !only_adds(term->body))
        return false;
    const atri_term *x = &nest->terms[term->operands[0]];
    if (x->side == ATRI_TILED) return false; /* its factors stay on the other side of the tile */
    return x->kind == ATRI_TERM_OP && x->op == ATRI_MUL && is_widened(nest, x->operands[0]) &&
           is_widened(nest, x->operands[1]);
}

bool atri_has_exact_products(const atri_nest *nest) {
    for (int i = nest->term_count - nest->outputs; i < nest->term_count; i++)
        if (atri_sums_exact_products(nest, &nest->terms[i])) return true;
    return false;
}

bool atri_is_compensated(const atri_nest *nest, const atri_term *term) {
    if (term->kind != ATRI_TERM_REDUCE || !atri_is(term->type, ATRI_FLOAT & ~ATRI_HALF)) return false;
    double chain = 1;
    for (int i = 0; i < nest->loop_count; i++) {
        int64_t lanes = i == nest->loop_count - 1 ? max64(nest->lanes, 1) : 1;
        if (nest->loops[i].reduced) chain *= (double)ceil_div(nest->loops[i].block, lanes);
    }
    return chain > ATRI_FLUSH_TERMS + 2 && only_adds(term->body);
}

bool atri_sums_by_fma(const atri_nest *nest, const atri_term *term) {
    if (atri_sums_exact_products(nest, term)) return true;
    if (!term->takes_product || !atri_is_compensated(nest, term)) return false;
    const atri_term *x = &nest->terms[term->operands[0]];
    return x->kind == ATRI_TERM_OP && x->op == ATRI_MUL && x->side != ATRI_TILED;
}

enum { MOST_UNROLLED_TERMS = 700 };

bool atri_may_unroll_taps(const atri_nest *nest) {
    double taps = atri_reduction_terms(nest);
    return taps <= ATRI_MAX_UNROLLED_TAPS && taps * nest->term_count <= MOST_UNROLLED_TERMS;
}

int64_t atri_unrolled_taps(const atri_nest *nest) {
    double taps = atri_reduction_terms(nest);
    bool is_cut = nest->parts > 1 || (nest->slice_extent && nest->loops[0].reduced);
    if (taps < 2 || is_cut || nest->loops[nest->loop_count - 1].reduced) return 0;
    return atri_may_unroll_taps(nest) ? (int64_t)taps : 0;
}

static bool stores_move_by(const atri_nest *nest, int loop, int64_t step) {
    for (int i = nest->term_count - nest->outputs; i < nest->term_count; i++)
        if (nest->terms[i].kind != ATRI_TERM_STORE || nest->terms[i].index.at[loop] != step) return false;
    return true;
}

int atri_first_interleaved(const atri_nest *nest) {
    int last = nest->loop_count - 1;
    int64_t rows = 1;
    for (int i = last - 1; i >= (nest->slice_extent != 0) && stores_move_by(nest, i, rows); i--) {
        rows *= nest->loops[i].extent;
        if (nest->loops[i].block < nest->loops[i].extent) break;
        if (rows > ATRI_MAX_INTERLEAVED || rows * nest->term_count > MOST_UNROLLED_TERMS) break;
        if (stores_move_by(nest, last, rows)) return i;
    }
    return last;
}

bool atri_is_narrow_guard(const atri_nest *nest, const atri_term *term) {
    if (term->kind != ATRI_TERM_WITHIN || term->index.dynamic != ATRI_NO_TERM) return false;
    int64_t low, high;
    atri_affine_range(&term->index, nest->loops, 0, &low, &high);
    return low > INT32_MIN && high < INT32_MAX && term->bits < INT32_MAX;
}

/* A guard that moves with the lanes and with no other loop but a window's taps: 0 <= start + step * count < limit. */
typedef struct lane_guard {
    int64_t starts[2]; /* the least and the greatest, over the taps */
    int64_t step;      /* positive; or 0 if the term is no such guard */
    int64_t limit;
} lane_guard;

static lane_guard as_lane_guard(const atri_nest *nest, const atri_term *term) {
    int last = nest->loop_count - 1;
    if (!atri_is_narrow_guard(nest, term)) return (lane_guard){0};
    for (int i = 0; i < last; i++)
        if (term->index.at[i] && !nest->loops[i].reduced) return (lane_guard){0};
    lane_guard g = {.step = term->index.at[last], .limit = (int64_t)term->bits};
    atri_affine taps = term->index;
    taps.at[last] = 0;
    atri_affine_range(&taps, nest->loops, 0, &g.starts[0], &g.starts[1]);
    if (g.step >= 0) return g;
    /* The same guard, counted from its other end. */
    return (lane_guard){{g.limit - 1 - g.starts[1], g.limit - 1 - g.starts[0]}, -g.step, g.limit};
}

int atri_guard_in_stretch(const atri_nest *nest, const atri_term *term, int64_t begin) {
    lane_guard g = as_lane_guard(nest, term);
    int64_t low = g.starts[0] + g.step * begin, high = g.starts[1] + g.step * begin;
    return !g.step ? -1 : low >= 0 && high < g.limit ? 1 : high < 0 || low >= g.limit ? 0 : -1;
}

/* The first count after `from` at which some lane guard may change, or the loop's extent. */
static int64_t next_edge(const atri_nest *nest, int64_t from) {
    int64_t edge = nest->loops[nest->loop_count - 1].extent;
    for (const atri_term *term = nest->terms; term < nest->terms + nest->term_count; term++) {
        lane_guard g = as_lane_guard(nest, term);
        for (int i = 0; g.step && i < 4; i++) {
            int64_t crossing = -floor_div(g.starts[i % 2] - i / 2 * g.limit, g.step);
            if (crossing > from) edge = min64(edge, crossing);
        }
    }
    return edge;
}

atri_stretches atri_find_stretches(const atri_nest *nest) {
    enum { SMALLEST_SHARE = 12 };
    int64_t extent = nest->loops[nest->loop_count - 1].extent, lanes = max64(nest->lanes, 1), covered = 0;
    atri_stretches found = {0};
    for (int64_t begin = 0, end; begin < extent; begin = end) {
        end = next_edge(nest, begin);
        int64_t first = round_up(begin, lanes), last = end / lanes * lanes;
        if (end - begin == extent || first >= last || (end - begin) * SMALLEST_SHARE < extent) continue;
        if (found.count == ATRI_LENGTH(found.at)) break;
        found.at[found.count++] = (atri_stretch){first, last};
        covered += last - first;
    }
    found.cover_all = covered == extent / lanes * lanes;
    return 2 * covered >= extent && covered >= 2 * lanes ? found : (atri_stretches){0};
}

int atri_reduction_count(const atri_nest *nest) {
    int count = 0;
    for (int i = 0; i < nest->term_count; i++) count += nest->terms[i].kind == ATRI_TERM_REDUCE;
    return count;
}

static bool touches(const atri_term *term, int buffer) {
    return (term->kind == ATRI_TERM_LOAD || atri_is_output(term)) && term->buffer == buffer;
}

bool atri_keeps_to_slices(const atri_nest *nest, int buffer, int64_t elements) {
    if (elements % nest->loops[0].extent) return false;
    int64_t slice = elements / nest->loops[0].extent, low, high;
    for (int i = 0; i < nest->term_count; i++) {
        const atri_affine *index = &nest->terms[i].index;
        if (!touches(&nest->terms[i], buffer)) continue;
        atri_affine_range(index, nest->loops, 1, &low, &high);
        if (index->dynamic != ATRI_NO_TERM || index->at[0] != slice || low < 0 || high >= slice) return false;
    }
    return true;
}

bool atri_may_overwrite(const atri_nest *nest, int output, int input) {
    const atri_term *store = atri_output_term(nest, output);
    if (store->kind != ATRI_TERM_STORE) return false;
    for (int i = 0; i < nest->term_count; i++) {
        const atri_term *term = &nest->terms[i];
        if (!touches(term, input)) continue;
        if (atr_type_size(term->type) != atr_type_size(store->type)) return false;
        if (memcmp(&term->index, &store->index, sizeof term->index) != 0) return false;
    }
    return true;
}
