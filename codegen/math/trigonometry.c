/* sin, cos and tan, which start by writing |x| as n * pi / 2 + r, with |r| <= pi / 4; and atan2. */
#include "codegen/math/coefficients.h"
#include "codegen/math/floats.h"
#include "support/text.h"

/* Below this, n times a short piece of pi / 2 is exact in f64. */
static const double moderate = 0x1p20;
/* Below this f32 will do, since an FMA subtracts the first piece exactly, and the third shows only in a tiny r. */
static const double small = 0x1p15;

typedef struct reduced {
    atri_reg n; /* only its two lowest bits are right */
    atri_reg r;
} reduced;

static reduced reduce_by_pieces(floats f, atri_reg a, const double *pieces) {
    atri_reg shifted = mad(f, a, number(f, M_2_PI), number(f, rounder(f)));
    atri_reg n = plus(f, shifted, -rounder(f));
    for (int i = 0; i < ATRI_LENGTH(half_pi_terms[0]) && pieces[i] != 0; i++) a = mad(f, n, number(f, -pieces[i]), a);
    return (reduced){to_bits(f, shifted), a};
}

static atri_reg low_word(floats f, atri_reg x) { return masked(f, x, UINT32_MAX); }

/* Payne and Hanek's method. Of 2 / pi, the bits whose products with `a` are multiples of 4 do not matter. The next 192
 * times a's integer mantissa give a * 2 / pi modulo 4, as six words with the point two bits into the first. */
static reduced reduce_huge(floats f, atri_reg a) {
    enum { WORDS = 6 };
    atri_emitter *e = f->e;
    atri_ptr table = atri_table(e, ATR_U64, ATRI_LENGTH(two_over_pi), two_over_pi);
    atri_reg bits = to_bits(f, a), first_bit = plus(f, shift_down(f, bits, 52), 62 - 1075);
    atri_reg low = low_word(f, bits), high = plus(f, masked(f, shift_down(f, bits, 32), 0xfffff), 0x100000);

    atri_reg words[WORDS], carry = atri_like(bits, 0), high_product = carry;
    for (int i = WORDS - 1; i >= 0; i--) {
        atri_reg index = plus(f, shift_down(f, first_bit, 5), i);
        atri_reg entry = atri_load(e, atri_at(e, table, index, 1), 0);
        atri_reg factor = shift_down(f, atri_binary(e, ATRI_SHL, entry, masked(f, first_bit, 31)), 32);
        atri_reg low_product = mul(f, low, factor);
        atri_reg column = add(f, add(f, carry, high_product), low_word(f, low_product));
        words[i] = low_word(f, column);
        carry = add(f, shift_down(f, column, 32), shift_down(f, low_product, 32));
        high_product = mul(f, high, factor);
    }

    atri_reg n = shift_down(f, plus(f, words[0], 1 << 29), 30);
    atri_reg fraction = atri_cast(e, sub(f, words[0], shift_up(f, n, 30)), ATR_S64, ATR_F64);
    for (int i = 1; i < WORDS - 1; i++)
        fraction = mad(f, atri_cast(e, words[i], ATR_S64, ATR_F64), number(f, ldexp(1, -32 * i)), fraction);
    return (reduced){n, times(f, fraction, ldexp(M_PI_2, -30))};
}

/* Computed in f64, and narrowed. */
static reduced reduce_in_f64(floats f, atri_reg a, bool is_huge) {
    atri_emitter *e = f->e;
    atri_floats wide = atri_floats_of(e, ATR_F64, f->lanes);
    a = atri_cast(e, a, f->type, ATR_F64);
    reduced p = is_huge ? reduce_huge(&wide, a) : reduce_by_pieces(&wide, a, half_pi_terms[f->row]);
    return (reduced){atri_cast(e, p.n, ATR_U64, f->bits), atri_cast(e, p.r, ATR_F64, f->type)};
}

typedef struct rare_call {
    atri_ptr n, r; /* r starts as the argument */
    int lanes;
} rare_call;

/* Inline, this would be most of the time that a sine takes to compile. */
static void reduce_in_memory(atri_emitter *e, const void *context) {
    const rare_call *call = context;
    atri_floats scalar = atri_floats_of(e, call->r.type, 0);
    ATRI_RANGE (e, i, call->lanes ? call->lanes : 1) {
        atri_reg a = atri_load(e, atri_at(e, call->r, i, 1), 0);
        atri_reg huge = atri_and(e, is(&scalar, a, ATR_GE, moderate), is(&scalar, a, ATR_LT, INFINITY));
        for (int is_huge = 0; is_huge < 2; is_huge++) {
            ATRI_IF (e, is_huge ? huge : atri_not(e, huge)) {
                reduced one = reduce_in_f64(&scalar, a, is_huge);
                atri_store(e, atri_at(e, call->n, i, 1), one.n);
                atri_store(e, atri_at(e, call->r, i, 1), one.r);
            }
        }
    }
}

static reduced reduce(floats f, atri_reg x) {
    enum { FUSED_F32 = 2 }; /* its row of half_pi_terms */
    atri_emitter *e = f->e;
    bool in_f32 = f->type == ATR_F32 && e->target->has_fma;
    atri_reg a = magnitude(f, x), far = is(f, a, ATR_GE, in_f32 ? small : moderate);
    reduced usual = in_f32 ? reduce_by_pieces(f, a, half_pi_terms[FUSED_F32]) : reduce_in_f64(f, a, false);
    atri_var n = atri_variable(e, usual.n), r = atri_variable(e, usual.r);
    ATRI_IF (e, atri_any(e, far)) {
        rare_call call = {atri_stack(e, f->bits, f->lanes + 1), atri_stack(e, f->type, f->lanes + 1), f->lanes};
        atri_ptr rare_n = call.n, rare_r = call.r;
        atri_store(e, rare_r, a);
        atri_emit_apart(e, atri_format(e->arena, "reduce_far_%d_%d", atri_type_bits(f->type), f->lanes), 2,
                        (atri_reg *[]){&call.n.address, &call.r.address}, reduce_in_memory, &call);
        atri_set(e, n, pick(f, far, atri_load(e, rare_n, f->lanes), usual.n));
        atri_set(e, r, pick(f, far, atri_load(e, rare_r, f->lanes), usual.r));
    }
    return (reduced){atri_get(e, n), atri_get(e, r)};
}

/* sin((n + quarters) * pi / 2 + r) */
static atri_reg sine(floats f, reduced p, int quarters) {
    atri_reg n = plus(f, p.n, quarters), z = mul(f, p.r, p.r);
    atri_reg sin_r = mad(f, mul(f, p.r, z), POLYNOMIAL(f, z, sin_terms), p.r);
    atri_reg cos_r = mad(f, z, POLYNOMIAL(f, z, cos_terms), number(f, 1));
    atri_reg second_bit = from_bits(f, shift_up(f, n, atri_type_bits(f->type) - 2));
    return flip(f, pick(f, is(f, masked(f, n, 1), ATR_EQ, 0), sin_r, cos_r), second_bit);
}

atri_reg atri_sin(floats f, atri_reg x) { return flip(f, sine(f, reduce(f, x), 0), x); }
atri_reg atri_cos(floats f, atri_reg x) { return sine(f, reduce(f, x), 1); }

atri_reg atri_tan(floats f, atri_reg x) {
    reduced p = reduce(f, x);
    return flip(f, over(f, sine(f, p, 0), sine(f, p, 1)), x);
}

/* The angle is found in the first octant, and then mirrored. */
atri_reg atri_atan2(floats f, atri_reg y, atri_reg x) {
    atri_emitter *e = f->e;
    atri_reg rise = magnitude(f, y), run = magnitude(f, x), steep = atri_compare(e, rise, ATR_GT, run);
    atri_reg t = over(f, pick(f, steep, run, rise), pick(f, steep, rise, run));
    atri_reg diagonal = pick(f, is(f, run, ATR_EQ, 0), run, number(f, 1)); /* instead of 0 / 0 and inf / inf */
    t = pick(f, atri_compare(e, rise, ATR_EQ, run), diagonal, t);
    atri_reg z = mul(f, t, t), angle = mad(f, mul(f, t, z), POLYNOMIAL(f, z, atan_terms), t);
    angle = pick(f, steep, sub(f, number(f, M_PI_2), angle), angle);
    return flip(f, pick(f, has_sign(f, x), sub(f, number(f, M_PI), angle), angle), y);
}
