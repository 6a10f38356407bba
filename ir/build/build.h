/* What the compiler adds to the public builder. Passes use both.
 *
 * A public builder call acts in two ways. Called by a user, it traps a failure, keeps it in the graph and returns NULL.
 * Called from inside the library, it lets the failure unwind, so a pass never sees NULL. */
#ifndef ATRI_BUILD_H
#define ATRI_BUILD_H

#include "ir/dims.h"
#include "ir/graph.h"

/* `value` in every element, with the shape of `like`. */
atr_value atri_splat(atr_value like, double value);
atr_value atri_full(atr_graph *graph, atr_type type, atr_dims dims, double value);
/* Repeats a scalar. */
atr_value atri_filled(atr_value scalar, atr_dims dims);

/* A convert, a reshape, a transpose and a reverse. Each gives x itself if it would change nothing. */
atr_value atri_as_type(atr_value x, atr_type type);
atr_value atri_as_dims(atr_value x, atr_dims dims);
atr_value atri_in_order(atr_value x, atr_dims order);
atr_value atri_mirrored(atr_value x, atr_dims axes);
/* Each element so many times in a row, along one axis. */
atr_value atri_repeated(atr_value x, int axis, int64_t times);
/* One value as it is, and any other number as a tuple. */
atr_value atri_pack(atr_graph *graph, atr_values values);

/* XLA's map: applies a scalar body to whole tensors, which have the same dims. Returns a tuple if the body does, and
 * NULL if it holds more than elementwise ops on scalars. */
atr_value atri_map_body(const atri_function *body, const atr_value *arguments);
/* The same op, bodies and element type, with other operands, attributes and dims. */
atr_value atri_reshaped_op(atr_value node, const atr_value *operands, const atri_attrs *attrs, atr_dims dims);

/* Add, multiply, maximum, minimum, and, or or xor. */
bool atri_is_commutative(atri_op op);
/* The body op(a, b) on two scalars of a type. */
const atri_function *atri_binary_body(atr_graph *graph, atri_op op, atr_type type);
/* If the body is just a commutative op of its two parameters, stores that op and returns true. */
bool atri_body_op(const atri_function *body, atri_op *op);
/* The scalar constant that such an op leaves alone. For a float sum that is -0. */
atr_value atri_identity(atr_graph *graph, atri_op op, atr_type type);
/* Reduces with such an op. A float sum starts from +0, and the rest from their identity. */
atr_value atri_reduce_with(atr_value x, atri_op op, atr_dims axes);

/* The bytes of the one constant that fills the node, seen through broadcasts and reshapes, or NULL. */
const void *atri_splat_literal(atr_value node);
/* Is that constant exactly `value`? Either zero equals 0. */
bool atri_is_splat(atr_value node, double value);

#endif
