/* Removes calls, and the tuples that only carried their arguments and results. */
#include "ir/walk.h"
#include "lower/rules.h"

/* Each level of calls can double a graph, so a short text can stand for one that no memory holds. */
enum { MAX_INLINED_OPS = 1 << 21 };

atr_value atri_forward_tuple(atr_value node) {
    if (node->op != ATRI_TUPLE_ELEMENT || atri_operand(node, 0)->op != ATRI_TUPLE) return NULL;
    return atri_operand(atri_operand(node, 0), (int)node->attrs->index);
}

static atr_value inline_call(atr_value node, void *context) {
    size_t *added = context;
    if (node->op != ATRI_CALL) return atri_forward_tuple(node);
    size_t before = node->graph->nodes.count;
    atr_value result = atri_inline(node->bodies.at[0], node->operands.at);
    *added += node->graph->nodes.count - before;
    if (*added > MAX_INLINED_OPS)
        atri_fail(ATR_UNSUPPORTED, "inlined calls are past the limit of %d ops", MAX_INLINED_OPS);
    return result;
}

const atri_function *atri_inline_calls(const atri_function *function) {
    size_t added = 0;
    return atri_rewrite(function->root->graph, function, (atri_pass){inline_call, &added, .repeat = true});
}
