/* The guard, which keeps zeros, signs, NaN and Inf right in the strategies that transform their operands.
 *
 * A transform mixes a whole tile, so each result gets rounding noise from inputs that it does not read. The noise is
 * bounded by a *floor*: a few roundings of the sum, over features, of x's largest magnitude in the tile times the other
 * operand's total magnitude. The strategy computes that sum as one more point of its transformed product, and
 * may add a term for the drift of its own running sums.
 *
 * A result above its floor has the right sign. Any other is a *suspect*, and so is every result of a tile that holds a
 * NaN or an Inf or might overflow, since that floor is not finite. The guard checks suspects against the definition. */
#ifndef ATRI_GUARD_H
#define ATRI_GUARD_H

#include "codegen/contraction/strategy.h"

/* ---- floors.c ---- */

/* The largest relative error of one rounding. */
double atri_rounding(atr_type type);

typedef enum atri_norm { ATRI_LARGEST, ATRI_TOTAL } atri_norm;

/* Takes `count` more values into a magnitude, which starts at zero. */
atri_reg atri_measure(atri_emitter *e, atr_type type, atri_norm norm, atri_reg magnitude, int count,
                      const atri_reg *values);
/* What goes into the extra point: the magnitude, scaled up so that it overflows before any transform does. */
atri_reg atri_magnitude_point(atri_emitter *e, atr_type type, atri_reg magnitude);
/* The floor for a product of such points, where the strategy's noise is at most `roundings` of it. */
atri_reg atri_noise_floor(atri_emitter *e, atr_type type, atri_reg product, double roundings);

/* ---- suspects.c ---- */

/* Results that lie side by side in memory, and differ only in their channel. */
typedef struct atri_guarded {
    atri_reg places[ATRI_MAX_SPATIAL]; /* their output, or for w their tap */
    atri_ptr values, floors;
    int64_t channels;
    /* The untransformed operands, where the first channel's terms would start if all `places` were 0. */
    atri_ptr x, other;
    bool x_varies, other_varies; /* the next channel reads the next element, and not the same one */
    atri_reg noise;              /* if not NULL, a suspect that is no larger may be set to zero unchecked */
} atri_guarded;

atri_reg atri_has_suspects(atri_emitter *e, const atri_contraction *c, const atri_guarded *results);
/* Corrects the values in place, and returns whether their window of x is blank. On a single axis, `after_blank` may say
 * that of the output before, which saves scanning the window again. Else it is NULL.
 * At most one of an axis' stride, dilation and lhs dilation may be above 1. */
atri_reg atri_correct(atri_emitter *e, const atri_contraction *c, const atri_guarded *results, atri_reg after_blank);

/* The whole guard for a strategy whose finite results are right. It needs no floors. */
void atri_recompute_non_finite(atri_emitter *e, const atri_contraction *c, const atri_guarded *results);

/* Tap 0 of w, for these features. */
atri_ptr atri_filter_at(atri_emitter *e, const atri_contraction *c, atri_ptr w, atri_reg in, atri_reg group,
                        atri_reg out);

/* ---- filter.c ---- */

/* For w: guards all taps of one `in` feature, for `channels` out features from `out` on. `buffers` are x, y and w. */
void atri_guard_taps(atri_emitter *e, const atri_contraction *c, const atri_ptr buffers[3], atri_ptr floors,
                     atri_reg in, atri_reg group, atri_reg out, int64_t channels);

typedef struct atri_unguarded {
    atr_value w, floors;
} atri_unguarded;

/* Adds up the parts of w. Each ends with its floors, as if they were one more tap. */
atri_unguarded atri_sum_with_floors(const atri_contraction *c, atr_value parts);
/* Guards w in a kernel of its own. */
atr_value atri_guard_filter(const atri_problem *problem, const char *strategy, atri_unguarded sum);

#endif
