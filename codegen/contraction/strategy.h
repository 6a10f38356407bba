/* Strategies: the ways to compute a contraction. Each is one file or folder, and one row of the table in choose.c. */
#ifndef ATRI_STRATEGY_H
#define ATRI_STRATEGY_H

#include "codegen/contraction/contraction.h"
#include "codegen/contraction/prologue.h"

/* A loop, with the strides of both operands and the result along it. */
typedef struct atri_plain_loop {
    int64_t extent, a, b, c;
} atri_plain_loop;

typedef struct atri_plain_loops {
    int count;
    atri_plain_loop at[2 * ATR_MAX_RANK];
} atri_plain_loops;

/* The layouts in which a strategy may be offered its tensors. Ops around the kernel transpose any that differ. */
typedef enum atri_layouts {
    ATRI_CHANNELS_LAST = 1,  /* as contraction.h has them */
    ATRI_CHANNELS_FIRST = 2, /* x[batch, groups, in, inputs...] and y[batch, groups, out, outputs...] */
    ATRI_AS_STORED = 4,      /* which only the plain loops describe */
    ATRI_EITHER_WAY = 8,     /* x or y is channels-first if it is stored so, and else channels-last */
} atri_layouts;

/* A transform of x that a kernel has stored. An input gradient's is that of dy, and the layer's filter gradient can
 * take it over by swapping its operands. */
typedef struct atri_transformed {
    atr_value x, points;
    const void *schedule; /* of that kernel */
} atri_transformed;

/* What a strategy is asked to compute. */
typedef struct atri_problem {
    atri_contraction c;
    const atri_target *target;
    atr_value x, other;        /* the operands, which only `build` gets; `other` is w, or y if c.for_filter */
    bool fixed_filter;         /* it is prepared once, so packing or transforming it is free */
    atri_filter_layout stored; /* unless it is all 0, a schedule may take w in this layout, and save an op around it */
    bool exact;
    bool skips_padding; /* the other operand's Inf or NaN must not meet the zeros of x's padding */
    /* If no window meets padding or holes, the definition is just these loops around result += x * other. */
    bool is_plain;
    atri_plain_loops loops;
    atri_fused_operand fused; /* what a strategy may load in place of one operand, which has its channels last */
    const atri_transformed *borrowed; /* for w: a transform of x that it may take, or NULL */
    atri_transformed *lent;           /* for y: where `build` may leave one */
    const char *rivals;               /* each strategy's estimate, for the schedule's dump */
    bool divides; /* the schedule is chosen, and is now priced for the target's cores: see divide.h */
} atri_problem;

/* A strategy has three parts. `plan` decides everything, and writes it down in a schedule, which is plain data. `build`
 * puts the kernel into the graph, and `emit` turns the schedule into code. */
typedef struct atri_strategy {
    const char *name;
    bool exact; /* it adds up just the products that the definition has */
    size_t schedule_size;
    /* Fills a zeroed schedule with the best that it finds. Returns that one's estimated cycles on one core, or INFINITY
     * if the strategy does not apply. A cycle is the time of two vector FMAs. */
    double (*plan)(const atri_problem *problem, void *schedule);
    /* `kernel` comes with its emitter, schedule and cycles. Returns the result's elements in row-major order, in the
     * result's type or the sum's: a kernel node, among ordinary ops that pack its operands and add up its parts. */
    atr_value (*build)(const atri_problem *problem, atri_kernel kernel);
    void (*emit)(atri_emitter *e, const void *schedule);
    /* Does the schedule apply the problem's prologue? NULL if the strategy never does. */
    bool (*has_prologue)(const void *schedule);
    /* Does it take w as the problem has it stored? Likewise. */
    bool (*keeps_filter)(const void *schedule);
    bool reads_filter;  /* as it is given, so that no packing op takes in the filter's transpose */
    bool skips_padding; /* it can, or has a guard that does */
    bool gains_by_swap; /* for w, even where that saves no products */
    bool prices_crowds; /* its estimate needs no atri_cost_of_crowding */
    unsigned layouts;   /* the set of those that it takes; 0 means channels-last */
} atri_strategy;

extern const atri_strategy atri_matmul, atri_direct, atri_im2col, atri_sliding, atri_planes, atri_winograd, atri_fft,
    atri_amx;

/* What the contractions of one graph hand on to later ones. It starts empty. */
typedef struct atri_choices {
    atri_map plans, transforms;
} atri_choices;

/* What replaces a convolution or a dot. */
atr_value atri_schedule_contraction(atr_value node, const atri_target *target, const atr_options *options,
                                    atri_fused_operand fused, atri_choices *choices);

/* ---- What the strategies' cost models and builders share ---- */

/* Adds to `cycles` of work the overhead of cutting it into `tasks` equal tasks: dispatch, and load imbalance. */
double atri_in_tasks(const atri_problem *problem, double cycles, double tasks);
/* The cost of moving `elements` elements to or from memory. */
double atri_traffic(const atri_problem *problem, double elements, atr_type type);
/* The cost of loading them from L2 in the midst of arithmetic. */
double atri_l2_traffic(const atri_problem *problem, double elements, atr_type type);
/* The share of a working set that a cache loses between uses. It starts to at half full, since sets fill unevenly. */
double atri_share_evicted(double bytes, int64_t cache_bytes);
/* What is fetched in vain around each short run of so many bytes, as a multiple of the run. */
double atri_waste_of_runs(const atri_target *target, int64_t bytes);
/* More than this surely comes from memory. */
int64_t atri_far_bytes(const atri_target *target);
/* A roofline: combines `cycles` of arithmetic with the time to read both operands and write the result once. */
double atri_with_traffic(const atri_problem *problem, double cycles);
/* A window takes one line of each of its pixels, and waits for them where they crowd L1's sets. That shows if the
 * groups are narrower than a line, so that the products are few, and no stride thins the loads. It is counted only
 * on two axes, where it changes the choice. */
double atri_cost_of_crowding(const atri_problem *problem);
/* What it adds to the cycles of `arithmetic` to prefetch a filter meanwhile, which alone would take `fetching`. */
double atri_wait_for_filter(const atri_problem *problem, double fetching, double arithmetic);

/* The cost of losing epilogue fusion, for a schedule that has no atri_kernel.partition: the result makes one more trip
 * through memory. It counts half, since not every contraction has an epilogue. What follows a fixed filter
 * nearly always fits in registers, and needs no partition. */
double atri_cost_of_unfused_epilogue(const atri_problem *problem, double elements);

/* A row length for scratch: whole cache lines, and an odd number of them, so that rows fall into different cache sets.
 */
int64_t atri_padded_row(int64_t elements, atr_type type);

/* A kernel's operands: these two, or with a prologue its source in place of one, and then its vectors. */
atr_values atri_operands_for(const atri_problem *problem, const atri_prologue *prologue, atr_value x, atr_value other);
/* Makes the kernel's node, whose result has this type and these dims. */
atr_value atri_contraction_node(const atri_problem *problem, atri_kernel kernel, atr_values operands, atr_type type,
                                atr_dims dims);

#endif
