/* Rounding to integers, and the remainder of floats. */
#include "codegen/math/floats.h"

/* Every CPU with FMA has instructions that round. On another, LLVM might call the C library. */
static atri_reg by_instruction(floats f, const char *name, atri_reg x) {
    return f->e->target->has_fma ? atri_intrinsic(f->e, name, 1, &x) : NULL;
}

atri_reg atri_round_even(floats f, atri_reg x) {
    atri_reg rounded = by_instruction(f, "llvm.roundeven", x);
    if (rounded) return rounded;
    double whole = ldexp(1, f->mantissa); /* from here on, every float is an integer */
    atri_reg a = magnitude(f, x);
    return pick(f, is(f, a, ATR_LT, whole), flip(f, plus(f, plus(f, a, whole), -whole), x), x);
}

atri_reg atri_floor(floats f, atri_reg x) {
    atri_reg rounded = by_instruction(f, "llvm.floor", x);
    if (rounded) return rounded;
    rounded = atri_round_even(f, x);
    return pick(f, atri_compare(f->e, rounded, ATR_GT, x), plus(f, rounded, -1), rounded);
}

atri_reg atri_ceil(floats f, atri_reg x) {
    atri_reg rounded = by_instruction(f, "llvm.ceil", x);
    return rounded ? rounded : neg(f, atri_floor(f, neg(f, x)));
}

atri_reg atri_round_away(floats f, atri_reg x) {
    double below_half = 0.5 - ldexp(0.25, -f->mantissa); /* a whole half would carry this very number up to 1 */
    return flip(f, atri_floor(f, plus(f, magnitude(f, x), below_half)), x);
}

/* |x| is digits * 2^(exponent - bias - mantissa). Both are u64. */
typedef struct parts {
    atri_reg digits, exponent;
} parts;

static parts take_apart(floats f, atri_reg a) {
    atri_reg bits = atri_cast(f->e, to_bits(f, a), f->bits, ATR_U64);
    atri_reg exponent = atri_greater(f->e, shift_down(f, bits, f->mantissa), atri_like(bits, 1));
    return (parts){sub(f, bits, shift_up(f, plus(f, exponent, -1), f->mantissa)), exponent};
}

/* Long division of the digits, which takes one round unless the quotient is large. */
atri_reg atri_remainder(floats f, atri_reg x, atri_reg y) {
    atri_emitter *e = f->e;
    atri_reg a = magnitude(f, x), b = magnitude(f, y);
    atri_reg valid = atri_and(e, is(f, a, ATR_LT, INFINITY), is(f, b, ATR_GT, 0));
    atri_reg divides = atri_and(e, valid, atri_compare(e, a, ATR_GE, b));
    parts top = take_apart(f, pick(f, divides, a, number(f, 1)));
    parts bottom = take_apart(f, pick(f, divides, b, number(f, 1)));

    atri_var rest = atri_variable(e, top.digits), places = atri_variable(e, sub(f, top.exponent, bottom.exponent));
    atri_scope loop = atri_begin_do(e);
    atri_reg step = atri_lesser(e, atri_get(e, places), atri_like(top.digits, 63 - f->mantissa));
    atri_reg shifted = atri_binary(e, ATRI_SHL, atri_get(e, rest), step);
    atri_set(e, rest, atri_binary(e, ATRI_MODULO_UNSIGNED, shifted, bottom.digits));
    atri_set(e, places, sub(f, atri_get(e, places), step));
    atri_end_do_while(e, &loop, atri_any(e, is(f, atri_get(e, places), ATR_GT, 0)));

    atri_reg fraction = times(f, atri_cast(e, atri_get(e, rest), ATR_S64, f->type), ldexp(1, -f->mantissa));
    atri_reg scale = from_bits(f, atri_cast(e, shift_up(f, bottom.exponent, f->mantissa), ATR_U64, f->bits));
    return pick(f, divides, flip(f, mul(f, fraction, scale), x), pick(f, valid, x, number(f, NAN)));
}
