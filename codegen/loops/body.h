/* A nest's body while it is being built: interned terms, and arithmetic on affine indices. */
#ifndef ATRI_BODY_H
#define ATRI_BODY_H

#include "codegen/loops/nest.h"

typedef struct atri_body {
    atri_arena *arena;
    int loop_count;
    atri_loop loops[ATRI_MAX_LOOPS];
    ATRI_LIST(const atri_term *) terms;
    atri_map numbers;
    /* Set by a division that would be exact arithmetic on counters if this loop had an inner one of that extent. */
    int split_loop;
    int64_t split_extent;
} atri_body;

/* A term with no operands and a zero index. */
atri_term atri_blank_term(atri_term_kind kind, atr_type type);
int atri_add_term(atri_body *body, const atri_term *term);
int atri_constant_term(atri_body *body, atr_type type, uint64_t bits);
int atri_op_term(atri_body *body, atri_op op, atr_type type, int a, int b, int c);
int atri_index_term(atri_body *body, atri_affine index, atr_type type);

static inline atri_affine atri_fixed(int64_t value) { return (atri_affine){value, ATRI_NO_TERM, {0}}; }
/* base + index * scale */
atri_affine atri_affine_step(atri_body *body, atri_affine base, atri_affine index, int64_t scale);
/* An integer term's value, clamped to [0, limit]. */
atri_affine atri_clamped(atri_body *body, int term, int64_t limit);
/* Returns the remainder, and leaves the quotient in *index. Both mean nothing where the index is negative. */
atri_affine atri_affine_divide(atri_body *body, atri_affine *index, int64_t divisor);

/* A guard is a pred term, or ATRI_NO_TERM for one that always holds. So a constant one is false. */
bool atri_never_holds(const atri_body *body, int guard);
int atri_both(atri_body *body, int guard, int other);
int atri_guard_within(atri_body *body, atri_affine index, int64_t limit);

#endif
