/* Removes calls, and the tuples that only carried their arguments and results. */
#include "ir/walk.h"
#include "lower/optimize/rules.h"

/* Calls are inlined, and a loop or a branch is planned afresh wherever it is used. So each level of those can double a
 * graph, and a short text can stand for one that no memory holds. */
enum { MAX_INLINED_OPS = 1 << 22 };

atr_value atri_forward_tuple(atr_value node) {
    if (node->op != ATRI_TUPLE_ELEMENT || atri_operand(node, 0)->op != ATRI_TUPLE) return NULL;
    return atri_operand(atri_operand(node, 0), (int)node->attrs->index);
}

/* How many ops the bodies in a function stand for. A body that is used twice counts twice. */
static int64_t called_ops(atri_arena *arena, atri_map *known, const atri_function *function, bool is_called) {
    struct size {
        int64_t own, called;
    } *size = atri_map_get(known, function);
    if (!size) {
        atri_map_put(arena, known, function, size = ATRI_NEW(arena, struct size, 1));
        atri_nodes nodes = atri_postorder(arena, ATR_VALUES(function->root));
        size->own = nodes.count;
        ATRI_EACH (node, nodes)
            ATRI_EACH (body, (*node)->bodies)
                size->called += called_ops(arena, known, *body, atri_class_of(*node) == ATRI_CONTROL);
    }
    if (size->called > MAX_INLINED_OPS)
        atri_fail(ATR_UNSUPPORTED,
                  "calls, loops and branches, written out for each use, are past the limit of 2^22 ops");
    return size->called + (is_called ? size->own : 0);
}

static atr_value inline_call(atr_value node, void *context) {
    (void)context;
    return node->op == ATRI_CALL ? atri_inline(node->bodies.at[0], node->operands.at) : atri_forward_tuple(node);
}

const atri_function *atri_inline_calls(const atri_function *function) {
    atr_graph *graph = function->root->graph;
    called_ops(&graph->arena, &(atri_map){0}, function, false);
    return atri_rewrite(graph, function, (atri_pass){inline_call, .repeat = true});
}
