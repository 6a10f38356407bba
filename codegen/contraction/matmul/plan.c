/* Finding the matrices among a contraction's loops, and choosing the blocks, the packing and the tasks. */
#include "codegen/contraction/matmul/matmul.h"

#include "codegen/contraction/prefetch.h"
#include "codegen/long_sums.h"
#include "support/integer.h"

#include <math.h>

typedef atri_matmul_schedule schedule;

int64_t atri_matmul_depths(const schedule *s) {
    return s->outer_depth.extent * ceil_div(s->depth.extent, s->block_depth);
}

int64_t atri_matmul_parts(const schedule *s) { return ceil_div(atri_matmul_depths(s), s->task_depths); }

static int64_t batch_count(const schedule *s) { return s->batches[0].extent * s->batches[1].extent; }
static int64_t row_tasks(const schedule *s) { return ceil_div(s->rows.extent, s->task_rows); }
static int64_t column_tasks(const schedule *s) { return ceil_div(s->columns.extent, s->task_columns); }

int64_t atri_matmul_ranges(const schedule *s) {
    return batch_count(s) * atri_matmul_parts(s) * row_tasks(s) * column_tasks(s);
}

bool atri_matmul_writes_ranges(const schedule *s) {
    return atri_matmul_parts(s) == 1 && column_tasks(s) == 1 && s->rows.c == s->columns.extent;
}

/* ---- The matrices ---- */

static int64_t smallest_stride(const atri_plain_loop *loop) {
    return min64(min64(loop->a ? loop->a : INT64_MAX, loop->b ? loop->b : INT64_MAX), loop->c ? loop->c : INT64_MAX);
}

/* Removes and returns the innermost of the loops that move just these tensors, or else a loop that runs once. */
static atri_plain_loop take_loop(atri_plain_loops *loops, bool a, bool b, bool c) {
    atri_plain_loop *best = NULL;
    ATRI_EACH (loop, *loops)
        if (!!loop->a == a && !!loop->b == b && !!loop->c == c &&
            (!best || smallest_stride(loop) < smallest_stride(best)))
            best = loop;
    if (!best) return (atri_plain_loop){1};
    atri_plain_loop taken = *best;
    *best = loops->at[--loops->count];
    return taken;
}

static bool find_matrices(atri_plain_loops loops, schedule *s) {
    ATRI_EACH (loop, loops) s->swapped |= loop->c == 1 && !loop->b;
    ATRI_EACH (loop, loops)
        if (s->swapped) *loop = (atri_plain_loop){loop->extent, loop->b, loop->a, loop->c};
    s->rows = take_loop(&loops, true, false, true);
    s->columns = take_loop(&loops, false, true, true);
    s->depth = take_loop(&loops, true, true, false);
    s->outer_depth = take_loop(&loops, true, true, false);
    if (loops.count > ATRI_MATMUL_BATCHES) return false;
    s->result_size = s->rows.extent * s->columns.extent;
    bool exchanged = loops.count == 2 && loops.at[0].c > loops.at[1].c;
    for (int i = 0; i < ATRI_MATMUL_BATCHES; i++) {
        s->batches[i] = i < loops.count ? loops.at[i ^ exchanged] : (atri_plain_loop){1};
        if (i < loops.count && !s->batches[i].c) return false;
        s->result_size *= s->batches[i].extent;
    }
    /* A loop that runs once may have any strides. */
    if (s->columns.extent == 1) s->columns.b = s->columns.c = 1;
    if (s->rows.extent == 1) s->rows = (atri_plain_loop){1, 1, 0, s->columns.extent};
    if (s->depth.extent == 1) s->depth.a = s->depth.b = 1;
    return s->columns.c == 1 && (s->rows.a == 1 || s->depth.a == 1) && (s->columns.b == 1 || s->depth.b == 1);
}

/* Does the prologue's operand run along its channels, in the direction that packing copies? */
static bool runs_along_channels(const schedule *s, const atri_prologue *prologue) {
    if (prologue->operand != s->swapped) return s->columns.b == 1 && s->columns.extent == prologue->channels;
    return (s->depth.a == 1 ? s->depth.extent : s->rows.extent) == prologue->channels;
}

/* ---- The cost ---- */

static int64_t element_bytes(const schedule *s) { return atri_type_bytes(s->tile.type); }

/* Is a panel that is read where it lies still in L1 for the next tile? Its rows must spread over L1's sets, and be near
 * enough to be prefetched. */
static bool stays_in_l1(const schedule *s, int64_t stride) {
    enum { FEW_SETS = 512, FARTHEST = 2048 }; /* bytes */
    return stride * element_bytes(s) % FEW_SETS && stride * element_bytes(s) < FARTHEST;
}

/* Does every tile fetch its panel of B from L2 again, since that is read where it lies? */
static bool streams_b(const schedule *s) {
    return s->b_packing == ATRI_IN_PLACE && s->rows.extent > s->tile.rows && !stays_in_l1(s, s->depth.b);
}

/* Then a tile reads a whole line of A for each step. */
static bool strides_through_a(const schedule *s) { return s->a_packing == ATRI_IN_PLACE && s->depth.a != 1; }

static double a_step(const schedule *s) {
    return strides_through_a(s) ? (double)ATRI_LINE_BYTES / (double)element_bytes(s) : s->tile.rows;
}

/* What one step of the depth keeps in L1: a row of B, and A's for this tile and the next. */
static double step_bytes(const schedule *s) {
    return ((double)atri_tile_width(s->tile) + 2 * a_step(s)) * (double)element_bytes(s);
}

/* How many blocks a loop has, in all tasks. */
static double blocks_along(const atri_plain_loop *loop, int64_t range, int64_t block) {
    int64_t count = loop->extent / range * ceil_div(range, block) + ceil_div(loop->extent % range, block);
    return (double)count;
}

/* Other layers have pushed a fixed operand out of the caches. So of the `readers` tasks that read the same part of it,
 * the first on each of two cores waits for what its own arithmetic does not hide. Nothing hides their first blocks. */
static double cold_cycles(const atri_problem *p, const schedule *s, double elements, int64_t block_width,
                          int64_t readers, double cycles) {
    double fetching = atri_traffic(p, elements, s->tile.type), hidden = cycles / (double)readers;
    double first_block = atri_traffic(p, fmin((double)(block_width * s->block_depth), elements), s->tile.type);
    double waiting = fmax(fetching - hidden, 0) + p->target->rates->exposed * fmin(fetching, hidden);
    return (double)min64(readers, 2) * waiting + 2 * first_block;
}

/* A task reads all the depth of one block of columns before the next, so what comes with a short run of B is lost. */
static double wasted_share_of_b(const atri_problem *p, const schedule *s) {
    bool has_runs = s->b_packing != ATRI_PREPACKED && s->columns.b == 1 && s->block_columns < s->columns.extent;
    return has_runs ? p->target->rates->run_ends / (double)(s->block_columns * element_bytes(s)) : 0;
}

/* The same for a matrix whose batches interleave, as narrow groups do: each has only a short run of every row. */
static double wasted_share(const atri_problem *p, const schedule *s, int64_t rows, int64_t down, int64_t columns,
                           int64_t across) {
    int64_t run = across == 1 ? columns : rows;
    if (batch_count(s) == 1 || min64(down, across) != 1 || max64(down, across) <= run) return 0;
    return atri_waste_of_runs(p->target, run * element_bytes(s));
}

static double product_cycles(const atri_problem *p, const schedule *s, double depth) {
    int64_t rows = s->rows.extent, columns = s->columns.extent;
    if (!s->is_paired) return atri_product_cycles(p, s->tile, rows, columns, depth);
    return atri_product_cycles(p, atri_paired_shape(s->tile, columns), rows, 2 * columns, depth / 2) +
           (double)(rows * s->tile.vectors) * p->target->rates->add_pairs;
}

double atri_matmul_cycles(const atri_problem *p, const void *data) {
    const schedule *s = data;
    const atri_rates *rate = p->target->rates;
    double batches = (double)batch_count(s), depths = (double)atri_matmul_depths(s),
           parts = (double)atri_matmul_parts(s);
    double rows = (double)s->rows.extent, columns = (double)s->columns.extent, lanes = s->tile.lanes;
    double depth = (double)(s->outer_depth.extent * s->depth.extent), width = (double)atri_tile_width(s->tile);
    double a = batches * rows * depth, b = batches * depth * columns, c = (double)s->result_size;
    double row_blocks = blocks_along(&s->rows, s->task_rows, s->block_rows);
    double column_blocks = blocks_along(&s->columns, s->task_columns, s->block_columns);

    double cycles = batches * depths * product_cycles(p, s, depth / depths);
    if (strides_through_a(s) && !stays_in_l1(s, s->depth.a))
        cycles = fmax(cycles, a / s->tile.rows * ceil(columns / width) * rate->far_step);
    cycles +=
        batches * depths * row_blocks * column_blocks * rate->block + c / lanes * (depths - parts) * rate->accumulate;
    /* A line of a panel is copied in whole vectors, though it may not fill them. */
    double per_copy = s->depth.a == 1 ? lanes : (double)s->a_width / (double)ceil_div(s->a_width, s->tile.lanes);
    if (s->a_packing == ATRI_PACKED)
        cycles += a / per_copy * column_blocks * (rate->copy + atri_prologue_cycles(atri_matmul_prologue(s, false)));
    if (s->b_packing == ATRI_PACKED)
        cycles +=
            b / lanes * (double)row_tasks(s) *
            (s->columns.b == 1 ? rate->copy + atri_prologue_cycles(atri_matmul_prologue(s, true)) : rate->transpose);

    double tiles = ceil(rows / s->tile.rows);
    if (streams_b(s)) { /* that shows where its rows crowd few sets */
        double crowding = (double)gcd64(s->depth.b * element_bytes(s), ATRI_PAGE_BYTES) / ATRI_PAGE_BYTES;
        cycles += b / lanes * tiles * rate->far_panel * crowding * crowding;
    }
    double evicted = atri_share_evicted((double)s->block_depth * step_bytes(s), p->target->l1_bytes);
    double reloaded = b * (row_blocks + (tiles - row_blocks) * evicted) +
                      a * a_step(s) / s->tile.rows * ceil(columns / width) + 2 * c * (depths - parts);
    cycles += atri_l2_traffic(p, reloaded, s->tile.type);

    /* What a task comes back to stays in L2 if it is small enough, and is else fetched again. */
    double l2 = (double)p->target->l2_bytes / (double)element_bytes(s), task_rows = fmin((double)s->task_rows, rows);
    double warm = p->fixed_filter && !s->swapped && a + c < l2 ? rate->warm : 1;
    double lost = atri_share_evicted(2 * depth * columns, (int64_t)l2); /* of B, which a task's A and C crowd */
    double fetched =
        warm * (c * parts + a * (task_rows * depth / parts < l2 / 4 ? (double)column_tasks(s) : column_blocks)) +
        b * (1 + lost * ((double)row_tasks(s) * (1 + wasted_share_of_b(p, s)) - 1));
    double traffic = atri_traffic(p, fetched, p->c.given_type);
    double wasted = a * wasted_share(p, s, s->rows.extent, s->rows.a, s->depth.extent, s->depth.a) +
                    b * wasted_share(p, s, s->depth.extent, s->depth.b, s->columns.extent, s->columns.b) +
                    c * wasted_share(p, s, s->rows.extent, s->rows.c, s->columns.extent, s->columns.c);
    cycles = fmax(cycles, traffic) + rate->exposed * (fmin(cycles, traffic) + atri_traffic(p, wasted, p->c.given_type));
    if (p->fixed_filter && !s->swapped) cycles += cold_cycles(p, s, b, s->block_columns, row_tasks(s), cycles);
    if (p->fixed_filter && s->swapped) /* its rows are read in place, in short runs */
        cycles += cold_cycles(p, s, a, s->block_rows, column_tasks(s), cycles) +
                  atri_traffic(p, a, s->tile.type) * rate->cold_filter;

    double around = parts > 1 ? atri_traffic(p, warm * (parts + 1) * c, s->tile.type) : 0;
    if (s->b_packing == ATRI_PREPACKED && !p->fixed_filter) around += atri_traffic(p, 2 * b, s->tile.type);
    /* A result that is smaller than both operands is taken for a filter gradient, which has no epilogue to lose. */
    if (!atri_matmul_writes_ranges(s) && c > fmin(a, b)) around += atri_cost_of_unfused_epilogue(p, c);
    return atri_in_tasks(p, cycles, (double)ceil_div(atri_matmul_ranges(s), s->task_batches)) + around;
}

/* ---- The search ---- */

/* The shares of L2 that these may take. The rest is for the next blocks, and for a second thread on the core. */
enum { SUMS_SHARE = 2, KEPT_A_SHARE = 4, KEPT_B_SHARE = 2 };
enum { MANY_READERS = 8 }; /* tasks, of which only the first on each core finds B outside its cache */

typedef struct search {
    const atri_problem *p;
    schedule *best;
    double least, handicap;
} search;

/* A block of no more than `most`, unless that is less than `multiple`. */
static int64_t block_within(int64_t extent, int64_t most, int64_t multiple) {
    return balanced(extent, max64(most / multiple, 1) * multiple, multiple);
}

/* The elements of L2 that one row of a block takes. Rows whose stride has a large power of two use few of its sets. */
static int64_t row_footprint(const schedule *s) {
    int64_t page = ATRI_PAGE_BYTES / element_bytes(s);
    return max64(s->block_depth + s->block_columns, max64(gcd64(s->rows.a, page), gcd64(s->rows.c, page)));
}

static int64_t l2_elements(const atri_problem *p, const schedule *s) { return p->target->l2_bytes / element_bytes(s); }

static int64_t row_multiple(const schedule *s) {
    return s->a_packing == ATRI_PACKED && s->depth.a != 1 ? s->a_width : s->tile.rows;
}

/* A panel of A has whole tiles, in one vector. Where vectors are lines, it may have several, so as to fill them all. */
static void set_tile(schedule *s, atri_tile_shape tile) {
    enum { MOST_VECTORS = 3 };
    s->tile = tile;
    int64_t vectors = tile.rows / gcd64(tile.rows, tile.lanes), full = vectors * tile.lanes;
    bool fills =
        tile.lanes * element_bytes(s) == ATRI_LINE_BYTES && vectors <= MOST_VECTORS && s->rows.extent % full == 0;
    s->a_width = fills ? full : tile.rows * max64(tile.lanes / tile.rows, 1);
}

/* A prefetch of what is in L2 already only takes the place of arithmetic. */
static void set_prefetches(const atri_problem *p, schedule *s) {
    int64_t l2 = l2_elements(p, s), depth = s->outer_depth.extent * s->depth.extent;
    s->keeps_a = min64(s->task_rows, s->rows.extent) * ceil_div(depth, atri_matmul_parts(s)) < l2 / KEPT_A_SHARE;
    /* In inference the layer before has just made A, and used the memory that C takes. In training they may be old. */
    bool is_recent = p->fixed_filter && !s->swapped;
    s->prefetches_a = !is_recent || batch_count(s) * s->rows.extent * depth > l2;
    s->prefetches_c = !is_recent || s->result_size > l2;
    bool b_is_one = !s->batches[0].b && !s->batches[1].b;
    bool b_stays = depth * s->columns.extent < l2 / KEPT_B_SHARE && row_tasks(s) >= MANY_READERS && !p->fixed_filter;
    s->prefetches_b = !b_is_one || (!b_stays && (s->block_columns < s->columns.extent || atri_matmul_depths(s) > 1));
}

static void set_blocks(const atri_problem *p, schedule *s) {
    double l2 = (double)l2_elements(p, s);
    int64_t for_b = (int64_t)(l2 * p->target->rates->b_block), for_rows = (int64_t)(l2 * p->target->rates->row_block);
    s->block_columns = block_within(s->task_columns, for_b / s->block_depth, atri_tile_width(s->tile));
    s->block_rows = block_within(s->task_rows, for_rows / row_footprint(s), row_multiple(s));
    s->by_rows = atri_matmul_depths(s) == 1 && (double)s->block_depth < p->target->rates->shallow;
    set_prefetches(p, s);
}

/* The most rows that a task may have, so that its running sums stay in L2. */
static int64_t tallest_task(const atri_problem *p, const schedule *s) {
    return s->task_depths > 1 ? l2_elements(p, s) / SUMS_SHARE / s->block_columns : s->rows.extent;
}

static void consider(search *q, schedule s) {
    bool is_whole = atri_matmul_ranges(&s) == batch_count(&s);
    for (s.task_batches = 1; s.task_batches <= (is_whole ? batch_count(&s) : 1); s.task_batches *= 2) {
        double cycles = q->handicap * atri_matmul_cycles(q->p, &s);
        if (cycles < q->least) *q->best = s;
        q->least = fmin(q->least, cycles);
    }
}

static void try_rows(search *q, schedule s) {
    enum { MOST_RANGES = 4096 };
    int64_t multiple = row_multiple(&s), tallest = tallest_task(q->p, &s), fewest = 1;
    while (fewest * tallest < s.rows.extent) fewest *= 2;
    for (int64_t count = fewest; count < 2 * ceil_div(s.rows.extent, multiple) || count == fewest; count *= 2) {
        s.task_rows = piece_of(s.rows.extent, count, multiple);
        set_blocks(q->p, &s);
        consider(q, s);
        if (atri_matmul_ranges(&s) > MOST_RANGES) break;
    }
}

static void try_columns(search *q, schedule s) {
    enum { MOST_RANGES = 256 };
    int64_t width = atri_tile_width(s.tile);
    for (int64_t count = 1; count < 2 * ceil_div(s.columns.extent, width) && count <= MOST_RANGES; count *= 2) {
        s.task_columns = piece_of(s.columns.extent, count, width);
        s.task_rows = s.rows.extent;
        set_blocks(q->p, &s);
        try_rows(q, s);
    }
}

static void try_depth(search *q, schedule s, int64_t deepest) {
    enum { MOST_PARTS = 64 };
    s.block_depth = min64(block_within(s.depth.extent, deepest, s.tile.lanes), s.depth.extent);
    int64_t depths = atri_matmul_depths(&s), fewest = ceil_div(depths, ATRI_LONGEST_BLOCK_SUM);
    for (int64_t parts = fewest; parts < 2 * depths && parts < fewest + MOST_PARTS; parts *= 2) {
        s.task_depths = ceil_div(depths, parts);
        s.result_type = s.task_depths == depths ? q->p->c.result_type : s.tile.type;
        try_columns(q, s);
    }
}

static bool allows_packings(const atri_problem *p, const schedule *s) {
    bool converts = s->given_type != s->tile.type;
    bool changes_a = converts || atri_matmul_prologue(s, false);
    if (atri_matmul_prologue(s, true) && s->b_packing != ATRI_PACKED) return false;
    if (s->a_packing == ATRI_IN_PLACE && changes_a) return false;
    if (s->a_packing == ATRI_PACKED && !changes_a && s->depth.a == 1) return false;
    if (s->b_packing == ATRI_PREPACKED && s->swapped) return false;
    bool is_readable = !converts && s->columns.b == 1 && s->columns.extent % s->tile.lanes == 0;
    if (streams_b(s) && (p->target->rates->far_panel == 0 || s->depth.a != 1)) return false;
    return s->b_packing != ATRI_IN_PLACE || is_readable;
}

static void try_packings(search *q, schedule s) {
    enum { SHALLOWEST = 64, DEEPEST = 256 };
    bool prepacks_free = q->p->fixed_filter && !s.swapped && !atri_matmul_prologue(&s, true);
    if (!allows_packings(q->p, &s) || (prepacks_free && s.b_packing != ATRI_PREPACKED)) return;
    int64_t most = strides_through_a(&s) ? (int64_t)((double)q->p->target->l1_bytes / step_bytes(&s)) : DEEPEST;
    most = clamp64(min64(most, 2 * s.depth.extent + SHALLOWEST - 1), SHALLOWEST, DEEPEST);
    for (int64_t deepest = SHALLOWEST; deepest <= most; deepest *= 2) try_depth(q, s, deepest);
}

static void try_pairs(search *q, schedule s) {
    enum { SPARE_REGISTERS = 3 }; /* LLVM loads several pairs of A early */
    const atri_target *target = q->p->target;
    if (s.depth.a != 1 || s.depth.extent % 2 || s.columns.extent > ATRI_MAX_PAIRED_VECTORS * s.tile.lanes / 2) return;
    if (!target->has_fma || !atri_is(s.tile.type, ATRI_FLOAT) || s.tile.lanes < 4) return;
    int vectors = atri_paired_shape(s.tile, s.columns.extent).vectors;
    int rows = (int)min64(min64((target->registers - SPARE_REGISTERS) / vectors - 1, ATRI_TRANSPOSED_TILE_ROWS),
                          s.rows.extent);
    set_tile(&s, (atri_tile_shape){rows, (vectors + 1) / 2, s.tile.lanes, s.tile.type});
    s.is_paired = true;
    s.b_packing = ATRI_PREPACKED;
    q->handicap = 1;
    for (s.a_packing = ATRI_IN_PLACE; s.a_packing <= ATRI_PACKED; s.a_packing++) try_packings(q, s);
}

double atri_plan_matmul(const atri_problem *p, void *result) {
    schedule s = {.given_type = p->c.given_type};
    if (!p->is_plain || !find_matrices(p->loops, &s)) return INFINITY;
    if (runs_along_channels(&s, &p->fused.prologue)) s.prologue = p->fused.prologue;
    s.tile = atri_choose_tile(p, s.rows.extent, s.columns.extent, ATRI_TRANSPOSED_TILE_ROWS);
    /* A fixed filter is best cut by columns, which another width may do more evenly. */
    atri_tile_shapes tiles = atri_tiles_to_try(p, s.tile, s.rows.extent, s.columns.extent, false);
    if (!p->fixed_filter) tiles.count = 1;
    search q = {p, result, INFINITY};
    ATRI_EACH (tile, tiles) {
        set_tile(&s, *tile);
        q.handicap = tile == tiles.at ? 1 : p->target->rates->other_tile;
        for (s.a_packing = ATRI_IN_PLACE; s.a_packing <= ATRI_PACKED; s.a_packing++)
            for (s.b_packing = ATRI_IN_PLACE; s.b_packing <= ATRI_PREPACKED; s.b_packing++) try_packings(&q, s);
    }
    try_pairs(&q, s);
    return q.least;
}

/* ---- Dividing for the cores. The blocks of the depth stay, and so does the width of panels that an op packs. ---- */

bool atri_complete_matmul(const atri_problem *p, void *candidate) {
    schedule *s = candidate;
    set_blocks(p, s);
    return min64(s->task_rows, s->rows.extent) <= tallest_task(p, s) + row_multiple(s);
}

static void cut_matrices(const atri_problem *p, atri_cut_search *q) {
    schedule *s = q->candidate;
    if (!allows_packings(p, s)) return;
    atri_cut cuts[] = {{s->columns.extent, atri_tile_width(s->tile), &s->task_columns},
                       {s->rows.extent, row_multiple(s), &s->task_rows}};
    atri_try_cuts(q, batch_count(s) * atri_matmul_parts(s), ATRI_LENGTH(cuts), cuts);
}

void atri_search_matmul_cuts(const atri_problem *p, atri_cut_search *q) {
    schedule *s = q->candidate;
    if (atri_matmul_ranges(s) == batch_count(s))
        atri_try_cuts(q, 1, 1, &(atri_cut){batch_count(s), 1, &s->task_batches});
    s->task_batches = 1;
    bool is_prepacked = s->b_packing == ATRI_PREPACKED;
    atri_tile_shapes tiles = atri_tiles_to_try(p, s->tile, s->rows.extent, s->columns.extent, is_prepacked);
    if (s->is_paired) tiles.count = 1;
    ATRI_EACH (tile, tiles) {
        set_tile(s, *tile);
        for (s->a_packing = ATRI_IN_PLACE; s->a_packing <= ATRI_PACKED; s->a_packing++) {
            for (int packing = ATRI_IN_PLACE; packing <= ATRI_PREPACKED; packing++) {
                s->b_packing = packing;
                if ((packing == ATRI_PREPACKED) == is_prepacked) cut_matrices(p, q);
            }
        }
    }
}
