/* The gradients of call, conditional and while. Each runs its body's pullback, which computes the body again. */
#include "lower/autodiff/grad.h"

#include "ir/walk.h"

static bool *new_flags(const atri_grad_step *s, int count) { return ATRI_NEW(&s->tape->graph->arena, bool, count); }

/* Adds `more` to `flags`, and tells whether that changed any. */
static bool merge(bool *flags, const bool *more, int count) {
    bool changed = false;
    for (int i = 0; i < count; i++) {
        changed |= more[i] && !flags[i];
        flags[i] |= more[i];
    }
    return changed;
}

static bool *active_inputs(const atri_grad_step *s) {
    bool *flags = new_flags(s, s->inputs.count);
    for (int i = 0; i < s->inputs.count; i++) flags[i] = s->inputs.at[i]->active;
    return flags;
}

static bool *seeded_outputs(const atri_grad_step *s) {
    bool *flags = new_flags(s, s->outputs.count);
    for (int k = 0; k < s->outputs.count; k++) flags[k] = s->outputs.at[k]->cotangent != NULL;
    return flags;
}

static atr_values arguments_of(const atri_grad_step *s) { return atri_unpack(s->tape->graph, s->node->operands); }

/* The arguments that a body may read as constants, if they are. One may be the length of a loop inside it. */
static atr_value *known_arguments(const atri_grad_step *s, const bool *active) {
    atr_values arguments = arguments_of(s);
    atr_value *known = ATRI_NEW(&s->tape->graph->arena, atr_value, arguments.count);
    for (int i = 0; i < arguments.count; i++) known[i] = active[i] ? NULL : arguments.at[i];
    return known;
}

/* With zeros for the outputs that have none. */
static atr_values cotangents_of(const atri_grad_step *s) {
    atr_values outputs = atri_unpack(s->tape->graph, ATR_VALUES(s->node));
    atr_value *cotangents = ATRI_NEW(&s->tape->graph->arena, atr_value, outputs.count);
    for (int k = 0; k < outputs.count; k++)
        cotangents[k] = s->outputs.at[k]->cotangent ? s->outputs.at[k]->cotangent : atri_splat(outputs.at[k], 0);
    return (atr_values){outputs.count, cotangents};
}

static atr_values joined(atr_graph *graph, atr_values first, atr_values second) {
    return atri_unpack(graph, ATR_VALUES(atr_tuple(graph, first), atr_tuple(graph, second)));
}

/* ---- Call and conditional ---- */

void atri_grad_as(const atri_grad_step *s, const atri_function *body) {
    atri_pullback back = atri_pullback_of(s->tape, body, active_inputs(s), seeded_outputs(s));
    atr_values gradients = atri_apply(back.function, joined(s->tape->graph, arguments_of(s), cotangents_of(s)).at);
    for (int i = 0; i < gradients.count; i++)
        if (back.reached[i]) ATRI_SEND(s, i, gradients.at[i]);
}

void atri_grad_call(const atri_grad_step *s) {
    atri_grad_as(s, atri_flatten(s->node->bodies.at[0], known_arguments(s, active_inputs(s))));
}

typedef struct branch {
    atr_values arguments;
    atri_slot **slots;
    atri_pullback back;
} branch;

/* The tensors that some branch sends a gradient to, each once. */
typedef struct receivers {
    atri_map seen;
    atri_slots slots;
    atri_nodes values;
} receivers;

/* A branch's pullback as a body that returns a gradient for every receiver. */
static const atri_function *reverse_branch(atr_graph *graph, const branch *b, const receivers *all) {
    atri_map sums = {0};
    for (int i = 0; i < b->arguments.count; i++) {
        atr_value sum = atri_map_get(&sums, b->slots[i]), gradient = atri_operand(b->back.function->root, i);
        if (b->back.reached[i])
            atri_map_put(&graph->arena, &sums, b->slots[i], sum ? atr_add(sum, gradient) : gradient);
    }
    atri_nodes results = {0};
    for (int i = 0; i < all->slots.count; i++) {
        atr_value sum = atri_map_get(&sums, all->slots.at[i]);
        ATRI_PUSH(&graph->arena, results, sum ? sum : atri_splat(all->values.at[i], 0));
    }
    return atri_on_tuple(graph, b->back.function->parameters, atr_tuple(graph, atri_values(results)));
}

static void add_receivers(atr_graph *graph, receivers *all, const branch *b) {
    for (int i = 0; i < b->arguments.count; i++) {
        if (!b->back.reached[i] || atri_map_get(&all->seen, b->slots[i])) continue;
        atri_map_put(&graph->arena, &all->seen, b->slots[i], b->slots[i]);
        ATRI_PUSH(&graph->arena, all->slots, b->slots[i]);
        ATRI_PUSH(&graph->arena, all->values, b->arguments.at[i]);
    }
}

void atri_grad_conditional(const atri_grad_step *s) {
    atr_graph *graph = s->tape->graph;
    int count = s->node->bodies.count;
    const bool *active = active_inputs(s), *seeded = seeded_outputs(s);
    const atr_value *known = known_arguments(s, active);
    atr_values arguments = arguments_of(s), cotangents = cotangents_of(s);
    branch *branches = ATRI_NEW(&graph->arena, branch, count);
    receivers all = {0};
    for (int i = 0, first = 1; i < count; first += branches[i++].arguments.count) {
        const atri_function *body = atri_flatten(s->node->bodies.at[i], known + first);
        atri_pullback back = atri_pullback_of(s->tape, body, active + first, seeded);
        branches[i] = (branch){{body->parameters.count, arguments.at + first}, s->inputs.at + first, back};
        add_receivers(graph, &all, &branches[i]);
    }

    atr_value *operands = ATRI_NEW(&graph->arena, atr_value, count + 1);
    const atri_function **bodies = ATRI_NEW(&graph->arena, const atri_function *, count);
    operands[0] = atri_operand(s->node, 0);
    for (int i = 0; i < count; i++) {
        operands[i + 1] = atr_tuple(graph, joined(graph, branches[i].arguments, cotangents));
        bodies[i] = reverse_branch(graph, &branches[i], &all);
    }
    atr_value gradients = atri_make(graph, (atri_spec){ATRI_CONDITIONAL, {count + 1, operands}, {count, bodies}});
    for (int i = 0; i < all.slots.count; i++) atri_accumulate(all.slots.at[i], atr_tuple_element(gradients, i));
}

/* ---- While: one loop runs forward and records the state of each turn, and a second runs back over the record ---- */

/* A loop of `trips` turns being built. Its state starts with the number of the turn. */
typedef struct counted_loop {
    atr_graph *graph;
    atri_nodes parameters, starts;
} counted_loop;

/* Adds a tensor to the state, and returns it as the body sees it. */
static atr_value carry(counted_loop *loop, atr_value start) {
    ATRI_PUSH(&loop->graph->arena, loop->starts, start);
    return atri_next_parameter(loop->graph, &loop->parameters, start->shape);
}

/* `next` is the state after a turn, without its number. Returns the last state, likewise. */
static const atr_value *run_loop(const counted_loop *loop, atr_values next, int64_t trips) {
    atr_graph *graph = loop->graph;
    atr_values parameters = atri_values(loop->parameters);
    atr_value turn = parameters.at[0], more = atr_compare(turn, ATR_LT, atri_splat(turn, (double)trips));
    atr_value root = atr_tuple(graph, joined(graph, ATR_VALUES(atr_add(turn, atri_splat(turn, 1))), next));
    atri_spec spec = {ATRI_WHILE, ATR_VALUES(atr_tuple(graph, atri_values(loop->starts))),
                      ATRI_BODIES(atri_on_tuple(graph, parameters, more), atri_on_tuple(graph, parameters, root))};
    return atri_unpack(graph, ATR_VALUES(atri_make(graph, spec))).at + 1;
}

static atr_dims with_rows(int64_t rows, atr_value x) { return atri_dims_join(ATR_DIMS(rows), x->shape->dims); }

static atr_values start_of_row(atr_value record, atr_value row) {
    atr_value *starts = ATRI_NEW(&row->graph->arena, atr_value, atri_rank(record));
    for (int i = 0; i < atri_rank(record); i++) starts[i] = i ? atri_splat(row, 0) : row;
    return (atr_values){atri_rank(record), starts};
}

static bool is_invariant(const atri_function *body, int i) {
    return atri_operand(body->root, i) == body->parameters.at[i];
}

/* For each tensor of the state that is `needed`, its values at the start of every turn, as the rows of one tensor. */
static const atr_value *record_turns(const atri_function *body, atr_values state, const bool *needed, int64_t trips) {
    atr_graph *graph = body->root->graph;
    counted_loop loop = {graph};
    atr_value turn = carry(&loop, atr_scalar(graph, ATR_S32, 0));
    atri_nodes records = {0};
    atr_value *now = ATRI_NEW(&graph->arena, atr_value, state.count);
    for (int i = 0; i < state.count; i++) now[i] = carry(&loop, state.at[i]);
    for (int i = 0; i < state.count; i++) {
        if (!needed[i]) continue;
        atr_value record = carry(&loop, atri_full(graph, atri_type(now[i]), with_rows(trips, now[i]), 0));
        atr_value row = atr_reshape(now[i], with_rows(1, now[i]));
        ATRI_PUSH(&graph->arena, records, atr_dynamic_update_slice(record, row, start_of_row(record, turn)));
    }
    return run_loop(&loop, joined(graph, atri_apply(body, now), atri_values(records)), trips) + state.count;
}

/* Which parameters the gradients read. */
static bool *parameters_read(const atri_grad_step *s, const atri_function *function) {
    bool *read = new_flags(s, function->parameters.count);
    atri_nodes order = atri_postorder(&s->tape->graph->arena, ATR_VALUES(function->root));
    ATRI_EACH (node, order)
        if ((*node)->op == ATRI_PARAMETER) read[(*node)->attrs->index] = true;
    return read;
}

static void run_backward(const atri_grad_step *s, const atri_function *body, const atri_function *pullback,
                         const bool *seeded, int64_t trips) {
    atr_graph *graph = s->tape->graph;
    atr_values state = arguments_of(s), cotangents = cotangents_of(s);
    bool *read = parameters_read(s, pullback), *recorded = new_flags(s, state.count);
    for (int i = 0; i < state.count; i++) recorded[i] = read[i] && !is_invariant(body, i);
    const atr_value *records = record_turns(body, state, recorded, trips);

    counted_loop loop = {graph};
    atr_value turn = carry(&loop, atr_scalar(graph, ATR_S32, 0)),
              row = atr_sub(atri_splat(turn, (double)trips - 1), turn);
    atr_value *arguments = ATRI_NEW(&graph->arena, atr_value, 2 * state.count);
    for (int i = 0; i < state.count; i++)
        arguments[state.count + i] = seeded[i] ? carry(&loop, cotangents.at[i]) : cotangents.at[i];
    int first_fixed = loop.parameters.count;
    for (int i = 0; i < state.count; i++) {
        atr_value x = state.at[i], kept = read[i] ? carry(&loop, recorded[i] ? *records++ : x) : atri_splat(x, 0);
        if (recorded[i])
            kept = atr_reshape(atr_dynamic_slice(kept, start_of_row(kept, row), with_rows(1, x)), x->shape->dims);
        arguments[i] = kept;
    }

    atr_values gradients = atri_apply(pullback, arguments);
    atri_nodes next = {0};
    for (int i = 0; i < state.count; i++)
        if (seeded[i]) ATRI_PUSH(&graph->arena, next, gradients.at[i]);
    for (int i = first_fixed; i < loop.parameters.count; i++) ATRI_PUSH(&graph->arena, next, loop.parameters.at[i]);
    const atr_value *last = run_loop(&loop, atri_values(next), trips);
    for (int i = 0; i < state.count; last += seeded[i++])
        if (seeded[i]) ATRI_SEND(s, i, *last);
}

/* What is active in any turn. */
static bool *active_state(const atri_grad_step *s, const atri_function *body) {
    bool *active = active_inputs(s);
    while (merge(active, atri_active_results(s->tape, body, active), s->inputs.count)) continue;
    return active;
}

void atri_grad_while(const atri_grad_step *s) {
    const atri_function *body = atri_flatten(s->node->bodies.at[1], NULL);
    atr_values state = arguments_of(s);
    int64_t trips = atri_trip_count(s->node, atri_flatten(s->node->bodies.at[0], NULL), body, state);
    bool *seeded = seeded_outputs(s);
    if (!trips) {
        for (int i = 0; i < state.count; i++)
            if (seeded[i]) ATRI_SEND(s, i, s->outputs.at[i]->cotangent);
        return;
    }

    const bool *active = active_state(s, body);
    atr_value *known = known_arguments(s, active);
    for (int i = 0; i < state.count; i++)
        if (!is_invariant(body, i)) known[i] = NULL;
    const atri_function *informed = atri_flatten(body, known);
    atri_pullback back;
    do back = atri_pullback_of(s->tape, informed, active, seeded);
    while (merge(seeded, back.reached, state.count));
    run_backward(s, body, back.function, seeded, trips);
}

const bool *atri_control_activity(const atri_grad_step *s) {
    atr_value node = s->node;
    if (node->op == ATRI_WHILE) return active_state(s, atri_flatten(node->bodies.at[1], NULL));
    bool *outputs = new_flags(s, s->outputs.count);
    const bool *active = active_inputs(s) + (node->op == ATRI_CONDITIONAL);
    ATRI_EACH (each, node->bodies) {
        const atri_function *body = atri_flatten(*each, NULL);
        merge(outputs, atri_active_results(s->tape, body, active), s->outputs.count);
        active += body->parameters.count;
    }
    return outputs;
}
