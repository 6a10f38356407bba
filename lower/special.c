/* erfc and erf-inv, each as one rational function with no cases, so that every lane does the same work. */
#include "lower/special.h"

#include "ir/build/build.h"
#include "lower/coefficients.h"
#include "support/integer.h"

#include <math.h>

static atr_value horner(atr_value x, const double *terms, int count) {
    while (terms[count - 1] == 0) count--;
    atr_value sum = atri_splat(x, terms[--count]);
    while (count) sum = atr_add(atr_mul(sum, x), atri_splat(x, terms[--count]));
    return sum;
}

#define POLYNOMIAL(x, table) horner(x, (table)[atri_type(x) == ATR_F64], ATRI_LENGTH((table)[0]))

/* exp(-x^2) multiplies the rounding error of x^2 by x^2. In f64 that is avoided with a head of x whose square is
 * exact. In f32 it is accepted, as XLA does: this is then the very node that erfc's derivative has. */
static atr_value gaussian(atr_value x, atr_value magnitude) {
    if (atri_type(x) != ATR_F64) return atr_exp(atr_neg(atr_mul(x, x)));
    atr_value head = atr_reduce_precision(magnitude, 11, 20);
    atr_value rest = atr_mul(atr_sub(head, magnitude), atr_add(head, magnitude));
    return atr_mul(atr_exp(atr_neg(atr_mul(head, head))), atr_exp(rest));
}

static atr_value expand_erfc(atr_value x) {
    double vanished = atri_type(x) == ATR_F64 ? 27.5 : 10.5; /* from here on the gaussian is 0 */
    atr_value a = atr_min(atr_abs(x), atri_splat(x, vanished));
    atr_value ratio = atr_div(POLYNOMIAL(a, erfc_terms), POLYNOMIAL(a, erfc_denominator_terms));
    atr_value tail = atr_mul(gaussian(x, a), ratio);
    return atr_select(atr_compare(x, ATR_LT, atri_splat(x, 0)), atr_sub(atri_splat(x, 2), tail), tail);
}

static atr_value expand_erf_inv(atr_value x) {
    atr_value one = atri_splat(x, 1);
    atr_value w = atr_neg(atr_log(atr_mul(atr_sub(one, x), atr_add(one, x))));
    atr_value ratio = atr_div(POLYNOMIAL(w, erf_inv_terms), POLYNOMIAL(w, erf_inv_denominator_terms));
    return atr_mul(x, atr_select(atr_compare(atr_abs(x), ATR_EQ, one), atri_splat(x, INFINITY), ratio));
}

atr_value atri_expand_special(atr_value node) {
    if (node->op != ATRI_ERFC && node->op != ATRI_ERF_INV) return NULL;
    atr_value (*expand)(atr_value) = node->op == ATRI_ERFC ? expand_erfc : expand_erf_inv;
    atr_value x = atri_operand(node, 0);
    if (!atri_is(atri_type(x), ATRI_HALF)) return expand(x);
    return atr_convert(expand(atr_convert(x, ATR_F32)), atri_type(x));
}
