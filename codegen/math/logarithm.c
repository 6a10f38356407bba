/* log, and the functions that are made from it. Each starts by writing x as 2^k * m, with m within sqrt(2) of 1. */
#include "codegen/math/coefficients.h"
#include "codegen/math/floats.h"

typedef struct reduced {
    atri_reg k, m;
} reduced;

static reduced reduce(floats f, atri_reg x) {
    atri_reg subnormal = is(f, x, ATR_LT, ldexp(1, 1 - f->bias));
    atri_reg bits = to_bits(f, pick(f, subnormal, times(f, x, 0x1p64), x));
    atri_reg lowest = to_bits(f, number(f, M_SQRT1_2));
    bits = add(f, bits, sub(f, to_bits(f, number(f, 1)), lowest));
    atri_reg m = from_bits(f, add(f, masked(f, bits, (UINT64_C(1) << f->mantissa) - 1), lowest));
    /* Few CPUs convert vectors of 64-bit integers, so the exponent field becomes a float by way of the rounder. */
    atri_reg field = from_bits(f, add(f, shift_down(f, bits, f->mantissa), to_bits(f, number(f, rounder(f)))));
    double offset = rounder(f) + f->bias;
    return (reduced){sub(f, field, pick(f, subnormal, number(f, offset + 64), number(f, offset))), m};
}

static atri_reg is_regular(floats f, atri_reg x) {
    return atri_and(f->e, is(f, x, ATR_GT, 0), is(f, x, ATR_LT, INFINITY));
}

static atri_reg with_special_cases(floats f, atri_reg x, atri_reg logarithm) {
    atri_reg special = pick(f, is(f, x, ATR_EQ, 0), number(f, -INFINITY), x);
    return pick(f, is_regular(f, x), logarithm, pick(f, is(f, x, ATR_LT, 0), number(f, NAN), special));
}

/* log(x) + small. With d = m - 1 and s = d / (2 + d), the leading term 2s is d - s * d, and d is exact. */
static atri_reg log_plus(floats f, atri_reg x, atri_reg small) {
    reduced p = reduce(f, x);
    atri_reg d = plus(f, p.m, -1), s = over(f, d, plus(f, p.m, 1)), z = mul(f, s, s);
    atri_reg low = times(f, p.k, ln2_terms[f->row][1]);
    low = mad(f, s, mad(f, z, POLYNOMIAL(f, z, log_terms), neg(f, d)), small ? add(f, low, small) : low);
    return mad(f, p.k, number(f, ln2_terms[f->row][0]), add(f, d, low));
}

atri_reg atri_log(floats f, atri_reg x) { return with_special_cases(f, x, log_plus(f, x, NULL)); }

atri_reg atri_log1p(floats f, atri_reg x) {
    atri_reg sum = plus(f, x, 1), lost = sub(f, x, plus(f, sum, -1));
    return pick(f, is(f, x, ATR_EQ, 0), x, with_special_cases(f, sum, log_plus(f, sum, over(f, lost, sum))));
}

/* A first guess by logarithms, and one step of Newton's method. */
atri_reg atri_cbrt(floats f, atri_reg x) {
    atri_reg a = magnitude(f, x), root = atri_exp(f, times(f, log_plus(f, a, NULL), 1.0 / 3));
    root = mad(f, sub(f, over(f, a, mul(f, root, root)), root), number(f, 1.0 / 3), root);
    return pick(f, is_regular(f, a), flip(f, root, x), x);
}

/* A number with twice the digits of an f64, as a sum. pow needs them, since exp multiplies an error by up to 700. */
typedef struct pair {
    atri_reg head, tail;
} pair;

/* `large` is 0, or no smaller than `small`. */
static pair exact_sum(floats f, atri_reg large, atri_reg small) {
    atri_reg head = add(f, large, small);
    return (pair){head, sub(f, small, sub(f, head, large))};
}

static pair halves(floats f, atri_reg x) {
    atri_reg scaled = times(f, x, 0x1p27 + 1), head = sub(f, scaled, sub(f, scaled, x));
    return (pair){head, sub(f, x, head)};
}

static pair exact_product(floats f, atri_reg a, atri_reg b) {
    atri_reg head = mul(f, a, b);
    if (f->e->target->has_fma) return (pair){head, mad(f, a, b, neg(f, head))};
    pair x = halves(f, a), y = halves(f, b);
    atri_reg tail = mad(f, x.head, y.tail, mad(f, x.head, y.head, neg(f, head)));
    return (pair){head, mad(f, x.tail, y.tail, mad(f, x.tail, y.head, tail))};
}

static pair long_sum(floats f, pair large, pair small) {
    pair sum = exact_sum(f, large.head, small.head);
    return (pair){sum.head, add(f, sum.tail, add(f, large.tail, small.tail))};
}

static pair long_product(floats f, pair a, pair b) {
    pair product = exact_product(f, a.head, b.head);
    return (pair){product.head, mad(f, a.head, b.tail, mad(f, a.tail, b.head, product.tail))};
}

static pair long_log(floats f, atri_reg x) {
    reduced p = reduce(f, x);
    atri_reg d = plus(f, p.m, -1);
    pair divisor = exact_sum(f, number(f, 2), d), s = {over(f, d, divisor.head)};
    pair back = long_product(f, (pair){s.head, number(f, 0)}, divisor);
    s.tail = over(f, sub(f, sub(f, d, back.head), back.tail), divisor.head);

    pair z = long_product(f, s, s), two_thirds = {number(f, 2.0 / 3), number(f, 0x1p-53 / 3)};
    atri_reg rest = mul(f, z.head, horner(f, z.head, long_log_terms[0], ATRI_LENGTH(long_log_terms[0])));
    pair cubic = long_product(f, long_product(f, z, s), long_sum(f, two_thirds, (pair){rest, number(f, 0)}));
    pair sum = long_sum(f, (pair){times(f, s.head, 2), times(f, s.tail, 2)}, cubic);
    sum = long_sum(f, (pair){times(f, p.k, ln2_terms[1][0]), times(f, p.k, ln2_terms[1][1])}, sum);
    return exact_sum(f, sum.head, sum.tail);
}

/* exp(y * log(a)), for a >= 0. */
static atri_reg positive_power(floats f, atri_reg a, atri_reg y) {
    atri_emitter *e = f->e;
    if (f->type == ATR_F32) {
        atri_floats wide = atri_floats_of(e, ATR_F64, f->lanes);
        atri_reg logarithm = atri_log(&wide, atri_cast(e, a, ATR_F32, ATR_F64));
        return atri_cast(e, atri_exp(&wide, mul(f, logarithm, atri_cast(e, y, ATR_F32, ATR_F64))), ATR_F64, ATR_F32);
    }
    pair logarithm = long_log(f, a);
    logarithm.head = with_special_cases(f, a, logarithm.head);
    pair exponent = long_product(f, logarithm, (pair){y, number(f, 0)});
    atri_reg in_range = is(f, magnitude(f, exponent.head), ATR_LT, 1000);
    return atri_long_exp(f, exponent.head, pick(f, in_range, exponent.tail, number(f, 0)));
}

static atri_reg has_fraction(floats f, atri_reg x) { return atri_compare(f->e, atri_round_even(f, x), ATR_NE, x); }

/* The special cases are C's. */
atri_reg atri_pow(floats f, atri_reg x, atri_reg y) {
    atri_emitter *e = f->e;
    atri_reg a = magnitude(f, x), fractional = has_fraction(f, y);
    atri_reg is_one = atri_or(e, is(f, a, ATR_EQ, 1), is(f, y, ATR_EQ, 0));
    atri_reg power = pick(f, is_one, number(f, 1), positive_power(f, a, y));
    atri_reg odd = atri_and(e, atri_not(e, fractional), has_fraction(f, times(f, y, 0.5)));
    atri_reg complex_root = atri_and(e, fractional, is_regular(f, neg(f, x)));
    return pick(f, complex_root, number(f, NAN), pick(f, odd, flip(f, power, x), power));
}
