/* Two steps that hand each other nothing need no barrier between them, and may be merged: the tasks of one, the
 * *guest*, are spread over its host's. No task changes, so no result does. It pays in two cases:
 *
 * - Both read one large tensor, as the two gradients of a layer read dy. They then make one pass over it together.
 * - There are many cores. A filter is then packed, or the parts of a gradient are added up, by a step nearby. */
#include "codegen/plan/planner.h"
#include "support/integer.h"

#include <stdalign.h>
#include <string.h>

enum {
    FEWEST_TASKS = 8,
    MOST_LAUNCHES = 32,    /* which bounds the time of the search for a common buffer */
    FARTHEST_PARTNER = 12, /* steps back, for sharing a pass */
    FARTHEST_HOST = 6,     /* and a barrier */
};

typedef struct spread {
    void (*emit)(atri_emitter *e, const void *schedule);
    int64_t tasks, step_tasks;
    alignas(8) char schedule[];
} spread;

static void emit_spread(atri_emitter *e, const void *data) {
    const spread *s = data;
    atri_reg bounds[2];
    for (int i = 0; i < 2; i++) {
        bounds[i] = atri_times(e, atri_plus(e, e->task, i), s->tasks);
        atri_take_digit(e, &bounds[i], s->step_tasks);
    }
    atri_reg own = e->task;
    ATRI_FOR (e, task, bounds[0], bounds[1], 1) {
        e->task = task;
        s->emit(e, s->schedule);
    }
    e->task = own;
}

static void spread_over(atri_arena *arena, atri_kernel *kernel, int64_t tasks) {
    if (kernel->tasks == tasks) return;
    spread *s = atri_alloc(arena, 1, sizeof *s + kernel->schedule_size);
    *s = (spread){kernel->emit, kernel->tasks, tasks};
    memcpy(s->schedule, kernel->schedule, kernel->schedule_size);
    kernel->emit = emit_spread;
    kernel->schedule = s;
    kernel->schedule_size += sizeof *s;
    kernel->tasks = tasks;
}

static bool writes(const atri_action *action, const atri_storage *buffer) {
    ATRI_EACH (launch, action->launches)
        for (int i = launch->inputs; i < launch->buffers.count; i++)
            if (launch->buffers.at[i] == buffer && !buffer->constant) return true;
    return false;
}

static bool uses(const atri_action *action, const atri_storage *buffer) {
    ATRI_EACH (launch, action->launches)
        ATRI_EACH (used, launch->buffers)
            if (*used == buffer) return true;
    return false;
}

static bool uses_results_of(const atri_action *user, const atri_action *writer) {
    ATRI_EACH (launch, user->launches)
        ATRI_EACH (buffer, launch->buffers)
            if (writes(writer, *buffer)) return true;
    return false;
}

static bool must_keep_order(const atri_action *a, const atri_action *b) {
    return uses_results_of(a, b) || uses_results_of(b, a);
}

/* Does the guest's work lie evenly enough on the host's tasks, that a core's share grows by less than a barrier? */
static bool gains(const atri_planner *p, const atri_action *host, const atri_action *guest) {
    int64_t tasks = guest->step.count, cores = p->target->cores;
    int64_t more = ceil_div(ceil_div(host->step.count, cores) * tasks, host->step.count) - ceil_div(tasks, cores);
    return (double)more * atri_step_cycles(p, guest) / (double)tasks < p->target->rates->barrier;
}

/* ---- Sharing a pass ---- */

/* A contraction that is bound by memory has many pixels, and its tasks take them in order. */
static bool is_contraction(const atri_action *action) {
    return !action->launches.at->nest && action->launches.at->kernel.flops > 0 && action->step.count >= FEWEST_TASKS;
}

/* Where arithmetic hides the second pass, the two would only push each other's filters out of the cache. */
static bool gains_by_one_pass(const atri_planner *p, const atri_action *a, const atri_action *b) {
    if (!is_contraction(a) || !is_contraction(b) || a->launches.count + b->launches.count > MOST_LAUNCHES) return false;
    int64_t bytes = 0;
    ATRI_EACH (launch, a->launches)
        ATRI_EACH (buffer, launch->buffers)
            if (uses(b, *buffer)) bytes = max64(bytes, (*buffer)->shape->bytes);
    double cycles = atri_step_cycles(p, a) + atri_step_cycles(p, b);
    if (bytes < p->target->cores * p->target->l2_bytes) return false;
    if ((double)bytes / p->target->bytes_per_cycle < p->target->rates->shared_pass * cycles) return false;
    return !atri_has_many_cores(p->target) || (a->step.count < b->step.count ? gains(p, b, a) : gains(p, a, b));
}

/* One whose result is used at once, as an input gradient's is, goes last, so that its epilogue finds all in cache. */
static atri_action merged(atri_planner *p, atri_action a, atri_action b) {
    if (a.launches.at->kernel.partition && !b.launches.at->kernel.partition) return merged(p, b, a);
    a.step.count = max64(a.step.count, b.step.count);
    ATRI_EACH (launch, b.launches) ATRI_PUSH(p->arena, a.launches, *launch);
    ATRI_EACH (launch, a.launches) spread_over(p->arena, &launch->kernel, a.step.count);
    return a;
}

/* Sets the lifetimes of buffers anew, after the steps from `first` on have changed places. */
static void find_lifetimes(atri_planner *p, int first) {
    for (int step = p->actions.count - 1; step >= first; step--)
        ATRI_EACH (launch, p->actions.at[step].launches)
            ATRI_EACH (buffer, launch->buffers)
                if ((*buffer)->first >= first) (*buffer)->first = step;
    for (int step = first; step < p->actions.count; step++)
        ATRI_EACH (launch, p->actions.at[step].launches)
            ATRI_EACH (buffer, launch->buffers) (*buffer)->last = step;
}

/* Of the steps between the two, those that must follow the first go after them, and the others before. */
static bool merge_with_last(atri_planner *p, int first) {
    atri_action *at = p->actions.at, before[FARTHEST_PARTNER], after[FARTHEST_PARTNER] = {at[first]};
    int last = p->actions.count - 1, before_count = 0, after_count = 1;
    for (int step = first + 1; step <= last; step++) {
        bool follows = false;
        for (int i = 0; i < after_count; i++) follows |= must_keep_order(&after[i], &at[step]);
        if (step == last && follows) return false;
        if (step < last) *(follows ? &after[after_count++] : &before[before_count++]) = at[step];
    }
    after[0] = merged(p, at[first], at[last]);
    memcpy(&at[first], before, (size_t)before_count * sizeof *at);
    memcpy(&at[first + before_count], after, (size_t)after_count * sizeof *at);
    p->actions.count--;
    find_lifetimes(p, first);
    return true;
}

static bool share_pass(atri_planner *p) {
    int last = p->actions.count - 1;
    for (int i = last - 1; i >= max64(p->fence, last - FARTHEST_PARTNER) && p->actions.at[i].step.kind == ATRI_STEP_RUN;
         i--)
        if (gains_by_one_pass(p, &p->actions.at[i], &p->actions.at[last]) && merge_with_last(p, i)) return true;
    return false;
}

/* ---- Sharing a barrier ---- */

/* Is it one loop that the calling thread would run alone, but long enough to be worth spreading? */
static bool is_small_loop(const atri_planner *p, const atri_action *action) {
    enum { SHORTEST = ATRI_PARALLEL_CYCLES / 8 };
    const atri_launch *launch = action->launches.at;
    return action->launches.count == 1 && launch->nest && !atri_is_parallel(p, action) &&
           launch->kernel.cycles >= SHORTEST;
}

/* Spreads the guest's tasks over the host's, if that is faster. */
static bool invite(atri_planner *p, const atri_action *host, const atri_action *guest) {
    if (!atri_is_parallel(p, host) || host->launches.count + guest->launches.count > MOST_LAUNCHES) return false;
    if (is_small_loop(p, guest)) {
        atri_nest *nest = atri_copy(p->arena, guest->launches.at->nest, atri_nest_size(guest->launches.at->nest));
        atri_kernel kernel = atri_cut_small_nest(p->arena, nest, p->target);
        if (kernel.tasks < min64(FEWEST_TASKS, p->target->cores)) return false;
        guest->launches.at->kernel = kernel;
    } else if (!atri_is_parallel(p, guest) || !gains(p, host, guest)) {
        return false;
    }
    ATRI_EACH (launch, guest->launches) spread_over(p->arena, &launch->kernel, host->step.count);
    return true;
}

static void move_last_step(atri_planner *p, int to) {
    const atri_action *last = &p->actions.at[--p->actions.count];
    p->actions.at[to].step.count = last->launches.at->kernel.tasks;
    ATRI_EACH (launch, last->launches) {
        ATRI_PUSH(p->arena, p->actions.at[to].launches, *launch);
        ATRI_EACH (buffer, launch->buffers) {
            (*buffer)->first = (int)min64((*buffer)->first, to);
            (*buffer)->last = p->actions.count - 1;
        }
    }
}

/* Only a guest moves past other steps, so that large tensors are still used while they are in cache. */
static void share_barrier(atri_planner *p) {
    const atri_action *last = &p->actions.at[p->actions.count - 1];
    for (int i = p->actions.count - 2; i >= max64(p->fence, p->actions.count - 1 - FARTHEST_HOST); i--) {
        const atri_action *other = &p->actions.at[i];
        if (other->step.kind != ATRI_STEP_RUN || must_keep_order(other, last)) return;
        bool is_guest = atri_step_cycles(p, last) <= atri_step_cycles(p, other);
        if (is_guest ? invite(p, other, last) : other + 1 == last && invite(p, last, other)) {
            move_last_step(p, i);
            return;
        }
    }
}

void atri_merge_last_step(atri_planner *p) {
    if (p->chains && !share_pass(p) && atri_has_many_cores(p->target)) share_barrier(p);
}
