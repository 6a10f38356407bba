/* Reading and printing the elements of constants. */
#include "ir/text/literal.h"

#include "ir/scalar.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static uint64_t all_bits(atr_type type) { return UINT64_MAX >> (64 - 8 * atr_type_size(type)); }
static uint64_t sign_bit(atr_type type) { return all_bits(type) / 2 + 1; }

static uint64_t float_bits(atr_type type, double value) {
    uint64_t element = 0;
    atri_write_double(type, &element, value);
    return atri_read_bits(type, &element);
}

static uint64_t mantissa_mask(atr_type type) { return sign_bit(type) - 1 - float_bits(type, INFINITY); }
static uint64_t quiet_bit(atr_type type) { return mantissa_mask(type) / 2 + 1; }

typedef struct reader {
    atri_scanner *s;
    const atri_shape *shape;
    char open[2], close[2];
    atri_text bytes; /* grows with the text, so that a declared shape alone allocates nothing */
} reader;

static _Noreturn void expected_element(const reader *r) {
    atri_expected(r->s, atri_format(r->s->scratch, "a value of type %s", atr_type_name(r->shape->type)));
}

static bool is_hex(const char *at) { return at[0] == '0' && at[1] == 'x'; }

/* Reads decimal or hexadecimal digits from `at` on. */
static uint64_t read_magnitude(const reader *r, const char *at, uint64_t limit) {
    int base = is_hex(at) ? 16 : 10;
    const char *digits = base == 16 ? at + 2 : at;
    uint64_t value = 0;
    for (at = digits; atri_hex_digit(*at) >= 0 && atri_hex_digit(*at) < base; at++)
        if (__builtin_mul_overflow(value, base, &value) || __builtin_add_overflow(value, atri_hex_digit(*at), &value))
            expected_element(r);
    if (at == digits || value > limit || *at == '.') expected_element(r);
    atri_seek(r->s, at);
    return value;
}

static uint64_t read_integer(const reader *r) {
    atr_type type = r->shape->type;
    const char *at = r->s->at + (*r->s->at == '+');
    bool is_signed = atri_is(type, ATRI_SIGNED);
    if (*at == '-') return -read_magnitude(r, at + 1, is_signed ? sign_bit(type) : 0);
    bool is_signless = is_hex(at) || *r->open == '['; /* as MLIR's are */
    return read_magnitude(r, at, is_signed && !is_signless ? sign_bit(type) - 1 : all_bits(type));
}

static uint64_t read_pred(const reader *r) {
    if (atri_accept_word(r->s, "true")) return 1;
    return atri_accept_word(r->s, "false") ? 0 : read_magnitude(r, r->s->at, 1);
}

/* HLO's nan(0x1) gives the mantissa. */
static uint64_t read_payload(const reader *r) {
    if (!atri_accept_joined(r->s, '(')) return quiet_bit(r->shape->type);
    uint64_t payload = read_magnitude(r, r->s->at, mantissa_mask(r->shape->type));
    if (!payload) ATRI_FAIL_AT(r->s, r->s->at, ATR_INVALID, "a NaN's payload cannot be 0");
    atri_expect(r->s, ")");
    return payload;
}

static uint64_t read_float(const reader *r) {
    atr_type type = r->shape->type;
    atri_scanner *s = r->s;
    bool in_mlir = *r->open == '[';
    if (in_mlir && is_hex(s->at)) return read_magnitude(r, s->at, all_bits(type)); /* the bits themselves */
    uint64_t sign = *s->at == '-' ? sign_bit(type) : 0, infinity = float_bits(type, INFINITY);
    if (atri_accept_word(s, sign ? "-inf" : "inf")) return sign | infinity;
    if (atri_accept_word(s, sign ? "-nan" : "nan")) return sign | infinity | read_payload(r);
    const char *digits = s->at + (sign || *s->at == '+');
    if (!atri_is_digit(digits[*digits == '.']) || (*digits == '0' && (digits[1] | 0x20) == 'x')) expected_element(r);
    char *end;
    uint64_t bits = float_bits(type, strtod(digits, &end));
    if (bits == infinity)
        ATRI_FAIL_AT(s, s->at, in_mlir ? ATR_UNSUPPORTED : ATR_INVALID, "%s is too large for %s",
                     atri_show(s, (atri_span){s->at, (size_t)(end - s->at)}), atr_type_name(type));
    atri_seek(s, end);
    return sign | bits;
}

static void read_element(reader *r) {
    atr_type type = r->shape->type;
    uint64_t element = 0;
    if (atri_is(type, ATRI_FLOAT))
        atri_write_bits(type, &element, read_float(r));
    else
        atri_write_bits(type, &element, type == ATR_PRED ? read_pred(r) : read_integer(r));
    atri_append(&r->bytes, &element, atr_type_size(type));
}

static void read_axis(reader *r, int axis) {
    atri_scanner *s = r->s;
    if (axis == r->shape->dims.count) {
        read_element(r);
        return;
    }
    const char *start = s->at;
    atri_expect(s, r->open);
    if (atri_accept(s, "..."))
        ATRI_FAIL_AT(s, start, ATR_INVALID,
                     "the export left out this constant's elements. Export it whole: as StableHLO, or with "
                     "print_large_constants set in XLA's HloPrintOptions. Or make the array an argument");
    int64_t count = 0;
    for (; atri_more(s, r->close, count); count++) read_axis(r, axis + 1);
    bool abridged = !axis && !count && !r->shape->elements;
    if (count != r->shape->dims.at[axis] && !abridged)
        ATRI_FAIL_AT(s, start, ATR_INVALID, "expected %" PRId64 " entries on axis %d of %s, given %" PRId64,
                     r->shape->dims.at[axis], axis, atri_shape_text(s->graph, r->shape), count);
}

atr_value atri_scan_literal(atri_scanner *s, const atri_shape *shape, const char *brackets) {
    reader r = {s, shape, {brackets[0]}, {brackets[1]}, {.arena = s->scratch}};
    atri_append(&r.bytes, "", 0);
    read_axis(&r, 0);
    return atri_constant(s->graph, shape, r.bytes.chars);
}

typedef struct printer {
    atri_text *text;
    const atri_shape *shape;
    const char *next;
} printer;

/* With the fewest digits that read back, from a count that is enough for most numbers that people type. */
static void print_finite(const printer *p, double value, uint64_t bits) {
    atr_type type = p->shape->type;
    char digits[64];
    for (int precision = type == ATR_F64 ? 15 : 6; precision <= 17; precision++) {
        (void)snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (float_bits(type, strtod(digits, NULL)) == bits) break;
    }
    atri_printf(p->text, "%s", digits);
}

static void print_float(const printer *p, uint64_t bits) {
    atr_type type = p->shape->type;
    uint64_t magnitude = bits & ~sign_bit(type), infinity = float_bits(type, INFINITY);
    if (bits != magnitude) atri_printf(p->text, "-");
    if (bits == sign_bit(type))
        atri_printf(p->text, "0.0"); /* XLA reads -0 as an integer, and loses the sign */
    else if (magnitude < infinity)
        print_finite(p, fabs(atri_read_double(type, p->next)), magnitude);
    else if (magnitude == infinity || magnitude - infinity == quiet_bit(type))
        atri_printf(p->text, "%s", magnitude == infinity ? "inf" : "nan");
    else
        atri_printf(p->text, "nan(0x%" PRIx64 ")", magnitude - infinity);
}

static void print_element(printer *p) {
    atr_type type = p->shape->type;
    uint64_t bits = atri_read_bits(type, p->next);
    if (type == ATR_PRED)
        atri_printf(p->text, "%s", bits ? "true" : "false");
    else if (atri_is(type, ATRI_SIGNED))
        atri_printf(p->text, "%" PRId64, (int64_t)bits);
    else if (atri_is(type, ATRI_UNSIGNED))
        atri_printf(p->text, "%" PRIu64, bits);
    else
        print_float(p, bits);
    p->next += atr_type_size(type);
}

static void print_axis(printer *p, int axis) {
    if (axis == p->shape->dims.count) {
        print_element(p);
        return;
    }
    atri_printf(p->text, "{");
    for (int64_t i = 0; i < p->shape->dims.at[axis]; i++) {
        if (i) atri_printf(p->text, ", ");
        print_axis(p, axis + 1);
    }
    atri_printf(p->text, "}");
}

void atri_print_literal(atri_text *text, const atri_shape *shape, const void *elements) {
    if (shape->elements)
        print_axis(&(printer){text, shape, elements}, 0);
    else
        atri_printf(text, "{}"); /* XLA writes braces for each row, and an empty tensor may have billions */
}
