/* The verifier's entry, and its rules for leaves and elementwise ops. They follow the StableHLO specification. */
#include "ir/verify/verify.h"

static const atri_shape *infer_leaf(const atri_check *c) {
    if (c->op == ATRI_PARAMETER) {
        ATRI_EXPECT(c, c->declared, "a declared shape, given none");
        atri_expect_range(c, "a number", c->attrs->index, 0, INT32_MAX);
        return c->declared;
    }
    const atri_shape *shape = atri_declared(c);
    if (c->op == ATRI_IOTA) {
        ATRI_EXPECT(c, shape->dims.count, "a shape with an axis, given %s", atri_spelt(c, shape));
        atri_expect_range(c, "iota_dimension", c->attrs->index, 0, shape->dims.count - 1);
    } else {
        ATRI_EXPECT(c, c->attrs->literal || !shape->bytes, "the elements of %s, given NULL", atri_spelt(c, shape));
    }
    return shape;
}

/* The operands from `first` on have one shape, which this returns. */
static const atri_shape *common_shape(const atri_check *c, int first) {
    const atri_shape *shape = atri_given(c, first);
    for (int i = first + 1; i < c->operands.count; i++)
        ATRI_EXPECT(c, atri_given(c, i) == shape, "operands of one shape, given %s and %s", atri_spelt(c, shape),
                    atri_spelt(c, atri_given(c, i)));
    return shape;
}

static const atri_shape *retyped(const atri_check *c, const atri_shape *shape, atr_type type) {
    return atri_array(c->graph, type, shape->dims);
}

static const atri_shape *infer_bitcast(const atri_check *c) {
    const atri_shape *x = atri_given(c, 0);
    atr_type type = atri_declared(c)->type;
    ATRI_EXPECT(c, (x->type == ATR_PRED) == (type == ATR_PRED), "pred on both sides or neither, given %s and %s",
                atr_type_name(x->type), atr_type_name(type));
    int64_t from = (int64_t)atr_type_size(x->type), to = (int64_t)atr_type_size(type);
    atr_dims dims = x->dims;
    if (from > to) atri_dims_push(&dims, from / to);
    if (from < to) {
        ATRI_EXPECT(c, dims.count && dims.at[dims.count - 1] == to / from,
                    "a last axis of %" PRId64 " to make %s, given %s", to / from, atr_type_name(type),
                    atri_spelt(c, x));
        dims.count--;
    }
    return atri_array(c->graph, type, dims);
}

static const atri_shape *infer_elementwise(const atri_check *c) {
    const atri_shape *shape = common_shape(c, c->op == ATRI_SELECT);
    switch (c->op) {
    case ATRI_IS_FINITE: return retyped(c, shape, ATR_PRED);
    case ATRI_CONVERT: return retyped(c, shape, atri_declared(c)->type);
    case ATRI_BITCAST: return infer_bitcast(c);
    case ATRI_COMPARE:
        atri_expect_range(c, "a direction", c->attrs->compare.direction, ATR_EQ, ATR_GE);
        c->attrs->compare.total_order = c->attrs->compare.total_order && atri_is(shape->type, ATRI_FLOAT);
        return retyped(c, shape, ATR_PRED);
    case ATRI_SELECT: atri_expect_shape(c, "the condition", atri_given(c, 0), retyped(c, shape, ATR_PRED)); break;
    case ATRI_REDUCE_PRECISION:
        atri_expect_range(c, "exponent_bits", c->attrs->precision.exponent_bits, 1, INT32_MAX);
        atri_expect_range(c, "mantissa_bits", c->attrs->precision.mantissa_bits, 0, INT32_MAX);
        break;
    default: break;
    }
    return shape;
}

static const atri_shape *infer_same(const atri_check *c) { return atri_given(c, 0); }

static const atri_shape *infer_kernel(const atri_check *c) {
    ATRI_ASSERT(c->declared);
    return c->declared;
}

/* NOLINTBEGIN(*EnumCastOutOfRange): an op is one of its class */
static atri_shape_rule *rule_for(atri_op op) {
    switch (atri_ops[op].class) {
    case ATRI_LEAF: return infer_leaf;
    case ATRI_ELEMENTWISE: return infer_elementwise;
    case ATRI_FRONTEND: return op == ATRI_STOP_GRADIENT ? infer_same : atri_infer_frontend_conv;
    case ATRI_MOVEMENT:
        switch ((atri_movement_op)op) {
        case ATRI_BROADCAST: return atri_infer_broadcast;
        case ATRI_RESHAPE: return atri_infer_reshape;
        case ATRI_TRANSPOSE: return atri_infer_transpose;
        case ATRI_REVERSE: return atri_infer_reverse;
        case ATRI_SLICE: return atri_infer_slice;
        case ATRI_PAD: return atri_infer_pad;
        case ATRI_CONCATENATE: return atri_infer_concatenate;
        case ATRI_DYNAMIC_SLICE: return atri_infer_dynamic_slice;
        case ATRI_DYNAMIC_UPDATE: return atri_infer_dynamic_update;
        case ATRI_GATHER: return atri_infer_gather;
        }
        break;
    case ATRI_CONTRACTION:
        switch ((atri_contraction_op)op) {
        case ATRI_CONVOLUTION: return atri_infer_convolution;
        case ATRI_DOT: return atri_infer_dot;
        case ATRI_KERNEL: return infer_kernel;
        }
        break;
    case ATRI_AGGREGATE:
        switch ((atri_aggregate_op)op) {
        case ATRI_REDUCE: return atri_infer_reduce;
        case ATRI_REDUCE_WINDOW: return atri_infer_reduce_window;
        case ATRI_SELECT_SCATTER: return atri_infer_select_scatter;
        case ATRI_SCATTER: return atri_infer_scatter;
        case ATRI_SORT: return atri_infer_sort;
        case ATRI_TOP_K: return atri_infer_top_k;
        }
        break;
    case ATRI_CONTROL:
        switch ((atri_control_op)op) {
        case ATRI_TUPLE: return atri_infer_tuple;
        case ATRI_TUPLE_ELEMENT: return atri_infer_tuple_element;
        case ATRI_CALL: return atri_infer_call;
        case ATRI_WHILE: return atri_infer_while;
        case ATRI_CONDITIONAL: return atri_infer_conditional;
        case ATRI_BARRIER: return infer_same;
        }
        break;
    }
    ATRI_UNREACHABLE();
}
/* NOLINTEND(*EnumCastOutOfRange) */

/* What the op table says: how many operands and bodies, and which element types. */
static void check_against_table(const atri_check *c) {
    const atri_op_info *info = &atri_ops[c->op];
    ATRI_EXPECT(c, info->arity < 0 || c->operands.count == info->arity, "%d operand%s, given %d", info->arity,
                info->arity == 1 ? "" : "s", c->operands.count);
    int bodies = 0;
    for (const atri_field *field = info->fields; field->name; field++) bodies += field->kind == ATRI_FIELD_BODY;
    ATRI_EXPECT(c, c->op == ATRI_CONDITIONAL || c->bodies.count == bodies, "%d computation%s, given %d", bodies,
                bodies == 1 ? "" : "s", c->bodies.count);
    if (info->class == ATRI_CONTROL || c->op == ATRI_KERNEL || c->op == ATRI_STOP_GRADIENT) return;
    ATRI_EXPECT(c, c->operands.count || !info->arity, "at least 1 operand, given 0");
    ATRI_EACH (operand, c->operands) atri_expect_types(c, "an operand", (*operand)->shape, info->types);
}

const atri_shape *atri_infer(atr_graph *graph, const atri_spec *spec, atri_attrs *attrs) {
    const atri_check c = {graph, spec->op, spec->operands, spec->bodies, attrs, spec->shape};
    check_against_table(&c);
    const atri_shape *shape = rule_for(spec->op)(&c);
    if (spec->shape) atri_expect_shape(&c, "the result", spec->shape, shape);
    return shape;
}
