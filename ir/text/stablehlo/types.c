/* Reads MLIR's types and dense constants. */
#include "ir/dims.h"
#include "ir/text/literal.h"
#include "ir/text/stablehlo/stablehlo.h"

#include <inttypes.h>

static atr_type scan_element_type(atri_scanner *s) {
    static const char *const names[] = {
        [ATR_PRED] = "i1",      [ATR_S8] = "i8 si8", [ATR_S16] = "i16 si16", [ATR_S32] = "i32 si32",
        [ATR_S64] = "i64 si64", [ATR_U8] = "ui8",    [ATR_U16] = "ui16",     [ATR_U32] = "ui32",
        [ATR_U64] = "ui64",     [ATR_F16] = "f16",   [ATR_BF16] = "bf16",    [ATR_F32] = "f32",
        [ATR_F64] = "f64",
    };
    atri_accept(s, "!");
    atri_span name = atri_scan_word(s, "an element type");
    for (atr_type type = ATR_PRED; type <= ATR_F64; type++)
        if (atri_span_in(name, names[type])) return type;
    atri_refuse_type(s, name);
}

static const atri_shape *scan_tensor(atri_scanner *s) {
    const char *start = s->at, *blame = s->blame;
    if (!atri_accept_word(s, "tensor")) {
        if (*s->at != '!' && !atri_is_letter(*s->at)) atri_expected(s, "a type such as tensor<2x3xf32>");
        scan_element_type(s);
        ATRI_FAIL_AT(s, start, ATR_UNSUPPORTED,
                     "a scalar outside a tensor is not supported: write tensor<f32> for f32");
    }
    atri_expect(s, "<");
    s->blame = start;
    atr_dims dims = {0};
    while (atri_is_digit(*s->at) || *s->at == '-') {
        atri_dims_push(&dims, atri_scan_int(s));
        atri_expect(s, "x");
    }
    atri_refuse_dynamic(s);
    const atri_shape *shape = atri_array(s->graph, scan_element_type(s), dims);
    if (*s->at == ',') atri_fail(ATR_UNSUPPORTED, "a tensor with an encoding is not supported");
    atri_expect(s, ">");
    s->blame = blame;
    return shape;
}

static const atri_shape *scan_type(atri_scanner *s, int depth) {
    if (!atri_accept_word(s, "tuple")) return scan_tensor(s);
    atri_check_depth(s, depth + 1, "tuples");
    atri_shapes items = {0};
    atri_expect(s, "<");
    while (atri_more(s, ">", items.count)) ATRI_PUSH(s->scratch, items, scan_type(s, depth + 1));
    return atri_tuple_shape(s->graph, items.count, items.at);
}

const atri_shape *atri_scan_type(atri_scanner *s) { return scan_type(s, 0); }

static atri_text scan_hex_bytes(atri_scanner *s) {
    atri_span hex = atri_scan_string(s);
    ATRI_REQUIRE(hex.size % 2 == 0 && hex.at[0] == '0' && hex.at[1] == 'x',
                 "expected \"0x\" and two hexadecimal digits for each byte");
    atri_text bytes = {.chars = ATRI_NEW(s->scratch, char, hex.size / 2)};
    for (const char *at = hex.at + 2; at < hex.at + hex.size; at += 2) {
        int high = atri_hex_digit(at[0]), low = atri_hex_digit(at[1]);
        if (high < 0 || low < 0) ATRI_FAIL_AT(s, at, ATR_INVALID, "expected two hexadecimal digits");
        bytes.chars[bytes.size++] = (char)(high << 4 | low);
    }
    return bytes;
}

/* The bytes of all elements, or of one. MLIR once packed eight preds into a byte, and now gives each its own. */
static atr_value scan_hex(atri_scanner *s, const atri_shape *shape, const atri_shape *scalar) {
    atri_text bytes = scan_hex_bytes(s);
    int64_t size = (int64_t)bytes.size;
    if (shape->type == ATR_PRED && size != shape->bytes && size == (shape->elements + 7) / 8) {
        char *unpacked = ATRI_NEW(s->scratch, char, shape->elements);
        for (int64_t i = 0; i < shape->elements; i++)
            unpacked[i] = (char)((unsigned char)bytes.chars[i / 8] >> i % 8 & 1);
        return atri_constant(s->graph, shape, unpacked);
    }
    for (int64_t i = 0; shape->type == ATR_PRED && i < size; i++) bytes.chars[i] = (char)(bytes.chars[i] != 0);
    if (size == shape->bytes) return atri_constant(s->graph, shape, bytes.chars);
    ATRI_REQUIRE(size == scalar->bytes, "expected %" PRId64 " bytes for %s, given %" PRId64, shape->bytes,
                 atri_shape_text(s->graph, shape), size);
    return atri_filled(atri_constant(s->graph, scalar, bytes.chars), shape->dims);
}

static atr_value scan_elements(atri_scanner *s, const atri_shape *shape) {
    ATRI_REQUIRE(shape->type != ATR_TUPLE, "expected a tensor's type, given %s", atri_shape_text(s->graph, shape));
    const atri_shape *scalar = atri_array(s->graph, shape->type, ATR_NO_DIMS);
    if (!shape->elements && (*s->at == '>' || atri_accept(s, "\"0x\""))) return atri_constant(s->graph, shape, "");
    if (*s->at == '"') return scan_hex(s, shape, scalar);
    if (*s->at == '[') return atri_scan_literal(s, shape, "[]");
    return atri_filled(atri_scan_literal(s, scalar, "[]"), shape->dims);
}

atr_value atri_scan_dense(atri_scanner *s) {
    s->blame = s->at;
    if (atri_accept_word(s, "dense_resource")) {
        if (atri_accept(s, "<__elided__"))
            atri_fail(
                ATR_UNSUPPORTED,
                "the export left out this constant's elements. Export it whole: with as_text() in JAX, or with no "
                "large_elements_limit in MLIR's get_asm. Or make the array an argument");
        atri_fail(ATR_UNSUPPORTED, "dense_resource is not supported: export with the constants inline");
    }
    if (atri_accept_word(s, "sparse")) atri_fail(ATR_UNSUPPORTED, "a sparse constant is not supported");
    atri_expect_word(s, "dense");
    const char *elements = s->at;
    if (*elements != '<') atri_expected(s, "'<'");
    atri_skip_group(s);
    atri_expect(s, ":");
    const atri_shape *shape = atri_scan_type(s);
    const char *end = s->last;
    atri_seek(s, elements + 1);
    atr_value value = scan_elements(s, shape);
    atri_expect(s, ">");
    atri_seek(s, end);
    return value;
}
