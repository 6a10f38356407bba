/* A nest: fused ops as one perfect loop nest around a straight-line body.
 *
 * Data movement leaves no trace in the body. It only shapes the affine indices of the loads. A nest is plain data, so
 * it is its own schedule: it prints, and two that are equal compile once. */
#ifndef ATRI_NEST_H
#define ATRI_NEST_H

#include "codegen/kernel.h"
#include "support/text.h"

enum { ATRI_MAX_LOOPS = 32, ATRI_MAX_UNROLLED_TAPS = 27, ATRI_MAX_INTERLEAVED = 8, ATRI_NO_TERM = -1 };
enum { ATRI_SHORT_ROW = 256 }; /* a column reduction takes several rows at once, if they are no longer */

/* constant + the sum of at[i] * loop i's counter + the value of term `dynamic`, an s64. */
typedef struct atri_affine {
    int64_t constant, dynamic, at[ATRI_MAX_LOOPS];
} atri_affine;

typedef enum atri_term_kind {
    ATRI_TERM_CONSTANT, /* bits */
    ATRI_TERM_INDEX,    /* index */
    ATRI_TERM_WITHIN,   /* 0 <= index < bits */
    ATRI_TERM_LOAD,     /* buffer[index], or anything where operand 0, if there is one, is false */
    ATRI_TERM_OP,       /* op(operands) */
    ATRI_TERM_STORE,    /* buffer[index] = operand 0 */
    ATRI_TERM_REDUCE,   /* buffer[index] = reduce of operand 0 by `body`, starting from operand 1 */
} atri_term_kind;

/* Where a transposing nest computes a term. */
typedef enum atri_side {
    ATRI_EITHER_SIDE, /* it loads nothing that runs through both of the last two loops */
    ATRI_ALONG,       /* with the lanes on the last loop, as usual */
    ATRI_ACROSS,      /* with the lanes on the loop before, for a tiled term */
    ATRI_TILED,       /* likewise, and it then comes out of a transposed tile */
} atri_side;

typedef struct atri_term {
    atri_term_kind kind;
    atr_type type;
    atri_op op;
    int buffer;
    int operands[3];
    int item;      /* a reduction of several values is one term for each, numbered from 0 */
    uint64_t bits; /* for a reduction, its identity, where the body has one */
    int64_t attrs[2];
    int64_t side;
    int64_t takes_product; /* a reduction's operand is a multiply whose fate is ATRI_IN_FMA */
    const atri_function *body;
    atri_affine index;
} atri_term;

typedef struct atri_loop {
    int64_t extent;
    int64_t block;   /* what one task takes of it */
    int64_t reduced; /* is it reduced over? */
} atri_loop;

/* Loops are outermost first, and the last one fills the lanes. Inputs come before outputs among the buffers. */
typedef struct atri_nest {
    int loop_count, term_count;
    int inputs, outputs;
    int lanes;
    /* If not 0, the last loop is short, as over a pixel's channels, and a vector holds it for this many iterations of
     * the loop before. */
    int coalesced;
    int transposing; /* some loads run along the last loop but one, and go through a transposed tile */
    /* If not 0, the nest follows a partition, which one more buffer holds. Loop 0 is then cut into slices of this many
     * iterations, and a task takes `task_ranges` of the partition's ranges. */
    int64_t slice_extent;
    int64_t ranges, task_ranges;
    int64_t has_leftovers; /* loop 0 fills the lanes too, and each range ends in single elements */
    int64_t parts;         /* a reduction writes this many partial results, each as large as the whole */
    atri_loop loops[ATRI_MAX_LOOPS];
    atri_term terms[];
} atri_nest;

/* A nest, with the nodes that its buffers stand for. */
typedef struct atri_fusion {
    atri_nest *nest;
    atri_nodes inputs;
    atri_nodes outputs; /* one with a tuple's shape stands for a buffer for each item */
    atri_nodes ops;     /* all that it computes */
} atri_fusion;

typedef enum atri_fate {
    ATRI_COMPUTED,
    ATRI_LOADED,
    /* A multiply that its one user may take into a multiply-add. That is settled for the whole graph, and not left to
     * LLVM, so that a value has the same bits in each loop that computes it. */
    ATRI_IN_FMA,
} atri_fate;

/* Fuses `outputs`, which all have one iteration space, with their operands, down to those that are loaded. */
atri_fusion atri_translate(atri_nodes outputs, atri_fate (*fate)(atr_value node, void *context), void *context);

/* ---- nest.c: queries ---- */

atri_nest *atri_new_nest(atri_arena *arena, int term_count);
size_t atri_nest_size(const atri_nest *nest);
static inline bool atri_is_output(const atri_term *term) { return term->kind >= ATRI_TERM_STORE; }
/* The term that writes this buffer. */
static inline const atri_term *atri_output_term(const atri_nest *nest, int buffer) {
    return &nest->terms[nest->term_count - nest->inputs - nest->outputs + buffer];
}
static inline bool atri_is_plain_load(const atri_term *term) {
    return term->kind == ATRI_TERM_LOAD && term->index.dynamic == ATRI_NO_TERM && term->operands[0] == ATRI_NO_TERM;
}
static inline bool atri_is_crossed_load(const atri_term *term) {
    return term->kind == ATRI_TERM_LOAD && term->side >= ATRI_ACROSS;
}
int atri_reduction_count(const atri_nest *nest);
/* Stores, for each term, the set of loops that it depends on. */
uint32_t *atri_nest_dependences(atri_arena *arena, const atri_nest *nest);
/* The least and greatest value of the index's static part, over the loops from `first` on. */
void atri_affine_range(const atri_affine *index, const atri_loop *loops, int first, int64_t *low, int64_t *high);
/* Is each of its reductions one associative op from a constant? Then it may be reordered, and done in parts. */
bool atri_is_associative(const atri_nest *nest);
/* Is the term a sum of products of two f32s in f64, as in the moments of a norm? Those products are exact. */
bool atri_sums_exact_products(const atri_nest *nest, const atri_term *term);
bool atri_has_exact_products(const atri_nest *nest);
/* Does the term add each of its products by a multiply-add? A short sum does not, so that equal products cancel to 0.
 */
bool atri_sums_by_fma(const atri_nest *nest, const atri_term *term);
/* Is the term a float sum whose accumulators take so many terms that it is compensated? The nest must be cut. */
bool atri_is_compensated(const atri_nest *nest, const atri_term *term);
bool atri_may_unroll_taps(const atri_nest *nest); /* has each result so few terms, and the body too? */
/* The terms of each result, if a column reduction has few enough to unroll; else 0. Its parts must be settled. */
int64_t atri_unrolled_taps(const atri_nest *nest);
/* The first of the short loops, just before the last, whose results take turns in memory; or else the last loop. A
 * vector of each is computed, and those are interleaved and stored whole. */
int atri_first_interleaved(const atri_nest *nest);
/* Does iteration i of loop 0 keep to the i-th of equal slices of a buffer that has so many elements? */
bool atri_keeps_to_slices(const atri_nest *nest, int buffer, int64_t elements);
/* May the output be written over the input? */
bool atri_may_overwrite(const atri_nest *nest, int output, int input);

/* Is the term a guard whose index has no dynamic part, and fits 32 bits along with its limit? */
bool atri_is_narrow_guard(const atri_nest *nest, const atri_term *term);

/* Whole vectors of the lanes' loop over which no guard of that loop changes, as between the edges of a stencil or a
 * pool, or in one part of a concatenation. */
typedef struct atri_stretch {
    int64_t begin, end;
} atri_stretch;

typedef struct atri_stretches {
    int count;
    atri_stretch at[4];
    bool cover_all; /* of its whole vectors */
} atri_stretches;

/* It finds none if there is no such guard, or they are too short to be worth code of their own. */
atri_stretches atri_find_stretches(const atri_nest *nest);
/* The guard's value in the stretch that begins there, or -1 if that depends on other loops. */
int atri_guard_in_stretch(const atri_nest *nest, const atri_term *term, int64_t begin);

/* ---- arrange.c ---- */

/* Orders the loops for memory, and merges those that can be. */
void atri_arrange_loops(atri_arena *arena, atri_nest *nest, const atri_target *target);
/* A copy of a transposing nest with its last two loops and its sides exchanged, for the terms that are across. */
atri_nest *atri_crossed_nest(atri_arena *arena, const atri_nest *nest);
/* The outer loop along which memory goes on from a short side of a transposed tile, or from a load's short run of the
 * lanes' loop; or -1. A filter's taps are such a side, and its input features that loop. */
int atri_continuing_loop(const atri_nest *nest);

/* ---- tasks.c: cutting into tasks. Each sets the nest's blocks, lanes and parts. ---- */

atri_kernel atri_cut_nest(atri_arena *arena, atri_nest *nest, const atri_target *target);
/* Divides a nest that is cut already, and too short to wake threads for, among cores that are awake anyway. */
atri_kernel atri_cut_small_nest(atri_arena *arena, atri_nest *nest, const atri_target *target);

/* Range i has the slices from at[i] to at[i + 1], of the at[count] that loop 0 is divided into. */
typedef struct atri_partition {
    const int64_t *at;
    int64_t count, task_ranges;
} atri_partition;

/* A sum over loop 0 has one part for each range. A nest that is `alone` in its step may cut its other loops too. */
atri_kernel atri_cut_nest_by_partition(atri_arena *arena, atri_nest *nest, const atri_target *target,
                                       atri_partition partition, bool alone);
/* The nest that reduces the partial results of another. Its inputs and outputs follow the other's reductions. */
atri_nest *atri_combining_nest(atri_arena *arena, const atri_nest *nest);
/* How many results each of its reductions has. */
int64_t atri_reduction_results(const atri_nest *nest);
/* How many terms each of those results has. */
double atri_reduction_terms(const atri_nest *nest);

/* ---- emit_nest.c ---- */

void atri_emit_nest(atri_emitter *e, const void *schedule);
/* Where in scratch a column reduction keeps a term's accumulators. For `term_count`, it is the size of them all. */
int64_t atri_sums_offset(const atri_nest *nest, int term);

#endif
