/* exp, and the functions that are made from it. Each starts by writing x as n * log(2) + r, with |r| <= log(2) / 2. */
#include "codegen/math/coefficients.h"
#include "codegen/math/floats.h"

typedef struct reduced {
    atri_reg n, r;
    atri_reg field; /* its low bits are the exponent field of 2^(n + offset) */
} reduced;

/* Reduces times * x, where `times` is 1 or 2. n is found from x itself, so that it does not wait for that product. */
static reduced split(floats f, atri_reg x, int times, int offset, double ln2) {
    double shift = rounder(f) + f->bias + offset;
    atri_reg shifted = mad(f, x, number(f, times * M_LOG2E), number(f, shift)), n = plus(f, shifted, -shift);
    return (reduced){n, mad(f, n, number(f, -ln2), times == 2 ? add(f, x, x) : x), to_bits(f, shifted)};
}

static reduced reduce(floats f, atri_reg x, int offset) {
    reduced p = split(f, x, 1, offset, ln2_terms[f->row][0]);
    p.r = mad(f, p.n, number(f, -ln2_terms[f->row][1]), p.r);
    return p;
}

static atri_reg power_of_two(floats f, atri_reg field) { return from_bits(f, shift_up(f, field, f->mantissa)); }
static atri_reg small_exp(floats f, atri_reg r) { return mad(f, POLYNOMIAL(f, r, exp_terms), r, number(f, 1)); }

/* The first two terms are summed beside the rest, since a recurrence through tanh waits for every step of this. */
static atri_reg small_expm1(floats f, atri_reg r) {
    const double *terms = expm1_terms[f->row];
    atri_reg square = mul(f, r, r), rest = horner(f, r, terms + 2, ATRI_LENGTH(expm1_terms[0]) - 2);
    return mad(f, mad(f, rest, square, horner(f, r, terms, 2)), square, r);
}

/* Past these, exp(x) rounds to 0 or to infinity, and exp(x) - 1 to -1. */
static double underflow(floats f) { return -(f->bias + f->mantissa + 0.25) * M_LN2; }
static double overflow(floats f) { return (f->bias + 1.25) * M_LN2; }
static double negligible(floats f) { return -(f->mantissa + 3) * M_LN2; }

/* 2^n may be out of range when the result is not, so it is applied in two halves. At the lower limit both
 * are exactly 0, so that a softmax's masked entries cause no underflow, which is slow on some CPUs. */
atri_reg atri_long_exp(floats f, atri_reg x, atri_reg tail) {
    reduced p = reduce(f, at_most(f, at_least(f, x, -2 * f->bias * M_LN2), overflow(f)), f->bias);
    atri_reg y = tail ? plus(f, small_expm1(f, add(f, p.r, tail)), 1) : small_exp(f, p.r);
    atri_reg half = shift_down(f, p.field, 1);
    return mul(f, mul(f, y, power_of_two(f, half)), power_of_two(f, sub(f, p.field, half)));
}

atri_reg atri_exp(floats f, atri_reg x) { return atri_long_exp(f, x, NULL); }

/* Computed at half size, to keep 2^n in range. */
atri_reg atri_expm1(floats f, atri_reg x) {
    reduced p = reduce(f, at_most(f, at_least(f, x, negligible(f)), overflow(f)), -1);
    atri_reg scale = power_of_two(f, p.field), half = mad(f, scale, small_expm1(f, p.r), plus(f, scale, -0.5));
    return pick(f, is(f, magnitude(f, x), ATR_LT, 0x1p-60), x, add(f, half, half));
}

/* 1 / (1 + exp(-x)), scaled down above and below, so that exp does not overflow before the result underflows. */
atri_reg atri_logistic(floats f, atri_reg x) {
    reduced p = reduce(f, neg(f, at_most(f, at_least(f, x, underflow(f)), -negligible(f))), -64);
    atri_reg one = number(f, 0x1p-64);
    return over(f, one, mad(f, small_exp(f, p.r), power_of_two(f, p.field), one));
}

/* For a function that flattens out as |x| grows, which hides the error of a shorter reduction. */
static atri_reg quick_expm1(floats f, atri_reg x, int times) {
    reduced p = split(f, x, times, 0, M_LN2);
    atri_reg scale = power_of_two(f, p.field);
    return mad(f, scale, small_expm1(f, p.r), plus(f, scale, -1));
}

atri_reg atri_tanh(floats f, atri_reg x) {
    atri_reg a = at_most(f, magnitude(f, x), 1 - negligible(f) / 2), grown = quick_expm1(f, a, 2);
    return flip(f, over(f, grown, plus(f, grown, 2)), x);
}

atri_reg atri_erf(floats f, atri_reg x) {
    atri_reg a = at_most(f, magnitude(f, x), f->row ? 6.2 : 4.2); /* the ends of the fits, where it is 1 */
    atri_reg negative = quick_expm1(f, mul(f, a, POLYNOMIAL(f, a, erf_terms)), 1);
    return flip(f, magnitude(f, negative), x);
}
