/* Cutting a nest into tasks. The parts of its sums depend on its shape alone, and only its other loops on the cores. */
#include "codegen/long_sums.h"
#include "codegen/loops/access.h"
#include "codegen/loops/body.h"
#include "codegen/math/elementwise.h"
#include "support/integer.h"

#include <inttypes.h>
#include <math.h>

enum {
    TASK_CYCLES = 16 << 10,
    SHORTEST_PART = 64,    /* below this, writing the partial results costs too much */
    ENOUGH_SUMS = 128,     /* results or parts of them, to share out among many cores */
    WIDEST_SUMS = 2048,    /* accumulators in memory, which must stay in L1 */
    TRANSPOSED_STRIP = 32, /* the rows of a transposed load that a task follows side by side */
    MOST_PARTIALS =
        1 << 22, /* about how many partial results a reduction may have, since windows overlap without limit */
};

static atri_loop *lane_loop(atri_nest *nest) { return &nest->loops[nest->loop_count - 1]; }

static bool interleaves(const atri_nest *nest) { return atri_first_interleaved(nest) < nest->loop_count - 1; }

static double element_count(const atri_nest *nest) {
    return (double)atri_reduction_results(nest) * atri_reduction_terms(nest);
}

typedef struct body_cost {
    int64_t widest; /* element, in bytes */
    double instructions, bytes, flops;
} body_cost;

/* Of one trip through the innermost loop. */
static body_cost cost_of(atri_arena *arena, const atri_nest *nest) {
    const uint32_t *loops = atri_nest_dependences(arena, nest);
    body_cost cost = {.widest = 4};
    for (int i = 0; i < nest->term_count; i++) {
        const atri_term *term = &nest->terms[i];
        if (!(loops[i] >> (nest->loop_count - 1)) && !atri_is_output(term)) continue;
        int64_t size = (int64_t)atr_type_size(term->type);
        bool moves = term->kind == ATRI_TERM_LOAD || atri_is_output(term);
        if (moves || term->type == ATR_F64) cost.widest = max64(cost.widest, size);
        if (moves && term->kind != ATRI_TERM_REDUCE && (loops[i] & 1)) cost.bytes += (double)size;
        cost.instructions += term->kind == ATRI_TERM_OP ? atri_operation_cost(term->op, term->type) : 1;
        cost.flops += (term->kind == ATRI_TERM_OP || term->kind == ATRI_TERM_REDUCE) && atri_is(term->type, ATRI_FLOAT);
    }
    return cost;
}

static double cycles_per_element(body_cost cost, const atri_target *target) {
    return cost.instructions / 2 * (double)cost.widest / target->vector_bytes + cost.bytes / target->bytes_per_cycle;
}

/* Would vectors this wide need masks, where narrower ones need none? */
static bool splits_stretches(atri_nest *nest, int64_t lanes) {
    nest->lanes = (int)lanes;
    if (atri_find_stretches(nest).cover_all) return false;
    nest->lanes /= 2;
    return atri_find_stretches(nest).cover_all;
}

/* Where a vector is half of a cache line, a tile's row takes two if its elements are narrow. So it does if the rows
 * that it stores share a set or two of L1, since those would be gone before the next tile wrote their other halves. */
static bool needs_wide_tiles(const atri_nest *nest, int64_t lanes, const atri_target *target) {
    int across = nest->loop_count - 2;
    int64_t extent = nest->loops[across + 1].extent;
    if (2 * target->vector_bytes != ATRI_LINE_BYTES || atri_reduction_count(nest)) return false;
    if (nest->loops[across].extent < 2 * lanes || (extent % (2 * lanes) && extent < 8 * lanes)) return false;
    bool is_narrow = true, crowds = false;
    for (const atri_term *term = nest->terms; term < nest->terms + nest->term_count; term++) {
        if (atri_is_crossed_load(term)) is_narrow &= atri_type_bytes(term->type) < 4;
        if (atri_is_output(term))
            crowds |= term->index.at[across] * atri_type_bytes(term->type) % (ATRI_PAGE_BYTES / 2) == 0;
    }
    return is_narrow || crowds;
}

/* A short body takes two vectors, which share a turn of the loop, if they also share a prefetch of one cache line, or
 * the flushes of a short row's sums. Under a guard, more of them would need masks. */
static bool takes_two_vectors(atri_nest *nest, int64_t lanes, const atri_target *target) {
    enum { REGISTERS_FOR_A_SUM = 8 }; /* with the vectors that its terms read in every row */
    const atri_loop *last = lane_loop(nest);
    for (const atri_term *term = nest->terms; term < nest->terms + nest->term_count; term++)
        if (term->kind == ATRI_TERM_WITHIN && term->index.at[nest->loop_count - 1]) return false;
    bool sums_short_rows = atri_reduction_count(nest) && last->extent <= ATRI_SHORT_ROW;
    return (target->vector_bytes < ATRI_LINE_BYTES || sums_short_rows) && !last->reduced &&
           last->extent % (2 * lanes) == 0 && atri_is_associative(nest) &&
           atri_reduction_count(nest) * REGISTERS_FOR_A_SUM <= target->registers;
}

/* More chains are worth idling an eighth of the lanes, and in a large nest the code for a partial vector too. */
static bool nearly_fills(atri_nest *nest, int64_t lanes) {
    enum { LARGE = 1 << 17 };
    int64_t extent = lane_loop(nest)->extent;
    return round_up(extent, lanes) - extent <= (element_count(nest) < LARGE ? 0 : extent / 7);
}

/* LLVM splits a vector that is wider than the target's into independent chains, which hides latency. */
static int choose_lanes(atri_nest *nest, body_cost cost, const atri_target *target) {
    enum { LONG_BODY = 24, CROWDED_BODY = 120, HUGE_BODY = 160 };
    int64_t extent = lane_loop(nest)->extent, lanes = target->vector_bytes / cost.widest, chains = 1;
    if (nest->transposing && cost.widest == 4 && needs_wide_tiles(nest, lanes, target)) return (int)(2 * lanes);
    if (nest->transposing || interleaves(nest)) return (int)lanes;
    if (lane_loop(nest)->reduced && cost.instructions < LONG_BODY && extent >= 32 * lanes) chains = 4;
    if (cost.instructions >= LONG_BODY && cost.instructions < HUGE_BODY && nearly_fills(nest, 2 * lanes)) chains = 2;
    if (chains == 2 && cost.instructions < CROWDED_BODY && nearly_fills(nest, 4 * lanes)) chains = 4;
    if (cost.instructions < LONG_BODY && takes_two_vectors(nest, lanes, target))
        chains = atri_has_exact_products(nest) && extent % (4 * lanes) == 0 && target->vector_bytes < ATRI_LINE_BYTES
                     ? 4
                     : 2; /* for a line of its f32s */
    lanes = min64(lanes * chains, ATRI_MAX_LANES / 2);
    while (lanes >= 2 * extent) lanes /= 2;
    for (; chains > 1 && splits_stretches(nest, lanes); chains /= 2) lanes /= 2;
    return lanes > 1 ? (int)lanes : 0;
}

/* Can the term be had for `count` iterations of the last loop but one at once, from plain loads and shuffles? */
static bool can_coalesce(const atri_nest *nest, const atri_term *term, const uint32_t *loops, int64_t count) {
    int outer = nest->loop_count - 2;
    int64_t extent = nest->loops[outer + 1].extent, low, high;
    if (loops[term->index.dynamic] >> outer) return false;
    if (term->kind == ATRI_TERM_REDUCE) return nest->loops[outer].reduced && nest->loops[outer + 1].reduced;
    if (term->kind == ATRI_TERM_STORE) return term->index.at[outer] == extent && term->index.at[outer + 1] == 1;
    if (term->kind == ATRI_TERM_OP || !(loops[term - nest->terms] >> outer)) return true;
    if (term->kind != ATRI_TERM_LOAD || term->operands[0] != ATRI_NO_TERM) return false;
    atri_loop vector[ATRI_MAX_LOOPS] = {0};
    vector[outer].extent = count;
    vector[outer + 1].extent = extent;
    atri_affine_range(&term->index, vector, outer, &low, &high);
    return atri_fits_shuffle(high - low + 1, count * extent);
}

/* Fills the lanes that a short last loop leaves empty, as in a flip of RGB images or a scale for each channel. If loop
 * 0 is the one before it, a partition may cut that at multiples of `divisor`, which is otherwise 0. */
static void coalesce(atri_arena *arena, atri_nest *nest, int64_t lanes, int64_t divisor) {
    if (nest->loop_count < 2 || nest->transposing) return;
    int64_t extent = lane_loop(nest)->extent, count = lanes / extent;
    int64_t rows = gcd64(nest->loops[nest->loop_count - 2].extent, nest->loop_count == 2 ? divisor : 0);
    while (count > 1 && rows % count) count--;
    if (count < 2) return;
    const uint32_t *loops = atri_nest_dependences(arena, nest);
    for (int i = 0; i < nest->term_count; i++)
        if (!can_coalesce(nest, &nest->terms[i], loops, count)) return;
    nest->coalesced = (int)count;
    while (nest->lanes < count * extent) nest->lanes *= 2;
}

static void set_block(atri_loop *loop, int64_t most, int64_t multiple) {
    loop->block = min64(loop->extent, balanced(loop->extent, most, multiple));
}

/* The block that cuts a reduced loop into a round number of parts, of about `most` and never much over `longest`. */
static int64_t round_block(int64_t extent, int64_t most, int64_t longest, int64_t multiple) {
    int64_t parts = ceil_div(extent, max64(most, 1)), fewest = ceil_div(extent, max64(longest, 1));
    while (atri_round_parts(parts) < fewest) parts++;
    return min64(extent, piece_of(extent, atri_round_parts(parts), multiple));
}

/* Gives the reduced loops their blocks, and returns how many iterations of them a task makes. */
static int64_t block_reduced_loops(atri_nest *nest, int64_t most, int64_t longest) {
    int64_t taken = 1, lanes = max64(nest->lanes, 1);
    for (int i = nest->loop_count - 1; i >= 0; i--) {
        atri_loop *loop = &nest->loops[i];
        if (!loop->reduced) continue;
        bool fills_lanes = loop == lane_loop(nest), fills_tile = nest->transposing && loop + 1 == lane_loop(nest);
        int64_t room = most / taken;
        if (nest->transposing && fills_lanes) /* a strip, down all of the other reduced loops if those are short */
            room = max64(TRANSPOSED_STRIP, (int64_t)((double)most * (double)loop->extent / atri_reduction_terms(nest)));
        int64_t multiple = fills_lanes || fills_tile     ? lanes
                           : loop + 1 == lane_loop(nest) ? max64(nest->coalesced, 1)
                                                         : 1;
        if (most) loop->block = round_block(loop->extent, room, longest / taken, multiple);
        taken = min64(taken * min64(loop->block, INT32_MAX), INT32_MAX);
        nest->parts *= ceil_div(loop->extent, loop->block);
    }
    return taken;
}

/* The fewest iterations of the reduced loops that a part may have. */
static int64_t shortest_part(const atri_nest *nest) {
    int64_t parts = max64(MOST_PARTIALS / atri_reduction_results(nest), 1);
    return (int64_t)fmin(ceil(atri_reduction_terms(nest) / (double)parts), INT32_MAX);
}

/* Of a column reduction whose tasks each take so many rows. Memory is fastest in long runs, so only a small one has
 * narrower strips, for the sake of a few tasks. The dearer its terms, the less `room` a task has, and the narrower they
 * may be. */
static int64_t widest_strip(const atri_nest *nest, int64_t room, int64_t rows) {
    enum { FEWEST_TASKS = 4, NARROWEST = 64 };
    if (nest->transposing) return TRANSPOSED_STRIP;
    double shared_out = fmin(element_count(nest) / (double)rows / FEWEST_TASKS, WIDEST_SUMS);
    return clamp64(max64(room, (int64_t)ceil(shared_out)), clamp64(4 * room, NARROWEST, WIDEST_SUMS / 4), WIDEST_SUMS);
}

static void block_loops(atri_nest *nest, int64_t budget) {
    int64_t lanes = max64(nest->lanes, 1), most = 0, taken;
    bool reduces = atri_reduction_count(nest) > 0;
    atri_loop *last = lane_loop(nest);
    /* Rows that are interleaved share their cache lines, in the results or the terms, so one task takes them all. */
    const int64_t *stored = nest->terms[nest->term_count - 1].index.at;
    int64_t rows = reduces ? 1 : max64(stored[nest->loop_count - 1], 1);
    int64_t longest = max64(ATRI_LONGEST_CHAIN * (last->reduced ? min64(lanes, last->extent) : 1), shortest_part(nest));
    if (atri_is_associative(nest)) {
        /* Sums along the lanes are split only where there are too few to be tasks by themselves. */
        int64_t wanted =
            last->reduced ? max64(budget, (int64_t)(element_count(nest) / ENOUGH_SUMS)) : budget / last->extent;
        most = max64(max64(wanted, 2 * SHORTEST_PART), shortest_part(nest));
    }
    taken = block_reduced_loops(nest, min64(most, longest), longest);

    for (int i = nest->loop_count - 1; i >= 0; i--) {
        atri_loop *loop = &nest->loops[i];
        if (loop->reduced) continue;
        int64_t room = budget / taken, multiple = 1;
        if (loop == last) {
            multiple = lanes;
            room = reduces ? widest_strip(nest, room, taken) : nest->transposing ? 32 * lanes : room / rows;
        } else if (nest->transposing && loop == last - 1) {
            multiple = 4 * lanes;
            room *= 4; /* each task starts with nothing prefetched */
        } else if (nest->coalesced && loop == last - 1) {
            multiple = nest->coalesced;
        } else if (rows > 1 ? stored[i] * loop->extent <= rows : last->reduced && loop->extent < ATRI_SHUFFLED_STRIDE) {
            multiple = loop->extent;
        }
        set_block(loop, max64(room, multiple), multiple);
        taken *= loop->block;
    }
}

/* With a short side, a task takes a narrow strip of the other, and follows it a long way along the continuing loop.
 * Then it uses whole cache lines on both sides. */
static void block_strips(atri_nest *nest, int continuing, int64_t budget) {
    enum { STRIP_OF_RUNS = 16 };
    int64_t taken = 1, strip = nest->transposing ? TRANSPOSED_STRIP : STRIP_OF_RUNS;
    for (int i = 0; i < nest->loop_count; i++) {
        atri_loop *loop = &nest->loops[i];
        bool is_whole = loop->extent < 2 * strip || (loop == lane_loop(nest) && !nest->transposing);
        loop->block = i < nest->loop_count - 2 ? 1 : is_whole ? loop->extent : strip;
        taken *= loop->block;
    }
    set_block(&nest->loops[continuing], 4 * budget / taken, 1);
}

static int64_t task_count(const atri_nest *nest) {
    int64_t tasks = nest->slice_extent ? ceil_div(nest->ranges, nest->task_ranges) : 1;
    for (int i = 0; i < nest->loop_count; i++) tasks *= ceil_div(nest->loops[i].extent, nest->loops[i].block);
    return tasks;
}

/* ---- Dividing for the cores. The candidates are nests without their terms. ---- */

typedef struct division {
    const atri_target *target;
    double cycles;
    int64_t widest;        /* element, in bytes */
    int64_t longest_strip; /* the most that a task may take of the lanes' loop */
} division;

static double cycles_on_cores(const void *context, void *candidate) {
    enum { WASTED_BYTES = 128 }; /* at the ends of a strip of a row, since lines are fetched in pairs */
    const division *d = context;
    atri_nest *nest = candidate;
    for (int i = 0; i < nest->loop_count; i++)
        nest->loops[i].block = min64(nest->loops[i].block, nest->loops[i].extent);
    const atri_loop *last = lane_loop(nest);
    if (last->block > d->longest_strip) return INFINITY;
    double waste = last->block < last->extent ? WASTED_BYTES / (double)(last->block * d->widest) : 0;
    return atri_cycles_on_cores(d->target, d->cycles * (1 + waste), (double)task_count(nest));
}

/* It has one piece if the loop may not be cut. */
static atri_cut cut_of(atri_nest *nest, int number, int first_interleaved) {
    enum { TILE_ROWS = 16 };
    atri_loop *loop = &nest->loops[number];
    if (!number && nest->slice_extent) return (atri_cut){nest->ranges, 1, &nest->task_ranges};
    int64_t multiple = loop == lane_loop(nest) ? max64(nest->lanes, 1) : 1;
    if (loop + 1 == lane_loop(nest)) multiple = nest->transposing ? TILE_ROWS : max64(nest->coalesced, 1);
    bool stays_whole = loop->reduced || (number >= first_interleaved && loop != lane_loop(nest));
    return (atri_cut){stays_whole ? 1 : loop->extent, multiple, &loop->block};
}

static bool is_worth_dividing(const atri_nest *nest, body_cost cost, const atri_target *target) {
    return atri_is_worth_dividing(target, element_count(nest) * cycles_per_element(cost, target), task_count(nest));
}

/* Tries new blocks on each loop, and on each two. */
static void divide(atri_nest *nest, body_cost cost, const atri_target *target) {
    division d = {target, element_count(nest) * cycles_per_element(cost, target), cost.widest, INT64_MAX};
    if (nest->transposing || atri_sums_offset(nest, nest->term_count)) d.longest_strip = lane_loop(nest)->block;
    const atri_nest planned = *nest;
    int interleaved = atri_first_interleaved(nest);
    atri_nest candidate = planned;
    atri_cut_search search = {
        target, &candidate, nest, sizeof *nest, cycles_on_cores, &d, task_count(nest), cycles_on_cores(&d, &candidate)};
    for (int i = 0; i < nest->loop_count; i++) {
        for (int k = i; k < nest->loop_count; k++) {
            candidate = planned;
            atri_cut cuts[] = {cut_of(&candidate, k, interleaved), cut_of(&candidate, i, interleaved)};
            if (cuts[0].extent <= cuts[0].multiple || cuts[1].extent <= cuts[1].multiple) continue;
            *cuts[0].size = cuts[0].extent;
            *cuts[1].size = cuts[1].extent;
            atri_try_cuts(&search, task_count(&candidate), 1 + (i != k), cuts);
        }
    }
}

/* ---- Kernels ---- */

static atri_kernel kernel_for(atri_arena *arena, atri_nest *nest, body_cost cost, const atri_target *target) {
    atri_kernel kernel = {.emit = atri_emit_nest, .schedule = nest, .schedule_size = atri_nest_size(nest)};
    atri_text why = {.arena = arena};
    double elements = element_count(nest);
    bool reduces = false;
    for (int i = 0; i < nest->loop_count; i++) {
        const atri_loop *loop = &nest->loops[i];
        reduces |= loop->reduced != 0;
        atri_printf(&why, "%s%s%" PRId64, i ? " x " : "loops ", loop->reduced ? "reduce " : "", loop->extent);
    }
    atri_printf(&why, ", %d lanes, %d terms", nest->lanes ? nest->lanes : 1, nest->term_count);
    if (nest->has_leftovers) atri_printf(&why, ", with leftovers");
    if (nest->coalesced) atri_printf(&why, ", coalesced by %d", nest->coalesced);
    if (reduces && nest->transposing) atri_printf(&why, ", through tiles");
    if (interleaves(nest)) atri_printf(&why, ", interleaved");
    atri_stretches stretches = atri_find_stretches(nest);
    ATRI_EACH (stretch, stretches)
        atri_printf(&why, ", unmasked from %" PRId64 " to %" PRId64, stretch->begin, stretch->end);
    if (atri_continuing_loop(nest) >= 0) atri_printf(&why, ", in strips");
    if (nest->parts > 1) atri_printf(&why, ", in %" PRId64 " parts", nest->parts);
    kernel.strategy = reduces ? "reduce" : nest->transposing ? "transpose" : "loop";
    kernel.why = why.chars;
    kernel.tasks = task_count(nest);
    kernel.cycles = elements * cycles_per_element(cost, target);
    kernel.flops = elements * cost.flops;
    kernel.scratch_bytes = atri_sums_offset(nest, nest->term_count);
    return kernel;
}

atri_kernel atri_cut_nest(atri_arena *arena, atri_nest *nest, const atri_target *target) {
    body_cost cost = cost_of(arena, nest);
    nest->lanes = choose_lanes(nest, cost, target);
    coalesce(arena, nest, target->vector_bytes / cost.widest, 0);
    int64_t budget = (int64_t)(TASK_CYCLES / cycles_per_element(cost, target)) + 1;
    if (atri_continuing_loop(nest) >= 0)
        block_strips(nest, atri_continuing_loop(nest), budget);
    else
        block_loops(nest, budget);
    if (is_worth_dividing(nest, cost, target)) divide(nest, cost, target);
    return kernel_for(arena, nest, cost, target);
}

atri_kernel atri_cut_small_nest(atri_arena *arena, atri_nest *nest, const atri_target *target) {
    body_cost cost = cost_of(arena, nest);
    divide(nest, cost, target);
    return kernel_for(arena, nest, cost, target);
}

/* Where a partition cuts the lanes' loop, at multiples of `divisor`. Long ranges may leave a few elements over, unless
 * there are stretches. Otherwise the vectors narrow until they divide the ranges. */
static void fit_lanes_to_ranges(atri_nest *nest, int64_t divisor, int64_t native) {
    enum { LONG_RANGE = 32 }; /* vectors */
    int64_t dividing = gcd64(max64(nest->lanes, 1), divisor);
    nest->lanes = (int)min64(nest->lanes, native);
    nest->has_leftovers = dividing < nest->lanes && !atri_find_stretches(nest).count &&
                          nest->loops[0].extent / nest->ranges >= LONG_RANGE * native;
    if (!nest->has_leftovers) nest->lanes = dividing > 1 ? (int)dividing : 0;
}

atri_kernel atri_cut_nest_by_partition(atri_arena *arena, atri_nest *nest, const atri_target *target,
                                       atri_partition partition, bool alone) {
    body_cost cost = cost_of(arena, nest);
    nest->lanes = choose_lanes(nest, cost, target);
    nest->slice_extent = nest->loops[0].extent / partition.at[partition.count];
    nest->ranges = partition.count;
    nest->task_ranges = partition.task_ranges;
    if (nest->loops[0].reduced) nest->parts = partition.count;
    int64_t divisor = 0, native = target->vector_bytes / cost.widest;
    for (int64_t i = 1; i < partition.count; i++) divisor = gcd64(divisor, partition.at[i] * nest->slice_extent);
    coalesce(arena, nest, native, divisor);
    if (nest->loop_count == 1) fit_lanes_to_ranges(nest, divisor, native);
    if (alone && is_worth_dividing(nest, cost, target)) divide(nest, cost, target);
    return kernel_for(arena, nest, cost, target);
}

double atri_reduction_terms(const atri_nest *nest) {
    double terms = 1;
    for (int i = 0; i < nest->loop_count; i++) terms *= nest->loops[i].reduced ? (double)nest->loops[i].extent : 1;
    return terms;
}

int64_t atri_reduction_results(const atri_nest *nest) {
    int64_t results = 1;
    for (int i = 0; i < nest->loop_count; i++) results *= nest->loops[i].reduced ? 1 : nest->loops[i].extent;
    return results;
}

atri_nest *atri_combining_nest(atri_arena *arena, const atri_nest *nest) {
    int reductions = atri_reduction_count(nest);
    int64_t results = atri_reduction_results(nest);
    atri_nest *combining = atri_new_nest(arena, 3 * reductions);
    combining->inputs = combining->outputs = reductions;
    combining->loops[combining->loop_count++] = (atri_loop){nest->parts, nest->parts, true};
    if (results > 1) combining->loops[combining->loop_count++] = (atri_loop){results, results, false};
    for (int i = 0, k = 0; i < nest->term_count; i++) {
        const atri_term *original = &nest->terms[i];
        if (original->kind != ATRI_TERM_REDUCE) continue;
        atri_term *load = &combining->terms[k], *init = load + reductions, *reduction = init + reductions;
        *load = atri_blank_term(ATRI_TERM_LOAD, original->type);
        *init = nest->terms[original->operands[1]];
        *reduction = atri_blank_term(ATRI_TERM_REDUCE, original->type);
        load->index.at[0] = results;
        load->index.at[1] = reduction->index.at[1] = results > 1;
        load->buffer = reduction->operands[0] = k;
        reduction->buffer = reduction->operands[1] = reductions + k++;
        reduction->body = original->body;
        reduction->bits = original->bits;
    }
    return combining;
}
