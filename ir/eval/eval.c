/* The evaluator's driver: the order of ops, the lifetime of their values, and control flow. */
#include "ir/eval/eval.h"

#include "ir/eval/ops.h"
#include "ir/walk.h"

#include <string.h>

/* A tensor's kind. From SMALLEST to below LARGE, it has room for 2^kind bytes, which are used again. A LARGE one gives
 * its memory back, and a BORROWED one points to an argument or a literal. */
enum { BORROWED = 0, SMALLEST = 4, LARGE = 16 };

typedef struct tensor {
    char *data;
    int holders, kind;
    atri_arena memory;   /* of a large one */
    struct tensor *next; /* among the spare ones, or among the scratch */
} tensor;

/* A value is its tensors, with tuples flattened. */
typedef struct step {
    atr_value node;
    struct step **operands;
    const struct step *last_user; /* NULL for the root */
    tensor **value;
    int first_leaf; /* of a parameter among the arguments, or of an item in its tuple */
    const char **in;
    char **out;
} step;

/* No function calls itself, so a routine holds the values of its one active call. */
typedef struct routine {
    step *at;
    int count;
    int argument_count, result_count;
    atri_shapes result_shapes;
    tensor **arguments, **results; /* for a call from outside, or from an op with a scalar body */
} routine;

struct atri_evaluator {
    atri_arena arena;
    atri_map routines;
    tensor *spare[LARGE + 1], *scratch;
};

static void release_memory(void *memory) { atri_arena_free(memory); }

static tensor *take(atri_evaluator *ev, int kind) {
    tensor *t = ev->spare[kind];
    if (t) {
        ev->spare[kind] = t->next;
    } else {
        t = ATRI_NEW(&ev->arena, tensor, 1);
        t->kind = kind;
        if (kind == LARGE) *atri_defer(&ev->arena, release_memory) = &t->memory;
        if (kind != LARGE && kind != BORROWED) t->data = atri_alloc(&ev->arena, (size_t)1 << kind, 1);
    }
    t->holders = 1;
    return t;
}

static tensor *allocate(atri_evaluator *ev, int64_t count, size_t size) {
    int kind = SMALLEST;
    while (kind < LARGE && (size_t)count * size > (size_t)1 << kind) kind++;
    tensor *t = take(ev, kind);
    if (kind == LARGE) t->data = atri_alloc(&t->memory, (size_t)count, size);
    return t;
}

static tensor *borrow(atri_evaluator *ev, const void *data) {
    tensor *t = take(ev, BORROWED);
    t->data = (char *)data;
    return t;
}

static void hold(tensor **to, tensor *const *from, int count) {
    for (int i = 0; i < count; i++) (to[i] = from[i])->holders++;
}

static void drop(atri_evaluator *ev, tensor **tensors, int count) {
    for (int i = 0; i < count; i++) {
        tensor *t = tensors[i];
        tensors[i] = NULL;
        if (!t || --t->holders) continue;
        if (t->kind == LARGE) atri_arena_free(&t->memory);
        t->next = ev->spare[t->kind];
        ev->spare[t->kind] = t;
    }
}

void *atri_eval_scratch(const atri_eval_call *call, int64_t count, size_t size) {
    tensor *t = allocate(call->evaluator, count, size);
    t->next = call->evaluator->scratch;
    call->evaluator->scratch = t;
    return t->data;
}

static int leaves(const step *s) { return s->node->shape->leaves; }

static routine *prepare(atri_evaluator *ev, const atri_function *function) {
    routine *r = atri_map_get(&ev->routines, function);
    if (r) return r;
    atri_arena *arena = &ev->arena;
    atri_nodes order = atri_postorder(arena, ATR_VALUES(function->root));
    r = ATRI_NEW(arena, routine, 1);
    *r = (routine){ATRI_NEW(arena, step, order.count), order.count, .result_count = function->root->shape->leaves};
    int *first_leaves = ATRI_NEW(arena, int, function->parameters.count);
    for (int i = 0; i < function->parameters.count; i++) {
        first_leaves[i] = r->argument_count;
        r->argument_count += function->parameters.at[i]->shape->leaves;
    }
    r->arguments = ATRI_NEW(arena, tensor *, r->argument_count);
    r->results = ATRI_NEW(arena, tensor *, r->result_count);
    atri_push_leaves(arena, &r->result_shapes, function->root->shape);

    atri_map steps = {0};
    for (int i = 0; i < order.count; i++) {
        atr_value node = order.at[i];
        step *s = &r->at[i];
        *s = (step){.node = node, .operands = ATRI_NEW(arena, step *, node->operands.count)};
        s->value = ATRI_NEW(arena, tensor *, leaves(s));
        s->in = ATRI_NEW(arena, const char *, node->operands.count);
        s->out = ATRI_NEW(arena, char *, leaves(s));
        for (int k = 0; k < node->operands.count; k++) {
            s->operands[k] = atri_map_get(&steps, atri_operand(node, k));
            s->operands[k]->last_user = s;
        }
        if (node->op == ATRI_PARAMETER) s->first_leaf = first_leaves[node->attrs->index];
        if (node->op == ATRI_TUPLE_ELEMENT)
            s->first_leaf = atri_operand(node, 0)->shape->first_leaves[node->attrs->index];
        atri_map_put(arena, &steps, node, s);
    }
    atri_map_put(arena, &ev->routines, function, r);
    return r;
}

typedef void eval_rule(const atri_eval_call *call);

static eval_rule *aggregate_rule(atri_aggregate_op op) {
    switch (op) {
    case ATRI_REDUCE: return atri_eval_reduce;
    case ATRI_REDUCE_WINDOW: return atri_eval_reduce_window;
    case ATRI_SELECT_SCATTER: return atri_eval_select_scatter;
    case ATRI_SCATTER: return atri_eval_scatter;
    case ATRI_SORT: return atri_eval_sort;
    case ATRI_TOP_K: return atri_eval_top_k;
    }
    ATRI_UNREACHABLE();
}

/* For the ops that make new tensors. `run` itself does those that only pass tensors on. */
static eval_rule *rule_for(atri_op op) {
    switch (atri_ops[op].class) {
    case ATRI_LEAF: ATRI_ASSERT(op == ATRI_IOTA); return atri_eval_iota;
    case ATRI_ELEMENTWISE: return atri_eval_elementwise;
    case ATRI_MOVEMENT: return atri_eval_movement;
    case ATRI_AGGREGATE: return aggregate_rule((atri_aggregate_op)op);
    case ATRI_FRONTEND: return atri_eval_convolution;
    case ATRI_CONTRACTION:
        switch ((atri_contraction_op)op) {
        case ATRI_CONVOLUTION: return atri_eval_convolution;
        case ATRI_DOT: return atri_eval_dot;
        case ATRI_KERNEL: break;
        }
        break;
    case ATRI_CONTROL: break;
    }
    ATRI_UNREACHABLE();
}

static void compute(atri_evaluator *ev, step *s) {
    atr_value node = s->node;
    for (int i = 0; i < node->operands.count; i++) s->in[i] = s->operands[i]->value[0]->data;
    for (int i = 0; i < leaves(s); i++) {
        s->value[i] = allocate(ev, atri_leaf_shape(node->shape, i)->bytes, 1);
        s->out[i] = s->value[i]->data;
    }
    if (!node->shape->bytes) return;

    const tensor *older = ev->scratch;
    atri_eval_call call = {ev, node, s->in, s->out};
    rule_for(node->op)(&call);
    while (ev->scratch != older) {
        tensor *t = ev->scratch;
        ev->scratch = t->next;
        drop(ev, &t, 1);
    }
}

static void run(atri_evaluator *ev, const routine *r, tensor *const *arguments, tensor **results);

static void hold_operands(tensor **to, const step *s) {
    for (int i = 0; i < s->node->operands.count; to += leaves(s->operands[i++]))
        hold(to, s->operands[i]->value, leaves(s->operands[i]));
}

static void run_call(atri_evaluator *ev, const step *s) {
    const routine *callee = prepare(ev, s->node->bodies.at[0]);
    hold_operands(callee->arguments, s);
    run(ev, callee, callee->arguments, s->value);
    drop(ev, callee->arguments, callee->argument_count);
}

static void run_while(atri_evaluator *ev, const step *s) {
    const routine *condition = prepare(ev, s->node->bodies.at[0]), *body = prepare(ev, s->node->bodies.at[1]);
    hold_operands(s->value, s);
    for (;;) {
        run(ev, condition, s->value, condition->results);
        bool again = condition->results[0]->data[0];
        drop(ev, condition->results, 1);
        if (!again) return;
        run(ev, body, s->value, body->results);
        drop(ev, s->value, leaves(s));
        memcpy((void *)s->value, (const void *)body->results, (size_t)leaves(s) * sizeof(tensor *));
    }
}

int atri_branch_taken(atr_value conditional, const void *selector) {
    atr_type type = atri_type(atri_operand(conditional, 0));
    uint64_t value = atri_read_bits(type, selector), last = (uint64_t)conditional->bodies.count - 1;
    return type == ATR_PRED ? !value : (int)(value < last ? value : last);
}

static void run_conditional(atri_evaluator *ev, const step *s) {
    int branch = atri_branch_taken(s->node, s->operands[0]->value[0]->data);
    run(ev, prepare(ev, s->node->bodies.at[branch]), s->operands[1 + branch]->value, s->value);
}

static void run_control(atri_evaluator *ev, const step *s) {
    switch ((atri_control_op)s->node->op) {
    case ATRI_TUPLE_ELEMENT: hold(s->value, s->operands[0]->value + s->first_leaf, leaves(s)); break;
    case ATRI_BARRIER:
    case ATRI_TUPLE: hold_operands(s->value, s); break;
    case ATRI_CALL: run_call(ev, s); break;
    case ATRI_WHILE: run_while(ev, s); break;
    case ATRI_CONDITIONAL: run_conditional(ev, s); break;
    }
}

static void run(atri_evaluator *ev, const routine *r, tensor *const *arguments, tensor **results) {
    for (step *s = r->at; s < r->at + r->count; s++) {
        atri_op op = s->node->op;
        if (op == ATRI_PARAMETER)
            hold(s->value, arguments + s->first_leaf, leaves(s));
        else if (op == ATRI_CONSTANT)
            s->value[0] = borrow(ev, s->node->attrs->literal);
        else if (op == ATRI_RESHAPE || op == ATRI_BITCAST || op == ATRI_STOP_GRADIENT)
            hold_operands(s->value, s); /* the same bytes */
        else if (atri_class_of(s->node) == ATRI_CONTROL)
            run_control(ev, s);
        else
            compute(ev, s);
        for (int i = 0; i < s->node->operands.count; i++)
            if (s->operands[i]->last_user == s) drop(ev, s->operands[i]->value, leaves(s->operands[i]));
    }
    memcpy((void *)results, (const void *)r->at[r->count - 1].value, (size_t)r->result_count * sizeof(tensor *));
}

static void run_on_buffers(atri_evaluator *ev, const atri_function *function, const char *const *arguments,
                           char *const *results) {
    const routine *r = prepare(ev, function);
    for (int i = 0; i < r->argument_count; i++) r->arguments[i] = borrow(ev, arguments[i]);
    run(ev, r, r->arguments, r->results);
    drop(ev, r->arguments, r->argument_count);
    /* A result that is an argument is saved before any other is written over that argument. */
    for (int i = 0; i < r->result_count; i++) {
        int64_t bytes = r->result_shapes.at[i]->bytes;
        if (r->results[i]->kind != BORROWED || !bytes) continue;
        tensor *copy = allocate(ev, bytes, 1);
        memcpy(copy->data, r->results[i]->data, (size_t)bytes);
        drop(ev, &r->results[i], 1);
        r->results[i] = copy;
    }
    for (int i = 0; i < r->result_count; i++)
        if (r->result_shapes.at[i]->bytes)
            memcpy(results[i], r->results[i]->data, (size_t)r->result_shapes.at[i]->bytes);
    drop(ev, r->results, r->result_count);
}

void atri_eval_body(const atri_eval_call *call, int body, const char *const *arguments, char *const *results) {
    run_on_buffers(call->evaluator, call->node->bodies.at[body], arguments, results);
}

typedef struct request {
    atri_evaluator evaluator;
    const atri_function *function;
    const void *const *arguments;
    void *const *results;
    atr_value constant;
} request;

static void fill_results(void *context) {
    request *q = context;
    run_on_buffers(&q->evaluator, q->function, (const char *const *)q->arguments, (char *const *)q->results);
}

static atr_value as_constant(atr_graph *graph, const atri_shape *shape, tensor *const *value) {
    if (shape->type != ATR_TUPLE) return atri_constant(graph, shape, value[0]->data);
    atr_value *items = ATRI_NEW(&graph->arena, atr_value, shape->count);
    for (int i = 0; i < shape->count; value += shape->items[i++]->leaves)
        items[i] = as_constant(graph, shape->items[i], value);
    return atr_tuple(graph, (atr_values){shape->count, items});
}

static void make_constant(void *context) {
    request *q = context;
    const routine *r = prepare(&q->evaluator, q->function);
    run(&q->evaluator, r, r->arguments, r->results);
    q->constant = as_constant(q->function->root->graph, q->function->root->shape, r->results);
}

void atri_evaluate(const atri_function *function, const void *const *arguments, void *const *results) {
    request q = {.function = function, .arguments = arguments, .results = results};
    atri_with_scratch(&q.evaluator.arena, fill_results, &q);
}

atr_value atri_evaluate_constant(atr_value node) {
    request q = {.function = &(atri_function){.root = node}};
    atri_with_scratch(&q.evaluator.arena, make_constant, &q);
    return q.constant;
}
