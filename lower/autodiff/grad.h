/* Reverse-mode differentiation: what the sweep offers to the rules, which are filed by topic. */
#ifndef ATRI_GRAD_H
#define ATRI_GRAD_H

#include "ir/build/build.h"
#include "lower/autodiff/flat.h"

/* What a sweep knows of one tensor. A tuple has no slots of its own: it shares its items'. */
typedef struct atri_slot {
    bool chosen;         /* the caller wants its gradient */
    bool active;         /* it changes with something chosen */
    atr_value cotangent; /* the sum of what its users have sent so far, or NULL for zero */
} atri_slot;

typedef ATRI_LIST(atri_slot *) atri_slots;

typedef struct atri_tape {
    atr_graph *graph;
    atri_map slots; /* from a node to its atri_slots */
    atri_map *memo; /* answers about bodies, without which nested loops would take exponential time */
} atri_tape;

/* A rule's view of one node, whose users have all been swept. */
typedef struct atri_grad_step {
    atri_tape *tape;
    atr_value node;
    atri_slots inputs, outputs; /* with tuples flattened */
    atr_value g;                /* the cotangent of the first output */
} atri_grad_step;

typedef void atri_grad_rule(const atri_grad_step *s);
atri_grad_rule atri_grad_elementwise, atri_grad_movement, atri_grad_contraction, atri_grad_reduce,
    atri_grad_reduce_window, atri_grad_scatter, atri_grad_select_scatter, atri_grad_sort, atri_grad_call,
    atri_grad_conditional, atri_grad_while;

atri_slots atri_slots_of(const atri_tape *tape, atr_value node);
void atri_accumulate(atri_slot *slot, atr_value cotangent);
/* Adds to the cotangent of an input. One that is not active costs nothing: the expression is not evaluated. */
#define ATRI_SEND(s, input, ...)                                                                                       \
    ((s)->inputs.at[input]->active ? atri_accumulate((s)->inputs.at[input], __VA_ARGS__) : (void)0)
_Noreturn void atri_no_rule(atr_value node, const char *why);

/* The gradients of tensors `ys`, each with its cotangent or NULL, with respect to `wrt`. NULL stands for zero. */
atr_value *atri_backpropagate(atri_tape *tape, atr_values ys, const atr_value *cotangents, atr_values wrt);

/* ---- Bodies. Each is flat, and `active` has a flag for each of its parameters. ---- */

/* A flag for each result. */
const bool *atri_active_results(const atri_tape *tape, const atri_function *body, const bool *active);

typedef struct atri_pullback {
    /* Takes the body's arguments and then a cotangent for each result, and returns a gradient for each parameter. */
    const atri_function *function;
    const bool *reached; /* the gradients that are not just zeros */
} atri_pullback;

/* Reads only the cotangents of the results that are `seeded`. */
atri_pullback atri_pullback_of(const atri_tape *tape, const atri_function *body, const bool *active,
                               const bool *seeded);
/* Differentiates the step's node as if it were a call of this body. */
void atri_grad_as(const atri_grad_step *s, const atri_function *body);

/* Which outputs of a call, conditional or while are active. */
const bool *atri_control_activity(const atri_grad_step *s);
/* How often a loop runs, given its flat condition and body. Fails unless constants alone decide that. */
int64_t atri_trip_count(atr_value loop, const atri_function *condition, const atri_function *body, atr_values state);

/* ---- Shared by the rules ---- */

/* `x` where the mask holds, and 0 elsewhere. */
static inline atr_value atri_masked(atr_value mask, atr_value x) { return atr_select(mask, x, atri_splat(x, 0)); }
/* The sum of all its elements. */
static inline atr_value atri_total(atr_value x) {
    return atri_reduce_with(x, ATRI_ADD, atri_dims_range(0, atri_rank(x)));
}
/* Scatters `updates` into `x`, where `body` combines them. */
atr_value atri_scatter_with(const atri_function *body, atr_value x, atr_value indices, atr_value updates,
                            const atri_indexing *indexing);
/* The nearest indices at which slices of indexing->slice_sizes lie inside a tensor of `dims`. */
atr_value atri_clamp_indices(atr_value indices, const atri_indexing *indexing, const atr_dims *dims);

#endif
