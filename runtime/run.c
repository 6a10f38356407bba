/* Running a plan, in the caller's workspace and without allocating. The workspace holds, in order:
 *
 *     a share for each thread | the step's addresses | padding | the plan's buffers | scratch for each thread */
#include "runtime/cpu.h"
#include "runtime/machine.h"
#include "runtime/program.h"
#include "support/error.h"
#include "support/integer.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

enum { LINE_PAIR = 128 /* processors fetch cache lines two at a time */, PAGE = 4096 };

/* One thread's part of a step's tasks. It works up from the front, and threads that run out take from the back.
 * So a thread keeps to neighbouring tasks, and meets the same part of each tensor from one step to the next. */
typedef struct share {
    alignas(LINE_PAIR) _Atomic int64_t left;
    _Atomic int64_t back;
    int64_t front;
} share;

/* All that a thread needs of the step at hand. */
typedef struct job {
    atri_kernel_code *const *kernels;
    const atri_call *calls;
    void **addresses;
    share *shares;
    char *scratch;
    int64_t scratch_stride;
    int call_count, share_count;
} job;

typedef struct run {
    const atri_plan *plan;
    const void *const *arguments;
    void *const *results;
    char *buffers;
    atr_run_options options;
    job job;
} run;

/* ---- The workspace ---- */

static int64_t alignment_for(int64_t bytes) { return bytes >= 4 * PAGE ? PAGE : ATRI_ALIGNMENT; }
static int64_t align_up(int64_t bytes, int64_t alignment) { return (bytes + alignment - 1) & -alignment; }
static char *aligned(char *address, int64_t alignment) { return address + (-(uintptr_t)address & (alignment - 1)); }

static int64_t buffers_alignment(const atri_plan *plan) {
    return alignment_for(max64(plan->workspace_bytes, plan->scratch_bytes));
}

static int64_t buffers_bytes(const atri_plan *plan) {
    return align_up(plan->workspace_bytes, alignment_for(plan->scratch_bytes));
}

static int64_t scratch_stride(const atri_plan *plan) {
    return align_up(plan->scratch_bytes, alignment_for(plan->scratch_bytes));
}

/* Before the first step, this room serves to check the caller's buffers. */
static int64_t addresses_bytes(const atri_plan *plan) {
    return max64(plan->most_places * (int64_t)sizeof(void *),
                 (plan->arguments.count + plan->results.count) * (int64_t)sizeof(atri_extent));
}

size_t atri_workspace_size(const atri_plan *plan, int threads) {
    int64_t fixed = LINE_PAIR - 1 + addresses_bytes(plan) + buffers_alignment(plan) - 1 + buffers_bytes(plan);
    return (size_t)(fixed + threads * ((int64_t)sizeof(share) + scratch_stride(plan)));
}

static void divide_workspace(run *r, char *workspace) {
    r->job.shares = (share *)aligned(workspace, LINE_PAIR);
    r->job.addresses = (void **)(r->job.shares + r->options.threads);
    r->buffers = aligned((char *)r->job.addresses + addresses_bytes(r->plan), buffers_alignment(r->plan));
    r->job.scratch = r->buffers + buffers_bytes(r->plan);
    r->job.scratch_stride = scratch_stride(r->plan);
}

/* ---- Tasks ---- */

static void do_task(const job *j, int64_t task, void *scratch) {
    for (const atri_call *call = j->calls; call < j->calls + j->call_count; call++)
        j->kernels[call->kernel](j->addresses + call->first_place, task, scratch);
}

static bool claim(share *from) {
    return atomic_load_explicit(&from->left, memory_order_relaxed) > 0 &&
           atomic_fetch_sub_explicit(&from->left, 1, memory_order_relaxed) > 0;
}

static void do_share(void *argument, int index) {
    const job j = *(const job *)argument;
    char *scratch = j.scratch + index * j.scratch_stride;
    uint64_t mode = atri_enter_float_mode();
    for (int64_t task = j.shares[index].front; claim(&j.shares[index]); task++) do_task(&j, task, scratch);
    for (int i = 1; i < j.share_count; i++) {
        share *other = &j.shares[(index + i) % j.share_count];
        while (claim(other)) do_task(&j, atomic_fetch_sub_explicit(&other->back, 1, memory_order_relaxed) - 1, scratch);
    }
    atri_leave_float_mode(mode);
}

static void do_tasks(run *r, const atri_step *step) {
    job *j = &r->job;
    j->calls = ATRI_SECTION(r->plan, atri_call, calls) + step->first_call;
    j->call_count = step->calls;
    j->share_count = step->parallel ? (int)min64(r->options.threads, step->count) : 1;
    if (j->share_count <= 1) {
        for (int64_t task = 0; task < step->count; task++) do_task(j, task, j->scratch);
        return;
    }
    for (int64_t i = 0, front = 0; i < j->share_count; i++) {
        int64_t back = ceil_div(step->count * (i + 1), j->share_count);
        atomic_store_explicit(&j->shares[i].left, back - front, memory_order_relaxed);
        atomic_store_explicit(&j->shares[i].back, back, memory_order_relaxed);
        j->shares[i].front = front;
        front = back;
    }
    r->options.parallel_for(r->options.context, j->share_count, do_share, j);
}

/* ---- Copies ---- */

typedef struct copy {
    char *to;
    const char *from;
    int64_t bytes, part_bytes;
} copy;

static void copy_part(void *argument, int index) {
    const copy *c = argument;
    int64_t first = min64(index * c->part_bytes, c->bytes);
    memcpy(c->to + first, c->from + first, (size_t)min64(c->part_bytes, c->bytes - first));
}

static void do_copy(const run *r, const atri_step *step, void *to, const void *from) {
    enum { SMALLEST_PART = 128 << 10 }; /* which takes longer than waking a thread does */
    int parts = step->parallel ? (int)clamp64(step->count / SMALLEST_PART, 1, r->options.threads) : 1;
    copy c = {to, from, step->count, align_up(ceil_div(step->count, parts), LINE_PAIR)};
    if (parts > 1)
        r->options.parallel_for(r->options.context, parts, copy_part, &c);
    else
        copy_part(&c, 0);
}

/* ---- Steps ---- */

static char *start_of(const run *r, const atri_place *place) {
    switch ((atri_space)place->space) {
    case ATRI_CONSTANTS: return (char *)ATRI_SECTION(r->plan, char, constants);
    case ATRI_ARGUMENT: return (char *)r->arguments[place->index];
    case ATRI_RESULT: return r->results[place->index];
    case ATRI_WORKSPACE: break;
    }
    return r->buffers;
}

/* Returns the step that comes next. */
static int64_t do_step(run *r, int64_t number) {
    const atri_step *step = ATRI_SECTION(r->plan, atri_step, steps) + number;
    const atri_place *places = ATRI_SECTION(r->plan, atri_place, places) + step->first_place;
    void **at = r->job.addresses;
    for (int i = 0; i < step->places; i++) at[i] = start_of(r, &places[i]) + places[i].offset;
    switch ((atri_step_kind)step->kind) {
    case ATRI_STEP_RUN: {
        int64_t start = r->options.profile ? atri_nanoseconds() : 0;
        do_tasks(r, step);
        if (r->options.profile) r->options.profile[step->note] += 1e-9 * (double)(atri_nanoseconds() - start);
        break;
    }
    case ATRI_STEP_COPY:
        if (step->count && at[0] != at[1]) do_copy(r, step, at[1], at[0]);
        break;
    case ATRI_STEP_JUMP: return step->target;
    case ATRI_STEP_UNLESS: return *(const uint8_t *)at[0] ? number + 1 : step->target;
    case ATRI_STEP_SWITCH: return number + 1 + min64(*(const uint32_t *)at[0], step->count - 1);
    }
    return number + 1;
}

/* ---- The entry points ---- */

/* Afterwards `threads` is at least 1, and if it is more there is a parallel_for. */
static atr_status settle(const atr_program *program, const atr_run_options *given, atr_run_options *options,
                         atr_error *error) {
    if (!atri_read_options(options, sizeof *options, given))
        return atri_report(error, ATR_INVALID, "the run options have no size, or come from a later version of atrous");
    if (program->plan->version < ATRI_OLDEST_PLAN_VERSION)
        return atri_report(error, ATR_INVALID, "the program is damaged: its plan has no version");
    if (program->plan->version > ATRI_PLAN_VERSION)
        return atri_report(error, ATR_UNSUPPORTED, "the program was compiled by a later version of atrous");
    if (!options->parallel_for) {
        options->parallel_for = atr_pool_for;
        options->context = program->pool;
        options->threads = 0;
    }
    if (!options->threads && options->parallel_for == atr_pool_for)
        options->threads = atr_pool_threads(options->context);
    if (options->threads < 1 || options->threads > ATRI_MAX_THREADS)
        return atri_report(error, ATR_INVALID, "a parallel_for needs its count of threads, from 1 to %d, and got %d",
                           ATRI_MAX_THREADS, options->threads);
    return ATR_OK;
}

size_t atr_workspace_size(const atr_program *program, const atr_run_options *options) {
    atr_run_options settled;
    if (!program || settle(program, options, &settled, NULL)) return 0;
    return atri_workspace_size(program->plan, settled.threads);
}

atr_status atr_run(const atr_program *program, const void *const *arguments, void *const *results, void *workspace,
                   const atr_run_options *options, atr_error *error) {
    if (!program) return atri_report(error, ATR_INVALID, "the program is NULL");
    run r = {program->plan, arguments, results, .job.kernels = program->kernels};
    atr_status status = settle(program, options, &r.options, error);
    if (status) return status;
    const char *missing = atri_missing_feature(r.plan->features);
    if (missing) return atri_report(error, ATR_UNSUPPORTED, "the program needs %s, which this CPU lacks", missing);
    if (r.plan->features & ATRI_FEATURE(AMX_BF16) && !atri_may_use_amx())
        return atri_report(error, ATR_UNSUPPORTED,
                           "the program needs AMX, which Linux refuses this process: the kernel is older than 5.16, "
                           "or a thread's alternate signal stack is too small");
    if (!workspace) return atri_report(error, ATR_INVALID, "the workspace is NULL");
    divide_workspace(&r, workspace);
    atri_extent whole = {(uintptr_t)workspace, (uintptr_t)workspace + atri_workspace_size(r.plan, r.options.threads)};
    status = atri_check_buffers(r.plan, arguments, results, whole, (atri_extent *)r.job.addresses, error);
    if (status) return status;
    if (program->evaluate) return program->evaluate(program, arguments, results, error);

    uint64_t mode = atri_enter_float_mode();
    for (int64_t step = 0; step < r.plan->steps.count;) step = do_step(&r, step);
    atri_leave_float_mode(mode);
    return ATR_OK;
}
