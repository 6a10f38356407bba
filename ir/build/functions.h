/* CHLO's functions that the IR has no op for, each built from the ops that it has.
 *
 * Their gradients are those of the formulas. So where a formula selects between two cases, the case that is dropped is
 * given a harmless argument: its gradient is multiplied by 0, and must be finite. */
#ifndef ATRI_FUNCTIONS_H
#define ATRI_FUNCTIONS_H

#include "ir/graph.h"

/* Of f32 or f64. */
atr_value atri_acos(atr_value x);
atr_value atri_asin(atr_value x);
atr_value atri_atan(atr_value x);
atr_value atri_acosh(atr_value x);
atr_value atri_asinh(atr_value x);
atr_value atri_atanh(atr_value x);
atr_value atri_cosh(atr_value x);
atr_value atri_sinh(atr_value x);
atr_value atri_bessel_i1e(atr_value x);

/* Of f64. Their terms cancel, so a narrower type is widened first. */
atr_value atri_lgamma(atr_value x);
atr_value atri_digamma(atr_value x);
atr_value atri_polygamma(atr_value n, atr_value x);
atr_value atri_zeta(atr_value s, atr_value q); /* Hurwitz's */

/* Of any float. */
atr_value atri_is_inf(atr_value x);
atr_value atri_is_pos_inf(atr_value x);
atr_value atri_is_neg_inf(atr_value x);
atr_value atri_next_after(atr_value x, atr_value target);

/* Of integers: the upper half of the full product. */
atr_value atri_mulhi(atr_value a, atr_value b);

#endif
