/* Graphs, and the interning of their nodes and functions. */
#include "ir/graph.h"
#include "support/text.h"

#include <string.h>

static void start_graph(void *result) { *(atr_graph **)result = ATRI_NEW_OWNER(atr_graph); }

atr_graph *atr_graph_new(void) {
    atr_graph *graph = NULL;
    atri_try(start_graph, (void *)&graph, NULL);
    return graph;
}

void atr_graph_free(atr_graph *graph) {
    if (graph) atri_arena_free(&graph->arena);
}

static void release_graph(void *graph) { atr_graph_free(graph); }

atr_graph *atri_graph_in(atri_arena *owner) {
    void **slot = atri_defer(owner, release_graph);
    return *slot = ATRI_NEW_OWNER(atr_graph);
}

const atri_function *atri_entry(const atr_graph *graph) {
    ATRI_REQUIRE(graph, "the graph is NULL");
    if (graph->error.status) atri_rethrow(&graph->error);
    ATRI_REQUIRE(graph->entry, "the graph has no results: call atr_return");
    return graph->entry;
}

static const void *intern_literal(atr_graph *graph, const void *data, const atri_shape *shape, bool is_lent) {
    size_t size = (size_t)shape->bytes;
    const void *kept = atri_table_get(&graph->literals, data, size);
    if (kept) return kept;
    kept = is_lent ? data : atri_copy(&graph->arena, data, size);
    atri_table_put(&graph->arena, &graph->literals, kept, size, kept);
    return kept;
}

/* A node's identity is this, then its operands, its bodies and its attributes. The node points into those bytes. */
typedef struct node_key {
    int64_t op, operands;
    const atri_shape *shape;
} node_key;

static char *put(char *at, const void *data, size_t size) {
    if (size) memcpy(at, data, size);
    return at + size;
}

atr_value atri_make(atr_graph *graph, atri_spec spec) {
    atri_attrs given, attrs;
    memset(&given, 0, sizeof given);
    if (spec.attrs) atri_attrs_copy(spec.op, &given, spec.attrs);
    ATRI_EACH (operand, spec.operands)
        ATRI_REQUIRE((*operand)->graph == graph, "%s: an operand belongs to another graph", atri_ops[spec.op].name);
    const atri_shape *shape = atri_infer(graph, &spec, &given);
    memset(&attrs, 0, sizeof attrs);
    size_t attrs_size = atri_attrs_copy(spec.op, &attrs, &given);
    if (spec.op == ATRI_CONSTANT) attrs.literal = intern_literal(graph, attrs.literal, shape, false);

    size_t operands_size = (size_t)spec.operands.count * sizeof(atr_value);
    size_t bodies_size = (size_t)spec.bodies.count * sizeof(const atri_function *);
    size_t size = sizeof(node_key) + operands_size + bodies_size + attrs_size;
    char small[2 * sizeof attrs], *key = size <= sizeof small ? small : atri_alloc(&graph->arena, size, 1);
    char *end = put(key, &(node_key){spec.op, spec.operands.count, shape}, sizeof(node_key));
    end = put(end, (const void *)spec.operands.at, operands_size);
    end = put(end, (const void *)spec.bodies.at, bodies_size);
    put(end, &attrs, attrs_size);
    atr_value known = atri_table_get(&graph->nodes, key, size);
    if (known) return known;

    if (key == small) key = atri_copy(&graph->arena, small, size);
    const char *operands = key + sizeof(node_key), *bodies = operands + operands_size;
    struct atr_node *node = ATRI_NEW(&graph->arena, struct atr_node, 1);
    *node = (struct atr_node){
        .op = spec.op,
        .shape = shape,
        .operands = {spec.operands.count, (const atr_value *)(const void *)operands},
        .bodies = {spec.bodies.count, (const atri_function *const *)(const void *)bodies},
        .attrs = (const void *)(bodies + bodies_size),
        .graph = graph,
        .varies = spec.op == ATRI_PARAMETER && !attrs.parameter.is_fixed,
        .origin = atri_ops[spec.op].class == ATRI_LEAF ? NULL : graph->origin,
    };
    ATRI_EACH (operand, spec.operands) {
        if ((*operand)->nesting > node->nesting) node->nesting = (*operand)->nesting;
        node->varies |= (*operand)->varies;
    }
    ATRI_EACH (body, spec.bodies)
        if ((*body)->nesting > node->nesting) node->nesting = (*body)->nesting;
    atri_table_put(&graph->arena, &graph->nodes, key, size, node);
    return node;
}

atr_value atri_remake(atr_graph *graph, atr_value node, const atr_value *operands, const atri_function *const *bodies) {
    return atri_remake_within(graph, NULL, node, operands, bodies);
}

atr_value atri_remake_within(atr_graph *graph, const atri_origin *call, atr_value node, const atr_value *operands,
                             const atri_function *const *bodies) {
    bool same = node->graph == graph;
    for (int i = 0; same && i < node->operands.count; i++) same = operands[i] == node->operands.at[i];
    for (int i = 0; same && i < node->bodies.count; i++) same = bodies[i] == node->bodies.at[i];
    if (same) return node;
    if (node->op == ATRI_CONSTANT && node->graph == graph->lender)
        intern_literal(graph, node->attrs->literal, node->shape, true);
    atri_spec spec = {node->op, {node->operands.count, operands}, {node->bodies.count, bodies}, node->attrs, NULL};
    spec.shape = node->graph == graph ? node->shape : atri_import_shape(graph, node->shape);
    const atri_origin *outer = graph->origin;
    if (call || node->origin)
        graph->origin = !call && node->graph == graph ? node->origin : atri_origin_within(graph, call, node->origin);
    atr_value made = atri_make(graph, spec);
    graph->origin = outer;
    return node->name ? atri_named(made, node->name, strlen(node->name)) : made;
}

atr_value atri_parameter(atr_graph *graph, int number, const atri_shape *shape) {
    return atri_make(graph, (atri_spec){ATRI_PARAMETER, .attrs = ATRI_ATTRS(.parameter = {number}), .shape = shape});
}

atr_value atri_constant(atr_graph *graph, const atri_shape *shape, const void *elements) {
    return atri_make(graph, (atri_spec){ATRI_CONSTANT, .attrs = ATRI_ATTRS(.literal = elements), .shape = shape});
}

atr_value atri_named(atr_value node, const char *name, size_t size) {
    if (!node->name) ((struct atr_node *)node)->name = atri_format(&node->graph->arena, "%.*s", (int)size, name);
    return node;
}

const atri_function *atri_define(atr_graph *graph, atr_values parameters, atr_value root, const char *name) {
    size_t size = (size_t)(parameters.count + 1) * sizeof(atr_value);
    atr_value *key = ATRI_NEW(&graph->arena, atr_value, parameters.count + 1);
    for (int i = 0; i < parameters.count; i++) {
        key[i] = parameters.at[i];
        ATRI_ASSERT(key[i]->op == ATRI_PARAMETER && key[i]->attrs->index == i);
    }
    key[parameters.count] = root;
    const atri_function *known = atri_table_get(&graph->functions, (const void *)key, size);
    if (known) return known;

    if (root->nesting >= ATRI_MAX_NESTING)
        atri_fail(ATR_UNSUPPORTED, "computations nest past the limit of %d levels", ATRI_MAX_NESTING);
    atri_function *function = ATRI_NEW(&graph->arena, atri_function, 1);
    *function = (atri_function){{parameters.count, key}, root, root->nesting + 1, NULL};
    if (name) function->name = atri_format(&graph->arena, "%s", name);
    atri_table_put(&graph->arena, &graph->functions, (const void *)key, size, function);
    return function;
}
