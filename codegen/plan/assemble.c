/* Writing the planned steps out: as the runtime's plan, and as text. */
#include "codegen/plan/assemble.h"

#include "runtime/cpu.h"
#include "support/integer.h"

#include <inttypes.h>
#include <string.h>

typedef struct assembler {
    atri_planner *p;
    atri_schedule schedule;
    atri_map numbers; /* a kernel's emitter and schedule, to its number */
    atri_plan header;
    ATRI_LIST(atri_step) steps;
    ATRI_LIST(atri_call) calls;
    ATRI_LIST(atri_place) places;
    ATRI_LIST(atri_note) notes;
    atri_text text;
} assembler;

static int kernel_number(assembler *a, const atri_kernel *kernel) {
    atri_text key = {.arena = a->p->arena};
    uint64_t digest[] = {(uintptr_t)kernel->emit, atri_hash(0, kernel->schedule, kernel->schedule_size)};
    atri_append(&key, digest, sizeof digest);
    for (;; atri_append(&key, "", 1)) {
        const int *known = atri_table_get(&a->numbers, key.chars, key.size);
        if (!known) break;
        const atri_kernel *other = a->schedule.kernels.at[*known];
        if (other->schedule_size == kernel->schedule_size &&
            !memcmp(other->schedule, kernel->schedule, kernel->schedule_size))
            return *known;
    }
    int number = a->schedule.kernels.count;
    atri_table_put(key.arena, &a->numbers, key.chars, key.size, atri_copy(key.arena, &number, sizeof number));
    ATRI_PUSH(key.arena, a->schedule.kernels, kernel);
    return number;
}

static void add_places(assembler *a, atri_buffers buffers) {
    ATRI_EACH (buffer, buffers) ATRI_PUSH(a->p->arena, a->places, (*buffer)->place);
}

static int64_t add_joined(assembler *a, const atri_action *action, bool strategies) {
    int64_t start = (int64_t)a->text.size;
    ATRI_EACH (launch, action->launches) {
        if (launch > action->launches.at) atri_printf(&a->text, strategies ? "+" : "; ");
        atri_printf(&a->text, "%s", strategies ? launch->kernel.strategy : launch->ops);
    }
    atri_append(&a->text, "", 1);
    return start;
}

static void add_run(assembler *a, const atri_action *action, atri_step *step) {
    atri_note note = {add_joined(a, action, false), 0, step->count};
    note.strategy = add_joined(a, action, true);
    atri_map counted = {0};
    ATRI_EACH (launch, action->launches) {
        atri_call call = {kernel_number(a, &launch->kernel), a->places.count - step->first_place};
        ATRI_PUSH(a->p->arena, a->calls, call);
        add_places(a, launch->buffers);
        a->header.scratch_bytes =
            max64(a->header.scratch_bytes, round_up(launch->kernel.scratch_bytes, ATRI_ALIGNMENT));
        note.flops += launch->kernel.flops;
        ATRI_EACH (buffer, launch->buffers) {
            if (!atri_map_get(&counted, *buffer)) note.bytes += (double)(*buffer)->shape->bytes;
            atri_map_put(a->p->arena, &counted, *buffer, *buffer);
        }
    }
    step->calls = action->launches.count;
    step->note = a->notes.count;
    ATRI_PUSH(a->p->arena, a->notes, note);
}

static void add_action(assembler *a, const atri_action *action) {
    atri_step step = action->step;
    step.first_call = a->calls.count;
    step.first_place = a->places.count;
    add_places(a, action->buffers);
    if (step.kind == ATRI_STEP_RUN) add_run(a, action, &step);
    step.parallel = step.count > 1 && atri_step_cycles(a->p, action) >= ATRI_PARALLEL_CYCLES;
    step.places = a->places.count - step.first_place;
    a->header.most_places = max64(a->header.most_places, step.places);
    ATRI_PUSH(a->p->arena, a->steps, step);
}

static void print_place(atri_text *dump, atri_place place) {
    static const char *const spaces[] = {"workspace+", "constants+", "argument", "result"};
    atri_printf(dump, " %s%" PRId64, spaces[place.space], place.offset + place.index);
}

static void print_step(const assembler *a, int number, atri_text *dump) {
    static const char *const kinds[] = {"run", "copy", "jump", "jump unless", "switch on"};
    const atri_step *step = &a->steps.at[number];
    const atri_action *action = &a->p->actions.at[number];
    atri_printf(dump, "step %d: %s", number, kinds[step->kind]);
    ATRI_EACH (buffer, action->buffers) print_place(dump, (*buffer)->place);
    if (step->kind == ATRI_STEP_JUMP || step->kind == ATRI_STEP_UNLESS) atri_printf(dump, " to step %d", step->target);
    if (step->kind == ATRI_STEP_RUN)
        atri_printf(dump, " %" PRId64 " task%s%s", step->count, step->count == 1 ? "" : "s",
                    step->parallel ? " in parallel" : "");
    atri_printf(dump, "\n");
    for (int i = 0; i < action->launches.count; i++) {
        const atri_launch *launch = &action->launches.at[i];
        atri_printf(dump, "  kernel %d, %s: %s\n    %s\n   ", a->calls.at[step->first_call + i].kernel,
                    launch->kernel.strategy, launch->ops, launch->kernel.why);
        for (int k = 0; k < launch->buffers.count; k++) {
            if (k == launch->inputs) atri_printf(dump, " ->");
            if (k < launch->inputs || !launch->buffers.at[k]->constant) print_place(dump, launch->buffers.at[k]->place);
        }
        atri_printf(dump, "\n");
    }
}

atri_port *atri_describe_ports(atri_port *port, const atri_shape *shape) {
    for (int i = 0; i < shape->count; i++) port = atri_describe_ports(port, shape->items[i]);
    if (shape->type == ATR_TUPLE) return port;
    *port = (atri_port){(int32_t)shape->type, shape->dims.count, .bytes = shape->bytes, .pair = -1};
    memcpy(port->dims, shape->dims.at, sizeof port->dims);
    return port + 1;
}

static atri_section reserve(atri_plan *plan, int64_t count, size_t size) {
    atri_section section = {plan->bytes, count};
    plan->bytes += round_up(count * (int64_t)size, ATRI_ALIGNMENT);
    return section;
}

static void fill(char *plan, atri_section section, const void *items, size_t size) {
    if (section.count) memcpy(plan + section.offset, items, (size_t)section.count * size);
}

static const atri_plan *write_plan(assembler *a, const atri_function *function, const int *aliases, int64_t constants) {
    const atri_shape *arguments = atri_arguments_shape(function), *results = function->root->shape;
    atri_plan *h = &a->header;
    reserve(h, 1, sizeof *h);
    h->arguments = reserve(h, arguments->leaves, sizeof(atri_port));
    h->results = reserve(h, results->leaves, sizeof(atri_port));
    h->steps = reserve(h, a->steps.count, sizeof(atri_step));
    h->calls = reserve(h, a->calls.count, sizeof(atri_call));
    h->places = reserve(h, a->places.count, sizeof(atri_place));
    h->notes = reserve(h, a->notes.count, sizeof(atri_note));
    h->text = reserve(h, (int64_t)a->text.size, 1);
    h->constants = reserve(h, constants, 1);

    char *plan = atri_alloc(a->p->arena, (size_t)h->bytes + ATRI_ALIGNMENT, 1);
    plan += -(uintptr_t)plan % ATRI_ALIGNMENT;
    memcpy(plan, h, sizeof *h);
    atri_port *result_ports = (atri_port *)(void *)(plan + h->results.offset);
    atri_describe_ports((atri_port *)(void *)(plan + h->arguments.offset), arguments);
    atri_describe_ports(result_ports, results);
    for (int i = 0; i < results->leaves; i++) result_ports[i].pair = aliases[i];
    fill(plan, h->steps, a->steps.at, sizeof(atri_step));
    fill(plan, h->calls, a->calls.at, sizeof(atri_call));
    fill(plan, h->places, a->places.at, sizeof(atri_place));
    fill(plan, h->notes, a->notes.at, sizeof(atri_note));
    fill(plan, h->text, a->text.chars, 1);
    ATRI_EACH (each, a->p->buffers)
        if ((*each)->constant && (*each)->first >= 0)
            fill(plan, (atri_section){h->constants.offset + (*each)->place.offset, (*each)->shape->bytes},
                 (*each)->constant, 1);
    return (const atri_plan *)(const void *)plan;
}

atri_schedule atri_assemble(atri_planner *p, const atri_function *function, const int *aliases, atri_text *dump) {
    assembler a = {.p = p, .text.arena = p->arena};
    a.header =
        (atri_plan){.version = ATRI_PLAN_VERSION, .features = p->target->needs, .workspace_bytes = atri_allocate(p)};
    int64_t constants = 0;
    ATRI_EACH (each, p->buffers) {
        if (!(*each)->constant || (*each)->first < 0) continue;
        (*each)->place.offset = constants;
        constants += round_up((*each)->shape->bytes, ATRI_ALIGNMENT);
    }
    ATRI_EACH (action, p->actions) add_action(&a, action);
    ATRI_EACH (kernel, a.schedule.kernels)
        if ((*kernel)->uses_amx && p->target->amx == ATRI_AMX_HARDWARE) a.header.features |= ATRI_FEATURE(AMX_BF16);
    a.header.kernels = a.schedule.kernels.count;
    a.schedule.plan = write_plan(&a, function, aliases, constants);
    if (!dump) return a.schedule;
    atri_printf(dump, "for %s: %d vectors of %d bytes, %" PRId64 " KiB of L2\n", p->target->cpu, p->target->registers,
                p->target->vector_bytes, p->target->l2_bytes >> 10);
    atri_printf(dump, "bytes: %" PRId64 " of workspace, %" PRId64 " of scratch a thread, %" PRId64 " of constants\n\n",
                a.header.workspace_bytes, a.header.scratch_bytes, constants);
    for (int i = 0; i < a.steps.count; i++) print_step(&a, i, dump);
    return a.schedule;
}
