/* Winograd's strategy: puts the kernels of emit.c into the graph, with the filter's transform where that is shared. */
#include "codegen/contraction/winograd/winograd.h"

#include "codegen/contraction/divide.h"
#include "ir/build/build.h"
#include "support/integer.h"
#include "support/text.h"

#include <inttypes.h>

typedef atri_winograd_schedule schedule;

/* Cuts a kernel that has one transform for each in feature, or else each tile, of so many blocks. It sets s->side_rows.
 */
static atri_kernel side_kernel(const atri_problem *p, schedule *s, int64_t blocks, bool of_filter, int64_t elements) {
    enum { TASK_ROWS = 16 };
    double cycles = atri_traffic(p, (double)elements, s->c.sum_type);
    int64_t rows = of_filter ? s->block_in : s->task_tiles, multiple = of_filter ? atri_winograd_staged_ins(s) : 1;
    s->side_rows = multiple * atri_items_for_cores(p->target, cycles, blocks, rows / multiple, TASK_ROWS / multiple);
    return (atri_kernel){"winograd",
                         ATRI_SIDE_KERNEL,
                         .schedule = s,
                         .schedule_size = sizeof *s,
                         .tasks = blocks * ceil_div(rows, s->side_rows),
                         .scratch_bytes = atri_winograd_layout_of(s).x,
                         .cycles = cycles};
}

static atri_kernel *filter_kernel(const atri_problem *p, schedule s) {
    int64_t blocks = s.c.groups * atri_winograd_in_blocks(&s) * atri_winograd_out_blocks(&s);
    atri_kernel kernel = side_kernel(p, &s, blocks, true, atri_winograd_filter_size(&s));
    kernel.why = "the filter's transform";
    kernel.emit = atri_emit_winograd_filter;
    return atri_copy_kernel(&p->x->graph->arena, &kernel);
}

static atr_value transform_filter(const atri_problem *p, schedule s, atr_value w) {
    const atri_shape *shape = atri_array(p->x->graph, s.c.sum_type, ATR_DIMS(atri_winograd_filter_size(&s)));
    return atri_kernel_node(filter_kernel(p, s), ATR_VALUES(w), shape);
}

static atr_value transform_image(const atri_problem *p, schedule s, bool of_x) {
    enum { TASK_TILES = 8 };
    int64_t size = atri_winograd_shared_size(&s, of_x),
            blocks = of_x ? atri_winograd_in_blocks(&s) : atri_winograd_out_blocks(&s);
    int64_t multiple = atri_is_planar(&s.c, of_x) ? s.bands.tiles : 1;
    double cycles = atri_traffic(p, (double)size, s.c.sum_type);
    s.task_tiles = multiple * atri_items_for_cores(p->target, cycles, blocks, ceil_div(s.tiles, multiple),
                                                   ceil_div(TASK_TILES, multiple));
    atri_kernel kernel = {"winograd",
                          ATRI_SIDE_KERNEL,
                          .ops = "Winograd's transform of an image",
                          .why = "for all tasks of the kernels that read it",
                          .emit = of_x ? atri_emit_winograd_x : atri_emit_winograd_y,
                          .schedule = &s,
                          .schedule_size = sizeof s,
                          .tasks = blocks * atri_winograd_parts(&s),
                          .scratch_bytes = atri_winograd_layout_of(&s).size,
                          .cycles = cycles};
    return atri_kernel_node(&kernel, ATR_VALUES(of_x ? p->x : p->other),
                            atri_array(p->x->graph, s.c.sum_type, ATR_DIMS(size)));
}

static atr_value shared_x(const atri_problem *p, const schedule *s) {
    if (p->borrowed) return p->borrowed->points;
    atr_value points = transform_image(p, *s, true);
    if (!s->c.for_filter) *p->lent = (atri_transformed){p->x, points, atri_copy(&p->x->graph->arena, s, sizeof *s)};
    return points;
}

static atr_values operands_of(const atri_problem *p, const schedule *s) {
    atri_arena *arena = &p->x->graph->arena;
    atri_nodes operands = {0};
    ATRI_PUSH(arena, operands, p->x);
    ATRI_PUSH(arena, operands, p->other);
    if (s->shares_filter)
        ATRI_PUSH(arena, operands,
                  transform_filter(p, *s, atri_winograd_merges(s) ? atri_merge_filter(s, p->other) : p->other));
    if (s->shared_x.block) ATRI_PUSH(arena, operands, shared_x(p, s));
    if (s->shared_y.block) ATRI_PUSH(arena, operands, transform_image(p, *s, false));
    return atri_values(operands);
}

/* The filter's transform takes the kernel's place, and the kernel follows it. */
static void start_with_filter(const atri_problem *p, atri_kernel *kernel) {
    const schedule *s = kernel->schedule;
    atri_kernel *first = filter_kernel(p, *s);
    first->handed_bytes = kernel->handed_bytes + atri_winograd_filter_size(s) * atri_type_bytes(s->c.sum_type);
    first->ops = "the filter of the next kernel";
    kernel->handed_bytes = 0;
    first->next = atri_copy_kernel(&p->x->graph->arena, kernel);
    *kernel = *first;
}

static void add_inverses(const atri_problem *p, atri_kernel *kernel) {
    schedule s = *(const schedule *)kernel->schedule;
    int64_t blocks = atri_winograd_handed_blocks(&s), size = blocks * atri_winograd_handed_size(&s);
    atri_kernel second = side_kernel(p, &s, blocks, s.c.for_filter, size);
    second.why = "the inverse transforms";
    second.emit = atri_emit_winograd_inverses;
    kernel->next = atri_copy_kernel(&p->x->graph->arena, &second);
    kernel->handed_bytes = size * atri_type_bytes(s.c.sum_type);
}

/* Where each task has whole lines of tiles, it writes one range of y. */
static const int64_t *partition_of(atri_arena *arena, const schedule *s, int64_t tasks) {
    if (!atri_winograd_writes_ranges(s)) return NULL;
    const atri_axis *axis = &s->given.axes[0];
    int64_t height = s->outputs[0] * axis->lhs_dilation / s->c.axes[0].lhs_dilation;
    int64_t *partition = ATRI_NEW(arena, int64_t, tasks + 1), lines = ceil_div(axis->outputs, height);
    for (int64_t i = 0; i <= tasks; i++) {
        int64_t line = min64(i * s->task_tiles, s->tiles) / s->line_tiles;
        partition[i] = (line / lines * axis->outputs + line % lines * height) * atri_y_strides(&s->given).at[0];
    }
    return partition;
}

/* The operands from the third on are transforms, which exist because many tasks read them. */
static int64_t broadcasts_of(const atri_target *target, const schedule *s) {
    int64_t tasks = atri_winograd_tasks(s), outs = atri_winograd_shares(s) * ceil_div(s->c.out, s->task_out);
    int64_t transforms = (s->shares_filter && !s->hands_filter) + (s->shared_x.block > 0) + (s->shared_y.block > 0);
    bool x = !s->shared_x.block && atri_spans_cores(target, tasks, outs, 1);
    bool other = s->c.for_filter
                     ? !s->shared_y.block && atri_spans_cores(target, tasks, atri_winograd_in_blocks(s), outs)
                     : !s->shares_filter && atri_winograd_parts(s) > 1;
    return x | other << 1 | ((1 << transforms) - 1) << 2;
}

static void describe(const atri_problem *p, atri_kernel *kernel) {
    const schedule *s = kernel->schedule;
    atri_text why = {.arena = &p->x->graph->arena};
    for (int i = 0; i < s->c.rank; i++)
        atri_printf(&why, "%s%" PRId64 " outputs from %" PRId64 " points", i ? " by " : "", s->outputs[i],
                    s->points[i]);
    atri_printf(&why,
                "; a task has %" PRId64 " tiles and %" PRId64 " out, in blocks of %" PRId64 " tiles, %" PRId64
                " in and %" PRId64 " out; registers hold %d rows by %d vectors%s",
                s->task_tiles, s->task_out, s->block_tiles, s->block_in, s->block_out, s->tile.rows, s->tile.vectors,
                s->shares_filter ? "; one transformed filter" : "");
    if (s->shared_x.block)
        atri_printf(&why, "%s", p->borrowed ? "; the transformed x of an earlier kernel" : "; one transformed x");
    if (s->shared_y.block) atri_printf(&why, "; one transformed y");
    if (atri_winograd_merges(s)) atri_printf(&why, "; phases merged into the features");
    if (s->c.planar_x || s->c.planar_y) atri_printf(&why, "; transposed in bands of %" PRId64 " tiles", s->bands.tiles);
    if (s->c.stored.tap) atri_printf(&why, "; the filter stays as it is stored");
    if (s->task_groups > 1) atri_printf(&why, "; %" PRId64 " groups side by side", s->task_groups);
    if (s->uses_amx) atri_printf(&why, "; products on AMX");
    if (s->task_slabs) atri_printf(&why, "; the points in %" PRId64 " shares", atri_winograd_shares(s));
    if (s->task_slabs) add_inverses(p, kernel);
    kernel->uses_amx = s->uses_amx;
    kernel->why = why.chars;
    kernel->tasks = atri_winograd_tasks(s);
    kernel->scratch_bytes = atri_winograd_layout_of(s).size;
    kernel->partition = partition_of(why.arena, s, kernel->tasks);
    kernel->broadcasts = broadcasts_of(p->target, s);
    if (s->hands_filter) start_with_filter(p, kernel);
}

/* The taps of an in feature come from all its phases, so it takes the highest of their floors. */
static atr_value guard_later(const atri_problem *p, const schedule *s, atr_value parts) {
    atri_unguarded sum = atri_sum_with_floors(&s->c, parts);
    if (atri_winograd_merges(s)) {
        int64_t phases = s->c.in / s->given.in;
        atr_value floors = atri_view(sum.floors, ATR_DIMS(phases, sum.floors->shape->elements / phases));
        sum.floors = atri_reduce_with(floors, ATRI_MAX, ATR_DIMS(0));
        sum.w = atri_split_filter(s, sum.w);
    }
    return atri_guard_filter(p, "winograd", sum);
}

static atr_value build(const atri_problem *p, atri_kernel kernel) {
    schedule s = *(const schedule *)kernel.schedule;
    const atri_contraction *c = &s.c;
    kernel.schedule = &s;
    atri_divide(p, &kernel,
                &(atri_divider){atri_winograd_cycles, atri_search_winograd_cuts, describe, atri_complete_winograd});
    if (c->for_filter) {
        atr_dims dims = ATR_DIMS(atri_winograd_parts(&s), atri_winograd_part_size(&s));
        atr_value parts = atri_contraction_node(p, kernel, operands_of(p, &s), c->sum_type, dims);
        return atri_winograd_guards_later(&s) ? guard_later(p, &s, parts) : parts;
    }
    int64_t channels = c->groups * p->c.out;
    if (!c->planar_y) kernel.channels = channels;
    return atri_contraction_node(p, kernel, operands_of(p, &s), c->result_type,
                                 c->planar_y ? ATR_DIMS(atri_pixels(&p->c) * channels)
                                             : ATR_DIMS(atri_pixels(&p->c), channels));
}

static bool keeps_filter(const void *data) { return ((const schedule *)data)->c.stored.tap; }

const atri_strategy atri_winograd = {
    .name = "winograd",
    .exact = false,
    .schedule_size = sizeof(schedule),
    .plan = atri_plan_winograd,
    .build = build,
    .emit = atri_emit_winograd,
    .keeps_filter = keeps_filter,
    .reads_filter = true,
    .skips_padding = true,
    .gains_by_swap = true,
    .layouts = ATRI_CHANNELS_LAST | ATRI_EITHER_WAY,
};
