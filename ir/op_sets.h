/* Subsets of the ops, for switches that must treat every op of a class.
 *
 * Such a switch casts its op to the subset's type and has no `default:`. A new row of ops.def then makes the compiler
 * name every switch that lacks it. Each subset has an enumerator for every op, but an op that is not in the subset gets
 * the value of one that is, so it asks for no case of its own. */
#ifndef ATRI_OP_SETS_H
#define ATRI_OP_SETS_H

#include "ir/attrs.h"

#define OP(name, hlo, stablehlo, arity, class, types, fields) ATRI_SUBSET(name, ATRI_##class, ATRI_##types),
#define ATRI_IF_MEMBER(member, op, other) ((other) + (member) * ((op) - (other)))
#define ATRI_OF_CLASS(wanted, name, class, other)                                                                      \
    wanted##_OP_##name = ATRI_IF_MEMBER((class) == (wanted), ATRI_##name, other)
#define ATRI_ON_TYPES(wanted, name, class, types)                                                                      \
    wanted##_OP_##name = ATRI_IF_MEMBER((class) == ATRI_ELEMENTWISE && ((types) & (wanted)), ATRI_##name, ATRI_ABS)

#define ATRI_SUBSET(name, class, types) ATRI_OF_CLASS(ATRI_LEAF, name, class, ATRI_PARAMETER)
typedef enum atri_leaf_op {
#include "ir/ops.def"
} atri_leaf_op;
#undef ATRI_SUBSET

#define ATRI_SUBSET(name, class, types) ATRI_OF_CLASS(ATRI_ELEMENTWISE, name, class, ATRI_ABS)
typedef enum atri_elementwise_op {
#include "ir/ops.def"
} atri_elementwise_op;
#undef ATRI_SUBSET

#define ATRI_SUBSET(name, class, types) ATRI_OF_CLASS(ATRI_MOVEMENT, name, class, ATRI_BROADCAST)
typedef enum atri_movement_op {
#include "ir/ops.def"
} atri_movement_op;
#undef ATRI_SUBSET

#define ATRI_SUBSET(name, class, types) ATRI_OF_CLASS(ATRI_CONTRACTION, name, class, ATRI_DOT)
typedef enum atri_contraction_op {
#include "ir/ops.def"
} atri_contraction_op;
#undef ATRI_SUBSET

#define ATRI_SUBSET(name, class, types) ATRI_OF_CLASS(ATRI_AGGREGATE, name, class, ATRI_REDUCE)
typedef enum atri_aggregate_op {
#include "ir/ops.def"
} atri_aggregate_op;
#undef ATRI_SUBSET

#define ATRI_SUBSET(name, class, types) ATRI_OF_CLASS(ATRI_CONTROL, name, class, ATRI_TUPLE)
typedef enum atri_control_op {
#include "ir/ops.def"
} atri_control_op;
#undef ATRI_SUBSET

#define ATRI_SUBSET(name, class, types) ATRI_OF_CLASS(ATRI_FRONTEND, name, class, ATRI_CONV)
typedef enum atri_frontend_op {
#include "ir/ops.def"
} atri_frontend_op;
#undef ATRI_SUBSET

/* The elementwise ops that take floats, and those that take integers or preds. */
#define ATRI_SUBSET(name, class, types) ATRI_ON_TYPES(ATRI_FLOAT, name, class, types)
typedef enum atri_float_op {
#include "ir/ops.def"
} atri_float_op;
#undef ATRI_SUBSET

#define ATRI_SUBSET(name, class, types) ATRI_ON_TYPES(ATRI_BITS, name, class, types)
typedef enum atri_integer_op {
#include "ir/ops.def"
} atri_integer_op;
#undef ATRI_SUBSET

#undef OP

#endif
