/* Running a plan, in the caller's workspace and without allocating. The workspace holds, in order:
 *
 *     a share for each thread | the step's addresses | padding | the plan's buffers | scratch for each thread
 *
 * The buffers start with the prepared values, unless those have a home of their own. */
#include "runtime/cpu.h"
#include "runtime/machine.h"
#include "runtime/program.h"
#include "runtime/tasks.h"
#include "support/error.h"
#include "support/integer.h"

enum { PAGE = 4096 };

typedef struct run {
    const atri_plan *plan;
    const void *const *arguments;
    void *const *results;
    char *buffers, *prepared;
    atri_phases phases;
    atr_run_options options;
    const atri_observer *observer;
    atri_job job;
} run;

/* ---- The workspace ---- */

static int64_t alignment_for(int64_t bytes) { return bytes >= 4 * PAGE ? PAGE : ATRI_ALIGNMENT; }
/* round_up would divide, which shows in the time of a tiny run. */
static int64_t align_up(int64_t bytes, int64_t alignment) { return (bytes + alignment - 1) & -alignment; }
static char *aligned(char *address, int64_t alignment) { return address + (-(uintptr_t)address & (alignment - 1)); }

static int64_t prepared_bytes(const atri_plan *plan, atri_phases phases) {
    return phases == ATRI_PREPARE_AND_RUN ? atri_preparation_of(plan)->prepared_bytes : 0;
}

static int64_t used_bytes(const atri_plan *plan, atri_phases phases) {
    return prepared_bytes(plan, phases) + max64(phases & ATRI_RUN ? plan->workspace_bytes : 0,
                                                phases & ATRI_PREPARE ? atri_preparation_of(plan)->workspace_bytes : 0);
}

static int64_t buffers_alignment(const atri_plan *plan, atri_phases phases) {
    return alignment_for(max64(used_bytes(plan, phases), plan->scratch_bytes));
}

static int64_t buffers_bytes(const atri_plan *plan, atri_phases phases) {
    return align_up(used_bytes(plan, phases), alignment_for(plan->scratch_bytes));
}

static int64_t scratch_stride(const atri_plan *plan) {
    return align_up(plan->scratch_bytes, alignment_for(plan->scratch_bytes));
}

/* Before the first step, this room serves to check the caller's buffers. */
static int64_t addresses_bytes(const atri_plan *plan) {
    return max64(plan->most_places * (int64_t)sizeof(void *),
                 (plan->arguments.count + plan->results.count) * (int64_t)sizeof(atri_extent));
}

size_t atri_workspace_size(const atri_plan *plan, atri_phases phases, int threads) {
    int64_t fixed =
        ATRI_LINE_PAIR - 1 + addresses_bytes(plan) + buffers_alignment(plan, phases) - 1 + buffers_bytes(plan, phases);
    return (size_t)(fixed + threads * ((int64_t)sizeof(atri_share) + scratch_stride(plan)));
}

static void divide_workspace(run *r, char *workspace) {
    r->job.shares = (atri_share *)aligned(workspace, ATRI_LINE_PAIR);
    r->job.addresses = (void **)(r->job.shares + r->options.threads);
    char *start = aligned((char *)r->job.addresses + addresses_bytes(r->plan), buffers_alignment(r->plan, r->phases));
    r->prepared = r->options.prepared ? r->options.prepared->bytes : start;
    r->buffers = start + prepared_bytes(r->plan, r->phases);
    r->job.scratch = start + buffers_bytes(r->plan, r->phases);
    r->job.scratch_stride = scratch_stride(r->plan);
}

/* ---- Steps ---- */

static char *start_of(const run *r, const atri_place *place) {
    switch ((atri_space)place->space) {
    case ATRI_CONSTANTS: return (char *)ATRI_SECTION(r->plan, char, constants);
    case ATRI_ARGUMENT: return (char *)r->arguments[place->index];
    case ATRI_RESULT: return r->results[place->index];
    case ATRI_PREPARED: return r->prepared;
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
    int64_t entry = step->note - (step->kind == ATRI_STEP_COPY);
    bool is_timed = (r->options.profile || r->observer) && entry >= 0;
    int64_t start = is_timed ? atri_nanoseconds() : 0;
    switch ((atri_step_kind)step->kind) {
    case ATRI_STEP_RUN: atri_do_tasks(&r->job, &r->options, r->plan, step); break;
    case ATRI_STEP_COPY:
        if (step->count && at[0] != at[1]) atri_do_copy(&r->job, &r->options, step, at[1], at[0]);
        break;
    case ATRI_STEP_JUMP: return step->target;
    case ATRI_STEP_UNLESS: return *(const uint8_t *)at[0] ? number + 1 : step->target;
    case ATRI_STEP_SWITCH: return number + 1 + min64(*(const uint32_t *)at[0], step->count - 1);
    }
    int64_t end = is_timed ? atri_nanoseconds() : 0;
    if (is_timed && r->options.profile) r->options.profile[entry] += 1e-9 * (double)(end - start);
    if (is_timed && r->observer) r->observer->observe(r->observer, entry, start, end);
    return number + 1;
}

/* ---- The entry points ---- */

atr_status atri_settle(const atr_program *program, const atr_run_options *given, atr_run_options *options,
                       atr_error *error) {
    if (!program) return atri_report(error, ATR_INVALID, "the program is NULL");
    if (!atri_read_options(options, sizeof *options, given))
        return atri_report(error, ATR_INVALID, "the run options have no size, or come from a later version of atrous");
    if (program->plan->version < ATRI_OLDEST_PLAN_VERSION)
        return atri_report(error, ATR_INVALID, "the program is damaged: its plan has no version");
    if (program->plan->version > ATRI_PLAN_VERSION)
        return atri_report(error, ATR_UNSUPPORTED, "the program was compiled by a later version of atrous");
    if (options->prepared && options->prepared->plan != program->plan)
        return atri_report(error, ATR_INVALID, "the prepared values are those of another program");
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

static void do_steps(run *r, int64_t first, int64_t count) {
    uint64_t mode = atri_enter_float_mode();
    for (int64_t step = first; step < first + count;) step = do_step(r, step);
    atri_leave_float_mode(mode);
}

atr_status atri_run(const atr_program *program, atri_phases phases, const void *const *arguments, void *const *results,
                    void *workspace, const atr_run_options *options, const atri_observer *observer, atr_error *error) {
    run r = {program->plan,
             arguments,
             results,
             .phases = phases,
             .options = *options,
             .observer = observer,
             .job.kernels = program->kernels};
    const char *missing = atri_missing_feature(r.plan->features);
    if (missing) return atri_report(error, ATR_UNSUPPORTED, "the program needs %s, which this CPU lacks", missing);
    if (r.plan->features & ATRI_FEATURE(AMX_BF16) && !atri_may_use_amx())
        return atri_report(error, ATR_UNSUPPORTED,
                           "the program needs AMX, which Linux refuses this process: the kernel is older than 5.16, "
                           "or a thread's alternate signal stack is too small");
    if (!workspace) return atri_report(error, ATR_INVALID, "the workspace is NULL");
    divide_workspace(&r, workspace);
    atri_extent whole = {(uintptr_t)workspace,
                         (uintptr_t)workspace + atri_workspace_size(r.plan, phases, r.options.threads)};
    atr_status status =
        atri_check_buffers(r.plan, phases, arguments, results, whole, (atri_extent *)r.job.addresses, error);
    if (status) return status;

    if (phases & ATRI_PREPARE) do_steps(&r, r.plan->steps.count, atri_preparation_of(r.plan)->steps);
    if (!(phases & ATRI_RUN)) return ATR_OK;
    if (program->evaluate) return program->evaluate(program, arguments, r.prepared, results, error);
    do_steps(&r, 0, r.plan->steps.count);
    return ATR_OK;
}

size_t atr_workspace_size(const atr_program *program, const atr_run_options *options) {
    atr_run_options settled;
    if (atri_settle(program, options, &settled, NULL)) return 0;
    return atri_workspace_size(program->plan, atri_phases_of(&settled), settled.threads);
}

atr_status atr_run(const atr_program *program, const void *const *arguments, void *const *results, void *workspace,
                   const atr_run_options *options, atr_error *error) {
    atr_run_options settled;
    atr_status status = atri_settle(program, options, &settled, error);
    return status ? status
                  : atri_run(program, atri_phases_of(&settled), arguments, results, workspace, &settled, NULL, error);
}
