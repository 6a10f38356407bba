/* The formulas of CHLO's functions. */
#include "ir/build/functions.h"

#include "ir/build/build.h"
#include "ir/scalar.h"
#include "support/integer.h"

#include <math.h>

static atr_value plus(atr_value x, double c) { return atr_add(x, atri_splat(x, c)); }
static atr_value times(atr_value x, double c) { return atr_mul(x, atri_splat(x, c)); }
static atr_value over(double c, atr_value x) { return atr_div(atri_splat(x, c), x); }
static atr_value one_minus(atr_value x) { return atr_sub(atri_splat(x, 1), x); }
static atr_value is(atr_value x, atr_direction how, double c) { return atr_compare(x, how, atri_splat(x, c)); }
static atr_value is_whole(atr_value x) { return atr_compare(x, ATR_EQ, atr_floor(x)); }
static atr_value set_where(atr_value where, double c, atr_value x) { return atr_select(where, atri_splat(x, c), x); }
static atr_value only_where(atr_value where, atr_value x) { return atr_select(where, x, atri_splat(x, 0)); }
static atr_value negated_where(atr_value where, atr_value x) { return atr_select(where, atr_neg(x), x); }

/* An odd function, from its values at x >= 0. It keeps -0, and the gradient at 0. */
static atr_value odd(atr_value x, atr_value (*half)(atr_value)) {
    atr_value negative = is(x, ATR_LT, 0);
    return negated_where(negative, half(negated_where(negative, x)));
}

/* ---- Inverse trigonometric and hyperbolic functions ---- */

static const double past_squaring = 0x1p28; /* from here on, x^2 + 1 rounds to x^2 */

static atr_value other_side(atr_value x) { return atr_sqrt(atr_mul(one_minus(x), plus(x, 1))); }
atr_value atri_acos(atr_value x) { return atr_atan2(other_side(x), x); }
atr_value atri_asin(atr_value x) { return atr_atan2(x, other_side(x)); }
atr_value atri_atan(atr_value x) { return atr_atan2(x, atri_splat(x, 1)); }
atr_value atri_atanh(atr_value x) { return times(atr_sub(atr_log1p(x), atr_log1p(atr_neg(x))), 0.5); }

/* log(1 + near), but log(2x) where x is large. */
static atr_value area(atr_value x, atr_value large, atr_value near) {
    atr_value logarithm = atr_log1p(atr_select(large, plus(x, -1), near));
    return atr_select(large, plus(logarithm, M_LN2), logarithm);
}

atr_value atri_acosh(atr_value x) {
    atr_value large = is(x, ATR_GT, past_squaring), t = plus(set_where(large, 2, x), -1);
    return area(x, large, atr_add(t, atr_mul(atr_sqrt(t), atr_sqrt(plus(t, 2)))));
}

static atr_value positive_asinh(atr_value x) {
    atr_value large = is(x, ATR_GT, past_squaring), t = set_where(large, 1, x);
    return area(x, large, atr_mul(t, plus(atr_div(t, plus(atr_sqrt(plus(atr_square(t), 1)), 1)), 1)));
}

atr_value atri_asinh(atr_value x) { return odd(x, positive_asinh); }

/* With t = e^(x/2) - 1 and u = 1 - e^(-x/2): 2 sinh(x/2) = t + u, and cosh(x/2) = 1 + tu/2. Nothing cancels, and
 * nothing overflows before the result does. */
static atr_value hyperbolic(atr_value x, bool is_sinh) {
    double overflowed = atri_type(x) == ATR_F64 ? 720 : 95;
    atr_value t = atr_expm1(times(set_where(is(x, ATR_GT, overflowed), overflowed, x), 0.5));
    atr_value u = atr_div(t, plus(t, 1)), sum = atr_add(t, u);
    return is_sinh ? atr_mul(sum, plus(atr_mul(t, times(u, 0.5)), 1)) : plus(atr_mul(sum, times(sum, 0.5)), 1);
}

static atr_value positive_sinh(atr_value x) { return hyperbolic(x, true); }
atr_value atri_sinh(atr_value x) { return odd(x, positive_sinh); }
atr_value atri_cosh(atr_value x) { return hyperbolic(atr_abs(x), false); }

/* ---- e^-x I1(x): its power series, and past `far` its asymptotic one, whose least term is e^(-2x). ---- */

static atr_value positive_i1e(atr_value x) {
    int far = atri_type(x) == ATR_F64 ? 20 : 9;
    atr_value is_far = is(x, ATR_GT, far), a = set_where(is_far, 0, x), b = set_where(atr_not(is_far), far, x);
    atr_value square = atr_square(a), inverse = over(1, b), power = atri_splat(x, 1), asymptotic = power;
    for (int k = 2 * far; k; k--) {
        power = plus(atr_mul(power, times(square, 0.25 / (k * (k + 1)))), 1);
        asymptotic = plus(atr_mul(asymptotic, times(inverse, (2 * k - 3) * (2 * k + 1) / (8.0 * k))), 1);
    }
    return atr_select(is_far, atr_mul(times(asymptotic, 1 / sqrt(2 * M_PI)), atr_rsqrt(b)),
                      atr_mul(atr_mul(times(a, 0.5), power), atr_exp(atr_neg(a))));
}

atr_value atri_bessel_i1e(atr_value x) { return odd(x, positive_i1e); }

/* ---- The gamma family. A recurrence moves the argument up by SHIFT, to where an asymptotic series is accurate, and a
 * negative argument is reflected first. ---- */

enum { SHIFT = 10 };
/* B2, B4, ... */
static const double bernoulli[] = {1. / 6,       -1. / 30, 1. / 42,      -1. / 30,     5. / 66,
                                   -691. / 2730, 7. / 6,   -3617. / 510, 43867. / 798, -174611. / 330};

/* The sum of B(2k) / (2k) / w^(2k - 2) from k = 1, with a further 1 / (2k - 1) in each term if `integrated`. */
static atr_value stirling_series(atr_value inverse, bool integrated) {
    atr_value sum = atri_splat(inverse, 0), square = atr_square(inverse);
    for (int k = ATRI_LENGTH(bernoulli); k; k--)
        sum = plus(atr_mul(sum, square), bernoulli[k - 1] / (2 * k) / (integrated ? 2 * k - 1 : 1));
    return sum;
}

static atr_value reflected(atr_value x) { return atr_select(is(x, ATR_LT, 0), one_minus(x), x); }

/* pi x, less whole multiples of pi, where x is negative. */
static atr_value reflection_angle(atr_value x) {
    return times(set_where(is(x, ATR_GE, 0), 0.25, atr_sub(x, atr_round_even(x))), M_PI);
}

atr_value atri_lgamma(atr_value x) {
    atr_value z = reflected(x), large = is(z, ATR_GE, SHIFT), small = set_where(large, 1, z), product = small;
    for (int i = 1; i < SHIFT; i++) product = atr_mul(product, plus(small, i));
    atr_value w = atr_select(large, z, plus(z, SHIFT)), inverse = over(1, w);
    atr_value leading = plus(atr_mul(plus(w, -0.5), plus(atr_log(w), -1)), (log(2 * M_PI) - 1) / 2);
    atr_value y = atr_add(atr_sub(leading, atr_log(set_where(large, 1, product))),
                          atr_mul(inverse, stirling_series(inverse, true)));
    atr_value is_root = atr_or(is(z, ATR_EQ, 1), is(z, ATR_EQ, 2));
    y = atr_sub(y, atr_stop_gradient(only_where(is_root, y)));
    atr_value mirror = atr_neg(atr_add(y, plus(atr_log(atr_abs(atr_sin(reflection_angle(x)))), -log(M_PI))));
    return set_where(atri_is_inf(x), INFINITY, atr_select(is(x, ATR_LT, 0), mirror, y));
}

atr_value atri_digamma(atr_value x) {
    atr_value z = reflected(x), w = plus(z, SHIFT), inverse = over(1, w);
    atr_value less = atr_mul(inverse, plus(atr_mul(inverse, stirling_series(inverse, false)), 0.5));
    for (int i = SHIFT - 1; i >= 0; i--) less = atr_add(less, over(1, plus(z, i)));
    less = atr_add(less, only_where(is(x, ATR_LT, 0), over(M_PI, atr_tan(reflection_angle(x)))));
    return set_where(atr_and(is(x, ATR_LE, 0), is_whole(x)), NAN, atr_sub(atr_log(w), less));
}

/* The sum of (q + i)^-s from i = 0, for q > 0: its first terms, and the rest by Euler and Maclaurin's formula. */
static atr_value positive_zeta(atr_value s, atr_value q) {
    atr_value w = plus(q, SHIFT), inverse = over(1, w), series = atri_splat(s, 0);
    for (int k = ATRI_LENGTH(bernoulli); k; k--) {
        atr_value step = atr_mul(atr_mul(plus(s, 2 * k - 1), inverse), atr_mul(plus(s, 2 * k), inverse));
        series = times(plus(atr_mul(series, step), bernoulli[k - 1]), 1.0 / (2 * k * (2 * k - 1)));
    }
    atr_value factor = atr_add(over(1, plus(s, -1)), atr_mul(inverse, plus(atr_mul(atr_mul(s, inverse), series), 0.5)));
    atr_value power = atr_pow(w, one_minus(s)), sum = atr_mul(power, set_where(is(power, ATR_EQ, 0), 0, factor));
    for (int i = SHIFT - 1; i >= 0; i--) sum = atr_add(sum, atr_pow(plus(q, i), atr_neg(s)));
    return sum;
}

/* A negative q needs a whole s. With f its fraction, the terms are those from f up, and those from f - 1 down to q. */
atr_value atri_zeta(atr_value s, atr_value q) {
    atr_value negative = is(q, ATR_LE, 0), is_odd = is(atr_rem(s, atri_splat(s, 2)), ATR_NE, 0);
    atr_value low = set_where(atr_not(negative), -0.5, q);
    atr_value below = atr_sub(positive_zeta(s, atr_sub(atr_ceil(low), low)), positive_zeta(s, one_minus(low)));
    atr_value y = atr_add(positive_zeta(s, atr_select(negative, atr_sub(q, atr_floor(q)), q)),
                          only_where(negative, negated_where(is_odd, below)));
    atr_value pole = atr_and(negative, is_whole(q));
    atr_value undefined = atr_or(atr_and(pole, is_odd), atr_and(negative, atr_not(is_whole(s))));
    y = set_where(atr_or(undefined, is(s, ATR_LT, 1)), NAN, set_where(pole, INFINITY, y));
    return set_where(is(s, ATR_EQ, 1), INFINITY, y);
}

atr_value atri_polygamma(atr_value n, atr_value x) {
    n = atr_stop_gradient(n);
    atr_value s = plus(set_where(is(n, ATR_EQ, 0), 1, n), 1), factorial = atr_round_even(atr_exp(atri_lgamma(s)));
    atr_value is_even = is(atr_rem(n, atri_splat(n, 2)), ATR_EQ, 0);
    atr_value y = atr_mul(negated_where(is_even, factorial), atri_zeta(s, x));
    y = atr_select(is(n, ATR_EQ, 0), atri_digamma(x), y);
    return set_where(atr_or(is(n, ATR_LT, 0), atr_not(is_whole(n))), NAN, y);
}

/* ---- Functions of the bits ---- */

atr_value atri_is_inf(atr_value x) { return is(atr_abs(x), ATR_EQ, INFINITY); }
atr_value atri_is_pos_inf(atr_value x) { return is(x, ATR_EQ, INFINITY); }
atr_value atri_is_neg_inf(atr_value x) { return is(x, ATR_EQ, -INFINITY); }

static atr_value bits_of(atr_value x) {
    int width = atri_type_bits(atri_type(x));
    return atr_bitcast(x, width == 16 ? ATR_S16 : width == 32 ? ATR_S32 : ATR_S64);
}

/* A float's magnitude grows with its bits. A zero first takes the sign of the way that it goes. */
atr_value atri_next_after(atr_value x, atr_value target) {
    atr_value down = atr_compare(target, ATR_LT, x), up = atr_compare(target, ATR_GT, x);
    atr_value bits = bits_of(atr_select(is(x, ATR_EQ, 0), negated_where(down, atr_abs(x)), x));
    atr_value inward = atr_xor(down, is(bits, ATR_LT, 0));
    atr_value next = atr_bitcast(atr_add(bits, negated_where(inward, atri_splat(bits, 1))), atri_type(x));
    return atr_select(atr_or(down, up), next, set_where(atr_compare(x, ATR_NE, target), NAN, target));
}

static atr_value upper(atr_value x, int bits) { return atr_shift_right_arithmetic(x, atri_splat(x, bits)); }
static atr_value upper_word(atr_value x) { return atr_shift_right_logical(x, atri_splat(x, 32)); }
static atr_value lower_word(atr_value x) { return atr_and(x, atri_splat(x, UINT32_MAX)); }

atr_value atri_mulhi(atr_value a, atr_value b) {
    atr_type type = atri_type(a);
    if (atri_type_bits(type) < 64)
        return atr_convert(upper(atr_mul(atr_convert(a, ATR_S64), atr_convert(b, ATR_S64)), atri_type_bits(type)),
                           type);
    atr_value first = atr_add(atr_mul(upper_word(a), lower_word(b)), upper_word(atr_mul(lower_word(a), lower_word(b))));
    atr_value second = atr_add(atr_mul(lower_word(a), upper_word(b)), lower_word(first));
    atr_value high = atr_add(atr_mul(upper_word(a), upper_word(b)), atr_add(upper_word(first), upper_word(second)));
    /* Read as unsigned, a negative operand is 2^64 too large. */
    return type == ATR_U64 ? high : atr_sub(high, atr_add(atr_and(upper(a, 63), b), atr_and(upper(b, 63), a)));
}
