/* The gradients of reduce and reduce-window. Sums, maxima and minima have rules of their own. Any other reduction is
 * spelt out as elementwise ops on slices, and those are differentiated. So a product needs no division, and is right
 * at zeros. */
#include "lower/autodiff/grad.h"

#include "lower/scan.h"
#include "support/integer.h"

/* ---- Any body ---- */

/* Runs the reduction's scalar body on whole tensors. `arguments` has the accumulators, then the next elements, and the
 * results replace the accumulators. */
static void combine(atr_value reduction, const atri_function *body, atr_value *arguments) {
    atr_value results = atri_map_body(body, arguments);
    if (!results) atri_no_rule(reduction, "its body holds more than elementwise ops on scalars");
    for (int k = 0; k < results->operands.count; k++) arguments[k] = atri_operand(results, k);
}

/* A reduction being spelt out, as a function of its operands. */
typedef struct spelling {
    atr_value reduction;
    const atri_function *body;
    int count;
    atri_nodes parameters;
    atr_value *arguments; /* of combine; the accumulators start as the inits */
} spelling;

static spelling start_spelling(atr_value reduction) {
    spelling p = {reduction, atri_flatten(reduction->bodies.at[0], NULL), reduction->operands.count / 2};
    ATRI_EACH (x, reduction->operands) atri_next_parameter(reduction->graph, &p.parameters, (*x)->shape);
    p.arguments = ATRI_NEW(&reduction->graph->arena, atr_value, reduction->operands.count);
    for (int k = 0; k < p.count; k++)
        p.arguments[k] =
            atr_broadcast(p.parameters.at[p.count + k], atri_leaf_shape(reduction->shape, 0)->dims, ATR_NO_DIMS);
    return p;
}

static void differentiate_spelling(const atri_grad_step *s, const spelling *p) {
    atr_value root = atr_tuple(s->tape->graph, (atr_values){p->count, p->arguments});
    atri_grad_as(s, atri_define(s->tape->graph, atri_values(p->parameters), root, NULL));
}

static atr_value rows(atr_value x, int64_t start, int64_t limit, int64_t stride) {
    return atr_slice(x, ATR_DIMS(start, 0), ATR_DIMS(limit, atri_dim(x, 1)), ATR_DIMS(stride, 1));
}

/* Combines neighbouring rows in pairs, as a tree. */
static void reduce_any(const atri_grad_step *s) {
    spelling p = start_spelling(s->node);
    const atri_shape *x = atri_operand(s->node, 0)->shape, *y = atri_leaf_shape(s->node->shape, 0);
    atr_dims kept = atri_dims_others(&s->node->attrs->axes, x->dims.count);
    atr_dims order = atri_dims_join(atri_dims_others(&kept, x->dims.count), kept);
    int64_t length = y->elements ? x->elements / y->elements : 0;
    atr_value *level = p.arguments + p.count, *pairs = ATRI_NEW(&s->tape->graph->arena, atr_value, 2 * p.count);
    for (int k = 0; k < p.count; k++)
        level[k] = atr_reshape(atr_transpose(p.parameters.at[k], order), ATR_DIMS(length, y->elements));
    for (; length > 1; length = ceil_div(length, 2)) {
        for (int i = 0; i < 2 * p.count; i++) pairs[i] = rows(level[i % p.count], i / p.count, length / 2 * 2, 2);
        combine(s->node, p.body, pairs);
        for (int k = 0; k < p.count; k++)
            level[k] =
                length % 2 ? atr_concatenate(ATR_VALUES(pairs[k], rows(level[k], length - 1, length, 1)), 0) : pairs[k];
    }
    for (int k = 0; k < p.count && length; k++) level[k] = atr_reshape(level[k], y->dims);
    if (length) combine(s->node, p.body, p.arguments);
    differentiate_spelling(s, &p);
}

/* Combines one strided slice of the padded operands for each tap. */
static void window_any(const atri_grad_step *s) {
    enum { MAX_TAPS = 4096 };
    spelling p = start_spelling(s->node);
    const atri_window *window = &s->node->attrs->window;
    const atri_shape *y = atri_leaf_shape(s->node->shape, 0);
    atr_dims low = {0}, high = {0}, interior = {0}, strides = {0};
    int64_t taps = y->elements > 0;
    ATRI_EACH (axis, *window) {
        atri_dims_push(&low, axis->low);
        atri_dims_push(&high, axis->high);
        atri_dims_push(&interior, axis->lhs_dilation - 1);
        atri_dims_push(&strides, axis->stride);
        taps *= axis->size;
        if (taps > MAX_TAPS) atri_no_rule(s->node, "a window with this body is past the limit of 4096 elements");
    }
    for (int64_t tap = 0; tap < taps; tap++) {
        atr_dims starts = low, limits = low;
        for (int64_t i = window->count - 1, rest = tap; i >= 0; rest /= window->at[i--].size) {
            starts.at[i] = rest % window->at[i].size * window->at[i].rhs_dilation;
            limits.at[i] = starts.at[i] + (y->dims.at[i] - 1) * strides.at[i] + 1;
        }
        for (int k = 0; k < p.count; k++) {
            atr_value padded = atr_pad(p.parameters.at[k], p.parameters.at[p.count + k], low, high, interior);
            p.arguments[p.count + k] = atr_slice(padded, starts, limits, strides);
        }
        combine(s->node, p.body, p.arguments);
    }
    differentiate_spelling(s, &p);
}

/* `b` has as many rows as `a`, or one fewer. */
static atr_value interleaved(atr_value a, atr_value b) {
    int64_t half = atri_dim(a, 1), length = half + atri_dim(b, 1);
    atr_dims column = ATR_DIMS(atri_dim(a, 0), half, 1, atri_dim(a, 2));
    if (length % 2) b = atr_concatenate(ATR_VALUES(b, atri_scan_slice(a, 0, 1, 1)), 1);
    atr_value both = atr_concatenate(ATR_VALUES(atr_reshape(a, column), atr_reshape(b, column)), 2);
    return atri_scan_slice(atr_reshape(both, ATR_DIMS(column.at[0], 2 * half, column.at[3])), 0, length, 1);
}

static atr_value combined(const atri_scan *scan, atr_value a, atr_value b) {
    atr_value arguments[] = {a, b};
    combine(scan->node, scan->body, arguments);
    return arguments[0];
}

/* Scans the sums of neighbouring rows, which gives every other result, and then fills in the rest. */
static atr_value scan_by_halving(const atri_scan *scan, atr_value x) {
    int64_t length = atri_dim(x, 1);
    if (length < 2) return x;
    atr_value pairs = combined(scan, atri_scan_slice(x, 0, length - 1, 2), atri_scan_slice(x, 1, length, 2));
    atr_value odd = scan_by_halving(scan, pairs), first = atri_scan_slice(x, 0, 1, 1);
    if (length == 2) return interleaved(first, odd);
    atr_value even = combined(scan, atri_scan_slice(odd, 0, (length - 1) / 2, 1), atri_scan_slice(x, 2, length, 2));
    return interleaved(atr_concatenate(ATR_VALUES(first, even), 1), odd);
}

static void scan_any(const atri_grad_step *s, atri_scan scan) {
    spelling p = start_spelling(s->node);
    atri_op op;
    /* As in any window, the first winner takes the whole gradient. */
    if (atri_body_op(s->node->bodies.at[0], &op) && (op == ATRI_MAX || op == ATRI_MIN)) {
        atr_value a = atri_parameter(s->tape->graph, 0, scan.init->shape),
                  b = atri_parameter(s->tape->graph, 1, scan.init->shape);
        atr_value keeps = atr_compare(a, op == ATRI_MAX ? ATR_GE : ATR_LE, b);
        p.body =
            atri_define(a->graph, ATR_VALUES(a, b), atr_tuple(a->graph, ATR_VALUES(atr_select(keeps, a, b))), NULL);
    }
    scan.body = atri_scan_body(&scan, p.body);
    atr_value x = atri_parameter(s->tape->graph, 0, atri_operand(s->node, 0)->shape); /* the first of p's */
    atr_value y = scan_by_halving(&scan, atri_to_scan_order(&scan, x));
    p.arguments[0] = atri_from_scan_order(&scan, combined(&scan, atri_to_scan_order(&scan, p.arguments[0]), y));
    differentiate_spelling(s, &p);
}

/* The gradient of a running sum is the running sum from the other end. */
static atr_value opposite_scan(const atri_scan *scan, atr_value g) {
    atri_window back = scan->node->attrs->window;
    back.at[scan->axis].low = back.at[scan->axis].high;
    back.at[scan->axis].high = back.at[scan->axis].size - 1 - back.at[scan->axis].low;
    return atri_make(g->graph, (atri_spec){ATRI_REDUCE_WINDOW, ATR_VALUES(g, atr_scalar(g->graph, atri_type(g), 0)),
                                           scan->node->bodies, ATRI_ATTRS(.window = back)});
}

/* ---- Sums, maxima and minima ---- */

static bool has_own_rule(atr_value reduction, atri_op *op) {
    return atri_body_op(reduction->bodies.at[0], op) && *op != ATRI_MUL;
}

static bool starts_from_identity(atr_value reduction, atri_op op) {
    const void *init = atri_splat_literal(atri_operand(reduction, 1));
    return init && init == atri_identity(reduction->graph, op, atri_type(reduction))->attrs->literal;
}

void atri_grad_reduce(const atri_grad_step *s) {
    atri_op op;
    if (!has_own_rule(s->node, &op)) {
        reduce_any(s);
        return;
    }
    atr_value y = s->node, x = atri_operand(y, 0), g = s->g;
    atr_dims dims = x->shape->dims, kept = atri_dims_others(&y->attrs->axes, dims.count);
    if (op == ATRI_ADD) {
        ATRI_SEND(s, 0, atr_broadcast(g, dims, kept));
        ATRI_SEND(s, 1, atri_total(g));
        return;
    }
    /* The winners share evenly. They are counted in f32, where a 16-bit float would overflow. */
    atr_value wins = atr_compare(x, ATR_EQ, atr_broadcast(y, dims, kept));
    atr_value init_wins = atr_compare(atri_operand(y, 1), ATR_EQ, y);
    atr_type wide = atri_type(y) == ATR_F64 ? ATR_F64 : ATR_F32;
    atr_value winners = atri_reduce_with(atr_convert(wins, wide), ATRI_ADD, y->attrs->axes);
    if (!starts_from_identity(y, op)) winners = atr_add(winners, atr_convert(init_wins, wide));
    atr_value each = atr_convert(atr_div(atr_convert(g, wide), winners), atri_type(y));
    ATRI_SEND(s, 0, atri_masked(wins, atr_broadcast(each, dims, kept)));
    ATRI_SEND(s, 1, atri_total(atri_masked(init_wins, each)));
}

/* As for a convolution's input gradient, with a filter of ones. */
static atr_value transposed_window_sum(atr_value y, atr_value x, atr_value g) {
    atri_window back = y->attrs->window;
    atr_dims low = {0}, high = {0}, interior = {0};
    for (int i = 0; i < back.count; i++) {
        atri_window_axis forward = back.at[i];
        int64_t span = (forward.size - 1) * forward.rhs_dilation + 1;
        int64_t extent = (atri_dim(x, i) - 1) * forward.lhs_dilation + 1,
                dilated = (atri_dim(y, i) - 1) * forward.stride + 1;
        atri_dims_push(&low, span - 1 - forward.low);
        atri_dims_push(&high, extent + forward.low - dilated);
        atri_dims_push(&interior, forward.stride - 1);
        back.at[i] = (atri_window_axis){forward.size, forward.lhs_dilation, .lhs_dilation = 1, forward.rhs_dilation};
    }
    atr_value zero = atr_scalar(y->graph, atri_type(y), 0);
    return atri_make(y->graph, (atri_spec){ATRI_REDUCE_WINDOW, ATR_VALUES(atr_pad(g, zero, low, high, interior), zero),
                                           y->bodies, ATRI_ATTRS(.window = back)});
}

/* A window's first winner takes all. */
static atr_value route_to_winners(atr_value y, atri_op op, atr_value x, atr_value g) {
    atr_graph *graph = y->graph;
    const atri_function *add = atri_binary_body(graph, ATRI_ADD, atri_type(y));
    atr_value keeps = atr_compare(add->parameters.at[0], op == ATRI_MAX ? ATR_GE : ATR_LE, add->parameters.at[1]);
    if (!starts_from_identity(y, op)) g = atri_masked(atr_compare(y, ATR_NE, atri_operand(y, 1)), g);
    return atri_make(graph, (atri_spec){ATRI_SELECT_SCATTER, ATR_VALUES(x, g, atr_scalar(graph, atri_type(y), 0)),
                                        ATRI_BODIES(atri_define(graph, add->parameters, keeps, NULL), add), y->attrs});
}

void atri_grad_reduce_window(const atri_grad_step *s) {
    atr_value y = s->node, x = atri_operand(y, 0);
    bool dilated = false;
    ATRI_EACH (axis, y->attrs->window) dilated |= axis->lhs_dilation > 1 || axis->rhs_dilation > 1;
    atri_op op;
    atri_scan scan;
    bool is_scan = atri_match_scan(y, &scan), has_rule = has_own_rule(y, &op);
    if (is_scan && has_rule && op == ATRI_ADD)
        ATRI_SEND(s, 0, opposite_scan(&scan, s->g));
    else if (is_scan)
        scan_any(s, scan);
    else if (!has_rule || s->inputs.at[1]->active || (dilated && op != ATRI_ADD))
        window_any(s);
    else if (x->shape->elements && y->shape->elements)
        ATRI_SEND(s, 0, op == ATRI_ADD ? transposed_window_sum(y, x, s->g) : route_to_winners(y, op, x, s->g));
}
