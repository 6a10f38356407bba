/* Giving each tensor a buffer, group by group, and turning control flow into jumps.
 *
 * A tensor is written straight into the buffer where it is wanted at the end, if that is free, or else over an input
 * that dies here. What ends up elsewhere is copied last. That one rule serves a function's results, a loop's state and
 * the results that a user aliases to parameters (atr_pair). */
#include "codegen/fusion/fusion.h"
#include "codegen/plan/planner.h"
#include "ir/walk.h"
#include "support/integer.h"

typedef struct atri_tensor {
    const atri_shape *shape;
    atri_storage *buffer, *wanted;
    int uses;   /* that are still to come */
    bool owned; /* its buffer may be overwritten once it has none */
} tensor;

/* What one fusion group runs: a loop nest, a kernel, a while or a conditional. */
typedef struct thunk {
    atr_value node;
    atri_fusion fusion; /* if it is a loop nest */
    ATRI_LIST(tensor *) inputs, outputs;
    int updated; /* how many of the outputs start as copies of the first inputs */
} thunk;

/* A function's tensors from outside, with tuples flattened. A result may be NULL if it is not wanted. */
typedef struct frame {
    atri_storage **parameters, **results;
    bool *owned; /* for each parameter; NULL if none is */
    atri_map tensors;
} frame;

static void plan_function(atri_planner *p, const atri_function *function, frame f);

static tensor **tensors_of(const frame *f, atr_value node) { return (tensor **)atri_map_get(&f->tensors, node); }

/* For each tensor of a while loop's state, whether the body hands it on unchanged. */
static bool *invariants(atri_planner *p, atr_value loop) {
    const atri_function *body = loop->bodies.at[1];
    bool *same = ATRI_NEW(p->arena, bool, loop->shape->leaves), *next = same;
    for (int i = 0; body->root->op == ATRI_TUPLE && i < body->root->operands.count; i++) {
        for (int k = 0; k < atri_operand(body->root, i)->shape->leaves; k++) *next++ = atri_is_invariant_item(loop, i);
    }
    return same;
}

static tensor **new_tensors(atri_planner *p, const atri_shape *shape) {
    tensor **tensors = ATRI_NEW(p->arena, tensor *, shape->leaves);
    atri_shapes shapes = {0};
    atri_push_leaves(p->arena, &shapes, shape);
    for (int i = 0; i < shape->leaves; i++) (tensors[i] = ATRI_NEW(p->arena, tensor, 1))->shape = shapes.at[i];
    return tensors;
}

/* Some nodes only alias their operands' tensors. */
static tensor **name_tensors(atri_planner *p, const frame *f, atr_value node) {
    tensor **first = node->operands.count ? tensors_of(f, atri_operand(node, 0)) : NULL;
    if (node->op == ATRI_RESHAPE || node->op == ATRI_BARRIER) return first;
    if (node->op == ATRI_TUPLE_ELEMENT) return first + atri_operand(node, 0)->shape->first_leaves[node->attrs->index];
    tensor **tensors = new_tensors(p, node->shape), **next = tensors;
    for (int i = 0; node->op == ATRI_TUPLE && i < node->operands.count; i++)
        for (int k = 0; k < atri_operand(node, i)->shape->leaves; k++)
            *next++ = tensors_of(f, atri_operand(node, i))[k];
    const bool *same = first && node->op == ATRI_WHILE ? invariants(p, node) : NULL;
    for (int i = 0; same && i < node->shape->leaves; i++)
        if (same[i]) tensors[i] = first[i];
    if (node->op == ATRI_CONSTANT) tensors[0]->buffer = atri_constant_buffer(p, node->shape, node->attrs->literal);
    return tensors;
}

static void hold(tensor *t, atri_storage *buffer) {
    t->buffer = buffer;
    t->owned = true;
    buffer->holder = t;
}

static void bind_parameters(atri_planner *p, frame *f, const atri_function *function) {
    int leaf = 0;
    ATRI_EACH (parameter, function->parameters) {
        tensor **tensors = new_tensors(p, (*parameter)->shape);
        atri_map_put(p->arena, &f->tensors, *parameter, (const void *)tensors);
        for (int i = 0; i < (*parameter)->shape->leaves; i++, leaf++) {
            tensors[i]->buffer = f->parameters[leaf];
            if (f->owned && f->owned[leaf]) hold(tensors[i], f->parameters[leaf]);
        }
    }
}

static void add_inputs(atri_planner *p, const frame *f, thunk *t, atr_values nodes) {
    ATRI_EACH (node, nodes)
        for (int i = 0; i < (*node)->shape->leaves; i++) ATRI_PUSH(p->arena, t->inputs, tensors_of(f, *node)[i]);
}

static thunk make_thunk(atri_planner *p, const frame *f, const atri_stored_values *values,
                        const atri_fusion_group *group) {
    thunk t = {.node = group->members.at[0]->node};
    atr_values outputs = {1, &group->members.at[0]->node};
    if (group->members.at[0]->is_loop) {
        t.fusion = atri_fuse_group(values, group, p->fuses_fma);
        atri_arrange_loops(p->arena, t.fusion.nest, p->target);
        t.updated = t.node->op == ATRI_DYNAMIC_UPDATE;
        add_inputs(p, f, &t, (atr_values){t.updated, t.node->operands.at});
        add_inputs(p, f, &t, atri_values(t.fusion.inputs));
        outputs = atri_values(t.fusion.outputs);
    } else {
        t.updated = t.node->op == ATRI_KERNEL ? t.node->attrs->kernel->updated : 0;
        if (t.node->op == ATRI_WHILE) t.updated = t.node->shape->leaves;
        add_inputs(p, f, &t, t.node->operands);
    }
    ATRI_EACH (node, outputs)
        for (int i = 0; i < (*node)->shape->leaves; i++) ATRI_PUSH(p->arena, t.outputs, tensors_of(f, *node)[i]);
    return t;
}

static bool dies_here(const tensor *t) { return t->owned && t->uses == 1; }
bool atri_is_dead(const atri_storage *buffer) { return buffer->holder && !buffer->holder->uses; }
static bool is_vacant(const atri_storage *buffer) { return buffer && (!buffer->holder || atri_is_dead(buffer)); }

static void copy(atri_planner *p, atri_storage *from, atri_storage *to) {
    if (from != to && from->shape->bytes) atri_add_step(p, ATRI_STEP_COPY, from, to);
}

/* A tensor that gets a buffer is live from then on, even if nothing reads it. */
static void hold_fresh(atri_planner *p, tensor *t) {
    hold(t, is_vacant(t->wanted) ? t->wanted : atri_new_buffer(p, t->shape));
}

static void start_updates(atri_planner *p, const thunk *t) {
    for (int i = 0; i < t->updated; i++) {
        tensor *before = t->inputs.at[i], *after = t->outputs.at[i];
        if (before == after) continue;
        if (dies_here(before)) {
            hold(after, before->buffer);
        } else {
            hold_fresh(p, after);
            copy(p, before->buffer, after->buffer);
        }
    }
}

static bool may_overwrite(const atri_launch *launch, int output, int input) {
    if (launch->nest) return atri_may_overwrite(launch->nest, output, input);
    return input < 64 && launch->kernel.overwritables >> input & 1;
}

static atri_storage *output_buffer(atri_planner *p, const thunk *t, const atri_launch *launch, const tensor *output) {
    int number = launch->buffers.count;
    atri_storage *dying = NULL;
    if (is_vacant(output->wanted) && atri_is_unread(p, launch, number, output->wanted)) return output->wanted;
    for (int i = 0; i < launch->inputs; i++) {
        const tensor *input = t->inputs.at[t->updated + i];
        atri_storage *buffer = input->buffer;
        if (!dies_here(input) || buffer->holder != input || buffer->shape->bytes != output->shape->bytes) continue;
        if (!may_overwrite(launch, number, i) || !atri_is_unread(p, launch, number, buffer)) continue;
        if (!dying || buffer == output->wanted) dying = buffer;
    }
    return dying ? dying : atri_new_buffer(p, output->shape);
}

static void plan_launch(atri_planner *p, const thunk *t) {
    atri_launch launch = {.nest = t->fusion.nest, .inputs = t->inputs.count - t->updated};
    atri_describe_launch(p, &launch, t->node, &t->fusion);
    atri_poll(p->graph->watch, 0, 0);
    if (!launch.nest) launch.kernel = *t->node->attrs->kernel;
    for (int i = t->updated; i < t->inputs.count; i++) ATRI_PUSH(p->arena, launch.buffers, t->inputs.at[i]->buffer);
    if (t->updated) atri_next_step(p);
    atri_begin_launch(p, &launch);
    for (int i = 0; i < t->outputs.count; i++) {
        tensor *output = t->outputs.at[i];
        if (i >= t->updated) hold(output, output_buffer(p, t, &launch, output));
        ATRI_PUSH(p->arena, launch.buffers, output->buffer);
    }
    atri_end_launch(p, &launch);
}

static atri_storage **buffers_of(atri_planner *p, tensor **tensors, int count) {
    atri_storage **buffers = ATRI_NEW(p->arena, atri_storage *, count);
    for (int i = 0; i < count; i++) buffers[i] = tensors[i]->buffer;
    return buffers;
}

/* Plans a body whose results go to the thunk's outputs, which it treats as its own meanwhile. */
static void plan_body(atri_planner *p, const thunk *t, const atri_function *body, frame f) {
    for (int i = 0; i < t->outputs.count; i++)
        if (f.results[i]) f.results[i]->holder = NULL;
    plan_function(p, body, f);
    for (int i = 0; i < t->outputs.count; i++)
        if (f.results[i]) f.results[i]->holder = t->outputs.at[i];
}

static void land(atri_planner *p, int jump) {
    int target = atri_next_step(p);
    p->actions.at[jump].step.target = target;
}

static void plan_while(atri_planner *p, const thunk *t) {
    int count = t->outputs.count;
    atri_storage **state = buffers_of(p, t->outputs.at, count), **changed = buffers_of(p, t->outputs.at, count);
    bool *owned = ATRI_NEW(p->arena, bool, count);
    int top = atri_next_step(p);
    for (int i = 0; i < count; i++) {
        owned[i] = t->inputs.at[i] != t->outputs.at[i];
        if (!owned[i]) changed[i] = NULL;
    }
    atri_storage *again = atri_new_buffer(p, t->node->bodies.at[0]->root->shape);
    ATRI_PUSH(p->arena, p->loops, top);
    plan_function(p, t->node->bodies.at[0], (frame){state, &again});
    int leave = atri_add_step(p, ATRI_STEP_UNLESS, again, NULL);
    plan_body(p, t, t->node->bodies.at[1], (frame){state, changed, owned});
    int back = atri_add_step(p, ATRI_STEP_JUMP, NULL, NULL);
    p->actions.at[back].step.target = top;
    p->loops.count--;
    land(p, leave);
    atri_credit(t->node);
    atri_merge_small_loop(p, top);
    p->graph->origin = NULL;
}

/* The flattened parameter that a branch's result is, or is an update of. -1 if there is none. */
static int origin_of(atr_value node, int leaf) {
    while (node->op != ATRI_PARAMETER) {
        int operand = 0;
        if (node->op == ATRI_TUPLE) {
            while (operand + 1 < node->operands.count && node->shape->first_leaves[operand + 1] <= leaf) operand++;
            leaf -= node->shape->first_leaves[operand];
        } else if (node->op == ATRI_TUPLE_ELEMENT) {
            leaf += atri_operand(node, 0)->shape->first_leaves[node->attrs->index];
        } else if (node->op == ATRI_KERNEL && leaf < node->attrs->kernel->updated) {
            operand = leaf;
            leaf = 0;
        } else if (node->op != ATRI_DYNAMIC_UPDATE && node->op != ATRI_RESHAPE && node->op != ATRI_WHILE) {
            return -1;
        }
        node = atri_operand(node, operand);
    }
    return leaf;
}

/* Does the tensor have no use after the thunk, and at most one in each branch? */
static bool ends_in_branches(const thunk *t, const tensor *input) {
    int uses = 0;
    tensor **arguments = t->inputs.at + 1;
    for (int i = 0; i < t->node->bodies.count; i++) {
        int here = 0;
        for (int k = 0; k < atri_operand(t->node, i + 1)->shape->leaves; k++) here += *arguments++ == input;
        if (here > 1) return false;
        uses += here;
    }
    return input->owned && input->buffer->holder == input && input->uses == uses;
}

/* A result takes over the buffer of an operand that some branch hands on or updates, which saves copying that. */
static void hold_branch_results(atri_planner *p, const thunk *t) {
    for (int k = 0; k < t->outputs.count; k++) {
        tensor **arguments = t->inputs.at + 1, *output = t->outputs.at[k];
        for (int i = 0; i < t->node->bodies.count && !output->buffer; i++) {
            int origin = origin_of(t->node->bodies.at[i]->root, k);
            if (origin >= 0 && ends_in_branches(t, arguments[origin])) hold(output, arguments[origin]->buffer);
            arguments += atri_operand(t->node, i + 1)->shape->leaves;
        }
        if (!output->buffer) hold_fresh(p, output);
    }
}

/* A branch may overwrite the operands whose buffers its results have taken over. */
static frame branch_frame(atri_planner *p, const thunk *t, tensor **arguments, int count) {
    frame f = {buffers_of(p, arguments, count), buffers_of(p, t->outputs.at, t->outputs.count),
               ATRI_NEW(p->arena, bool, count)};
    for (int i = 0; i < count; i++)
        ATRI_EACH (output, t->outputs) f.owned[i] |= f.parameters[i] == (*output)->buffer;
    return f;
}

static void plan_conditional(atri_planner *p, const thunk *t) {
    atri_bodies branches = t->node->bodies;
    atri_storage *selector = t->inputs.at[0]->buffer;
    bool on_pred = atri_type(atri_operand(t->node, 0)) == ATR_PRED;
    atri_next_step(p);
    hold_branch_results(p, t);
    int choice = atri_add_step(p, on_pred ? ATRI_STEP_UNLESS : ATRI_STEP_SWITCH, selector, NULL);
    p->actions.at[choice].step.count = branches.count;
    for (int i = 0; !on_pred && i < branches.count; i++) atri_add_step(p, ATRI_STEP_JUMP, NULL, NULL);

    int *exits = ATRI_NEW(p->arena, int, branches.count);
    tensor **arguments = t->inputs.at + 1;
    for (int i = 0; i < branches.count; i++) {
        if (!on_pred || i) land(p, on_pred ? choice : choice + 1 + i);
        int count = atri_operand(t->node, i + 1)->shape->leaves;
        plan_body(p, t, branches.at[i], branch_frame(p, t, arguments, count));
        exits[i] = atri_add_step(p, ATRI_STEP_JUMP, NULL, NULL);
        arguments += count;
    }
    for (int i = 0; i < branches.count; i++) land(p, exits[i]);
}

/* A result that sits in another's place is first moved out of the way. */
static void deliver(atri_planner *p, tensor **results, atri_storage **places, int count) {
    atri_map overwritten = {0};
    for (int i = 0; i < count; i++)
        if (places[i] && results[i]->buffer != places[i]) atri_map_put(p->arena, &overwritten, places[i], places[i]);
    for (int i = 0; i < count; i++) {
        if (!places[i] || !atri_map_get(&overwritten, results[i]->buffer)) continue;
        atri_storage *aside = atri_new_buffer(p, results[i]->shape);
        copy(p, results[i]->buffer, aside);
        results[i]->buffer = aside;
    }
    for (int i = 0; i < count; i++)
        if (places[i]) copy(p, results[i]->buffer, places[i]);
}

static bool does_work(const atri_stored_value *value) {
    atri_op op = value->node->op;
    return value->is_loop || op == ATRI_KERNEL || op == ATRI_WHILE || op == ATRI_CONDITIONAL;
}

static void plan_function(atri_planner *p, const atri_function *function, frame f) {
    atri_stored_values values = atri_choose_stored_values(p->arena, function, p->target);
    bind_parameters(p, &f, function);
    ATRI_EACH (value, values.list)
        if ((*value)->node->op != ATRI_PARAMETER)
            atri_map_put(p->arena, &f.tensors, (*value)->node, (const void *)name_tensors(p, &f, (*value)->node));

    ATRI_LIST(thunk) thunks = {0};
    for (const atri_fusion_group *group = atri_group_and_order(p->arena, &values); group; group = group->next)
        if (does_work(group->members.at[0])) ATRI_PUSH(p->arena, thunks, make_thunk(p, &f, &values, group));

    tensor **results = tensors_of(&f, function->root);
    for (int i = 0; i < function->root->shape->leaves; i++) {
        results[i]->uses++;
        if (!results[i]->wanted) results[i]->wanted = f.results[i];
    }
    /* A tensor whose last use is an update is wanted where that update's result is. */
    for (int i = thunks.count - 1; i >= 0; i--) {
        ATRI_EACH (input, thunks.at[i].inputs) (*input)->uses++;
        for (int k = 0; k < thunks.at[i].updated; k++) {
            tensor *before = thunks.at[i].inputs.at[k];
            if (before->uses == 1) before->wanted = thunks.at[i].outputs.at[k]->wanted;
        }
    }

    ATRI_EACH (t, thunks) {
        ATRI_EACH (output, t->outputs) (*output)->uses++; /* no other output of the thunk may take its buffer */
        start_updates(p, t);
        (t->node->op == ATRI_WHILE         ? plan_while
         : t->node->op == ATRI_CONDITIONAL ? plan_conditional
                                           : plan_launch)(p, t);
        ATRI_EACH (input, t->inputs) (*input)->uses--;
        ATRI_EACH (output, t->outputs) (*output)->uses--;
    }
    deliver(p, results, f.results, function->root->shape->leaves);
}

const atri_shape *atri_arguments_shape(const atri_function *function) {
    atr_graph *graph = function->root->graph;
    const atri_shape **items = ATRI_NEW(&graph->arena, const atri_shape *, function->parameters.count);
    for (int i = 0; i < function->parameters.count; i++) items[i] = function->parameters.at[i]->shape;
    return atri_tuple_shape(graph, function->parameters.count, items);
}

static void add_ports(atri_planner *p, atri_buffers *buffers, const atri_shape *shape, atri_space space) {
    tensor **tensors = new_tensors(p, shape);
    int64_t offset = 0;
    for (int i = 0; i < shape->leaves; i++) {
        atri_storage *buffer = atri_new_buffer(p, tensors[i]->shape);
        buffer->place = space == ATRI_PREPARED ? (atri_place){space, 0, offset} : (atri_place){(int32_t)space, i, 0};
        offset += round_up(buffer->shape->bytes, ATRI_ALIGNMENT);
        ATRI_PUSH(p->arena, *buffers, buffer);
    }
    if (space == ATRI_PREPARED) p->prepared_bytes = offset;
}

/* An aliased argument moves to its result's buffer first. That costs nothing when the caller gives them one buffer. */
static void plan_run(atri_planner *p, atri_phased entry, const int *aliases) {
    atri_buffers parameters = {0}, results = {0};
    add_ports(p, &parameters, atri_arguments_shape(entry.prepare), ATRI_ARGUMENT);
    add_ports(p, &parameters, entry.prepare->root->shape, ATRI_PREPARED);
    add_ports(p, &results, entry.run->root->shape, ATRI_RESULT);
    frame f = {parameters.at, results.at, ATRI_NEW(p->arena, bool, parameters.count)};
    for (int i = 0; i < results.count; i++) {
        if (aliases[i] < 0) continue;
        ATRI_ASSERT(aliases[i] < parameters.count && parameters.at);
        copy(p, f.parameters[aliases[i]], f.results[i]);
        f.parameters[aliases[i]] = f.results[i];
        f.owned[aliases[i]] = true;
    }
    plan_function(p, entry.run, f);
}

void atri_plan_entry(atri_planner *p, atri_phased entry, const int *aliases) {
    plan_run(p, entry, aliases);
    p->run_steps = atri_next_step(p);
    atri_buffers arguments = {0}, prepared = {0};
    add_ports(p, &arguments, atri_arguments_shape(entry.prepare), ATRI_ARGUMENT);
    add_ports(p, &prepared, entry.prepare->root->shape, ATRI_PREPARED);
    plan_function(p, entry.prepare, (frame){arguments.at, prepared.at});
    atri_next_step(p);
}
