/* Depth-first traversal and rewriting, on explicit stacks. */
#include "ir/walk.h"

#include <string.h>

typedef struct frame {
    atr_value node;
    int next;              /* the operand to visit */
    atr_value rebuilt;     /* the node on its rewritten operands */
    atr_value replacement; /* what the rule gave, while that is itself being rewritten */
} frame;

typedef ATRI_LIST(frame) stack;

atri_nodes atri_postorder(atri_arena *arena, atr_values roots) {
    atri_nodes order = {0};
    atri_map seen = {0};
    stack todo = {0};
    ATRI_EACH (root, roots) {
        if (!atri_map_get(&seen, *root)) ATRI_PUSH(arena, todo, (frame){.node = *root});
        while (todo.count) {
            frame *top = &todo.at[todo.count - 1];
            if (top->next < top->node->operands.count) {
                atr_value operand = top->node->operands.at[top->next++];
                if (!atri_map_get(&seen, operand)) ATRI_PUSH(arena, todo, (frame){.node = operand});
                continue;
            }
            atri_map_put(arena, &seen, top->node, top->node);
            ATRI_PUSH(arena, order, top->node);
            todo.count--;
        }
    }
    return order;
}

typedef struct rewriter {
    atr_graph *graph;
    atri_pass pass;
    atri_arena scratch;
    atri_map done; /* a node or function, to what it became */
    const atri_function *function;
    const atr_value *arguments; /* when inlining */
    const atri_origin *call;    /* likewise */
    atr_value root;
} rewriter;

static const atri_function *rewrite_function(rewriter *r, const atri_function *function);

static const atri_function *rewrite_body(rewriter *r, atr_value node, const atri_function *body) {
    if (r->arguments) return body;
    if (!r->pass.control_only || atri_class_of(node) == ATRI_CONTROL) return rewrite_function(r, body);
    return node->graph == r->graph ? body : atri_rewrite(r->graph, body, (atri_pass){0});
}

static atr_value rebuild(rewriter *r, atr_value node) {
    atr_value *operands = ATRI_NEW(&r->scratch, atr_value, node->operands.count);
    const atri_function **bodies = ATRI_NEW(&r->scratch, const atri_function *, node->bodies.count);
    for (int i = 0; i < node->operands.count; i++) operands[i] = atri_map_get(&r->done, node->operands.at[i]);
    for (int i = 0; i < node->bodies.count; i++) bodies[i] = rewrite_body(r, node, node->bodies.at[i]);
    return atri_remake_within(r->graph, r->call, node, operands, bodies);
}

static atr_value apply_rule(rewriter *r, atr_value node) {
    if (!r->pass.rule) return node;
    atri_poll(r->graph->watch, 0, 0);
    const atri_origin *outer = r->graph->origin;
    atri_credit(node);
    atr_value replacement = r->pass.rule(node, r->pass.context);
    r->graph->origin = outer;
    if (!replacement) return node;
    if (replacement->shape != node->shape)
        atri_fail(ATR_INTERNAL, "internal error: a rewrite of %s turned %s into %s", atri_ops[node->op].name,
                  atri_shape_text(r->graph, node->shape), atri_shape_text(r->graph, replacement->shape));
    return node->name ? atri_named(replacement, node->name, strlen(node->name)) : replacement;
}

/* Takes the top frame one step on. Returns a node to visit first, or NULL when the frame's node is done. */
static atr_value advance(rewriter *r, frame *top) {
    while (top->next < top->node->operands.count) {
        atr_value operand = top->node->operands.at[top->next++];
        if (!atri_map_get(&r->done, operand)) return operand;
    }
    if (!top->rebuilt) {
        top->rebuilt = rebuild(r, top->node);
        top->replacement = r->pass.repeat ? atri_map_get(&r->done, top->rebuilt) : NULL;
        if (r->pass.original) *r->pass.original = top->node;
        if (!top->replacement) top->replacement = apply_rule(r, top->rebuilt);
    }
    atr_value result = top->replacement;
    if (r->pass.repeat) {
        if (result != top->rebuilt) result = atri_map_get(&r->done, result);
        if (!result) return top->replacement;
        atri_map_put(&r->scratch, &r->done, top->rebuilt, result);
    }
    atri_map_put(&r->scratch, &r->done, top->node, result);
    return NULL;
}

static atr_value rewrite_node(rewriter *r, atr_value root) {
    enum { MAX_DEPTH = 1 << 23 }; /* rules that undo each other would go on until memory ran out */
    stack todo = {0};
    if (!atri_map_get(&r->done, root)) ATRI_PUSH(&r->scratch, todo, (frame){.node = root});
    while (todo.count) {
        atr_value first = advance(r, &todo.at[todo.count - 1]);
        if (first)
            ATRI_PUSH(&r->scratch, todo, (frame){.node = first});
        else
            todo.count--;
        if (todo.count > MAX_DEPTH) atri_fail(ATR_UNSUPPORTED, "a chain of ops is past the limit of %d", MAX_DEPTH);
    }
    return atri_map_get(&r->done, root);
}

static const atri_function *rewrite_function(rewriter *r, const atri_function *function) {
    const atri_function *made = atri_map_get(&r->done, function);
    if (made) return made;
    atr_values parameters = function->parameters;
    atr_value *copies = ATRI_NEW(&r->scratch, atr_value, parameters.count);
    for (int i = 0; i < parameters.count; i++) {
        copies[i] = atri_remake(r->graph, parameters.at[i], NULL, NULL);
        atri_map_put(&r->scratch, &r->done, parameters.at[i], copies[i]);
        atri_map_put(&r->scratch, &r->done, copies[i], copies[i]);
    }
    atr_value root = rewrite_node(r, function->root);
    made = atri_define(r->graph, (atr_values){parameters.count, copies}, root, function->name);
    atri_map_put(&r->scratch, &r->done, function, made);
    return made;
}

static void work(void *context) {
    rewriter *r = context;
    if (!r->arguments) {
        r->function = rewrite_function(r, r->function);
        return;
    }
    for (int i = 0; i < r->function->parameters.count; i++)
        atri_map_put(&r->scratch, &r->done, r->function->parameters.at[i], r->arguments[i]);
    r->root = rewrite_node(r, r->function->root);
}

const atri_function *atri_rewrite(atr_graph *graph, const atri_function *function, atri_pass pass) {
    rewriter r = {.graph = graph, .pass = pass, .function = function};
    atri_with_scratch(&r.scratch, work, &r);
    return r.function;
}

atr_value atri_inline(const atri_function *function, const atr_value *arguments) {
    if (!function->parameters.count) return function->root;
    atr_graph *graph = function->root->graph;
    rewriter r = {.graph = graph, .function = function, .arguments = arguments, .call = graph->origin};
    atri_with_scratch(&r.scratch, work, &r);
    return r.root;
}
