/* The optimizer's pipeline. Nodes are interned and only what a root reaches is kept, so no pass is needed for common
 * subexpressions or dead code: the rules just have to bring equal values to equal forms. */
#include "lower/optimize/optimize.h"
#include "ir/walk.h"
#include "lower/optimize/rules.h"
#include "support/integer.h"

static atri_topic *const topics[] = {
    atri_simplify_shapes,     atri_fold_constants, atri_simplify_slices,       atri_simplify_algebra,
    atri_simplify_reductions, atri_sink_reshapes,  atri_simplify_contractions, atri_share_commuted,
    atri_update_sparsely,     atri_select_update,  atri_split_argmax,          atri_gather_bands,
};

static atr_value simplify_node(atr_value node, void *simplifier) {
    atr_value simpler = atri_forward_tuple(node);
    if (!simpler) simpler = atri_remove_empty(node);
    if (atri_type(node) != ATR_TUPLE && !node->shape->elements) return simpler;
    for (int i = 0; !simpler && i < ATRI_LENGTH(topics); i++) simpler = topics[i](node, simplifier);
    return simpler;
}

const atri_function *atri_simplify(const atri_function *function, bool exact, bool layouts_chosen) {
    atr_graph *graph = function->root->graph;
    atri_simplifier simplifier = {exact, layouts_chosen, .folding_budget = 1 << 20, .arena = &graph->arena};
    atri_pass pass = {simplify_node, &simplifier, .repeat = true};
    return atri_rewrite(graph, function, pass);
}

const atri_function *atri_optimize(const atri_function *function, bool exact) {
    function = atri_remove_dead_state(atri_inline_calls(function));
    function = atri_recognise_masks(function);
    function = atri_simplify(function, exact, false);
    function = atri_fold_users(function);
    if (!exact) function = atri_share_partial_sums(function);
    function = atri_choose_layouts(function);
    function = atri_simplify(function, exact, true);
    return exact ? function : atri_share_moments(function);
}
