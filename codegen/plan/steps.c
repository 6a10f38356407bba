/* Gathering kernels into steps.
 *
 * Kernels that divide their work into the same slices, and hand each other nothing but those, share a step: one task
 * then calls them all on its slice, which stays in cache. This is epilogue fusion. It lets a bias and an activation
 * follow a convolution, and a layer norm make one pass over memory. */
#include "codegen/plan/slices.h"
#include "support/integer.h"

enum { FEWEST_SLICES = 8 };

atri_storage *atri_new_buffer(atri_planner *p, const atri_shape *shape) {
    atri_storage *buffer = ATRI_NEW(p->arena, atri_storage, 1);
    *buffer = (atri_storage){.shape = shape, .first = -1, .last = -1, .loop = -1};
    ATRI_PUSH(p->arena, p->buffers, buffer);
    return buffer;
}

atri_storage *atri_constant_buffer(atri_planner *p, const atri_shape *shape, const void *data) {
    atri_storage *buffer = atri_table_get(&p->constants, data, (size_t)shape->bytes);
    if (buffer && buffer->shape->elements == shape->elements) return buffer;
    buffer = atri_new_buffer(p, shape);
    buffer->place.space = ATRI_CONSTANTS;
    buffer->constant = data;
    atri_table_put(p->arena, &p->constants, data, (size_t)shape->bytes, buffer);
    return buffer;
}

static int last_step(const atri_planner *p) { return p->actions.count - 1; }
static atri_action *last_action(const atri_planner *p) { return &p->actions.at[last_step(p)]; }

static void touch(atri_planner *p, atri_storage *buffer, bool writes, bool sliced) {
    bool again = buffer->last == last_step(p);
    buffer->written = writes || (again && buffer->written);
    buffer->sliced = sliced && (!again || buffer->sliced);
    buffer->last = last_step(p);
    if (buffer->first < 0) buffer->first = buffer->last;
    for (int i = p->loops.count - 1; i >= 0 && p->loops.at[i] > buffer->first; i--) buffer->loop = p->loops.at[i];
}

static bool is_sliced(const atri_launch *launch, int number, const atri_storage *buffer) {
    if (!launch->nest) return launch->kernel.partition && number >= launch->inputs;
    if (launch->nest->loops[0].reduced && number >= launch->inputs &&
        atri_output_term(launch->nest, number)->kind == ATRI_TERM_REDUCE)
        return false;
    return atri_keeps_to_slices(launch->nest, number, buffer->shape->elements);
}

static void close_run(atri_planner *p);

static void start_action(atri_planner *p, atri_step_kind kind) {
    if (p->open) close_run(p);
    ATRI_PUSH(p->arena, p->actions, (atri_action){.step.kind = kind});
}

/* Sends a launch's reductions to partial results, and returns the launch that combines those. */
static atri_launch split_reductions(atri_planner *p, atri_launch *launch) {
    const atri_nest *nest = launch->nest;
    atri_launch combine = {.nest = atri_combining_nest(p->arena, nest),
                           .ops = "the parts of the reductions before",
                           .kind = launch->kind,
                           .origin = launch->origin};
    atri_buffers results = {0};
    for (int i = 0; i < nest->term_count; i++) {
        const atri_term *term = &nest->terms[i];
        if (term->kind != ATRI_TERM_REDUCE) continue;
        atr_dims dims = ATR_DIMS(nest->parts, atri_reduction_results(nest));
        atri_storage *parts = atri_new_buffer(p, atri_array(p->graph, term->type, dims));
        touch(p, parts, true, false);
        ATRI_PUSH(p->arena, results, launch->buffers.at[term->buffer]);
        ATRI_PUSH(p->arena, combine.buffers, launch->buffers.at[term->buffer] = parts);
    }
    combine.inputs = results.count;
    ATRI_EACH (result, results) ATRI_PUSH(p->arena, combine.buffers, *result);
    return combine;
}

typedef ATRI_LIST(atri_launch) launch_list;

/* Puts a launch into the last step, with its final tasks. What must run after the step is added to `after`. */
static void cut_launch(atri_planner *p, atri_launch launch, atri_partition partition, bool alone, launch_list *after) {
    if (launch.nest && partition.count) {
        launch.kernel = atri_cut_nest_by_partition(p->arena, launch.nest, p->target, partition, alone);
        const atri_shape *shape = atri_array(p->graph, ATR_S64, ATR_DIMS(partition.count + 1));
        ATRI_PUSH(p->arena, launch.buffers, atri_constant_buffer(p, shape, partition.at));
    } else if (launch.nest) {
        launch.kernel = atri_cut_nest(p->arena, launch.nest, p->target);
    } else if (launch.kernel.divided) {
        launch.kernel = *launch.kernel.divided;
    }
    if (launch.nest && launch.nest->parts > 1) ATRI_PUSH(p->arena, *after, split_reductions(p, &launch));
    if (launch.kernel.handed_bytes) {
        const atri_shape *shape = atri_array(p->graph, ATR_U8, ATR_DIMS(launch.kernel.handed_bytes));
        ATRI_PUSH(p->arena, launch.buffers, atri_new_buffer(p, shape));
    }
    if (launch.kernel.next) {
        atri_launch next = {*launch.kernel.next,     NULL,        launch.buffers, launch.inputs,
                            launch.kernel.next->ops, launch.kind, launch.origin};
        if (!next.ops) next.ops = "the rest of the kernel before";
        ATRI_PUSH(p->arena, *after, next);
    }
    if (!launch.nest && launch.kernel.ops) launch.ops = launch.kernel.ops;
    ATRI_PUSH(p->arena, last_action(p)->launches, launch);
    ATRI_EACH (buffer, launch.buffers) touch(p, *buffer, false, false);
    for (int i = 0; i < min64(launch.inputs, 64); i++)
        launch.buffers.at[i]->is_broadcast |= launch.kernel.broadcasts >> i & 1;
    last_action(p)->step.count = launch.kernel.tasks;
}

/* Cuts the last step's launches into tasks. That may take several steps. */
static void cut_run(atri_planner *p) {
    atri_action whole = *last_action(p);
    atri_chain chain = whole.launches.count > 1 ? atri_chain_of(p, &whole) : (atri_chain){0};
    *last_action(p) = (atri_action){.step.kind = ATRI_STEP_RUN};
    p->open = false;
    for (int first = 0, count; first < whole.launches.count; first += count) {
        atri_partition partition = {0};
        launch_list after = {0};
        count = chain.count ? atri_share_step(p, &chain, first, &partition) : 1;
        if (first) start_action(p, ATRI_STEP_RUN);
        for (int i = first; i < first + count; i++) cut_launch(p, whole.launches.at[i], partition, count == 1, &after);
        atri_merge_last_step(p);
        ATRI_EACH (launch, after) {
            start_action(p, ATRI_STEP_RUN);
            ATRI_PUSH(p->arena, last_action(p)->launches, *launch);
            cut_run(p);
        }
    }
}

static void close_run(atri_planner *p) {
    atri_action whole = *last_action(p);
    cut_run(p);
    ATRI_EACH (launch, whole.launches) {
        ATRI_EACH (buffer, launch->buffers) {
            if (!atri_is_worth_reclaiming(p, *buffer)) continue;
            start_action(p, ATRI_STEP_RUN);
            ATRI_PUSH(p->arena, last_action(p)->launches, atri_reclaim(p, *buffer, launch->origin));
            cut_run(p);
        }
    }
}

double atri_step_cycles(const atri_planner *p, const atri_action *action) {
    double cycles = action->step.kind == ATRI_STEP_COPY ? (double)action->step.count / p->target->bytes_per_cycle : 0;
    ATRI_EACH (launch, action->launches) cycles += launch->kernel.cycles;
    return cycles;
}

int atri_next_step(atri_planner *p) {
    if (p->open) close_run(p);
    return p->fence = p->actions.count;
}

int atri_add_step(atri_planner *p, atri_step_kind kind, atri_storage *first, atri_storage *second) {
    start_action(p, kind);
    atri_storage *buffers[] = {first, second};
    for (int i = 0; i < 2 && buffers[i]; i++) {
        ATRI_PUSH(p->arena, last_action(p)->buffers, buffers[i]);
        touch(p, buffers[i], i == 1, false);
    }
    if (first && second) last_action(p)->step.count = first->shape->bytes; /* a copy */
    return last_step(p);
}

/* Into how many equal slices a launch's work divides, or 0 if it cannot share a step. */
static int64_t slices_of(const atri_planner *p, const atri_launch *launch) {
    const atri_nest *nest = launch->nest;
    if (nest) {
        /* A reduction across slices gives each task its own partial results. That pays only if they are few. */
        bool splits = atri_is_associative(nest) && atri_reduction_results(nest) <= p->target->l2_bytes / 128;
        return nest->loops[0].reduced && !splits ? 0 : nest->loops[0].extent;
    }
    if (!launch->kernel.partition) return 0;
    int64_t size = launch->kernel.partition[launch->kernel.tasks];
    for (int64_t i = 1; i < launch->kernel.tasks; i++) size = gcd64(size, launch->kernel.partition[i]);
    return launch->kernel.partition[launch->kernel.tasks] / size;
}

/* The step's slices once it takes the launch, or 0 if it should not. */
static int64_t shared_slices(const atri_planner *p, const atri_launch *launch) {
    enum { MOST_LAUNCHES = 16 };
    if (!p->open || !p->chains || !launch->nest || !slices_of(p, launch) || !last_action(p)->slices) return 0;
    const atri_action *action = last_action(p);
    const atri_launch *leader = &action->launches.at[0];
    int64_t slices = gcd64(action->slices, slices_of(p, launch)),
            bytes = max64(atri_largest_buffer(launch), atri_largest_buffer(leader));
    bool gains = false;
    for (int i = 0; i < launch->inputs; i++) {
        const atri_storage *buffer = launch->buffers.at[i];
        if (buffer->last != last_step(p)) continue;
        bool handed = buffer->sliced && is_sliced(launch, i, buffer);
        if (buffer->written && !handed) return 0;
        gains |= handed;
    }
    if (!gains || action->launches.count >= MOST_LAUNCHES || bytes < p->target->l2_bytes / 2) return 0;
    if (leader->nest) return slices >= FEWEST_SLICES && bytes / slices <= p->target->l2_bytes / 2 ? slices : 0;
    /* A small kernel, such as the gate of a squeeze-and-excitation, would leave a large nest its own few tasks. */
    if (leader->kernel.tasks < FEWEST_SLICES && 4 * atri_largest_buffer(leader) < bytes) return 0;
    return slices == action->slices && bytes / leader->kernel.tasks <= 4 * p->target->l2_bytes ? slices : 0;
}

void atri_begin_launch(atri_planner *p, const atri_launch *launch) {
    int64_t slices = shared_slices(p, launch);
    if (!slices) start_action(p, ATRI_STEP_RUN);
    last_action(p)->slices = slices ? slices : slices_of(p, launch);
    p->open = true;
}

bool atri_is_unread(const atri_planner *p, const atri_launch *launch, int number, const atri_storage *buffer) {
    return buffer->last < last_step(p) || (buffer->sliced && is_sliced(launch, number, buffer));
}

void atri_end_launch(atri_planner *p, const atri_launch *launch) {
    ATRI_PUSH(p->arena, last_action(p)->launches, *launch);
    for (int i = 0; i < launch->buffers.count; i++)
        touch(p, launch->buffers.at[i], i >= launch->inputs, is_sliced(launch, i, launch->buffers.at[i]));
}
