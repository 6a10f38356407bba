/* What the files that emit a nest share. Start from emit_nest.c. */
#ifndef ATRI_NEST_WRITER_H
#define ATRI_NEST_WRITER_H

#include "codegen/loops/nest.h"

typedef struct writer {
    atri_emitter *e;
    const atri_nest *nest;
    int last;          /* the lanes' loop */
    int first_reduced; /* the loop around which the reductions start and finish, or -1 */
    int continuing;    /* see atri_continuing_loop */
    uint32_t uniform;  /* the set of loops whose counters are the same in every lane */
    const uint32_t *dependences;
    atri_reg begin[ATRI_MAX_LOOPS], end[ATRI_MAX_LOOPS], counter[ATRI_MAX_LOOPS];
    int count;            /* of real lanes, at this point in the code */
    atri_reg part;        /* which partial result this task writes */
    atri_reg tile_corner; /* the counter of the last loop but one, at the first row of the transposed tiles */
    bool has_tiles;       /* at this point in the code; a stretch needs none if it makes no crossed load */
    int64_t taps;         /* see atri_unrolled_taps */
    int first_unrolled;   /* of the loops of those taps, or of interleaved rows; or else the last */
    int64_t copies;       /* of the body, one for each iteration of those loops */
    atri_reg **copy_values;
    bool is_inside;  /* in the interior, at this point in the code */
    int64_t stretch; /* where one begins, while its copy of the body is emitted; else -1 */
    atri_reg *values;
    atri_ptr *buffers, *tiles;
    atri_var *sums, *totals;
    int64_t rows;       /* that a column reduction takes at once, or 0 */
    atri_reg first_row; /* of those */
    bool holds_sums;    /* its sums are in registers, at this point in the code */
    atri_var unflushed; /* terms since the last flush; it has no slot if no sum is compensated */
} writer;

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares i */
#define EACH_OUTPUT(i, w) for (int i = (w)->nest->term_count - (w)->nest->outputs; (i) < (w)->nest->term_count; (i)++)

static inline uint32_t loops_before(int loop) { return (uint32_t)(((uint64_t)1 << loop) - 1); }

/* ---- emit_terms.c ---- */

/* The index in lane 0, without a dynamic part that differs from lane to lane. */
atri_reg atri_term_base(writer *w, const atri_affine *index);
/* That element of a load's or an output's buffer. */
atri_ptr atri_term_address(writer *w, const atri_term *term);
/* `guard`, which may be NULL, in the real lanes alone. */
atri_reg atri_real_lanes(writer *w, atri_reg guard);
/* Has a nest without copies so many guards along a border that the rest, its *interior*, is worth code of its own? */
bool atri_has_interior(const writer *w);
/* Do those guards all hold? An unrolled window asks at its first tap, for all of its taps. */
atri_reg atri_is_in_interior(writer *w);
/* A copy of all terms' values, for another copy of the body. */
atri_reg *atri_copy_values(const writer *w, const atri_reg *values);
/* Computes the terms that the loops in `known` allow, but for those that the loops in `before` already did. */
void atri_compute_terms(writer *w, uint32_t known, uint32_t before, bool outermost);

/* ---- emit_tiles.c ---- */

/* How many iterations of the last loop but one a tile holds. */
int64_t atri_tile_rows(const atri_nest *nest);
/* For the vector at hand, and the rows from `tile_corner` on. */
void atri_fill_tiles(writer *w);
/* A tiled term's value in the row at hand. */
atri_reg atri_read_tile(writer *w, int number);

/* ---- emit_prefetch.c ---- */

/* For the vector at hand, in each tensor that is too large for L2. */
void atri_prefetch_streams(writer *w);
/* For one row of a transposed tile. */
void atri_prefetch_for_tile(writer *w, const atri_term *term, atri_ptr at);

/* ---- emit_outputs.c. Each acts on the vector at hand, in all outputs. ---- */

/* Stores the values, or adds them to their sums. */
void atri_write_outputs(writer *w);
/* Stores the values of all copies of the body. */
void atri_write_interleaved(writer *w);
void atri_start_sums(writer *w);
/* Loads a column reduction's sums into registers, or stores them again. */
void atri_hold_sums(writer *w, bool holds);
/* Adds each compensated sum to its total, and starts it again from the rounding error that this made. */
void atri_flush_sums(writer *w);
void atri_finish_sums(writer *w);

#endif
