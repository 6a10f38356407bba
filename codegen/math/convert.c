/* Conversions between element types. The 16-bit floats go through f32. */
#include "codegen/math/elementwise.h"
#include "codegen/math/floats.h"

enum {
    F16_DROPPED = 13,       /* the bits of an f32's mantissa that an f16 lacks */
    F16_REBIAS = 112 << 23, /* the difference of their biases, in an f32's exponent field */
    F16_INFINITY = 0x7c00,
};

/* No step reads a subnormal f32, which is slow on some CPUs. */
static atri_reg widen_f16(floats f, atri_reg half) {
    if (f->e->target->has_f16) return atri_f16_instruction(f->e, half, ATR_F32);
    atri_reg bits = atri_cast(f->e, half, ATR_U16, ATR_U32), size = masked(f, bits, 0x7fff);
    atri_reg normal = plus(f, shift_up(f, size, F16_DROPPED), F16_REBIAS);
    normal = pick(f, is(f, size, ATR_GE, F16_INFINITY), plus(f, normal, F16_REBIAS), normal);
    atri_reg subnormal = times(f, atri_cast(f->e, size, ATR_S32, ATR_F32), 0x1p-24);
    atri_reg wide = pick(f, is(f, size, ATR_LT, 0x400), subnormal, from_bits(f, normal));
    return flip(f, wide, from_bits(f, shift_up(f, bits, 16)));
}

static atri_reg widen(floats f, atri_reg half, atr_type from) {
    if (from == ATR_F16) return widen_f16(f, half);
    return from_bits(f, shift_up(f, atri_cast(f->e, half, ATR_U16, ATR_U32), 16));
}

atri_reg atri_round_bits(atri_emitter *e, atri_reg bits, int dropped) {
    atri_reg kept = atri_binary(e, ATRI_SHR_UNSIGNED, bits, atri_like(bits, dropped));
    atri_reg below_half = atri_like_bits(bits, (UINT64_C(1) << (dropped - 1)) - 1);
    return atri_add(e, atri_add(e, bits, below_half), atri_and(e, kept, atri_like(bits, 1)));
}

static atri_reg narrow_f16(floats f, atri_reg x) {
    if (f->e->target->has_f16) return atri_f16_instruction(f->e, x, ATR_F16);
    atri_reg a = at_most(f, magnitude(f, x), 0x1p16); /* which becomes infinity */
    atri_reg normal = atri_round_bits(f->e, plus(f, to_bits(f, a), -F16_REBIAS), F16_DROPPED);
    atri_reg subnormal = masked(f, to_bits(f, plus(f, a, 0.5)), 0xffff); /* the last place of 0.5 is 2^-24 */
    atri_reg bits = pick(f, is(f, a, ATR_LT, 0x1p-14), subnormal, shift_down(f, normal, F16_DROPPED));
    bits = pick(f, is_nan(f, x), atri_like(bits, F16_INFINITY | 0x200), bits);
    return atri_cast(f->e, atri_or(f->e, bits, shift_down(f, sign_bit(f, x), 16)), ATR_U32, ATR_U16);
}

static atri_reg high_half(floats f, atri_reg bits) {
    return atri_cast(f->e, shift_down(f, bits, 16), ATR_U32, ATR_U16);
}

static atri_reg narrow(floats f, atri_reg x, atr_type to) {
    if (to == ATR_F16) return narrow_f16(f, x);
    atri_reg bits = to_bits(f, x), quiet = atri_or(f->e, bits, atri_like(bits, 1 << 22));
    return high_half(f, pick(f, is_nan(f, x), quiet, atri_round_bits(f->e, bits, 16)));
}

/* The CPU's own arithmetic gives the NaN of an operand, or its default one. Neither has low bits that could carry. */
atri_reg atri_result_as_bf16(floats f, atri_op op, atri_reg x) {
    switch (op) {
    case ATRI_ABS:
    case ATRI_NEG:
    case ATRI_MAX:
    case ATRI_MIN:
    case ATRI_CLAMP: return high_half(f, to_bits(f, x));
    case ATRI_ADD:
    case ATRI_SUB:
    case ATRI_MUL:
    case ATRI_DIV: return high_half(f, atri_round_bits(f->e, to_bits(f, x), 16));
    default: return narrow(f, x, ATR_BF16);
    }
}

/* An f64 cut to an f32 whose last bit says that something was lost. Rounding that again is as good as rounding once. */
static atri_reg round_to_odd(floats f, atri_reg x) {
    atri_emitter *e = f->e;
    atri_reg nearest = atri_cast(e, x, ATR_F64, ATR_F32), back = atri_cast(e, nearest, ATR_F32, ATR_F64);
    atri_reg went_up = atri_compare(e, magnitude(f, back), ATR_GT, magnitude(f, x));
    atri_reg cut = sub(f, to_bits(f, nearest), atri_cast(e, went_up, ATR_PRED, ATR_U32));
    return from_bits(f, atri_or(e, cut, atri_cast(e, atri_compare(e, back, ATR_NE, x), ATR_PRED, ATR_U32)));
}

/* Truncates and saturates. A NaN gives 0. */
static atri_reg to_integer(floats f, atri_reg x, atr_type to) {
    atri_emitter *e = f->e;
    bool is_signed = atri_is(to, ATRI_SIGNED);
    int digits = atri_type_bits(to) - is_signed;
    atri_reg too_large = is(f, x, ATR_GE, ldexp(1, digits));
    atri_reg safe = pick(f, is(f, x, ATR_LT, ldexp(1, digits)), x, number(f, 0));
    safe = at_least(f, safe, is_signed ? -ldexp(1, digits) : 0);
    atr_type through = digits < 32 ? ATR_S32 : to;
    atri_reg whole = atri_cast(e, safe, f->type, through);
    return atri_cast(e, pick(f, too_large, atri_like_bits(whole, UINT64_MAX >> (64 - digits)), whole), through, to);
}

atri_reg atri_emit_convert(atri_emitter *e, atri_reg value, atr_type from, atr_type to) {
    if (from == to) return value;
    atri_floats single = atri_floats_of(e, ATR_F32, atri_lanes(value));
    if (atri_is(from, ATRI_HALF)) return atri_emit_convert(e, widen(&single, value, from), ATR_F32, to);
    if (atri_is(to, ATRI_HALF))
        return narrow(&single, from == ATR_F64 ? round_to_odd(&single, value) : atri_cast(e, value, from, ATR_F32), to);
    if (!atri_is(from, ATRI_FLOAT) || !atri_is(to, ATRI_INTEGER)) return atri_cast(e, value, from, to);
    atri_floats source = atri_floats_of(e, from, single.lanes);
    return to_integer(&source, value, to);
}
