/* The matmul strategy, for a contraction whose window never meets padding, and whose loops come down to a batch of
 * matrix products: a dot, or a 1x1 or whole-image kernel. It reads each operand in the layout that it has.
 *
 *     for batch, for part of the depth, for range of rows, for range of columns          one task
 *         for block of columns, for block of depth
 *             pack B's block into panels, which stay in L2
 *             for block of rows
 *                 pack A's block, unless it is read in place
 *                 for panel, for tile of rows: C[tile, panel] += A[tile, block] * B[block, panel]
 *
 * While it multiplies one block, it prefetches the next, which may be the next task's first. So packing reads from L2,
 * and the trip from memory is hidden. A reduce after the kernel adds up the parts. */
#include "codegen/contraction/matmul/matmul.h"

#include "codegen/contraction/band_fusion.h"
#include "codegen/contraction/divide.h"
#include "codegen/contraction/matmul/pack.h"
#include "ir/build/build.h"
#include "support/integer.h"
#include "support/text.h"

#include <inttypes.h>

typedef atri_matmul_schedule schedule;

static int64_t row_blocks(const schedule *s) { return ceil_div(s->task_rows, s->block_rows); }

static bool a_is_row_major(const schedule *s) { return s->depth.a == 1; }
static int64_t panel_size(const schedule *s) { return s->block_depth * atri_tile_width(s->tile); }

static int64_t packed_b_size(const schedule *s) {
    return s->b_packing == ATRI_PACKED ? ceil_div(s->block_columns, atri_tile_width(s->tile)) * panel_size(s) : 0;
}

/* A packed row of A, or a packed panel of several. */
static int64_t packed_a_stride(const schedule *s) {
    return atri_padded_row(s->block_depth * (a_is_row_major(s) ? 1 : s->a_width) + s->tile.lanes, s->tile.type);
}

static int64_t packed_a_size(const schedule *s) {
    if (s->a_packing == ATRI_IN_PLACE) return 0;
    return ceil_div(s->block_rows, a_is_row_major(s) ? 1 : s->a_width) * packed_a_stride(s);
}

/* Rows of C that are far apart crowd into a few of the cache's sets, so its running sums are kept in panels. */
static int64_t sums_size(const schedule *s) {
    return s->task_depths > 1 ? round_up(s->block_columns, atri_tile_width(s->tile)) * s->task_rows : 0;
}

typedef struct block {
    atri_ptr a, b, c;
    atri_reg rows, columns, depth; /* not positive past the end of a ragged last task */
    atri_reg row_block, depth_block, column_block, finishes;
    atri_reg a_channel, b_channel; /* its place on the loop that each operand runs along */
} block;

static void move(atri_emitter *e, block *at, const atri_plain_loop *loop, atri_reg place) {
    at->a = atri_at(e, at->a, place, loop->a);
    at->b = atri_at(e, at->b, place, loop->b);
    at->c = atri_at(e, at->c, place, loop->c);
    at->a_channel = atri_step_by(e, at->a_channel, place, loop->a == 1);
    at->b_channel = atri_step_by(e, at->b_channel, place, loop->b == 1);
}

/* Moves to block `number` of range `range` on one loop, and returns that block's size. */
static atri_reg enter(atri_emitter *e, block *at, const atri_plain_loop *loop, atri_reg range, int64_t range_size,
                      atri_reg number, int64_t size) {
    atri_reg start = atri_times(e, range, range_size), first = atri_step_by(e, start, number, size);
    move(e, at, loop, first);
    if (loop->extent % range_size == 0 && range_size % size == 0) return atri_index(e, size);
    atri_reg end = atri_lesser(e, atri_plus(e, start, range_size), atri_index(e, loop->extent));
    return atri_lesser(e, atri_sub(e, end, first), atri_index(e, size));
}

/* Blocks are numbered through all tasks, in the order in which they run. */
static block find_block(atri_emitter *e, const schedule *s, atri_reg number) {
    block at = {atri_buffer(e, (int)s->swapped, (atr_type)s->given_type),
                atri_buffer(e, !s->swapped, s->b_packing == ATRI_PREPACKED ? s->tile.type : (atr_type)s->given_type),
                atri_buffer(e, 2 + atri_prologue_buffers(&s->prologue), (atr_type)s->result_type),
                .a_channel = atri_index(e, 0), .b_channel = atri_index(e, 0)};
    at.row_block = atri_take_digit(e, &number, row_blocks(s));
    at.depth_block = atri_take_digit(e, &number, s->task_depths);
    at.column_block = atri_take_digit(e, &number, ceil_div(s->task_columns, s->block_columns));
    atri_reg columns = atri_take_digit(e, &number, ceil_div(s->columns.extent, s->task_columns));
    atri_reg rows = atri_take_digit(e, &number, ceil_div(s->rows.extent, s->task_rows));
    at.columns = enter(e, &at, &s->columns, columns, s->task_columns, at.column_block, s->block_columns);
    at.rows = enter(e, &at, &s->rows, rows, s->task_rows, at.row_block, s->block_rows);

    atri_reg part = atri_take_digit(e, &number, atri_matmul_parts(s));
    atri_reg depths = atri_block_size(e, atri_times(e, part, s->task_depths), s->task_depths, atri_matmul_depths(s));
    atri_reg outer = atri_step_by(e, at.depth_block, part, s->task_depths);
    atri_reg inner = atri_take_digit(e, &outer, ceil_div(s->depth.extent, s->block_depth));
    at.depth = enter(e, &at, &s->depth, atri_index(e, 0), s->depth.extent, inner, s->block_depth);
    at.finishes = atri_compare(e, at.depth_block, ATR_EQ, atri_plus(e, depths, -1));
    if (atri_matmul_depths(s) % s->task_depths)
        at.rows = atri_select(e, atri_within(e, outer, s->outer_depth.extent), at.rows, atri_index(e, 0));
    move(e, &at, &s->outer_depth, outer);
    at.c = atri_at(e, at.c, part, s->result_size);
    for (int i = 0; i < ATRI_MATMUL_BATCHES; i++)
        move(e, &at, &s->batches[i], atri_take_digit(e, &number, s->batches[i].extent));
    return at;
}

static atri_region region_of(int64_t rows, int64_t row_stride, int64_t columns, int64_t column_stride) {
    return column_stride == 1 ? (atri_region){rows, columns, row_stride} : (atri_region){columns, rows, column_stride};
}

/* The tiles of a block prefetch the next block of A and of C. Those of all its row blocks share the next one of B. */
static void prefetch_next(atri_emitter *e, const schedule *s, atri_reg number, const block *at, atri_product *p) {
    int64_t width = atri_tile_width(s->tile), panels = ceil_div(s->block_columns, width);
    int64_t rows = min64(s->block_rows, s->rows.extent), columns = min64(s->block_columns, s->columns.extent);
    int64_t tiles = max64(rows / s->tile.rows, 1) * panels;
    atri_region a = region_of(rows, s->rows.a, s->block_depth, s->depth.a), c = {rows, columns, s->rows.c};
    atri_region b = s->b_packing == ATRI_PREPACKED ? (atri_region){panels, panel_size(s), width * s->columns.b}
                                                   : region_of(s->block_depth, s->depth.b, columns, s->columns.b);
    /* Packing a narrow panel takes a masked load, which also waits for the line under its unused lanes. */
    bool masks = e->target->has_masks && s->a_packing == ATRI_PACKED && s->a_width % s->tile.lanes;
    if (masks && !a_is_row_major(s) && a.columns < a.stride) a.columns += s->tile.lanes;
    bool queues_c = s->prefetches_c && !s->by_rows;
    int64_t lines = s->prefetches_a * atri_region_lines(a, at->a.type) + queues_c * atri_region_lines(c, at->c.type) +
                    s->prefetches_b * atri_region_lines(b, at->b.type) / row_blocks(s);
    atri_pace_prefetches(p, tiles, s->block_depth, lines);
    block next = find_block(e, s, atri_plus(e, number, 1));
    atri_reg is_new = s->keeps_a ? atri_compare(e, next.column_block, ATR_EQ, atri_index(e, 0)) : NULL;
    if (s->prefetches_a) atri_enqueue(e, &p->queue, next.a, a, is_new);
    if (queues_c) atri_enqueue(e, &p->queue, next.c, c, next.finishes);
    if (!s->prefetches_b) return;
    next = find_block(e, s, atri_plus(e, atri_sub(e, number, at->row_block), row_blocks(s)));
    atri_enqueue_share(e, &p->queue, next.b, b, at->row_block, max64(s->task_rows / s->block_rows, 1));
}

static void read_b(atri_emitter *e, const schedule *s, const block *at, atri_product *p) {
    int64_t width = atri_tile_width(s->tile);
    p->b = at->b;
    p->b_step = s->depth.b;
    p->b_panel = width * s->columns.b;
    if (s->b_packing != ATRI_PACKED) return;
    p->b = atri_scratch(e, 0, s->tile.type);
    p->b_step = width;
    p->b_panel = panel_size(s);
    atri_panels pack = {at->b,
                        p->b,
                        s->tile.lanes,
                        at->depth,
                        at->columns,
                        s->depth.extent % s->tile.lanes,
                        s->columns.extent % width,
                        s->depth.b,
                        s->columns.b,
                        width,
                        width,
                        p->b_panel,
                        atri_matmul_prologue(s, true),
                        at->b_channel};
    ATRI_IF (e, atri_compare(e, at->row_block, ATR_EQ, atri_index(e, 0))) atri_pack_panels(e, &pack);
}

static void read_a(atri_emitter *e, const schedule *s, const block *at, atri_product *p) {
    p->a = at->a;
    p->a_row = s->rows.a;
    p->a_step = s->depth.a;
    if (s->a_packing == ATRI_IN_PLACE) return;
    p->a = atri_offset(e, atri_scratch(e, 0, s->tile.type), packed_b_size(s));
    atri_panels pack = {
        at->a, p->a, s->tile.lanes, .stride = 1, .prologue = atri_matmul_prologue(s, false), .channel = at->a_channel};
    if (a_is_row_major(s)) {
        pack.lines = at->rows;
        pack.length = at->depth;
        pack.last_length = s->depth.extent % s->tile.lanes;
        pack.line_stride = s->rows.a;
        pack.width = pack.panel_size = s->tile.lanes;
        pack.packed_line = p->a_row = packed_a_stride(s);
    } else {
        pack.lines = at->depth;
        pack.length = at->rows;
        pack.last_length = s->rows.extent % s->a_width;
        pack.line_stride = s->depth.a;
        pack.width = pack.packed_line = p->a_step = p->a_panel_rows = s->a_width;
        pack.panel_size = p->a_panel = packed_a_stride(s);
    }
    atri_pack_panels(e, &pack);
}

static void emit(atri_emitter *e, const void *data) {
    const schedule *s = data;
    e->keeps_indices = true;
    int64_t blocks = ceil_div(s->task_columns, s->block_columns) * s->task_depths * row_blocks(s);
    atri_reg first = atri_times(e, e->task, s->task_batches * blocks), zero = atri_index(e, 0);
    ATRI_FOR (e, number, first, atri_block_end(e, first, s->task_batches * blocks, atri_matmul_ranges(s) * blocks), 1) {
        block at = find_block(e, s, number);
        ATRI_IF (e, atri_compare(e, atri_lesser(e, at.rows, at.columns), ATR_GT, zero)) {
            atri_product p = {
                .tile = s->tile,
                .rows = at.rows,
                .columns = at.columns,
                .last_rows = (int)(s->rows.extent % s->tile.rows),
                .last_columns = (int)(s->columns.extent % atri_tile_width(s->tile)),
                .depth = at.depth,
                .depth_multiple = gcd64(s->block_depth, s->depth.extent),
                .accumulate = atri_compare(e, at.depth_block, ATR_NE, zero),
                .c = at.c,
                .c_is_result = true,
                .is_paired = s->is_paired,
                .by_rows = s->by_rows,
                .prefetches_c = s->by_rows && s->prefetches_c,
                .c_row = s->rows.c,
                .sums_rows = s->task_rows,
                .finishes = at.finishes,
            };
            atri_ptr sums = atri_offset(e, atri_scratch(e, 0, s->tile.type), packed_b_size(s) + packed_a_size(s));
            if (sums_size(s)) p.sums = atri_at(e, sums, at.row_block, s->block_rows * atri_tile_width(s->tile));
            read_b(e, s, &at, &p);
            read_a(e, s, &at, &p);
            prefetch_next(e, s, number, &at, &p);
            atri_emit_product(e, &p);
        }
    }
}

/* B as [batches, panels, depth, width]. It changes the schedule's strides to match. */
static atr_value prepack(schedule *s, atr_value b) {
    atri_plain_loop *loops[] = {&s->batches[1], &s->batches[0], &s->outer_depth, &s->depth, &s->columns};
    enum { COUNT = ATRI_LENGTH(loops) };
    atr_dims dims = atri_dims_fill(COUNT, 1), order = dims;
    for (int i = 0; i < COUNT; i++) {
        order.at[i] = 0;
        for (int k = 0; k < COUNT; k++)
            order.at[i] += loops[k]->b > loops[i]->b || (loops[k]->b == loops[i]->b && k < i);
        if (loops[i]->b) dims.at[order.at[i]] = loops[i]->extent;
    }
    int64_t depth = s->depth.extent, columns = s->columns.extent;
    int64_t width = s->is_paired ? round_up(columns, s->tile.lanes / 2) : atri_tile_width(s->tile);
    int64_t panels = ceil_div(columns, width), count = b->shape->elements / depth / columns;
    atr_value packed = atri_pad_axis(b, dims, (int)order.at[COUNT - 1], 0, panels * width - columns);
    packed = atri_reorder(packed, packed->shape->dims, order);
    packed = atri_reorder(packed, ATR_DIMS(count, depth, panels, width), ATR_DIMS(0, 2, 1, 3));
    if (s->is_paired) packed = atri_reorder(packed, ATR_DIMS(count * depth / 2, 2, width), ATR_DIMS(0, 2, 1));
    s->depth.b = width;
    s->columns.b = depth;
    for (int64_t i = COUNT - 3, size = depth * panels * width; i >= 0; i--) {
        if (!loops[i]->b) continue;
        loops[i]->b = size;
        size *= loops[i]->extent;
    }
    return atri_as_type(packed, s->tile.type);
}

static const int64_t *partition_of(atri_arena *arena, const schedule *s, int64_t tasks) {
    if (!atri_matmul_writes_ranges(s)) return NULL;
    int64_t *partition = ATRI_NEW(arena, int64_t, tasks + 1), ranges = ceil_div(s->rows.extent, s->task_rows);
    for (int64_t task = 0; task <= tasks; task++) {
        int64_t i = min64(task * s->task_batches, atri_matmul_ranges(s));
        partition[task] = (i / ranges * s->rows.extent + i % ranges * s->task_rows) * s->columns.extent;
    }
    return partition;
}

static int64_t broadcasts_of(const atri_target *target, const schedule *s) {
    int64_t ranges = atri_matmul_ranges(s), columns = ceil_div(s->columns.extent, s->task_columns);
    bool a = atri_spans_cores(target, ranges, columns, 1);
    bool b = atri_spans_cores(target, ranges, ceil_div(s->rows.extent, s->task_rows), columns);
    for (int i = 0; i < ATRI_MATMUL_BATCHES; i++) {
        a |= s->batches[i].extent > 1 && !s->batches[i].a;
        b |= s->batches[i].extent > 1 && !s->batches[i].b;
    }
    return (int64_t)a << s->swapped | (int64_t)b << !s->swapped;
}

static void describe(const atri_problem *p, atri_kernel *kernel) {
    static const char *const packings[] = {"in place", "packed", "packed beforehand"};
    const schedule *s = kernel->schedule;
    atri_arena *arena = &p->x->graph->arena;
    kernel->tasks = ceil_div(atri_matmul_ranges(s), s->task_batches);
    kernel->scratch_bytes = (packed_b_size(s) + packed_a_size(s) + sums_size(s)) * atri_type_bytes(s->tile.type);
    kernel->partition = partition_of(arena, s, kernel->tasks);
    kernel->broadcasts = broadcasts_of(p->target, s);
    kernel->why = atri_format(arena,
                              "%stiles of %d rows by %d vectors; blocks of %" PRId64 " by %" PRId64 ", %" PRId64
                              " deep; a task has %" PRId64 " by %" PRId64 ", in %" PRId64 " parts; A %s, B %s",
                              s->is_paired ? "paired " : "", s->tile.rows, s->tile.vectors, s->block_rows,
                              s->block_columns, s->block_depth, s->task_rows, s->task_columns, atri_matmul_parts(s),
                              packings[s->a_packing], packings[s->b_packing]);
}

/* Each band reads all of B, so that must stay in L2 beside it. */
static void offer_bands(const atri_problem *p, schedule s, atri_kernel *kernel) {
    enum { B_SHARE = 4, TILES = 8 };
    int64_t depth = s.depth.extent, columns = s.columns.extent;
    bool rows_are_pixels =
        !s.swapped && s.depth.a == 1 && s.rows.a == depth && s.rows.extent * depth == p->x->shape->elements;
    bool is_small = depth * columns * atri_type_bytes(s.tile.type) <= p->target->l2_bytes / B_SHARE;
    if (!rows_are_pixels || !is_small || s.b_packing == ATRI_PACKED || s.result_size != s.rows.extent * columns) return;
    s.task_rows = s.block_rows = TILES * s.tile.rows;
    s.task_columns = s.block_columns = round_up(columns, atri_tile_width(s.tile));
    s.prefetches_b = false;
    atri_contraction c = {
        .given_type = p->c.given_type, .batch = s.rows.extent, .groups = 1, .out = columns, .pixel = depth};
    atri_offer_bands(p, &c, kernel, &s, atri_matmul_ranges(&s), describe);
}

static atr_value build(const atri_problem *p, atri_kernel kernel) {
    schedule s = *(const schedule *)kernel.schedule;
    atr_value other = s.b_packing == ATRI_PREPACKED ? prepack(&s, p->other) : p->other;
    kernel.schedule = &s;
    kernel.channels = atri_matmul_parts(&s) == 1 ? s.columns.extent : 0;
    kernel.stores_once = true;
    atri_divide(p, &kernel,
                &(atri_divider){atri_matmul_cycles, atri_search_matmul_cuts, describe, atri_complete_matmul});
    offer_bands(p, s, &kernel);
    atr_dims dims = ATR_DIMS(atri_matmul_parts(&s), s.result_size);
    return atri_sum_parts(atri_contraction_node(p, kernel, atri_operands_for(p, &s.prologue, p->x, other),
                                                (atr_type)s.result_type, dims));
}

static bool has_prologue(const void *data) { return ((const schedule *)data)->prologue.body; }

const atri_strategy atri_matmul = {
    .name = "matmul",
    .exact = true,
    .schedule_size = sizeof(schedule),
    .plan = atri_plan_matmul,
    .build = build,
    .emit = emit,
    .has_prologue = has_prologue,
    .reads_filter = true,
    .layouts = ATRI_CHANNELS_LAST | ATRI_AS_STORED,
};
