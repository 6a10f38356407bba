/* Random graphs over all ops, made so that every right way to compute one gives the same numbers.
 *
 * Each float is an integer, and a bound on its size follows it through the graph. An op whose result might not be
 * exact in its type has its operands clamped first. So neither the order of a sum nor a fused multiply can show. */
#ifndef TESTS_GENERATOR_H
#define TESTS_GENERATOR_H

#include "ir/build/build.h"
#include "tests/support/harness.h"

/* The size of a float argument, and of a value that has been clamped. */
enum { SMALL = 4 };

/* With `approximate`, each contraction is rounded to integers, and so need not be compiled with `exact`. */
atr_graph *random_graph(uint64_t seed, bool approximate);

/* ---- What the generator's files share ---- */

typedef struct item {
    atr_value node;
    double bound; /* on a float's size. It may be infinite, and is then clamped before any arithmetic. */
} item;

typedef struct generator {
    uint64_t *random;
    atr_graph *graph;
    int depth; /* of bodies, which take no new parameters */
    bool approximate;
    bool network; /* images, and the ops of a neural network */
    atr_type usual_type;
    int64_t most_elements;
    ATRI_LIST(item) pool;
} generator;

/* Adds an op on `x` to the pool, if it can. */
typedef void maker(generator *g, item x);
maker make_elementwise, make_movement, make_gather, make_scatter, make_reduce, make_window, make_sort, make_dot,
    make_convolution, make_layer, make_norm;

int64_t between(generator *g, int64_t low, int64_t high); /* both included */
bool one_in(generator *g, int count);
#define ONE_OF(g, type, ...) ((type[]){__VA_ARGS__}[between(g, 0, ATR_COUNT(type, __VA_ARGS__) - 1)])

int64_t any_size(generator *g);
atr_type any_type(generator *g, int set);
atr_dims shuffled(generator *g, atr_dims list);
atr_dims some_axes(generator *g, int rank); /* in order */

void move_along(generator *g, atr_window *window, int axis, int64_t size, bool dilate);
atr_value any_slice(generator *g, atr_value x, atr_dims axes);
atr_value any_pad(generator *g, atr_value x, atr_value fill, atr_dims axes);

/* A value of this shape: one of the pool's, something made from one, or a new leaf. */
item value_of(generator *g, atr_type type, atr_dims dims);
/* Integers that mostly lie in [0, limit). */
atr_value indices_of(generator *g, atr_type type, atr_dims dims, int64_t limit);

static inline bool is_float(item x) { return atri_is(atri_type(x.node), ATRI_FLOAT); }
static inline atr_dims dims_of(item x) { return x.node->shape->dims; }
bool fits(const generator *g, atr_dims dims);
double exact_limit(atr_type type);
item within(item x, double bound);
item converted(item x, atr_type type);
/* With no -0, for an op that can tell the zeros apart. A sum may give either. */
item with_plain_zeros(item x);
void keep(generator *g, atr_value node, double bound);

#endif
