/* Makes a sum in two steps where the graph has sums over some of its axes already.
 *
 * An instance norm's gradient sums dy over each image, and its shift's gradient sums dy over all of them. As a sum of
 * the first, the second needs no pass of its own over dy. The simplifier then finds what the two have in common. */
#include "ir/uses.h"
#include "ir/walk.h"
#include "lower/optimize/rules.h"

typedef struct sharer {
    atri_map finest; /* a tensor, to its sum that has the most elements */
    atr_value original;
} sharer;

/* Does each full-size factor of x have a sum over the same axes? If so, `finer` is one of those sums. */
static bool factors_have_sums(const sharer *s, atr_value x, atr_value *finer, int depth) {
    if (x->op == ATRI_BROADCAST) return true;
    atr_value sum = atri_map_get(&s->finest, x);
    if (sum && sum->shape->elements > s->original->shape->elements) {
        if (!*finer) *finer = sum;
        return atri_dims_equal(&sum->attrs->axes, &(*finer)->attrs->axes);
    }
    return depth && x->op == ATRI_MUL && factors_have_sums(s, atri_operand(x, 0), finer, depth - 1) &&
           factors_have_sums(s, atri_operand(x, 1), finer, depth - 1);
}

static atr_value sum_in_two_steps(atr_value node, void *context) {
    const sharer *s = context;
    atr_value finer = NULL;
    if (!atri_is_loose_sum(node) || !factors_have_sums(s, atri_operand(s->original, 0), &finer, 3) || !finer)
        return NULL;
    atr_value x = atri_operand(node, 0);
    const atr_dims *all = &node->attrs->axes, *first = &finer->attrs->axes;
    if (atri_axes_union(all, first, atri_rank(x)).count > all->count) return NULL;
    atr_dims left = atri_dims_others(first, atri_rank(x)), second = atri_dims_where(&left, all);
    return atri_reduce_with(atri_reduce_with(x, ATRI_ADD, *first), ATRI_ADD, second);
}

const atri_function *atri_share_partial_sums(const atri_function *function) {
    atr_graph *graph = function->root->graph;
    atri_nodes nodes = atri_find_uses(&graph->arena, function).order;
    sharer s = {0};
    ATRI_EACH (sum, nodes) {
        if (!atri_is_loose_sum(*sum)) continue;
        atr_value known = atri_map_get(&s.finest, atri_operand(*sum, 0));
        if (!known || known->shape->elements < (*sum)->shape->elements)
            atri_map_put(&graph->arena, &s.finest, atri_operand(*sum, 0), *sum);
    }
    return atri_rewrite(graph, function,
                        (atri_pass){sum_in_two_steps, &s, .control_only = true, .original = &s.original});
}
