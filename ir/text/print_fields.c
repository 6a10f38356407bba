/* Prints attributes as HLO does, one function for each kind of field. */
#include "ir/text/print_fields.h"
#include "ir/dims.h"

#include <inttypes.h>
#include <string.h>

static void print_slice(atri_text *text, const atri_slice *slice) {
    atri_printf(text, "{");
    for (int i = 0; i < slice->starts.count; i++) {
        atri_printf(text, "%s[%" PRId64 ":%" PRId64, i ? ", " : "", slice->starts.at[i], slice->limits.at[i]);
        if (slice->strides.at[i] != 1) atri_printf(text, ":%" PRId64, slice->strides.at[i]);
        atri_printf(text, "]");
    }
    atri_printf(text, "}");
}

static void print_padding(atri_text *text, const atr_dims *low, const atr_dims *high, const atr_dims *interior) {
    bool inside = interior && !atri_dims_all(interior, 0);
    for (int i = 0; i < low->count; i++) {
        atri_printf(text, "%s%" PRId64 "_%" PRId64, i ? "x" : "", low->at[i], high->at[i]);
        if (inside) atri_printf(text, "_%" PRId64, interior->at[i]);
    }
}

static void print_conv_padding(atri_text *text, const atri_conv_padding *padding) {
    if (padding->kind == ATR_EXPLICIT)
        print_padding(text, &padding->low, &padding->high, NULL);
    else
        atri_printf(text, "%s", padding->kind == ATR_SAME ? "SAME" : "VALID");
}

static atr_dims column(const atri_window *window, size_t offset) {
    atr_dims list = {.count = (int)window->count};
    for (int i = 0; i < list.count; i++) memcpy(&list.at[i], (const char *)&window->at[i] + offset, sizeof(int64_t));
    return list;
}
#define COLUMN(window, member) column(window, offsetof(atri_window_axis, member))

static void print_column(atri_text *text, const char *key, atr_dims list, int64_t usual) {
    if (atri_dims_all(&list, usual)) return;
    for (int i = 0; i < list.count; i++) atri_printf(text, "%s%" PRId64, i ? "x" : key, list.at[i]);
}

static void print_window(atri_text *text, const atri_window *window) {
    atr_dims low = COLUMN(window, low), high = COLUMN(window, high);
    print_column(text, "{size=", COLUMN(window, size), -1);
    print_column(text, " stride=", COLUMN(window, stride), 1);
    if (!atri_dims_all(&low, 0) || !atri_dims_all(&high, 0)) {
        atri_printf(text, " pad=");
        print_padding(text, &low, &high, NULL);
    }
    print_column(text, " lhs_dilate=", COLUMN(window, lhs_dilation), 1);
    print_column(text, " rhs_dilate=", COLUMN(window, rhs_dilation), 1);
    print_column(text, " rhs_reversal=", COLUMN(window, reversed), 0);
    atri_printf(text, "}");
}

static void print_layout(atri_text *text, const atri_layout *layout, int64_t spatial, const char *letters) {
    char labels[ATRI_MAX_SPATIAL + 3] = {0};
    labels[layout->batch] = letters[0];
    labels[layout->feature] = letters[1];
    for (int i = 0; i < spatial; i++) labels[layout->spatial[i]] = (char)('0' + i);
    atri_printf(text, "%s", labels);
}

static void print_labels(atri_text *text, const atri_labels *labels) {
    print_layout(text, &labels->lhs, labels->spatial_count, "bf");
    atri_printf(text, "_");
    print_layout(text, &labels->rhs, labels->spatial_count, "oi");
    atri_printf(text, "->");
    print_layout(text, &labels->out, labels->spatial_count, "bf");
}

static bool is_printed(const atri_field *field, const void *value) {
    switch (field->kind) {
    case ATRI_FIELD_INT:
    case ATRI_FIELD_ENUM: return !field->optional || *(const int64_t *)value != field->fallback;
    case ATRI_FIELD_DIMS:
    case ATRI_FIELD_PAD: return !field->optional || ((const atr_dims *)value)->count;
    case ATRI_FIELD_WINDOW: return ((const atri_window *)value)->count;
    case ATRI_FIELD_SLICE:
    case ATRI_FIELD_LABELS:
    case ATRI_FIELD_CONV_PADDING: return true;
    case ATRI_FIELD_NUMBER:
    case ATRI_FIELD_LITERAL:
    case ATRI_FIELD_BODY:
    case ATRI_FIELD_BRANCHES:
    case ATRI_FIELD_POINTER: break;
    }
    return false;
}

static void print_value(atri_text *text, const atri_field *field, const void *value) {
    const atri_pad *pad = value;
    switch (field->kind) {
    case ATRI_FIELD_INT: atri_printf(text, "%" PRId64, *(const int64_t *)value); break;
    case ATRI_FIELD_ENUM: atri_printf(text, "%s", field->words[*(const int64_t *)value]); break;
    case ATRI_FIELD_DIMS: atri_print_dims(text, value); break;
    case ATRI_FIELD_SLICE: print_slice(text, value); break;
    case ATRI_FIELD_PAD: print_padding(text, &pad->low, &pad->high, &pad->interior); break;
    case ATRI_FIELD_WINDOW: print_window(text, value); break;
    case ATRI_FIELD_LABELS: print_labels(text, value); break;
    case ATRI_FIELD_CONV_PADDING: print_conv_padding(text, value); break;
    case ATRI_FIELD_NUMBER:
    case ATRI_FIELD_LITERAL:
    case ATRI_FIELD_BODY:
    case ATRI_FIELD_BRANCHES:
    case ATRI_FIELD_POINTER: break;
    }
}

void atri_print_fields(atri_text *text, atr_value node, const char *separator) {
    for (const atri_field *field = atri_ops[node->op].fields; field->name; field++) {
        const void *value = (const char *)node->attrs + field->offset;
        if (!is_printed(field, value)) continue;
        atri_printf(text, "%s%s=", separator, field->name);
        print_value(text, field, value);
    }
}
