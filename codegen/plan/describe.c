/* A plan in words: what a profile says of each launch, and the text of `--stage schedule`. */
#include "codegen/plan/planner.h"

#include <inttypes.h>

static const char *list_ops(atri_planner *p, const atri_fusion *fusion) {
    enum { MOST_NAMED = 12 };
    atri_text text = {.arena = p->arena};
    bool named[ATRI_OP_COUNT] = {[ATRI_RESHAPE] = true, [ATRI_BROADCAST] = true};
    int count = 0;
    atri_printf(&text, "%s:", atri_shape_text(p->graph, fusion->outputs.at[0]->shape));
    ATRI_EACH (op, fusion->ops) {
        if (named[(*op)->op] || count > MOST_NAMED) continue;
        named[(*op)->op] = true;
        atri_printf(&text, " %s", count++ < MOST_NAMED ? atri_ops[(*op)->op].name : "...");
    }
    if (!count) atri_printf(&text, " broadcast");
    return text.chars;
}

/* A nest may hold parts of several layers. A profile credits it to the one whose op ranks highest here. */
static int weight_of(atr_value op) {
    if (op->op == ATRI_REDUCE_WINDOW) return 3;
    return atri_class_of(op) == ATRI_AGGREGATE ? 2 : atri_class_of(op) == ATRI_ELEMENTWISE;
}

void atri_describe_launch(atri_planner *p, atri_launch *launch, atr_value node, const atri_fusion *fusion) {
    static const char *const kinds[] = {"moving data", "elementwise", "reduction", "pooling"};
    launch->origin = node->origin;
    if (!fusion->nest) {
        launch->ops = node->attrs->kernel->ops;
        launch->kind = node->attrs->kernel->kind ? node->attrs->kernel->kind : node->attrs->kernel->strategy;
        return;
    }
    int most = 0, credited = node->origin ? weight_of(node) : -1;
    ATRI_EACH (op, fusion->ops) {
        int weight = weight_of(*op);
        if (weight > most) most = weight;
        if (!(*op)->origin || weight <= credited) continue;
        launch->origin = (*op)->origin;
        credited = weight;
    }
    ATRI_EACH (input, fusion->inputs)
        if (!launch->origin) launch->origin = (*input)->origin;
    launch->ops = list_ops(p, fusion);
    launch->kind = kinds[most];
}

static void print_place(atri_text *dump, atri_place place) {
    static const char *const spaces[] = {"workspace+", "constants+", "argument", "result", "prepared+"};
    atri_printf(dump, " %s%" PRId64, spaces[place.space], place.offset + place.index);
}

static void print_step(const atri_planner *p, const atri_plan *plan, int number, atri_text *dump) {
    static const char *const kinds[] = {"run", "copy", "jump", "jump unless", "switch on"};
    const atri_step *step = ATRI_SECTION(plan, atri_step, steps) + number;
    const atri_call *calls = ATRI_SECTION(plan, atri_call, calls) + step->first_call;
    const atri_action *action = &p->actions.at[number];
    if (number == p->run_steps) atri_printf(dump, "\npreparation, of %" PRId64 " bytes\n", p->prepared_bytes);
    atri_printf(dump, "step %d: %s", number, kinds[step->kind]);
    ATRI_EACH (buffer, action->buffers) print_place(dump, (*buffer)->place);
    if (step->kind == ATRI_STEP_JUMP || step->kind == ATRI_STEP_UNLESS) atri_printf(dump, " to step %d", step->target);
    if (step->kind == ATRI_STEP_RUN)
        atri_printf(dump, " %" PRId64 " task%s%s", step->count, step->count == 1 ? "" : "s",
                    step->parallel ? " in parallel" : "");
    atri_printf(dump, "\n");
    for (int i = 0; i < action->launches.count; i++) {
        const atri_launch *launch = &action->launches.at[i];
        atri_printf(dump, "  kernel %d, %s: %s\n", calls[i].kernel, launch->kernel.strategy, launch->ops);
        if (launch->origin && *launch->origin->text) atri_printf(dump, "    from %s\n", launch->origin->text);
        atri_printf(dump, "    %s\n   ", launch->kernel.why);
        for (int k = 0; k < launch->buffers.count; k++) {
            if (k == launch->inputs) atri_printf(dump, " ->");
            if (k < launch->inputs || !launch->buffers.at[k]->constant) print_place(dump, launch->buffers.at[k]->place);
        }
        atri_printf(dump, "\n");
    }
}

void atri_print_plan(const atri_planner *p, const atri_plan *plan, atri_text *dump) {
    atri_printf(dump, "for %s: %d vectors of %d bytes, %" PRId64 " KiB of L2\n", p->target->cpu, p->target->registers,
                p->target->vector_bytes, p->target->l2_bytes >> 10);
    atri_printf(dump, "bytes: %" PRId64 " of workspace, %" PRId64 " of scratch a thread, %" PRId64 " of constants\n\n",
                plan->workspace_bytes, plan->scratch_bytes, plan->constants.count);
    for (int i = 0; i < p->actions.count; i++) print_step(p, plan, i, dump);
}
