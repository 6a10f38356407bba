/* What can be told from a nest's indices, and the order of its loops. */
#include "codegen/loops/nest.h"

#include "codegen/long_sums.h"
#include "codegen/loops/access.h"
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

bool atri_is_compensated(const atri_nest *nest, const atri_term *term) {
    if (term->kind != ATRI_TERM_REDUCE || !atri_is(term->type, ATRI_FLOAT & ~ATRI_HALF)) return false;
    double chain = 1;
    for (int i = 0; i < nest->loop_count; i++) {
        int64_t lanes = i == nest->loop_count - 1 ? max64(nest->lanes, 1) : 1;
        if (nest->loops[i].reduced) chain *= (double)ceil_div(nest->loops[i].block, lanes);
    }
    return chain > ATRI_FLUSH_TERMS + 2 && only_adds(term->body);
}

/* Moves a loop inwards, to be number `to`. */
static void sink_loop(atri_nest *nest, int from, int to) {
    size_t count = (size_t)(to - from);
    atri_loop loop = nest->loops[from];
    memmove(&nest->loops[from], &nest->loops[from + 1], count * sizeof loop);
    nest->loops[to] = loop;
    for (int i = 0; i < nest->term_count; i++) {
        int64_t *at = nest->terms[i].index.at, step = at[from];
        memmove(&at[from], &at[from + 1], count * sizeof step);
        at[to] = step;
    }
}

bool atri_is_narrow_guard(const atri_nest *nest, const atri_term *term) {
    if (term->kind != ATRI_TERM_WITHIN || term->index.dynamic != ATRI_NO_TERM) return false;
    int64_t low, high;
    atri_affine_range(&term->index, nest->loops, 0, &low, &high);
    return low > INT32_MIN && high < INT32_MAX && term->bits < INT32_MAX;
}

/* A guard on the outer loop alone, 0 <= i < n, says the same as 0 <= i * extent + j < n * extent. That lets a pad of an
 * image's width merge with its few channels. */
static bool guards_whole_rows(const atri_nest *nest, const atri_term *term, int outer) {
    enum { SHORT_ROW = 16 };
    return atri_is_narrow_guard(nest, term) && term->index.at[outer] == 1 && !term->index.at[outer + 1] &&
           outer + 2 == nest->loop_count && nest->loops[outer + 1].extent < SHORT_ROW;
}

static bool merge_with_next(atri_nest *nest, int outer) {
    atri_loop *inner = &nest->loops[outer + 1];
    if (nest->loops[outer].reduced != inner->reduced) return false;
    for (int i = 0; i < nest->term_count; i++) {
        const int64_t *at = nest->terms[i].index.at;
        bool merges = (uint64_t)at[outer] == (uint64_t)at[outer + 1] * (uint64_t)inner->extent;
        if (!merges && !guards_whole_rows(nest, &nest->terms[i], outer)) return false;
    }
    int64_t extent;
    if (__builtin_mul_overflow(inner->extent, nest->loops[outer].extent, &extent)) return false;
    for (atri_term *term = nest->terms; term < nest->terms + nest->term_count; term++) {
        if (!guards_whole_rows(nest, term, outer)) continue;
        for (int i = 0; i <= outer; i++) term->index.at[i] *= inner->extent;
        term->index.constant *= inner->extent;
        term->index.at[outer + 1] = 1;
        term->bits *= (uint64_t)inner->extent;
    }
    inner->block = inner->extent = extent;
    int last = --nest->loop_count;
    sink_loop(nest, outer, last);
    nest->loops[last] = (atri_loop){0};
    for (int i = 0; i < nest->term_count; i++) nest->terms[i].index.at[last] = 0;
    return true;
}

static void merge_loops(atri_nest *nest) {
    for (int i = nest->loop_count - 2; i >= 0; i--) merge_with_next(nest, i);
}

/* How many loads run along `loop`, and would have to be gathered if the lanes were on `other`. One that `other` does
 * not move, such as a row's mean, suits either. */
static int loads_along(const atri_nest *nest, int loop, int other) {
    int count = 0;
    for (int i = 0; i < nest->term_count; i++) {
        const int64_t *at = nest->terms[i].index.at;
        count += nest->terms[i].kind == ATRI_TERM_LOAD && at[loop] == 1 && at[other];
    }
    return count;
}

/* The order is: kept loops, reduced loops, the lanes. The lanes are a reduced loop only if memory runs along it. */
static void arrange_reduction(atri_nest *nest, const atri_target *target) {
    int last = nest->loop_count - 1, kept = last;
    while (kept >= 0 && nest->loops[kept].reduced) kept--;
    bool row_reduction = kept < last && atri_is_associative(nest);
    if (row_reduction && kept >= 0) {
        bool contiguous = loads_along(nest, last, kept) > loads_along(nest, kept, last);
        row_reduction =
            contiguous && 8 * nest->loops[last].extent >= min64(target->vector_bytes, 8 * nest->loops[kept].extent);
    }
    for (int i = last, end = last; i >= 0; i--)
        if (nest->loops[i].reduced) sink_loop(nest, i, end--);
    if (row_reduction) return;
    for (kept = last; kept >= 0 && nest->loops[kept].reduced;) kept--;
    if (kept >= 0)
        sink_loop(nest, kept, last);
    else
        nest->loops[nest->loop_count++] = (atri_loop){1, 1, false};
}

static bool runs_across(const atri_nest *nest, const atri_term *term, int loop) {
    return term->kind == ATRI_TERM_LOAD && term->index.dynamic == ATRI_NO_TERM && term->operands[0] == ATRI_NO_TERM &&
           term->index.at[loop] == 1 && term->index.at[nest->loop_count - 1] > ATRI_SHUFFLED_STRIDE;
}

bool atri_is_transposed(const atri_nest *nest, const atri_term *term) {
    return nest->transposing && runs_across(nest, term, nest->loop_count - 2);
}

/* Where a load hops from one short run to the next, as in packing a filter, the loop that fills the gaps. */
static int loop_between_runs(const atri_nest *nest) {
    enum { SHORTEST = 16, LONGEST = 256, FEWEST_IN_GAP = 4 }; /* the first two in bytes */
    int last = nest->loop_count - 1;
    if (last < 2 || nest->coalesced || nest->slice_extent || atri_reduction_count(nest)) return -1;
    int64_t run = nest->loops[last].extent;
    for (const atri_term *term = nest->terms; term < nest->terms + nest->term_count; term++) {
        const int64_t *at = term->index.at;
        if (term->kind != ATRI_TERM_LOAD || at[last] != 1 || at[last - 2] != run) continue;
        int64_t bytes = run * atri_type_bytes(term->type);
        if (bytes >= SHORTEST && bytes <= LONGEST && at[last - 1] >= FEWEST_IN_GAP * run) return last - 2;
    }
    return -1;
}

int atri_continuing_loop(const atri_nest *nest) {
    enum { SHORT_SIDE = 64 };
    int across = nest->loop_count - 2;
    if (!nest->transposing) return loop_between_runs(nest);
    for (int i = 0; i < nest->term_count; i++) {
        const atri_term *term = &nest->terms[i];
        if (!atri_is_output(term) && !atri_is_transposed(nest, term)) continue;
        int64_t side = nest->loops[across + atri_is_output(term)].extent;
        for (int loop = 0; side < SHORT_SIDE && loop < across; loop++)
            if (term->index.at[loop] == side && nest->loops[loop].extent >= SHORT_SIDE) return loop;
    }
    return -1;
}

bool atri_is_lane_guard(const atri_nest *nest, const atri_term *term) {
    for (int i = 0; i < nest->loop_count; i++)
        if ((term->index.at[i] != 0) != (i == nest->loop_count - 1)) return false;
    return atri_is_narrow_guard(nest, term);
}

/* The first count after `from` at which some lane guard may change, or the loop's extent. */
static int64_t next_edge(const atri_nest *nest, int64_t from) {
    int last = nest->loop_count - 1;
    int64_t edge = nest->loops[last].extent;
    for (const atri_term *term = nest->terms; term < nest->terms + nest->term_count; term++) {
        if (!atri_is_lane_guard(nest, term)) continue;
        int64_t step = term->index.at[last], start = term->index.constant, limit = (int64_t)term->bits;
        if (step < 0) start = limit - 1 - start; /* the same guard, counted from its other end */
        for (int side = 0; side < 2; side++) {
            int64_t crossing = -floor_div(start - side * limit, max64(step, -step));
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

static void reverse_loop(atri_nest *nest, int loop) {
    for (int i = 0; i < nest->term_count; i++) {
        atri_affine *index = &nest->terms[i].index;
        uint64_t step = (uint64_t)index->at[loop]; /* outside its guard an index may wrap */
        index->constant = (int64_t)((uint64_t)index->constant + step * (uint64_t)(nest->loops[loop].extent - 1));
        index->at[loop] = (int64_t)-step;
    }
}

/* If some load would run across the loop either way, makes it do so forwards. */
static bool find_load_across(atri_nest *nest, int loop) {
    for (int turn = 0; turn < 2; turn++) {
        for (int i = 0; i < nest->term_count; i++)
            if (runs_across(nest, &nest->terms[i], loop)) return true;
        reverse_loop(nest, loop);
    }
    return false;
}

/* A last loop that takes turns among a few rows, as in a shuffle of channels or pixels, would leave most lanes empty.
 * It goes outside the loop that they run along, though stores are then strided. Guarded loads would be gathered, so for
 * them that pays with more rows. */
static bool arrange_interleaving(atri_nest *nest) {
    enum { FEW_ROWS = 3, FEW_GUARDED_ROWS = 8, LONG_ROW = 16 };
    int last = nest->loop_count - 1;
    if (!last || nest->loops[last - 1].extent < LONG_ROW) return false;
    for (const atri_term *term = nest->terms; term < nest->terms + nest->term_count; term++) {
        if (term->kind != ATRI_TERM_LOAD || term->index.at[last - 1] != 1 || term->index.at[last] < LONG_ROW) continue;
        if (nest->loops[last].extent > (term->operands[0] == ATRI_NO_TERM ? FEW_ROWS : FEW_GUARDED_ROWS)) continue;
        sink_loop(nest, last - 1, last);
        return true;
    }
    return false;
}

static void arrange_transpose(atri_nest *nest) {
    for (int loop = nest->loop_count - 2; loop >= 0; loop--) {
        if (nest->loops[loop].extent < 4 || !find_load_across(nest, loop)) continue;
        sink_loop(nest, loop, nest->loop_count - 2);
        nest->transposing = true;
        return;
    }
}

int atri_reduction_count(const atri_nest *nest) {
    int count = 0;
    for (int i = 0; i < nest->term_count; i++) count += nest->terms[i].kind == ATRI_TERM_REDUCE;
    return count;
}

void atri_arrange_loops(atri_nest *nest, const atri_target *target) {
    merge_loops(nest);
    if (!nest->loop_count) nest->loops[nest->loop_count++] = (atri_loop){1, 1, false};
    if (!atri_reduction_count(nest)) {
        if (!arrange_interleaving(nest)) arrange_transpose(nest);
        return;
    }
    arrange_reduction(nest, target);
    merge_loops(nest);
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
