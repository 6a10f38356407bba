/* The IR. Shapes, nodes and functions are immutable and interned in their graph, so equal means identical.
 * A parameter node is just a number and a shape, and means that parameter of whichever function reaches it. */
#ifndef ATRI_GRAPH_H
#define ATRI_GRAPH_H

#include "ir/op_sets.h"
#include "ir/origin.h"
#include "support/error.h"
#include "support/map.h"
#include "support/text.h"
#include "support/watch.h"

enum {
    ATRI_MAX_NESTING = 100,  /* of tuples in tuples, and of functions in functions */
    ATRI_MAX_ITEMS = 1 << 20 /* of one tuple, with those of the tuples in it */
};
#define ATRI_MAX_BYTES ((int64_t)1 << 40) /* of one tensor */

typedef struct atri_shape {
    atr_type type;
    atr_dims dims; /* none for a tuple */
    int64_t elements, bytes;
    int count; /* of a tuple's items */
    const struct atri_shape *const *items;
    const int *first_leaves; /* where each item starts among the leaves */
    int leaves;              /* its tensors, with tuples flattened */
    int all_items, nesting;
} atri_shape;

typedef struct atri_function {
    atr_values parameters;
    atr_value root;
    int nesting;
    const char *name; /* a hint for printing, or NULL */
} atri_function;

typedef struct atri_bodies {
    int count;
    const atri_function *const *at;
} atri_bodies;

struct atr_node {
    atri_op op;
    const atri_shape *shape;
    atr_values operands;
    atri_bodies bodies;
    const atri_attrs *attrs;
    atr_graph *graph;
    int nesting;               /* of the deepest body that this node or any below it has */
    bool varies;               /* it depends on a parameter that is not fixed */
    const char *name;          /* a hint for printing, or NULL; not unique */
    const atri_origin *origin; /* of the first op that made this node, or NULL */
};

typedef ATRI_LIST(atr_value) atri_nodes;

struct atr_graph {
    atri_arena arena;
    atri_map shapes, literals, nodes, functions, origins;
    const atri_origin *origin;  /* that new nodes take, or NULL */
    atri_watch *watch;          /* of the compile that this graph is for, or NULL */
    const char *name;           /* of the module, or NULL */
    const char **names;         /* of its arguments and then its results, if atr_set_names gave any */
    atri_nodes parameters;      /* made by atr_parameter */
    const atri_function *entry; /* NULL until the graph has results */
    const atr_graph *lender;    /* if not NULL, a graph that outlives this one, whose literals need no copy */
    atr_error error;            /* the first that a caller's builder call met */
};

/* An empty graph that `owner` frees. */
atr_graph *atri_graph_in(atri_arena *owner);

/* Fails with the graph's first error, or if it is NULL or has no results. */
const atri_function *atri_entry(const atr_graph *graph);

const atri_shape *atri_array(atr_graph *graph, atr_type type, atr_dims dims);
const atri_shape *atri_tuple_shape(atr_graph *graph, int count, const atri_shape *const *items);
/* The same shape, from any graph, in this one. */
const atri_shape *atri_import_shape(atr_graph *graph, const atri_shape *shape);
/* The tensor at `index` when tuples are flattened. */
const atri_shape *atri_leaf_shape(const atri_shape *shape, int index);
/* Appends all of those tensors to a list. */
typedef ATRI_LIST(const atri_shape *) atri_shapes;
void atri_push_leaves(atri_arena *arena, atri_shapes *list, const atri_shape *shape);
/* As HLO writes it: "f32[2,3]". */
const char *atri_shape_text(atr_graph *graph, const atri_shape *shape);
/* As HLO writes a list: "{1,2}". */
void atri_print_dims(atri_text *text, const atr_dims *dims);
/* As atri_shape_text, but it leaves the graph alone, so that threads may print one graph at once. */
void atri_print_shape(atri_text *text, const atri_shape *shape);

/* A node to be. `shape` is needed by the ops whose operands and attributes do not settle it: the leaves, broadcast,
 * reshape, convert, bitcast-convert, the backprop ops and kernels. A dot or convolution takes its type from it.
 * Where it is given, it must be the inferred one. */
typedef struct atri_spec {
    atri_op op;
    atr_values operands;
    atri_bodies bodies;
    const atri_attrs *attrs;
    const atri_shape *shape;
} atri_spec;
#define ATRI_ATTRS(...) (&(atri_attrs){__VA_ARGS__})
#define ATRI_BODIES(...)                                                                                               \
    ((atri_bodies){ATR_COUNT(const atri_function *, __VA_ARGS__), (const atri_function *[]){__VA_ARGS__}})

/* The only constructor of nodes. It checks the spec and copies all that it points to. */
atr_value atri_make(atr_graph *graph, atri_spec spec);
/* The same op, attributes and origin, from any graph, on operands and bodies that have the same shapes. */
atr_value atri_remake(atr_graph *graph, atr_value node, const atr_value *operands, const atri_function *const *bodies);
/* Likewise for a node of a function that is inlined: its origin is put inside that of the `call`. */
atr_value atri_remake_within(atr_graph *graph, const struct atri_origin *call, atr_value node,
                             const atr_value *operands, const atri_function *const *bodies);
atr_value atri_parameter(atr_graph *graph, int number, const atri_shape *shape);
/* A constant tensor, with a copy of its row-major elements. */
atr_value atri_constant(atr_graph *graph, const atri_shape *shape, const void *elements);
/* For a rule that replaces an op from its user's place: what it makes from here on has that op's origin. */
static inline void atri_credit(atr_value node) { node->graph->origin = node->origin; }
/* Gives the node a name if it has none, and returns it. */
atr_value atri_named(atr_value node, const char *name, size_t size);

/* `root` may reach no parameter but these, which are numbered in order. */
const atri_function *atri_define(atr_graph *graph, atr_values parameters, atr_value root, const char *name);

/* The verifier: checks a spec and returns its result's shape. It may put `attrs` into their normal form. */
const atri_shape *atri_infer(atr_graph *graph, const atri_spec *spec, atri_attrs *attrs);

static inline atr_values atri_values(atri_nodes list) { return (atr_values){list.count, list.at}; }
static inline atr_value atri_operand(atr_value node, int index) { return node->operands.at[index]; }
static inline atr_value atri_before_reshapes(atr_value node) {
    while (node->op == ATRI_RESHAPE) node = atri_operand(node, 0);
    return node;
}
static inline atr_type atri_type(atr_value node) { return node->shape->type; }
static inline int atri_rank(atr_value node) { return node->shape->dims.count; }
static inline int64_t atri_dim(atr_value node, int64_t axis) { return node->shape->dims.at[axis]; }
static inline bool atri_is_fixed_parameter(atr_value node) { return node->op == ATRI_PARAMETER && !node->varies; }
static inline atri_class atri_class_of(atr_value node) { return atri_ops[node->op].class; }

#endif
