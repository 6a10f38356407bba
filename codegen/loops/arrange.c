/* Ordering a nest's loops for memory, and merging those that can be. */
#include "codegen/loops/access.h"
#include "codegen/loops/nest.h"
#include "codegen/math/elementwise.h"
#include "ir/build/build.h"
#include "support/integer.h"

#include <stdlib.h>
#include <string.h>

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
 * not move, such as a row's mean, suits either. Any loop may move a gather. */
static int loads_along(const atri_nest *nest, int loop, int other) {
    int count = 0;
    for (int i = 0; i < nest->term_count; i++) {
        const atri_affine *index = &nest->terms[i].index;
        count += nest->terms[i].kind == ATRI_TERM_LOAD && index->at[loop] == 1 &&
                 (index->at[other] || index->dynamic != ATRI_NO_TERM);
    }
    return count;
}

/* Where the terms run along another kept loop than the results do, it is cheaper to scatter the results than to gather
 * the terms. So that loop goes after the kept loop `innermost`. */
static void follow_terms(atri_nest *nest, int innermost) {
    enum { FEWEST_TERMS = 4, SHORTEST = 8 };
    if (atri_reduction_terms(nest) < FEWEST_TERMS || atri_reduction_count(nest) < nest->outputs) return;
    for (int i = innermost - 1; i >= 0; i--) {
        if (nest->loops[i].reduced || nest->loops[i].extent < SHORTEST) continue;
        if (loads_along(nest, i, innermost) <= loads_along(nest, innermost, i)) continue;
        sink_loop(nest, i, innermost);
        return;
    }
}

/* The longest step that a load takes along the loop. A gather, or a store, counts as endless. */
static int64_t longest_step(const atri_nest *nest, int loop) {
    int64_t longest = 0;
    for (const atri_term *term = nest->terms; term < nest->terms + nest->term_count; term++) {
        if (term->kind == ATRI_TERM_STORE || term->index.dynamic != ATRI_NO_TERM) return INT64_MAX;
        if (term->kind == ATRI_TERM_LOAD) longest = max64(longest, llabs(term->index.at[loop]));
    }
    return longest;
}

/* Is it cheaper to gather short rows side by side? A row that is taken alone leaves lanes idle, which a dear body pays
 * for, and ends in a tree of reductions, each of which is several instructions for a float's maximum. */
static bool gathers_rows(const atri_nest *nest, int kept) {
    enum { LONGEST_ROW = 96 /* bytes */, FEWEST_ROWS = 2048 /* which are worth the code */, GATHER_COST = 8 };
    if (!atri_may_unroll_taps(nest) || nest->loops[kept].extent < FEWEST_ROWS) return false;
    int gain = 0;
    for (const atri_term *term = nest->terms; term < nest->terms + nest->term_count; term++) {
        atri_op op = ATRI_ADD;
        if (term->kind == ATRI_TERM_STORE || term->index.dynamic != ATRI_NO_TERM) return false;
        if (term->kind == ATRI_TERM_OP) gain += atri_operation_cost(term->op, term->type);
        if (term->kind == ATRI_TERM_LOAD && llabs(term->index.at[kept]) > 1) gain -= GATHER_COST;
        if (term->kind == ATRI_TERM_LOAD && llabs(term->index.at[kept]) * atri_type_bytes(term->type) > LONGEST_ROW)
            return false;
        if (term->kind == ATRI_TERM_REDUCE && atri_is(term->type, ATRI_FLOAT)) atri_body_op(term->body, &op);
        if (op == ATRI_MAX || op == ATRI_MIN) gain += GATHER_COST;
    }
    return gain >= 0;
}

/* Does memory run along the last loop, which is reduced? Short windows that overlap are better side by side. */
static bool has_rows(const atri_nest *nest, int kept, const atri_target *target) {
    enum { FEWEST_WINDOWS = 8 };
    int last = nest->loop_count - 1;
    int64_t length = nest->loops[last].extent, count = nest->loops[kept].extent;
    bool overlap = longest_step(nest, kept) <= min64(ATRI_SHUFFLED_STRIDE, length - 1);
    if (overlap && length <= ATRI_MAX_UNROLLED_TAPS && count >= FEWEST_WINDOWS) return false;
    if (gathers_rows(nest, kept)) return false;
    return loads_along(nest, last, kept) > loads_along(nest, kept, last) &&
           8 * length >= min64(target->vector_bytes, 8 * count);
}

/* With results of a few coordinates or colours, a longer loop that can fill the lanes; or -1. A kept loop that no load
 * runs along is better merged with the thin one. */
static int loop_for_thin_results(const atri_nest *nest, int kept) {
    enum { SHORTEST = 32 };
    if (kept < 0 || nest->loops[kept].extent >= ATRI_SHUFFLED_STRIDE) return -1;
    for (int i = nest->loop_count - 1; i >= 0; i--) {
        if (nest->loops[i].extent < SHORTEST || longest_step(nest, i) > ATRI_SHUFFLED_STRIDE) continue;
        if (nest->loops[i].reduced ? atri_is_associative(nest) : loads_along(nest, i, i) > 0) return i;
    }
    return -1;
}

/* Does the load run along `loop`, and far across the lanes, if those are on loop `lanes`? The dynamic part of its index
 * depends on the set of loops `ragged`. */
static bool runs_across(const atri_term *term, uint32_t ragged, int loop, int lanes) {
    return term->kind == ATRI_TERM_LOAD && term->index.at[loop] == 1 && !(ragged >> loop & 1) &&
           (llabs(term->index.at[lanes]) > ATRI_SHUFFLED_STRIDE || ragged >> lanes & 1);
}

/* In a sum such as that of a * transpose(b), some terms run along the loop `lanes`, and others along a reduced one,
 * which this returns; or -1. Those can go through a transposed tile. */
static int reduced_loop_across(const atri_nest *nest, int lanes) {
    enum { SHORTEST = 8, SHORTEST_ACROSS = 4 };
    if (lanes < 0 || nest->loops[lanes].extent < SHORTEST || !atri_is_associative(nest)) return -1;
    if (atri_reduction_terms(nest) <= ATRI_MAX_UNROLLED_TAPS) return -1;
    int across = -1;
    for (const atri_term *term = nest->terms; term < nest->terms + nest->term_count; term++) {
        if (term->kind == ATRI_TERM_STORE && term->index.at[lanes] != 1) return -1;
        for (int i = 0; atri_is_plain_load(term) && i < nest->loop_count; i++)
            if (nest->loops[i].reduced && nest->loops[i].extent >= SHORTEST_ACROSS && runs_across(term, 0, i, lanes))
                across = i;
    }
    return across >= 0 && loads_along(nest, lanes, across) ? across : -1;
}

/* Moves the loop that fills the lanes to the end. False if no loop is kept, and the lanes may not be reduced. */
static bool choose_lanes_loop(atri_nest *nest, const atri_target *target) {
    int last = nest->loop_count - 1, kept = last;
    while (kept >= 0 && nest->loops[kept].reduced) kept--;
    follow_terms(nest, kept);
    bool is_crossed = reduced_loop_across(nest, kept) >= 0;
    if (!is_crossed && kept < last && atri_is_associative(nest) && (kept < 0 || has_rows(nest, kept, target)))
        return true;
    int longer = is_crossed ? -1 : loop_for_thin_results(nest, kept);
    if (kept >= 0) sink_loop(nest, longer >= 0 ? longer : kept, last);
    return kept >= 0;
}

/* The order is: kept loops, reduced loops, the lanes. The lanes are a reduced loop only if memory runs along it. */
static void arrange_reduction(atri_nest *nest, const atri_target *target) {
    if (!choose_lanes_loop(nest, target)) nest->loops[nest->loop_count++] = (atri_loop){1, 1, false};
    int last = nest->loop_count - 1;
    for (int i = last - 1, end = i; i >= 0; i--)
        if (nest->loops[i].reduced) sink_loop(nest, i, end--);
    merge_loops(nest);
    int across = reduced_loop_across(nest, nest->loop_count - 1);
    nest->transposing = across >= 0;
    if (nest->transposing) sink_loop(nest, across, nest->loop_count - 2);
}

/* Where a load hops from one short run to the next, as in packing a filter, the loop that fills the gaps. */
static int loop_between_runs(const atri_nest *nest) {
    enum { SHORTEST = 16, LONGEST = 256, FEWEST_IN_GAP = 4 }; /* the first two in bytes */
    int last = nest->loop_count - 1;
    if (last < 2 || nest->coalesced || nest->slice_extent) return -1;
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
    if (atri_reduction_count(nest)) return -1;
    if (!nest->transposing) return loop_between_runs(nest);
    for (int i = 0; i < nest->term_count; i++) {
        const atri_term *term = &nest->terms[i];
        if (!atri_is_output(term) && !atri_is_crossed_load(term)) continue;
        int64_t side = nest->loops[across + atri_is_output(term)].extent;
        for (int loop = 0; side < SHORT_SIDE && loop < across; loop++)
            if (term->index.at[loop] == side && nest->loops[loop].extent >= SHORT_SIDE) return loop;
    }
    return -1;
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
static bool find_load_across(atri_nest *nest, const uint32_t *loops, int loop) {
    enum { SHORTEST_PLAIN = 4, SHORTEST = 8 };
    for (int turn = 0; turn < 2; turn++) {
        for (const atri_term *term = nest->terms; term < nest->terms + nest->term_count; term++) {
            bool is_long = nest->loops[loop].extent >= (atri_is_plain_load(term) ? SHORTEST_PLAIN : SHORTEST);
            if (is_long && runs_across(term, loops[term->index.dynamic], loop, nest->loop_count - 1)) return true;
        }
        reverse_loop(nest, loop);
    }
    return false;
}

/* Short last loops leave most lanes empty, but can copy a pixel with one load. They do badly where they take turns
 * among rows that run along the loop before them, or among the parts of a concatenation, each with its guard. */
static bool is_better_along(const atri_nest *nest, int along, int64_t rows) {
    enum { FAR = 16 }; /* elements between two rows */
    int gain = 0;      /* a point for each such guard or load; two for a load of very few rows, and none of many */
    bool has_pixels = false; /* which would have to be taken apart */
    for (const atri_term *term = nest->terms; term < nest->terms + nest->term_count; term++) {
        int64_t step = llabs(term->index.at[along]), turn = 0;
        for (int i = along + 1; i < nest->loop_count; i++) turn = max64(turn, llabs(term->index.at[i]));
        if (term->kind == ATRI_TERM_WITHIN) gain += turn && !step;
        if (term->kind != ATRI_TERM_LOAD) continue;
        if (term->index.dynamic != ATRI_NO_TERM && turn == 1) return false;
        has_pixels |= step > 1;
        if (step && step <= ATRI_SHUFFLED_STRIDE && turn >= FAR)
            gain += rows <= ATRI_SHUFFLED_STRIDE ? 2 : rows < ATRI_MAX_INTERLEAVED;
    }
    return gain > has_pixels;
}

/* Moves them outside that loop, if it pays. See atri_first_interleaved. */
static bool arrange_interleaving(atri_nest *nest) {
    enum { LONG_ROW = 8 };
    int last = nest->loop_count - 1, along = last;
    int64_t rows = 1;
    while (along && (along == last || nest->loops[along].extent < LONG_ROW)) rows *= nest->loops[along--].extent;
    if (along == last || rows > ATRI_MAX_INTERLEAVED || nest->loops[along].extent < LONG_ROW) return false;
    if (!is_better_along(nest, along, rows)) return false;
    sink_loop(nest, along, last);
    return true;
}

static void arrange_transpose(atri_nest *nest, const uint32_t *loops) {
    for (int loop = nest->loop_count - 2; loop >= 0; loop--) {
        if (!find_load_across(nest, loops, loop)) continue;
        sink_loop(nest, loop, nest->loop_count - 2);
        nest->transposing = true;
        return;
    }
}

/* A term is on the side of its inputs. If they differ, or it may not be computed across, those across are tiled. */
static void follow_inputs(atri_nest *nest, atri_term *term, bool computes_across) {
    const int inputs[] = {term->operands[0], term->operands[1], term->operands[2], (int)term->index.dynamic};
    for (int k = 0; k < ATRI_LENGTH(inputs) && term->side != ATRI_ALONG; k++) {
        int64_t side = inputs[k] == ATRI_NO_TERM ? ATRI_EITHER_SIDE : nest->terms[inputs[k]].side;
        if (side != ATRI_EITHER_SIDE) term->side = computes_across && side != ATRI_ALONG ? ATRI_ACROSS : ATRI_ALONG;
    }
    for (int k = 0; k < ATRI_LENGTH(inputs) && term->side == ATRI_ALONG; k++)
        if (inputs[k] != ATRI_NO_TERM && nest->terms[inputs[k]].side == ATRI_ACROSS)
            nest->terms[inputs[k]].side = ATRI_TILED;
}

/* Plain loads each go through a tile of their own. With a guard or a dynamic index, as under a pad, a concatenation or
 * a gather, the whole expression over such loads is computed across, and only its value goes through a tile. */
static void choose_sides(atri_nest *nest, const uint32_t *loops) {
    int across = nest->loop_count - 2;
    ATRI_ASSERT(across >= 0);
    bool computes_across = false;
    for (int i = 0; i < nest->term_count; i++) {
        atri_term *term = &nest->terms[i];
        bool is_on_both = loops[i] >> across & 1 && loops[i] >> (across + 1);
        if (atri_is_output(term) || (term->kind == ATRI_TERM_LOAD && is_on_both))
            term->side = runs_across(term, loops[term->index.dynamic], across, across + 1) ? ATRI_ACROSS : ATRI_ALONG;
        computes_across |= term->side == ATRI_ACROSS && !atri_is_plain_load(term);
    }
    for (int i = 0; i < nest->term_count; i++) follow_inputs(nest, &nest->terms[i], computes_across);
}

atri_nest *atri_crossed_nest(atri_arena *arena, const atri_nest *nest) {
    atri_nest *crossed = atri_copy(arena, nest, atri_nest_size(nest));
    sink_loop(crossed, nest->loop_count - 2, nest->loop_count - 1);
    for (atri_term *term = crossed->terms; term < crossed->terms + nest->term_count; term++)
        term->side = term->side == ATRI_ALONG ? ATRI_ACROSS : ATRI_ALONG;
    return crossed;
}

void atri_arrange_loops(atri_arena *arena, atri_nest *nest, const atri_target *target) {
    merge_loops(nest);
    if (!nest->loop_count) nest->loops[nest->loop_count++] = (atri_loop){1, 1, false};
    if (atri_reduction_count(nest))
        arrange_reduction(nest, target);
    else if (!arrange_interleaving(nest))
        arrange_transpose(nest, atri_nest_dependences(arena, nest));
    if (nest->transposing) choose_sides(nest, atri_nest_dependences(arena, nest));
}
