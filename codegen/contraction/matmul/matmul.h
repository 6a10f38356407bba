/* The schedule of the matmul strategy: what plan.c chooses and matmul.c emits. */
#ifndef ATRI_MATMUL_H
#define ATRI_MATMUL_H

#include "codegen/contraction/tile.h"

enum { ATRI_MATMUL_BATCHES = 2 };

typedef enum atri_packing {
    ATRI_IN_PLACE,
    ATRI_PACKED,    /* each block, into the task's scratch */
    ATRI_PREPACKED, /* all of it, by an op before the kernel; then it has its new strides */
} atri_packing;

/* C[rows, columns] = A[rows, depth] * B[depth, columns], for each place in the batches. C runs along its columns, and
 * each operand along one of its two loops. */
typedef struct atri_matmul_schedule {
    atri_tile_shape tile;
    int64_t given_type, result_type;
    int64_t swapped; /* A is the second operand */
    atri_plain_loop batches[ATRI_MATMUL_BATCHES], rows, columns, depth;
    atri_plain_loop outer_depth; /* a second sum, such as that over the images of a channels-first filter gradient */
    int64_t a_packing, b_packing;
    int64_t is_paired;      /* see atri_paired_shape; B is then one panel, packed beforehand */
    atri_prologue prologue; /* which packing applies */
    int64_t a_width;        /* of a panel of A, where that is packed and runs along its rows */
    int64_t block_rows, block_columns, block_depth;
    int64_t task_rows, task_columns, task_depths; /* the last counts blocks */
    int64_t task_batches;                         /* if it is more than 1, a task has the whole of each */
    int64_t prefetches_a, prefetches_b, prefetches_c;
    int64_t by_rows;     /* see atri_product */
    int64_t keeps_a;     /* a task's A stays in L2 between its blocks of columns */
    int64_t result_size; /* of one part */
} atri_matmul_schedule;

static inline const atri_prologue *atri_matmul_prologue(const atri_matmul_schedule *s, bool of_b) {
    return s->prologue.body && (s->prologue.operand != s->swapped) == of_b ? &s->prologue : NULL;
}

int64_t atri_matmul_depths(const atri_matmul_schedule *s); /* blocks, on both sums */
int64_t atri_matmul_parts(const atri_matmul_schedule *s);
int64_t atri_matmul_ranges(const atri_matmul_schedule *s); /* of rows by columns, in all parts and batches */
/* Does each task write one contiguous range of the result? Then an epilogue can follow it. */
bool atri_matmul_writes_ranges(const atri_matmul_schedule *s);
double atri_plan_matmul(const atri_problem *p, void *result);
/* These three are those of its atri_divider. */
double atri_matmul_cycles(const atri_problem *p, const void *data);
void atri_search_matmul_cuts(const atri_problem *p, atri_cut_search *q);
bool atri_complete_matmul(const atri_problem *p, void *candidate);

#endif
