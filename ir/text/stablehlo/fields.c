/* Reads the values of StableHLO's attributes into HLO's fields. */
#include "ir/dims.h"
#include "ir/labels.h"
#include "ir/scalar.h"
#include "ir/text/stablehlo/stablehlo.h"
#include "support/integer.h"

#include <inttypes.h>
#include <string.h>

/* What StableHLO's two forms call each of HLO's fields, where that differs. */
static const struct {
    const char *hlo, *names;
} renamed[] = {
    {"iota_dimension", "iota_dimension dim"},
    {"dimensions", "dimensions dims broadcast_dimensions permutation"},
    {"dynamic_slice_sizes", "slice_sizes sizes"},
    {"direction", "comparison_direction"},
    {"type", "compare_type"},
    {"lhs_batch_dims", "lhs_batching_dimensions"},
    {"rhs_batch_dims", "rhs_batching_dimensions"},
    {"lhs_contracting_dims", "lhs_contracting_dimensions"},
    {"rhs_contracting_dims", "rhs_contracting_dimensions"},
    {"dim_labels", "dimension_numbers dim_numbers"},
};

/* Deals the integers of a list out to `count` columns in turn. Padding has two. */
typedef struct table {
    atr_dims *columns;
    int count, entries;
} table;

static void deal(table *t, int64_t value) { atri_dims_push(&t->columns[t->entries++ % t->count], value); }

static void scan_entry(atri_scanner *s, table *t) {
    if (atri_accept_word(s, "true"))
        deal(t, 1);
    else
        deal(t, atri_accept_word(s, "false") ? 0 : atri_scan_any_int(s));
}

static void scan_row(atri_scanner *s, table *t) {
    atri_expect(s, "[");
    for (int i = 0; i < t->count; i++) {
        if (i) atri_expect(s, ",");
        scan_entry(s, t);
    }
    atri_expect(s, "]");
}

static void scan_dense_table(atri_scanner *s, table *t) {
    const char *blame = s->blame;
    atr_value dense = atri_scan_dense(s);
    atr_type type = atri_type(dense);
    ATRI_REQUIRE(atri_is(type, ATRI_BITS) && dense->shape->elements % t->count == 0,
                 "expected %s of integers, given %s", t->count > 1 ? "pairs" : "a list",
                 atri_shape_text(s->graph, dense->shape));
    bool splat = dense->op != ATRI_CONSTANT;
    const char *elements = (splat ? atri_operand(dense, 0) : dense)->attrs->literal;
    for (int64_t i = 0; i < dense->shape->elements; i++)
        deal(t, (int64_t)atri_read_bits(type, elements + (splat ? 0 : (size_t)i * atr_type_size(type))));
    s->blame = blame;
}

/* [1, 2], array<i64: 1, 2> or dense<[1, 2]> : tensor<2xi64> */
static void scan_table(atri_scanner *s, table t) {
    if (atri_span_is(atri_peek_word(s), "dense")) {
        scan_dense_table(s, &t);
    } else if (t.count == 1 && atri_accept(s, "array<")) {
        atri_scan_word(s, "a type");
        atri_accept(s, ":");
        while (atri_more(s, ">", t.entries)) scan_entry(s, &t);
    } else {
        atri_expect(s, "[");
        while (atri_more(s, "]", t.entries)) (t.count > 1 ? scan_row : scan_entry)(s, &t);
    }
}

atr_dims atri_scan_list(atri_scanner *s) {
    atr_dims list = {0};
    scan_table(s, (table){&list, 1, 0});
    return list;
}

static atr_dims required_list(atri_scanner *s, const atri_mlir_op *operation, const char *names) {
    atri_visit_required(s, operation->attributes, names);
    return atri_scan_list(s);
}

static void check_length(const char *names, int given, int wanted) {
    ATRI_REQUIRE(given == wanted, "expected %d entries in %.*s, given %d", wanted, (int)strcspn(names, " "), names,
                 given);
}

static atr_dims list_or(atri_scanner *s, const atri_mlir_op *operation, const char *names, int count, int64_t usual) {
    if (!atri_visit(s, operation->attributes, names)) return atri_dims_fill(count, usual);
    atr_dims list = atri_scan_list(s);
    check_length(names, list.count, count);
    return list;
}

static atri_window convert_window(atri_scanner *s, const atri_mlir_op *operation, atr_dims sizes) {
    int count = sizes.count;
    atr_dims strides = list_or(s, operation, "window_strides stride", count, 1);
    atr_dims lhs = list_or(s, operation, "lhs_dilation lhs_dilate base_dilations", count, 1);
    atr_dims rhs = list_or(s, operation, "rhs_dilation rhs_dilate window_dilations", count, 1);
    atr_dims reversed = list_or(s, operation, "window_reversal reverse", count, 0), padding[2] = {0};
    if (atri_visit(s, operation->attributes, "padding pad")) {
        scan_table(s, (table){padding, 2, 0});
        check_length("padding", padding[0].count, count);
    }
    atri_window window = {count};
    for (int i = 0; i < count; i++)
        window.at[i] = (atri_window_axis){sizes.at[i], strides.at[i], padding[0].at[i],   padding[1].at[i],
                                          lhs.at[i],   rhs.at[i],     reversed.at[i] != 0};
    return window;
}

/* raw input_batch_dimension = 0, ..., output_spatial_dimensions = [1, 2]> */
static atri_labels scan_raw_labels(atri_scanner *s) {
    static const char *const names[3][3] = {
        {"input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"},
        {"kernel_output_feature_dimension", "kernel_input_feature_dimension", "kernel_spatial_dimensions"},
        {"output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"}};
    atri_attributes fields = atri_scan_struct(s);
    char labels[3][ATR_MAX_RANK + 1] = {0};
    for (int operand = 0; operand < 3; operand++) {
        atr_dims axes = {0};
        for (int i = 0; i < 2; i++)
            atri_dims_push(&axes, atri_visit(s, fields, names[operand][i]) ? atri_scan_any_int(s) : 0);
        if (atri_visit(s, fields, names[operand][2])) axes = atri_dims_join(axes, atri_scan_list(s));
        memset(labels[operand], '?', (size_t)axes.count);
        for (int i = 0; i < axes.count; i++)
            if (axes.at[i] >= 0 && axes.at[i] < axes.count)
                labels[operand][axes.at[i]] = (char)(i < 2 ? (operand == 1 ? "oi" : "bf")[i] : '0' + i - 2);
    }
    atri_check_attributes(s, fields);
    const char *text = atri_format(s->scratch, "%s_%s->%s", labels[0], labels[1], labels[2]);
    return atri_parse_labels(text, strlen(text));
}

/* [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f] */
static atri_labels scan_labels(atri_scanner *s) {
    static const char *const marks[] = {"x", "->", ""}, *const hlo_marks[] = {"_", "->", ""};
    atri_text text = {.arena = s->scratch};
    atri_accept(s, "#stablehlo.conv<");
    if (atri_accept_word(s, "raw")) return scan_raw_labels(s);
    for (int operand = 0; operand < 3; operand++) {
        atri_expect(s, "[");
        for (int axis = 0; atri_more(s, "]", axis); axis++) {
            if (axis == ATRI_MAX_SPATIAL + 2)
                atri_fail(ATR_UNSUPPORTED, "the labels are past the limit of %d spatial axes", ATRI_MAX_SPATIAL);
            atri_span label = atri_scan_word(s, "an axis's label");
            atri_append(&text, label.at, label.size);
        }
        atri_expect(s, marks[operand]);
        atri_printf(&text, "%s", hlo_marks[operand]);
    }
    return atri_parse_labels(text.chars, text.size);
}

/* StableHLO leaves the window's sizes to the rhs. */
static atr_dims kernel_sizes(atri_scanner *s, const atri_mlir_op *operation, const atri_labels *labels) {
    ATRI_REQUIRE(operation->operands.count == 2, "expected 2 operands, given %d", operation->operands.count);
    atr_value rhs = operation->operands.at[1];
    ATRI_REQUIRE(atri_rank(rhs) == labels->spatial_count + 2, "expected an rhs of rank %" PRId64 ", given %s",
                 labels->spatial_count + 2, atri_shape_text(s->graph, rhs->shape));
    atr_dims sizes = {0};
    for (int i = 0; i < labels->spatial_count; i++) atri_dims_push(&sizes, atri_dim(rhs, labels->rhs.spatial[i]));
    return sizes;
}

static void convert_slice(atri_scanner *s, const atri_mlir_op *operation, atri_slice *slice) {
    if (!atri_visit(s, operation->attributes, "ranges")) {
        slice->starts = required_list(s, operation, "start_indices");
        slice->limits = required_list(s, operation, "limit_indices");
        slice->strides = required_list(s, operation, "strides");
        return;
    }
    atri_expect(s, "[");
    while (atri_more(s, "]", slice->starts.count)) atri_scan_range(s, slice);
}

static void open_enumerator(atri_scanner *s) {
    if (atri_accept(s, "#stablehlo<")) atri_scan_word(s, "an enumeration's name");
}

int atri_scan_enumerator(atri_scanner *s, const char *const *words) {
    open_enumerator(s);
    return atri_scan_choice(s, words);
}

static int64_t scan_enum(atri_scanner *s, const atri_field *field) {
    open_enumerator(s);
    if (field->optional && atri_span_in(atri_peek_word(s), "SIGNED UNSIGNED NOTYPE")) return field->fallback;
    return atri_scan_choice(s, field->words);
}

/* Concatenate and sort name one axis. Sort's may count from the end. */
static atr_dims convert_axis(atri_scanner *s, const atri_mlir_op *operation) {
    if (operation->op == ATRI_CONCATENATE) {
        atri_visit_required(s, operation->attributes, "dimension dim");
        return ATR_DIMS(atri_scan_any_int(s));
    }
    int64_t axis = atri_visit(s, operation->attributes, "dimension") ? atri_scan_any_int(s) : -1;
    return ATR_DIMS(axis < 0 && operation->operands.count ? axis + atri_rank(operation->operands.at[0]) : axis);
}

static void convert_named(atri_scanner *s, const atri_mlir_op *operation, const atri_field *field, void *to) {
    const char *names = field->name;
    for (int i = 0; i < ATRI_LENGTH(renamed); i++)
        if (!strcmp(field->name, renamed[i].hlo)) names = renamed[i].names;
    /* A struct of dimension numbers leaves out whatever is empty or 0. */
    if (field->optional || operation->op == ATRI_GATHER || operation->op == ATRI_SCATTER) {
        if (!atri_visit(s, operation->attributes, names)) return;
    } else {
        atri_visit_required(s, operation->attributes, names);
    }
    if (field->kind == ATRI_FIELD_INT) *(int64_t *)to = atri_scan_any_int(s);
    if (field->kind == ATRI_FIELD_ENUM) *(int64_t *)to = scan_enum(s, field);
    if (field->kind == ATRI_FIELD_DIMS) *(atr_dims *)to = atri_scan_list(s);
    if (field->kind == ATRI_FIELD_LABELS) *(atri_labels *)to = scan_labels(s);
}

static void convert_fields(atri_scanner *s, const atri_mlir_op *operation, atri_attrs *attrs) {
    atri_default_fields(operation->op, attrs);
    for (const atri_field *field = atri_ops[operation->op].fields; field->name; field++)
        if (field->kind == ATRI_FIELD_INT || field->kind == ATRI_FIELD_ENUM || field->kind == ATRI_FIELD_DIMS ||
            field->kind == ATRI_FIELD_LABELS)
            convert_named(s, operation, field, (char *)attrs + field->offset);
}

void atri_convert_attributes(atri_scanner *s, const atri_mlir_op *operation, atri_attrs *attrs) {
    atri_op op = operation->op;
    if (op == ATRI_CONCATENATE || op == ATRI_SORT) {
        attrs->axes = convert_axis(s, operation);
    } else if (op == ATRI_SLICE) {
        convert_slice(s, operation, &attrs->slice);
    } else if (op == ATRI_PAD) {
        attrs->pad.low = required_list(s, operation, "edge_padding_low low");
        attrs->pad.high = required_list(s, operation, "edge_padding_high high");
        attrs->pad.interior = required_list(s, operation, "interior_padding interior");
    } else if (op == ATRI_REDUCE_WINDOW || op == ATRI_SELECT_SCATTER) {
        attrs->window = convert_window(s, operation, required_list(s, operation, "window_dimensions"));
    } else if (op == ATRI_REDUCE_PRECISION && atri_visit(s, operation->attributes, "format")) {
        atri_expect(s, "e");
        attrs->precision.exponent_bits = atri_scan_any_int(s);
        atri_expect(s, "m");
        attrs->precision.mantissa_bits = atri_scan_any_int(s);
    } else {
        convert_fields(s, operation, attrs);
    }
    if (op == ATRI_CONVOLUTION)
        attrs->convolution.window =
            convert_window(s, operation, kernel_sizes(s, operation, &attrs->convolution.labels));
}
