/* Reads HLO's shapes. A layout changes no value, except across the bitcast of a module that XLA has compiled. */
#include "ir/build/build.h"
#include "ir/text/hlo/hlo.h"

/* The brace after a shape may instead open a computation. */
static bool at_layout(const atri_scanner *s) {
    return *s->at == '{' && (atri_is_digit(s->at[1]) || s->at[1] == '}' || s->at[1] == ':');
}

static void skip_layout(atri_scanner *s) {
    if (at_layout(s)) atri_skip_group(s);
}

void atri_skip_shape(atri_scanner *s) {
    if (*s->at != '(') {
        atri_scan_word(s, "a shape");
        if (*s->at != '[') atri_expected(s, "'[', as in the shape f32[2,3]");
    }
    atri_skip_group(s);
    skip_layout(s);
}

static const atri_shape *read_array_shape(atri_scanner *s) {
    atri_span name = atri_scan_word(s, "a shape");
    atr_type type = ATR_PRED;
    for (; !atri_span_is(name, atr_type_name(type)); type++)
        if (type == ATR_F64) atri_refuse_type(s, name);
    atr_dims dims = {0};
    s->blame = name.at;
    atri_expect(s, "[");
    while (atri_more(s, "]", dims.count)) {
        atri_refuse_dynamic(s);
        atri_dims_push(&dims, atri_scan_int(s));
    }
    skip_layout(s);
    return atri_array(s->graph, type, dims);
}

static const atri_shape *read_shape(atri_scanner *s, int depth) {
    if (!atri_accept(s, "(")) return read_array_shape(s);
    atri_check_depth(s, depth + 1, "tuples");
    atri_shapes items = {0};
    while (atri_more(s, ")", items.count)) ATRI_PUSH(s->scratch, items, read_shape(s, depth + 1));
    return atri_tuple_shape(s->graph, items.count, items.at);
}

const atri_shape *atri_scan_shape(atri_scanner *s) { return read_shape(s, 0); }

/* The axes of the shape at `text` from major to minor, which is its layout backwards. */
static atr_dims storage_order(atri_scanner s, const char *text, const atri_shape *shape) {
    ATRI_REQUIRE(shape->type != ATR_TUPLE, "expected a tensor, given a tuple");
    atr_dims order = atri_dims_range(0, shape->dims.count);
    atri_seek(&s, text);
    atri_scan_word(&s, "a shape");
    atri_skip_group(&s);
    if (!at_layout(&s)) return order;
    atri_expect(&s, "{");
    for (int i = order.count - 1; i >= 0; i--, atri_accept(&s, ",")) order.at[i] = atri_scan_int(&s);
    ATRI_REQUIRE(!atri_dims_others(&order, order.count).count, "expected a layout that has each axis once");
    if (*s.at != '}') atri_fail(ATR_UNSUPPORTED, "a layout that is more than an order of axes is not supported");
    return order;
}

atr_value atri_relayout(atri_scanner *s, atr_value x, const char *from, const atri_shape *shape, const char *to) {
    atr_dims order = storage_order(*s, to, shape);
    atr_value stored = atri_in_order(x, storage_order(*s, from, x->shape));
    if (atri_type(x) != shape->type) stored = atr_bitcast(stored, shape->type);
    return atri_in_order(atr_reshape(stored, atri_dims_pick(&shape->dims, &order)), atri_dims_inverse(&order));
}
