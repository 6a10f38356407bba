/* Recognizing scans, for code generation and for differentiation. */
#include "lower/scan.h"

#include "ir/build/build.h"
#include "ir/eval/eval.h"
#include "ir/walk.h"

#include <string.h>

enum { SHORTEST_SCAN = 9 };

/* The padding is made of the init, so it must not matter how often that is taken. */
static bool is_idempotent(const atri_function *body, const void *init, atr_type type) {
    uint64_t twice = 0;
    atri_evaluate(body, (const void *[]){init, init}, (void *[]){&twice});
    return !memcmp(&twice, init, atr_type_size(type));
}

const atri_function *atri_scan_body(const atri_scan *scan, const atri_function *body) {
    if (!scan->backward) return body;
    atr_value swapped[] = {body->parameters.at[1], body->parameters.at[0]};
    return atri_define(body->root->graph, body->parameters, atri_inline(body, swapped), NULL);
}

bool atri_match_scan(atr_value node, atri_scan *scan) {
    if (node->op != ATRI_REDUCE_WINDOW || atri_type(node) == ATR_TUPLE || !node->shape->elements) return false;
    *scan = (atri_scan){node, .axis = -1};
    for (int i = 0; i < atri_rank(node); i++) {
        const atri_window_axis *a = &node->attrs->window.at[i];
        if (a->stride != 1 || a->lhs_dilation != 1 || a->rhs_dilation != 1) return false;
        if (a->size == 1 && !a->low && !a->high) continue;
        bool reaches_an_end = a->size >= atri_dim(node, i) && a->low + a->high == a->size - 1 && !(a->low && a->high);
        if (scan->axis >= 0 || !reaches_an_end || a->size < SHORTEST_SCAN) return false;
        scan->axis = i;
        scan->backward = a->high;
    }
    const void *init = atri_splat_literal(atri_operand(node, 1));
    if (scan->axis < 0 || !init || !is_idempotent(node->bodies.at[0], init, atri_type(node))) return false;
    scan->init = atr_constant(node->graph, atri_type(node), ATR_NO_DIMS, init);
    scan->body = atri_scan_body(scan, node->bodies.at[0]);
    return true;
}

static atr_value forward(const atri_scan *scan, atr_value x) {
    return scan->backward ? atr_reverse(x, ATR_DIMS(1)) : x;
}

atr_value atri_to_scan_order(const atri_scan *scan, atr_value x) {
    int64_t length = atri_dim(x, scan->axis), inner = atri_dims_strides(&x->shape->dims).at[scan->axis];
    return forward(scan, atri_as_dims(x, ATR_DIMS(x->shape->elements / length / inner, length, inner)));
}

atr_value atri_from_scan_order(const atri_scan *scan, atr_value y) {
    return atri_as_dims(forward(scan, y), scan->node->shape->dims);
}

atr_value atri_scan_slice(atr_value x, int64_t start, int64_t limit, int64_t stride) {
    return atr_slice(x, ATR_DIMS(0, start, 0), ATR_DIMS(atri_dim(x, 0), limit, atri_dim(x, 2)), ATR_DIMS(1, stride, 1));
}
