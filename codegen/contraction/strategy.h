/* Strategies: the ways to compute a contraction. Each is one file, and one row of the table in choose.c. */
#ifndef ATRI_STRATEGY_H
#define ATRI_STRATEGY_H

#include "codegen/contraction/contraction.h"

typedef struct atri_problem {
    atri_contraction c;
    const atri_target *target;
    atr_value x, other; /* w, or y for a filter; both are NULL while costs are compared */
    bool constant_filter, exact;
    const char *strategy, *ops, *rivals; /* for the kernel's description */
} atri_problem;

typedef struct atri_strategy {
    const char *name;
    bool exact; /* it adds up just the products that the definition has */
    /* Cycles on one core, or INFINITY where it does not apply. A cycle is the time of two vector FMAs. */
    double (*cost)(const atri_problem *problem);
    /* The result's elements in order, in the result's type or the sum's. */
    atr_value (*build)(const atri_problem *problem);
} atri_strategy;

extern const atri_strategy atri_matmul, atri_direct, atri_im2col, atri_sliding, atri_winograd, atri_fft;

/* What replaces a convolution or a dot. */
atr_value atri_schedule_contraction(atr_value node, const atri_target *target, const atr_options *options);

/* ---- What the strategies' cost models and builders share ---- */

/* The cost of `cycles` cut into so many equal tasks, with the time that cores spend waiting for the last. */
double atri_in_tasks(double cycles, double tasks);
/* The cost of moving so many elements to or from memory. */
double atri_traffic(const atri_problem *problem, double elements, atr_type type);
/* That of reading both operands and writing the result once, which arithmetic can hide but never beat. */
double atri_with_traffic(const atri_problem *problem, double cycles);

/* What it costs, on average, that the loops which use y cannot follow each task. */
double atri_cost_of_no_bounds(const atri_problem *problem);

/* A row length for scratch: whole cache lines, and an odd number of them, so that rows spread over a cache's sets. */
int64_t atri_padded_row(int64_t elements, atr_type type);
/* For atri_kernel.bounds, where each task but the last has `size` elements. */
const int64_t *atri_even_bounds(atri_arena *arena, int64_t tasks, int64_t size, int64_t total);

/* Fills in the kernel's strategy, ops and flops, adds the rivals to its reason, and makes its node. */
atr_value atri_contraction_node(const atri_problem *problem, atri_kernel kernel, atr_values operands, atr_type type,
                                atr_dims dims);

#endif
