/* Two steps that hand each other nothing need no barrier between them. So a filter is packed, or the parts of a
 * gradient are added up, by the tasks of a step nearby. The tasks of the shorter step, the *guest*, are spread over its
 * host's. */
#include "codegen/plan/planner.h"
#include "support/integer.h"

#include <stdalign.h>
#include <string.h>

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

static bool uses_results_of(const atri_action *user, const atri_action *writer) {
    ATRI_EACH (launch, user->launches)
        ATRI_EACH (buffer, launch->buffers)
            if (writes(writer, *buffer)) return true;
    return false;
}

/* Does the guest's work lie evenly enough on the host's tasks, that a core's share grows by less than a barrier? */
static bool gains(const atri_planner *p, const atri_action *host, const atri_action *guest) {
    int64_t tasks = guest->step.count, cores = p->target->cores;
    int64_t more = ceil_div(ceil_div(host->step.count, cores) * tasks, host->step.count) - ceil_div(tasks, cores);
    return (double)more * atri_step_cycles(p, guest) / (double)tasks < p->target->rates->barrier;
}

/* Is it one loop that the calling thread would run alone, but long enough to be worth spreading? */
static bool is_small_loop(const atri_planner *p, const atri_action *action) {
    enum { SHORTEST = ATRI_PARALLEL_CYCLES / 8 };
    const atri_launch *launch = action->launches.at;
    return action->launches.count == 1 && launch->nest && !atri_is_parallel(p, action) &&
           launch->kernel.cycles >= SHORTEST;
}

/* Spreads the guest's tasks over the host's, if that is faster. */
static bool invite(atri_planner *p, const atri_action *host, const atri_action *guest) {
    enum { FEWEST_TASKS = 8, MOST_LAUNCHES = 32 /* which bounds the time of the search for a common buffer */ };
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
void atri_share_barrier(atri_planner *p) {
    enum { FARTHEST = 6 };
    if (!p->chains || !atri_has_many_cores(p->target)) return;
    const atri_action *last = &p->actions.at[p->actions.count - 1];
    for (int i = p->actions.count - 2; i >= max64(p->fence, p->actions.count - 1 - FARTHEST); i--) {
        const atri_action *other = &p->actions.at[i];
        if (other->step.kind != ATRI_STEP_RUN || uses_results_of(other, last) || uses_results_of(last, other)) return;
        bool is_guest = atri_step_cycles(p, last) <= atri_step_cycles(p, other);
        if (is_guest ? invite(p, other, last) : other + 1 == last && invite(p, last, other)) {
            move_last_step(p, i);
            return;
        }
    }
}
