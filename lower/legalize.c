/* Leaves only what code generation takes. lower.h lists the promises. */
#include "ir/eval/eval.h"
#include "ir/walk.h"
#include "lower/lower.h"
#include "lower/optimize/rules.h"
#include "lower/select_scatter.h"

/* ---- Bitcasts between widths. The narrow side has one more axis, with the lowest bits first. ---- */

static atr_type unsigned_like(atr_type type) {
    size_t size = atr_type_size(type);
    return size == 1 ? ATR_U8 : size == 2 ? ATR_U16 : size == 4 ? ATR_U32 : ATR_U64;
}

static atr_value bitcast(atr_value x, atr_type type) { return atri_type(x) == type ? x : atr_bitcast(x, type); }

/* Where each piece of `narrow` lies in a `wide` integer. */
static atr_value bit_offsets(atr_value narrow, atr_type wide) {
    atr_value piece = atr_iota(narrow->graph, wide, narrow->shape->dims, atri_rank(narrow) - 1);
    return atr_mul(piece, atri_splat(piece, 8.0 * (double)atr_type_size(atri_type(narrow))));
}

static atr_value split_bits(atr_value node, atr_value x) {
    atr_type wide = unsigned_like(atri_type(x));
    atr_value copies = atr_broadcast(bitcast(x, wide), node->shape->dims, atri_dims_range(0, atri_rank(x)));
    atr_value pieces = atr_shift_right_logical(copies, bit_offsets(node, wide));
    return bitcast(atr_convert(pieces, unsigned_like(atri_type(node))), atri_type(node));
}

static atr_value join_bits(atr_value node, atr_value x) {
    atr_type wide = unsigned_like(atri_type(node));
    atr_value pieces = atr_shift_left(atr_convert(bitcast(x, unsigned_like(atri_type(x))), wide), bit_offsets(x, wide));
    return bitcast(atri_reduce_with(pieces, ATRI_OR, ATR_DIMS(atri_rank(node))), atri_type(node));
}

static atr_value legalize_bitcast(atr_value node) {
    atr_value x = atri_operand(node, 0);
    if (atri_rank(node) == atri_rank(x)) return NULL;
    return atri_rank(node) > atri_rank(x) ? split_bits(node, x) : join_bits(node, x);
}

/* ---- Reductions, scatters and sorts ---- */

static atr_value reduce_in_f32(atr_value node) {
    atri_op op;
    if (!atri_is(atri_type(node), ATRI_HALF) || !atri_body_op(node->bodies.at[0], &op)) return NULL;
    if (op != ATRI_ADD && op != ATRI_MUL) return NULL;
    atr_value x = atr_convert(atri_operand(node, 0), ATR_F32), init = atri_operand(node, 1);
    init = init->op == ATRI_CONSTANT ? atri_evaluate_constant(atr_convert(init, ATR_F32)) : atr_convert(init, ATR_F32);
    atri_spec spec = {node->op, ATR_VALUES(x, init), ATRI_BODIES(atri_binary_body(x->graph, op, ATR_F32)), node->attrs};
    return atr_convert(atri_make(x->graph, spec), atri_type(node));
}

/* The first node that has no place in a scalar body, or NULL. */
static atr_value find_nonscalar(const atri_function *body) {
    atr_values results = body->root->op == ATRI_TUPLE ? body->root->operands : (atr_values){1, &body->root};
    atri_nodes nodes = atri_postorder(&body->root->graph->arena, results);
    ATRI_EACH (node, nodes) {
        bool plain = atri_class_of(*node) == ATRI_ELEMENTWISE || atri_class_of(*node) == ATRI_LEAF;
        if (!plain || atri_rank(*node)) return *node;
    }
    return NULL;
}

/* Exports leave reshapes and broadcasts of one element in bodies, and the simplifier removes those. */
static const atri_function *scalar_body(atr_value node, const atri_function *body) {
    if (!find_nonscalar(body)) return body;
    body = atri_simplify(body, true, false);
    atr_value left = find_nonscalar(body);
    if (left)
        atri_fail(ATR_UNSUPPORTED, "%s: expected a body of elementwise ops on scalars, given one with %s %s",
                  atri_ops[node->op].name, atri_shape_text(node->graph, left->shape), atri_ops[left->op].name);
    return body;
}

static atr_value legalize_aggregate(atr_value node) {
    const atri_function *bodies[2];
    for (int i = 0; i < node->bodies.count; i++) bodies[i] = scalar_body(node, node->bodies.at[i]);
    atr_value plain = atri_remake(node->graph, node, node->operands.at, bodies);
    if (plain != node) return plain;
    if (node->op == ATRI_SELECT_SCATTER) return atri_expand_select_scatter(node);
    return node->op == ATRI_REDUCE || node->op == ATRI_REDUCE_WINDOW ? reduce_in_f32(node) : NULL;
}

static atr_value legalize_node(atr_value node, void *context) {
    (void)context;
    atr_value simpler = atri_remove_empty(node);
    if (simpler) return simpler;
    if (node->op == ATRI_BITCAST) return legalize_bitcast(node);
    return atri_class_of(node) == ATRI_AGGREGATE ? legalize_aggregate(node) : atri_forward_tuple(node);
}

const atri_function *atri_legalize(const atri_function *function) {
    atri_pass pass = {legalize_node, .repeat = true, .control_only = true};
    return atri_rewrite(function->root->graph, atri_inline_calls(function), pass);
}
