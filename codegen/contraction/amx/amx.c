/* The AMX strategy, which multiplies packed pixels on the matrix unit. raster.h and product.h have its terms.
 *
 *     for y:  for range of positions, for block of out features                        one task
 *                 B = pack(w[block])
 *                 for chunk of the range
 *                     A = pack(x[chunk and its halo])
 *                     for 32 positions, for phase, for panel of 32 out features
 *                         y = sum over step of in, over tap: A[the tap's plane, positions + its offset] * B[tap]
 *
 *     for w:  for range of positions, for block of in and of out features              one task
 *                 for chunk of the range
 *                     A = transposed pack(x[chunk and its halo]), B = pack(y[chunk])
 *                     for two tiles of 16 in features and a tap, for panel of 32 out features
 *                         part[range] += sum over step of positions: A[the tap's plane, positions + its offset] * B
 *             w = the sum of the parts
 *
 * While it multiplies, it prefetches the next chunk. Packing that between the steps as well gains nothing. Results that
 * are not finite go to the guard. */
#include "codegen/contraction/amx/amx.h"

#include "codegen/contraction/divide.h"
#include "support/text.h"

#include <inttypes.h>

typedef atri_amx_schedule schedule;

static atr_value build_for_w(const atri_problem *p, atri_kernel kernel, atr_value x) {
    const schedule *s = kernel.schedule;
    atr_dims dims = ATR_DIMS(atri_amx_parts(s), atri_filter_size(&s->c));
    if (!atri_amx_needs_guard(s))
        return atri_sum_parts(atri_contraction_node(p, kernel, ATR_VALUES(x, p->other), atri_amx_part_type(s), dims));
    int64_t most_tasks =
        atri_amx_parts(s) * s->c.groups * ceil_div(s->c.in, ATRI_AMX_BLOCK) * ceil_div(s->c.out, ATRI_AMX_BLOCK);
    const atri_shape *shapes[] = {atri_array(x->graph, atri_amx_part_type(s), dims),
                                  atri_array(x->graph, ATR_PRED, ATR_DIMS(most_tasks))};
    kernel.why = atri_format(&x->graph->arena, "%s\n    %s", kernel.why, p->rivals);
    atr_value both = atri_kernel_node(&kernel, ATR_VALUES(x, p->other), atri_tuple_shape(x->graph, 2, shapes));
    atr_value w = atri_sum_parts(atr_tuple_element(both, 0));
    if (kernel.divided) s = kernel.divided->schedule;
    atri_kernel guard = {kernel.strategy,
                         ATRI_SIDE_KERNEL,
                         .why = "the guard on NaN and Inf",
                         .emit = atri_emit_amx_filter_guard,
                         .schedule = s,
                         .schedule_size = sizeof *s,
                         .tasks = 1,
                         .updated = 1};
    return atri_kernel_node(&guard, ATR_VALUES(w, atr_tuple_element(both, 1), x, p->other), w->shape);
}

static atr_value shared_filter(const atri_problem *p, const schedule *s, atr_value filter) {
    int64_t bytes = atri_amx_blocks(s) * atri_amx_layout_of(s).b_bytes;
    atri_kernel kernel = {"amx",
                          ATRI_SIDE_KERNEL,
                          .why = "packing the filter",
                          .emit = atri_emit_amx_shared_filter,
                          .schedule = s,
                          .schedule_size = sizeof *s,
                          .tasks =
                              atri_amx_blocks(s) * ceil_div(atri_amx_filter_steps(&s->c), ATRI_AMX_FILTER_TASK_STEPS),
                          .cycles = atri_traffic(p, (double)bytes, ATR_U8)};
    return atri_kernel_node(&kernel, ATR_VALUES(filter), atri_array(filter->graph, ATR_U8, ATR_DIMS(bytes)));
}

static void describe(const atri_problem *p, atri_kernel *kernel) {
    const schedule *s = kernel->schedule;
    const atri_contraction *c = &s->c;
    atri_arena *arena = &p->x->graph->arena;
    kernel->tasks = atri_amx_parts(s) * atri_amx_blocks(s);
    kernel->scratch_bytes = atri_amx_layout_of(s).size;
    kernel->why = atri_format(
        arena,
        "%d bf16 products; %" PRId64 " positions in %" PRId64 " planes, with a halo of %" PRId64 "; a task has %" PRId64
        " of them in chunks of %" PRId64 ", for %" PRId64 " groups of %" PRId64 " in and %" PRId64 " out%s",
        atri_piece_products(c->given_type), s->raster.positions, s->raster.planes, s->raster.halo, s->task_positions,
        s->chunk, s->task_groups, s->task_in, s->task_out, s->shares_filter ? "; one packed filter" : "");
    if (c->for_filter || atri_amx_blocks(s) > 1 || atri_density(c) < 1) return;
    int64_t *partition = ATRI_NEW(arena, int64_t, kernel->tasks + 1);
    for (int64_t i = 0; i <= kernel->tasks; i++)
        partition[i] = atri_outputs_before(c, &s->raster, i * s->task_positions) * c->groups * c->out;
    kernel->partition = partition;
}

static atr_value build(const atri_problem *p, atri_kernel kernel) {
    const schedule *s = kernel.schedule;
    atri_contraction c = p->c;
    atr_value x = s->merges_taps ? atri_merge_taps(&c, p->x) : p->x;
    kernel.uses_amx = true;
    atri_divide(p, &kernel,
                &(atri_divider){atri_amx_schedule_cycles, atri_search_amx_cuts, describe, atri_complete_amx});
    if (c.for_filter) return build_for_w(p, kernel, x);
    atr_value operands[] = {x, p->other, s->shares_filter ? shared_filter(p, s, p->other) : NULL};
    return atri_contraction_node(p, kernel, (atr_values){2 + (int)s->shares_filter, operands}, c.result_type,
                                 ATR_DIMS(atri_pixels(&c), c.groups * c.out));
}

const atri_strategy atri_amx = {
    .name = "amx",
    .exact = false,
    .schedule_size = sizeof(schedule),
    .plan = atri_plan_amx,
    .build = build,
    .emit = atri_emit_amx,
};
